// SPDX-License-Identifier: MIT OR Apache-2.0
//! Jobs, and what must hold for all of them.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::counters::Counters;
use nvme_csd_harness::job::{self, Job};

use super::data::{MIB, expect_file, expect_same};
use super::fabric;

/// The usual three files: an input on ext4, its compressed form on XFS, and what comes back from that.
pub const PLAIN: &str = "/mnt/src/plain";
pub const PACKED: &str = "/mnt/dst/packed.gz";
pub const UNPACKED: &str = "/mnt/src/unpacked";

/// The path that a job between the rig's SSDs takes when nothing is wrong.
pub fn best_path() -> &'static str {
    if fabric::has_only_remote_devices() {
        "host-memory"
    } else {
        "p2p"
    }
}

/// The option that rules out any lesser path.
pub fn require_best() -> &'static str {
    if fabric::has_only_remote_devices() {
        "--require=device"
    } else {
        "--require=p2p"
    }
}

/// Runs a job that must take `path`, and checks its report and its notes.
pub fn run_on(path: &str, arguments: &[&str], src: &str, dst: &str) -> Result<Job> {
    let job = job::run(arguments, src, dst)?;
    let report = &job.report;
    ensure!(
        report.path == path,
        "{arguments:?} should take the {path} path: {job:?}"
    );
    ensure!(
        report.src == src,
        "the report names the wrong source: {job:?}"
    );
    let sizes = (fs::metadata(src)?.len(), fs::metadata(dst)?.len());
    ensure!(
        (report.bytes_in, report.bytes_out) == sizes,
        "the files' sizes are {sizes:?}: {job:?}"
    );
    // Tests write every format to the one name, which ends in `.gz`.
    let is_of_path = |note: &&str| !note.contains("the suffix does not select the format");
    let notes = job.notes.lines().filter(is_of_path).count();
    match &report.reason {
        None => ensure!(
            path == "p2p" && notes == 0,
            "only p2p has no reason, and no note: {job:?}"
        ),
        Some(reason) => {
            let said_once = notes == 1 && job.notes.contains(path) && job.notes.contains(reason);
            ensure!(
                path != "p2p" && said_once,
                "a lesser path is noted once, with its reason: {job:?}"
            );
        }
    }
    Ok(job)
}

pub fn compress(src: &str, dst: &str) -> Result<Job> {
    run_on(best_path(), &["compress"], src, dst)
}

pub fn decompress(src: &str, dst: &str) -> Result<Job> {
    run_on(best_path(), &["decompress"], src, dst)
}

/// Checks that a job on a file of `length` bytes kept it out of host memory, and that the emulator counted each byte
/// that was read or written `peer_share` times.
pub fn expect_within_budget((job, moved): (Job, Counters), length: usize, peer_share: f64) {
    let traffic = (job.report.bytes_in + job.report.bytes_out) as f64;
    let within = job.report.path == "p2p"
        && moved.host_bytes < length as u64 / 100
        && moved.peer_bytes as f64 >= peer_share * traffic
        && job.resident_bytes < 32 * MIB as u64;
    assert!(within, "{moved:?} for {job:?}");
}

/// Checks a compressed file with stock gzip.
pub fn expect_gunzip(packed: &str, expected: &[u8]) -> Result<()> {
    expect_same(
        &format!("gzip -d of {packed}"),
        &cmd!("gzip", "-dc", packed).bytes()?,
        expected,
    )
}

/// Takes `data` from one folder to another and back on `path`, checks both outputs, and removes the files.
/// Returns the compress job.
pub fn round_trip_between(from: &str, to: &str, path: &str, data: &[u8]) -> Result<Job> {
    let files = [
        format!("{from}/plain"),
        format!("{to}/packed.gz"),
        format!("{from}/unpacked"),
    ];
    let [plain, packed, unpacked] = &files;
    let trip = || -> Result<Job> {
        fs::write(plain, data)?;
        let job = run_on(path, &["compress"], plain, packed)?;
        expect_gunzip(packed, data)?;
        run_on(path, &["decompress"], packed, unpacked)?;
        expect_file(unpacked, data)?;
        files.iter().try_for_each(fs::remove_file)?;
        Ok(job)
    };
    trip().with_context(|| format!("taking {} bytes from {from} to {to} and back", data.len()))
}

/// [`round_trip_between`] the two usual SSDs, on the best path.
pub fn round_trip(data: &[u8]) -> Result<Job> {
    round_trip_between("/mnt/src", "/mnt/dst", best_path(), data)
}

/// Runs a command that must fail with status 1, and a message that has each of `words`, and change no folder.
pub fn expect_refusal(mut command: Command, words: &[&str]) -> Result<()> {
    let before = listing()?;
    let output = command.attempt()?;
    let message = stderr(&output);
    ensure!(
        output.status.code() == Some(1),
        "{command:?} ended with {}: {message}",
        output.status
    );
    for word in words {
        ensure!(
            message.contains(word),
            "{command:?} should say '{word}': {message}"
        );
    }
    let after = listing()?;
    ensure!(
        before == after,
        "{command:?} changed\n{before}into\n{after}"
    );
    Ok(())
}

/// Every file on the SSDs and in /tmp, with all that shows whether it was touched.
fn listing() -> Result<String> {
    let mut find = cmd!(
        "find", "/mnt", "/tmp", "-fstype", "9p", "-prune", "-o", "-type", "f"
    );
    find.args(["-printf", "%p %i %s %C@\n"]).text()
}
