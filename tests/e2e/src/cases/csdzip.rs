// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdzip` and `compress --single-member` on a device.

use std::fs::{self, File};

use anyhow::{Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters, job};

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, UNPACKED, expect_gunzip, require_best, run_on};
use crate::support::data::{MIB, expect_file, names, random, text};
use crate::support::faults::arm;

tests! {
    a_single_member_bypasses_host_memory: [STANDARD, NO_MODULE],
    logrotate_compresses_on_the_device: [STANDARD],
    a_flipped_bit_in_either_program_never_costs_the_source: [STANDARD],
    large_chunks_make_the_same_member: [STANDARD],
    a_small_device_makes_a_single_member: [SMALL_MEMORY],
    a_device_without_the_program_leaves_it_to_the_cpu: [PLAIN],
}

const SINGLE: [&str; 4] = ["compress", "-f", "-l1", "--single-member"];

/// Checks with zlib, which stops at the end of the first member.
fn expect_one_member(packed: &str, plain: &str) -> Result<()> {
    let script = "import sys, zlib\n\
                  packed, plain = (open(name, 'rb').read() for name in sys.argv[1:])\n\
                  assert zlib.decompress(packed, 31) == plain";
    cmd!("python3", "-Sc", script, packed, plain)
        .succeed()
        .map(drop)
}

/// Runs a line that reads `src` and writes `dst`, and holds it to the budget of the `p2p` path.
fn expect_p2p(line: &str, [src, dst]: [&str; 2], plain_bytes: usize) -> Result<()> {
    let read = fs::metadata(src)?.len();
    let (output, moved) = counters::during(|| cmd!("sh", "-c", line).succeed())?;
    let (said, traffic) = (stderr(&output), read + fs::metadata(dst)?.len());
    ensure!(
        said.contains("took the p2p path")
            && moved.host_bytes < plain_bytes as u64 / 100
            && moved.peer_bytes as f64 >= 1.9 * traffic as f64,
        "{line}: {moved:?}: {said}"
    );
    Ok(())
}

fn a_single_member_bypasses_host_memory() -> Result<()> {
    let data = text(24 * MIB + 12_345)?;
    fs::write(PLAIN, &data)?;
    expect_p2p(
        &format!("csdzip -1v <{PLAIN} >{PACKED}"),
        [PLAIN, PACKED],
        data.len(),
    )?;
    expect_one_member(PACKED, PLAIN)?;

    let beside = &format!("{PLAIN}.gz");
    expect_p2p(&format!("csdzip -1kv {PLAIN}"), [PLAIN, beside], data.len())?;
    expect_p2p(
        &format!("csdunzip -v <{beside} >{UNPACKED}"),
        [beside, UNPACKED],
        data.len(),
    )?;
    expect_file(UNPACKED, &data)
}

fn logrotate_compresses_on_the_device() -> Result<()> {
    let data = text(MIB)?;
    fs::write("/mnt/dst/log", &data)?;
    let rule = "/mnt/dst/log {\nsu root root\nrotate 1\ncompress\ncompresscmd /usr/local/bin/csdzip\ncompressext .gz\n}\n";
    fs::write("/tmp/rule", rule)?;
    let before = counters::read()?.program_runs;
    let output = cmd!("logrotate", "-f", "-s", "/tmp/state", "/tmp/rule").succeed()?;
    assert_eq!(stderr(&output), "");
    assert_eq!(counters::read()?.program_runs - before, 3);
    assert_eq!(names("/mnt/dst")?, ["log.1.gz"]);
    expect_gunzip("/mnt/dst/log.1.gz", &data)
}

/// The first run is deflate's, and the second deflate-join's.
fn a_flipped_bit_in_either_program_never_costs_the_source() -> Result<()> {
    let data = text(MIB / 4)?;
    for run in [1, 2] {
        fs::write(PLAIN, &data)?;
        let _armed = arm(&format!("corrupt --after {run}"))?;
        let said = stderr(&cmd!("csdzip", "-fv", PLAIN).succeed()?);
        ensure!(
            said.contains("needed 1 retry") && !fs::exists(PLAIN)?,
            "{said}"
        );
        expect_gunzip(&format!("{PLAIN}.gz"), &data)?;
    }
    Ok(())
}

/// Large chunks hold several members each, and a pipe has a job use the usual ones.
fn large_chunks_make_the_same_member() -> Result<()> {
    const CHUNKS: u64 = 34;
    fs::write(PLAIN, random(MIB))?;
    File::options()
        .write(true)
        .open(PLAIN)?
        .set_len(CHUNKS * 4 * MIB as u64 - 5)?;
    let [large, usual] = [PACKED, "-"].map(|dst| {
        let before = counters::read()?.program_runs;
        let output = cmd!("csdctl")
            .args(SINGLE)
            .args(["-q", PLAIN, dst])
            .bytes()?;
        anyhow::Ok((counters::read()?.program_runs - before, output))
    });
    let ((fewer, _), (runs, expected)) = (large?, usual?);
    assert_eq!([fewer, runs], [3 * (5 + 14), 3 * CHUNKS]);
    expect_file(PACKED, &expected)
}

fn a_small_device_makes_a_single_member() -> Result<()> {
    fs::write(PLAIN, [text(MIB)?, random(300_001)].concat())?;
    job::run(&[&SINGLE[..], &[require_best()]].concat(), PLAIN, PACKED)?;
    expect_one_member(PACKED, PLAIN)
}

fn a_device_without_the_program_leaves_it_to_the_cpu() -> Result<()> {
    let data = text(MIB / 4)?;
    fs::write(PLAIN, &data)?;
    let job = run_on("cpu", &SINGLE, PLAIN, PACKED)?;
    ensure!(job.notes.contains("no deflate-join program"), "{job:?}");
    expect_gunzip(PACKED, &data)
}
