// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl dedupe`, judged by the filesystem's own count of its blocks.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::statvfs::statvfs;
use nvme_csd::job::{self, Deduplication, Options, Rate};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters};
use serde::Deserialize;

use crate::registry::tests;
use crate::support::csdctl::{best_path, expect_refusal};
use crate::support::data::{MIB, expect_file, random};
use crate::support::faults;

tests! {
    what_it_reports_as_shared_is_what_the_filesystem_frees: [STANDARD, SMALL_MEMORY],
    the_scan_stays_out_of_host_memory_and_is_verified: [STANDARD],
    holes_and_storage_that_others_hold_are_no_gain: [STANDARD],
    files_that_change_or_vanish_meanwhile_keep_their_content: [STANDARD],
    ext4_is_refused_before_any_scan: [STANDARD],
    a_device_without_the_program_leaves_the_scan_to_the_cpu: [PLAIN],
}

const PAGE: usize = 8192;

#[derive(Debug, Deserialize)]
struct Report {
    path: String,
    retries: u64,
    bytes_scanned: usize,
    bytes_shared: usize,
    bytes_already_shared: usize,
}

fn dedupe(arguments: &[&str]) -> Result<Report> {
    let mut command = cmd!("csdctl", "dedupe", "--json", "--block-size=8K");
    let output = command.args(arguments).succeed()?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn free_bytes() -> Result<usize> {
    cmd!("sync").succeed()?;
    let filesystem = statvfs("/mnt/dst")?;
    Ok((filesystem.blocks_free() * filesystem.fragment_size()) as usize)
}

/// Also checks the report against the filesystem, whose own records take or free a few blocks.
fn dedupe_and_count(arguments: &[&str]) -> Result<Report> {
    let before = free_bytes()?;
    let report = dedupe(arguments)?;
    let (after, expected) = (free_bytes()?, before + report.bytes_shared);
    assert!(
        after.abs_diff(expected) <= 4 * PAGE,
        "{before} {after} {report:?}"
    );
    Ok(report)
}

/// Two nights of a database, of which every fiftieth page has changed. Gives them and the equal bytes.
fn nights(folder: &str, length: usize) -> Result<([Vec<u8>; 2], usize)> {
    let monday = random(length);
    let (mut tuesday, mut equal) = (monday.clone(), length);
    for page in tuesday.chunks_exact_mut(PAGE).skip(7).step_by(50) {
        page[100] ^= 1;
        equal -= PAGE;
    }
    fs::write(format!("{folder}/monday"), &monday)?;
    fs::write(format!("{folder}/tuesday"), &tuesday)?;
    Ok(([monday, tuesday], equal))
}

fn what_it_reports_as_shared_is_what_the_filesystem_frees() -> Result<()> {
    let length = 5 * MIB + 4321;
    let ([monday, tuesday], equal) = nights("/mnt/dst", length)?;
    let modified = || fs::metadata("/mnt/dst/tuesday")?.modified();
    let (time, free) = (modified()?, free_bytes()?);
    assert_eq!(dedupe(&["--dry-run", "/mnt/dst"])?.bytes_shared, equal);
    assert_eq!(free_bytes()?, free);

    let report = dedupe_and_count(&["/mnt/dst"])?;
    assert_eq!(report.path, best_path());
    assert_eq!(
        [report.bytes_scanned, report.bytes_shared],
        [2 * length, equal]
    );
    let again = dedupe_and_count(&["/mnt/dst"])?;
    assert_eq!([again.bytes_shared, again.bytes_already_shared], [0, equal]);

    counters::drop_caches()?;
    assert_eq!(modified()?, time);
    expect_file("/mnt/dst/monday", &monday)?;
    expect_file("/mnt/dst/tuesday", &tuesday)
}

fn the_scan_stays_out_of_host_memory_and_is_verified() -> Result<()> {
    let (_, equal) = nights("/mnt/src", 16 * MIB)?;
    let arguments = ["--dry-run", "--require=p2p", "/mnt/src"];
    let (report, moved) = counters::during(|| dedupe(&arguments))?;
    assert_eq!(
        [report.bytes_scanned, report.bytes_shared],
        [32 * MIB, equal]
    );
    let scanned = report.bytes_scanned as u64;
    let is_direct = moved.host_bytes < scanned / 100 && moved.peer_bytes * 10 >= scanned * 19;
    assert!(is_direct, "{moved:?}");

    // The second run on a chunk writes over the first one's output.
    let _fault = faults::arm("corrupt --after 2")?;
    let report = dedupe(&["--depth=1", "--dry-run", "/mnt/src"])?;
    assert_eq!((report.bytes_shared, report.retries), (equal, 1));
    Ok(())
}

fn holes_and_storage_that_others_hold_are_no_gain() -> Result<()> {
    fs::create_dir("/mnt/dst/in")?;
    let data = random(MIB);
    for name in ["a", "b", "c"] {
        let file = File::create(format!("/mnt/dst/in/{name}"))?;
        file.set_len(1 << 40)?;
        file.write_all_at(&data, 1 << 30)?;
        // Half of a block.
        file.write_all_at(&data[..PAGE / 2], 1 << 35)?;
    }
    let script = "cd /mnt/dst; cp --reflink in/a in/a2; cp --reflink in/b outside; ln in/c in/c2
        fallocate -l 4M in/allocated; fallocate -l 4M in/allocated2";
    cmd!("sh", "-ec", script).succeed()?;
    assert_eq!(dedupe(&["--dry-run", "/mnt/dst/in"])?.bytes_shared, MIB);
    let report = dedupe_and_count(&["/mnt/dst/in", "/mnt/dst/in/c"])?;
    assert_eq!([report.bytes_scanned, report.bytes_shared], [4 * MIB, MIB]);
    assert_eq!(report.bytes_already_shared, 2 * MIB);
    assert!(fs::metadata("/mnt/dst/in/c")?.blocks() * 512 < 2 * MIB as u64);
    Ok(())
}

fn files_that_change_or_vanish_meanwhile_keep_their_content() -> Result<()> {
    let at = |name: &str| format!("/mnt/dst/{name}");
    let (data, names) = (
        random(32 * PAGE),
        ["a", "edited", "gone", "replaced", "shrunk"],
    );
    names
        .iter()
        .try_for_each(|name| fs::write(at(name), &data))?;
    let mut how = Deduplication::default();
    let mut options = Options::default();
    // At this rate the kernel is first asked a second after the scan, which leaves time to interfere.
    how.block_bytes = PAGE as u64;
    options.rate = Some(Rate::new((2 * data.len() as u64).try_into()?));

    let open = |name| File::options().write(true).open(at(name));
    let outcome = thread::scope(|scope| -> Result<_> {
        let job = scope.spawn(|| job::dedupe(&["/mnt/dst"], &how, &options));
        while options.progress.bytes() < (names.len() * data.len()) as u64 && !job.is_finished() {
            thread::sleep(Duration::from_millis(5));
        }
        open("edited")?.write_all_at(b"new", 5 * PAGE as u64)?;
        open("shrunk")?.set_len(10 * PAGE as u64)?;
        fs::rename(at("gone"), at("replaced"))?;
        Ok(job.join().unwrap()?)
    })?;
    assert!(outcome.errors.is_empty(), "{outcome:?}");
    let changed = Vec::from_iter(outcome.changed.iter().map(|it| it.display().to_string()));
    assert_eq!(changed, ["edited", "gone", "replaced", "shrunk"].map(at));
    assert_eq!(outcome.bytes_shared, (31 + 10) * PAGE as u64);

    counters::drop_caches()?;
    let mut edited = data.clone();
    edited[5 * PAGE..][..3].copy_from_slice(b"new");
    expect_file(&at("edited"), &edited)?;
    expect_file(&at("shrunk"), &data[..10 * PAGE])?;
    expect_file(&at("replaced"), &data)?;
    expect_file(&at("a"), &data)
}

fn ext4_is_refused_before_any_scan() -> Result<()> {
    nights("/mnt/src", MIB)?;
    let (command, before) = (cmd!("csdctl", "dedupe", "/mnt/src"), counters::read()?);
    expect_refusal(command, &["cannot share blocks", "--dry-run"])?;
    assert_eq!(counters::read()?.program_runs, before.program_runs);
    Ok(())
}

fn a_device_without_the_program_leaves_the_scan_to_the_cpu() -> Result<()> {
    let (_, equal) = nights("/mnt/dst", MIB)?;
    let refusal = stderr(&cmd!("csdctl", "dedupe", "--require=device", "/mnt/dst").attempt()?);
    assert!(refusal.contains("no block-sha256 program"), "{refusal}");
    let report = dedupe_and_count(&["/mnt/dst"])?;
    assert_eq!((&*report.path, report.bytes_shared), ("cpu", equal));
    Ok(())
}
