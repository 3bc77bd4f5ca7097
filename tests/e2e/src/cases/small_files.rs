// SPDX-License-Identifier: MIT OR Apache-2.0
//! Small files that are compressed together get the outputs and the errors of their own jobs.

use std::fs;
use std::process::Command;

use anyhow::Result;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::job::Report;
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::data::{expect_file, expect_same, random, text};
use crate::support::faults::{arm, clear};

tests! {
    they_share_runs_and_get_the_bytes_of_their_own_jobs: [STANDARD, ODD_LIMITS],
    no_fault_of_the_device_reaches_their_outputs: [STANDARD],
    one_that_fails_or_takes_a_lesser_path_does_so_alone: [STANDARD],
    reading_back_finds_a_damaged_tail: [STANDARD],
    they_keep_within_the_limit_on_descriptors: [STANDARD],
}

const FILES: usize = 48;
const TREE: &str = "/mnt/src/tree";
const OUT: &str = "/mnt/dst/tree";

/// Their outputs have no whole block, or several. Gives all their bytes, in the order of their names.
fn make_tree() -> Result<Vec<u8>> {
    let (text, mut all) = (text(64 << 10)?, Vec::new());
    fs::create_dir(TREE)?;
    for n in 0..FILES {
        let length = 1 + n * 697;
        let data = match n % 3 {
            0 => random(length),
            _ => text[n * 100..][..length].to_vec(),
        };
        fs::write(format!("{TREE}/{n:02}"), &data)?;
        all.extend(data);
    }
    Ok(all)
}

fn compress(options: &[&str]) -> Command {
    let mut command = cmd!("csdctl", "compress", "--json", "-r", "-t", "/mnt/dst", TREE);
    command.args(options);
    command
}

fn reports(stdout: &[u8]) -> Result<Vec<Report>> {
    let reports = serde_json::Deserializer::from_slice(stdout).into_iter();
    Ok(reports.collect::<Result<_, _>>()?)
}

/// Decodes all outputs with a stock tool, and removes them.
fn expect_outputs(tool: &str, all: &[u8]) -> Result<()> {
    let decoded = cmd!("sh", "-c", format!("{tool} -dc {OUT}/*")).bytes()?;
    expect_same(tool, &decoded, all)?;
    Ok(fs::remove_dir_all(OUT)?)
}

fn they_share_runs_and_get_the_bytes_of_their_own_jobs() -> Result<()> {
    let all = make_tree()?;
    for (tool, suffix, option) in [
        ("gzip", "gz", "--read-back"),
        ("zstd", "zst", "--skip-incompressible"),
        ("lz4 -m", "lz4", "--no-verify"),
    ] {
        let format = format!("--format={}", tool.trim_end_matches(" -m"));
        let options = [&format, option, "--require=p2p"];
        let (output, moved) = counters::during(|| compress(&options).bytes())?;
        let reports = reports(&output)?;
        let blocks: u64 = reports.iter().map(|it| it.bytes_out / 4096 * 4096).sum();
        assert_eq!(reports.len(), FILES);
        assert!(
            moved.peer_bytes >= 2 * (all.len() as u64 + blocks),
            "{moved:?}"
        );
        // Reading back takes runs of its own.
        assert!(
            option == "--read-back" || moved.program_runs < FILES as u64,
            "{moved:?}"
        );
        for n in [1, 45, 47] {
            let mut alone = cmd!(
                "csdctl",
                "compress",
                "-c",
                &format,
                format!("{TREE}/{n:02}")
            );
            let alone = alone
                .args(Some(option).filter(|&it| it != "--read-back"))
                .succeed()?;
            expect_file(&format!("{OUT}/{n:02}.{suffix}"), &alone.stdout)?;
        }
        expect_outputs(tool, &all)?;
    }
    Ok(())
}

fn no_fault_of_the_device_reaches_their_outputs() -> Result<()> {
    let all = make_tree()?;
    for fault in [
        "corrupt --every 5",
        "no-result --every 7",
        "overlong",
        "fail --after 2",
        "reset",
    ] {
        let armed = arm(fault)?;
        let reports = reports(&compress(&["--require=p2p"]).succeed()?.stdout)?;
        let retries: u64 = reports.iter().map(|it| it.retries).sum();
        assert!(armed.has_struck()? && retries > 0, "{fault}");
        clear()?;
        expect_outputs("gzip", &all)?;
    }
    Ok(())
}

fn one_that_fails_or_takes_a_lesser_path_does_so_alone() -> Result<()> {
    make_tree()?;
    fs::create_dir(OUT)?;
    fs::write(format!("{OUT}/05.gz"), "in the way")?;
    // Only the longest files take eight blocks.
    counters::drop_caches()?;
    arm("fail --every 1 --at read --on src --peer --min-bytes 32768")?;
    let output = compress(&[]).attempt()?;
    clear()?;
    let reports = reports(&output.stdout)?;
    let staged = reports.iter().filter(|it| it.path != "p2p");
    let mut staged = Vec::from_iter(staged.map(|it| it.bytes_in));
    staged.sort();
    let longest = (0..FILES as u64)
        .map(|n| 1 + n * 697)
        .filter(|&it| it > 7 * 4096);
    assert_eq!(staged, Vec::from_iter(longest));
    assert_eq!((output.status.code(), reports.len()), (Some(1), FILES - 1));
    assert!(stderr(&output).contains("05.gz"), "{output:?}");
    expect_file(&format!("{OUT}/05.gz"), b"in the way")
}

fn reading_back_finds_a_damaged_tail() -> Result<()> {
    // The loads are shorter than this, so the bit flips in a member that is all tail.
    fs::create_dir(TREE)?;
    for n in 0..FILES {
        fs::write(format!("{TREE}/{n:02}"), random(1000))?;
    }
    let armed = arm("corrupt --at command --min-bytes 1024 --after 20")?;
    let output = compress(&["--read-back"]).attempt()?;
    assert!(armed.has_struck()?);
    let done = reports(&output.stdout)?.len();
    assert_eq!(
        (output.status.code(), done),
        (Some(1), FILES - 1),
        "{output:?}"
    );
    Ok(())
}

fn they_keep_within_the_limit_on_descriptors() -> Result<()> {
    fs::create_dir(TREE)?;
    for n in 0..400 {
        fs::write(format!("{TREE}/{n:03}"), "x")?;
    }
    let script = format!("ulimit -n 384; csdctl compress --require=p2p -r -t /mnt/dst {TREE}");
    cmd!("sh", "-c", script).text()?;
    expect_outputs("gzip", &[b'x'; 400])
}
