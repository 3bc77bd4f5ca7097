// SPDX-License-Identifier: MIT OR Apache-2.0
//! `grep`, `run` and ranges on compressed files, on a device.

use std::fs;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, UNPACKED, best_path, require_best};
use crate::support::data::{MIB, expect_file, expect_same, random};
use crate::support::faults::{arm, clear};

tests! {
    only_the_results_reach_the_host: [STANDARD],
    results_are_those_of_grep_on_any_device: [ODD_LIMITS, SMALL_MEMORY, NO_MODULE, TCP],
    no_fault_loses_or_repeats_a_line: [STANDARD],
    what_the_device_cannot_do_is_done_on_the_cpu_and_said: [STANDARD],
    a_range_moves_only_its_members_peer_to_peer: [STANDARD],
}

const FOUND: &str = "/mnt/dst/found";
const OURS: &str = "csdctl compress -qfl1 $0 $1";
const ONE_MEMBER: &str = "igzip -c $0 >$1";

/// A log whose every thousandth line has `ERROR`, and starts with a 1.
fn write_log(bytes: usize) -> Result<Vec<u8>> {
    let line = |n: usize| match n % 1000 {
        777 => format!("1 ERROR request {n} failed\n"),
        _ => format!(
            "0 INFO request {n} was served from the cache of node {}\n",
            n % 61
        ),
    };
    let block = String::from_iter((0..5000).map(line));
    let log = block.repeat(bytes.div_ceil(block.len()));
    fs::write(PLAIN, &log)?;
    Ok(log.into_bytes())
}

/// Makes [`PACKED`] with a script that gets [`PLAIN`] as `$0`, and that as `$1`.
fn pack(script: &str) -> Result<()> {
    cmd!("sh", "-ec", script, PLAIN, PACKED).succeed().map(drop)
}

/// Each command line, and what it must print.
fn queries() -> Result<[(Vec<&'static str>, Vec<u8>); 3]> {
    let grep = |flags| cmd!("grep", flags, "ERROR", PLAIN).bytes();
    let sum = cmd!("csdctl", "run", "column", PLAIN).bytes()?;
    let count = String::from_utf8(grep("-c")?)?;
    ensure!(String::from_utf8_lossy(&sum).contains(&format!("\nsum {count}")));
    Ok([
        (vec!["grep", "-nE", "ERR(OR|ATA)", PACKED], grep("-n")?),
        (vec!["run", "filter", PACKED, "ERROR"], grep("-F")?),
        (vec!["run", "column", PACKED], sum),
    ])
}

fn only_the_results_reach_the_host() -> Result<()> {
    let size = write_log(20 * MIB)?.len() as u64;
    let queries = queries()?;
    for script in [
        "cp $0 $1",
        OURS,
        "csdctl compress -qf --format zstd --seekable $0 $1",
        "csdctl compress -qf --format lz4 $0 $1",
        "bgzip -l1 -c $0 >$1",
        ONE_MEMBER,
    ] {
        fs::write(PACKED, "")?;
        pack(script)?;
        let packed = fs::metadata(PACKED)?.len();
        for (words, expected) in &queries {
            let query = || cmd!("csdctl").args(words).arg("--require=p2p").bytes();
            let (found, moved) = counters::during(query)?;
            println!("{script}, {words:?}: {moved:?}");
            expect_same(script, &found, expected)?;
            // A run also downloads its program, which counts on a file this short.
            let most = size / if words[0] == "grep" { 100 } else { 50 };
            ensure!(moved.host_bytes < most && moved.peer_bytes > packed * 19 / 10);
        }
    }
    Ok(())
}

fn results_are_those_of_grep_on_any_device() -> Result<()> {
    write_log(5 * MIB)?;
    let queries = queries()?;
    // The smallest device has no room for a larger member beside a query's output.
    for script in ["csdctl compress -qfl1 --member-size 64K $0 $1", ONE_MEMBER] {
        pack(script)?;
        for (words, expected) in &queries {
            let found = cmd!("csdctl").args(words).arg("--require=device").bytes()?;
            expect_same(script, &found, expected)?;
        }
    }
    Ok(())
}

fn no_fault_loses_or_repeats_a_line() -> Result<()> {
    write_log(9 * MIB)?;
    let expected = cmd!("grep", "request .*7 ", PLAIN).bytes()?;
    let filtered = cmd!("grep", "-F", "7 ", PLAIN).bytes()?;
    for (script, faults) in [
        (
            OURS,
            [
                "corrupt --after 5",
                "no-result --after 7",
                "reset --after 6",
            ],
        ),
        (
            ONE_MEMBER,
            ["corrupt --after 8", "fail --after 9", "no-result --after 5"],
        ),
    ] {
        pack(script)?;
        for fault in faults {
            let armed = arm(fault)?;
            let found = cmd!("csdctl", "grep", require_best(), "request .*7 ", PACKED).succeed();
            clear()?;
            ensure!(armed.has_struck()?, "{fault}");
            expect_same(fault, &found?.stdout, &expected)?;

            let armed = arm(fault)?;
            let stored = cmd!(
                "csdctl",
                "run",
                require_best(),
                "-fo",
                FOUND,
                "filter",
                PACKED,
                "7 "
            )
            .succeed();
            clear()?;
            ensure!(stored.is_ok() && armed.has_struck()?, "{fault}: {stored:?}");
            expect_file(FOUND, &filtered).context(fault)?;
        }
    }
    Ok(())
}

fn what_the_device_cannot_do_is_done_on_the_cpu_and_said() -> Result<()> {
    let line = [vec![b'a'; 6 * MIB], b"\n".into()].concat();
    fs::write(PLAIN, [&b"b\n"[..], &line, b"c\n"].concat())?;
    pack(OURS)?;
    for words in [&["grep", "a", PACKED][..], &["run", "filter", PACKED, "a"]] {
        let output = cmd!("csdctl").args(words).succeed()?;
        expect_same("the long line", &output.stdout, &line)?;
        ensure!(stderr(&output).contains("took the cpu path: a line or record"));
        let refused = cmd!("csdctl")
            .args(words)
            .arg("--require=device")
            .attempt()?;
        ensure!(!refused.status.success() && stderr(&refused).contains("longer than 1 MiB"));
    }
    Ok(())
}

fn a_range_moves_only_its_members_peer_to_peer() -> Result<()> {
    let data = random(24 * MIB);
    fs::write(PLAIN, &data)?;
    for script in [
        "csdctl compress -qfl1 --member-size 1M $0 $1",
        "csdctl compress -qf --format zstd --seekable --member-size 1M $0 $1",
        "bgzip -l0 -c $0 >$1; bgzip -r $1",
    ] {
        pack(script)?;
        for (offset, length) in [(17 * MIB, 3 * MIB), (15 * MIB - 4097, 5 * MIB + 2)] {
            let range = [format!("--offset={offset}"), format!("--length={length}")];
            let mut job = cmd!("csdctl", "decompress", "--json", "-f", PACKED, UNPACKED);
            let (report, moved) = counters::during(|| job.args(range).json::<Value>())?;
            println!("{script}: {moved:?} for {report}");
            expect_file(UNPACKED, &data[offset..][..length]).context(script)?;
            let traffic = (4 * length as u64 * 19 / 20)..(4 * length + 5 * MIB) as u64;
            ensure!(report["path"] == best_path() && traffic.contains(&moved.peer_bytes));
            ensure!(moved.host_bytes < length as u64 / 5);
        }
    }
    Ok(())
}
