// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl ec` on a device.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::{self, Job};
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::{PLAIN, UNPACKED, best_path, expect_refusal, expect_within_budget};
use crate::support::data::{MIB, expect_file, random};
use crate::support::machine;

tests! {
    a_file_on_six_ssds_outlives_two_of_them_and_stays_out_of_host_memory: [SIX_SSDS],
    all_three_paths_write_and_repair_the_same_shards: [STANDARD],
    an_awkward_device_writes_and_repairs_the_same_shards: [ODD_LIMITS],
    the_widest_shape_stays_on_the_device: [STANDARD],
    a_device_with_too_few_ranges_leaves_the_job_to_the_cpu: [ODD_LIMITS],
    a_flipped_bit_never_reaches_a_shard_or_the_decoded_file: [STANDARD, DEBUG],
    rebuilt_shards_go_to_the_drives_that_hold_none: [STANDARD],
}

fn encode(k: usize, m: usize, src: &str, folders: &[&str]) -> Result<Job> {
    let (k, m) = (k.to_string(), m.to_string());
    job::run_on_files(&["ec", "encode", "-k", &k, "-m", &m, src], folders)
}

fn decode(dst: &str, shards: &[String]) -> Result<Job> {
    job::run_on_files(&["ec", "decode", "--force", "-o", dst], shards)
}

/// The names of [`PLAIN`]'s shards.
fn shards(count: usize, folders: &[&str]) -> Vec<String> {
    let places = folders.iter().cycle().zip(0..count);
    places
        .map(|(folder, index)| format!("{folder}/plain.{index:02}.shard"))
        .collect()
}

fn read_all(shards: &[String]) -> Result<Vec<Vec<u8>>> {
    Ok(shards.iter().map(fs::read).collect::<Result<_, _>>()?)
}

/// Overwrites a few bytes of a block, in a shard of up to 64 MiB.
fn spoil(shard: &str, block: u64) -> Result<()> {
    Ok(File::options()
        .write(true)
        .open(shard)?
        .write_all_at(b"oops", 8192 + (block << 16))?)
}

fn a_file_on_six_ssds_outlives_two_of_them_and_stays_out_of_host_memory() -> Result<()> {
    let data = random(64 * MIB + 12_345);
    fs::write(PLAIN, &data)?;
    let within_budget = |measured| expect_within_budget(measured, data.len(), 1.9);
    let folders = [
        "/mnt/d0", "/mnt/d1", "/mnt/d2", "/mnt/d3", "/mnt/d4", "/mnt/d5",
    ];
    let (job, moved) = counters::during(|| encode(4, 2, PLAIN, &folders))?;
    ensure!(job.notes.is_empty(), "six drives need no warning: {job:?}");
    within_budget((job, moved));
    fs::remove_file(PLAIN)?;
    let all = shards(6, &folders);
    let lost = read_all(&[all[0].clone(), all[3].clone()])?;

    for disk in ["d0", "d3"] {
        let block = fs::canonicalize(format!("/dev/disk/{disk}"))?;
        cmd!("umount", &block).succeed()?;
        let sysfs = Path::new("/sys/block").join(block.strip_prefix("/dev")?);
        fs::write(sysfs.join("device/device/remove"), "1")?;
        machine::wait_until("the SSD is gone", || Ok(!sysfs.exists()))?;
    }
    within_budget(counters::during(|| decode(UNPACKED, &all))?);
    expect_file(UNPACKED, &data)?;

    let verify = cmd!("csdctl", "ec", "verify").args(&all).attempt()?;
    assert_eq!(verify.status.code(), Some(3), "{verify:?}");
    let repair = || job::run_on_files(&["ec", "repair", "--into", "/mnt/dst"], &all);
    let (job, moved) = counters::during(repair)?;
    ensure!(
        job.notes.is_empty(),
        "two shards may share a drive: {job:?}"
    );
    within_budget((job, moved));
    expect_file("/mnt/dst/plain.00.shard", &lost[0])?;
    expect_file("/mnt/dst/plain.03.shard", &lost[1])?;

    let crowded = encode(
        4,
        2,
        UNPACKED,
        &["/mnt/d1", "/mnt/d2", "/mnt/d1", "/mnt/d4"],
    )?
    .notes;
    let warned =
        crowded.lines().count() == 1 && crowded.contains("3 shards are on one drive, nvme");
    ensure!(warned && crowded.contains("/mnt/d1/"), "{crowded}");
    Ok(())
}

const HOST_MEMORY: (&str, &str) = ("host-memory", "/tmp");
const CPU: (&str, &str) = ("cpu", "/mnt/dst");

fn all_three_paths_write_and_repair_the_same_shards() -> Result<()> {
    same_shards(
        &[(best_path(), "/mnt/dst"), HOST_MEMORY, CPU],
        &[0, 1, 3, MIB + 1],
    )
}

fn an_awkward_device_writes_and_repairs_the_same_shards() -> Result<()> {
    same_shards(&[(best_path(), "/mnt/dst"), CPU], &[MIB + 1])
}

/// Each of `paths` comes with a folder for shards that leads to it. The first sets the standard.
fn same_shards(paths: &[(&str, &str)], lengths: &[usize]) -> Result<()> {
    let files: Vec<_> = lengths.iter().copied().map(random).collect();
    let mut sets = Vec::new();
    for &(path, folder) in paths {
        if path == "cpu" {
            machine::hide_devices()?;
        }
        let on_path = |job: Job| assert_eq!(job.report.path, path, "{job:?}");
        let all = shards(6, &[folder]);
        for (number, data) in files.iter().enumerate() {
            fs::write(PLAIN, data)?;
            on_path(encode(4, 2, PLAIN, &[folder])?);
            if sets.len() == number {
                sets.push(read_all(&all)?);
            }
            ensure!(
                read_all(&all)? == sets[number],
                "{path} encodes {} bytes differently",
                data.len()
            );

            fs::remove_file(&all[0])?;
            if data.len() > MIB {
                // Each stripe lacks other shards, and all but one shard are damaged.
                for (index, block) in [(1, 0), (2, 1), (3, 2), (4, 4)] {
                    spoil(&all[index], block)?;
                }
            }
            on_path(decode(UNPACKED, &all)?);
            expect_file(UNPACKED, data)?;
            on_path(job::run_on_files(&["ec", "repair"], &all)?);
            ensure!(
                read_all(&all)? == sets[number],
                "{path} repairs {} bytes differently",
                data.len()
            );
            all.iter().try_for_each(fs::remove_file)?;
        }
    }
    Ok(())
}

fn the_widest_shape_stays_on_the_device() -> Result<()> {
    let data = random(4 * MIB - 1);
    fs::write(PLAIN, &data)?;
    let encoded = encode(56, 8, PLAIN, &["/mnt/ext4-4k"])?;
    let decoded = decode(UNPACKED, &shards(64, &["/mnt/ext4-4k"])[8..])?;
    assert_eq!([encoded.report.path, decoded.report.path], [best_path(); 2]);
    expect_file(UNPACKED, &data)
}

fn a_device_with_too_few_ranges_leaves_the_job_to_the_cpu() -> Result<()> {
    fs::write(PLAIN, "data")?;
    let required = cmd!(
        "csdctl",
        "ec",
        "encode",
        "--require=device",
        "-k14",
        "-m2",
        PLAIN,
        "/mnt/dst"
    );
    expect_refusal(required, &["at most 16 ranges"])?;
    assert_eq!(encode(14, 2, PLAIN, &["/mnt/dst"])?.report.path, "cpu");
    Ok(())
}

/// The fault strikes a job's runs in turn.
fn a_flipped_bit_never_reaches_a_shard_or_the_decoded_file() -> Result<()> {
    let data = random(300_000);
    fs::write(PLAIN, &data)?;
    encode(4, 2, PLAIN, &["/mnt/src"])?;
    let (sound, again) = (shards(6, &["/mnt/src"]), shards(6, &["/mnt/dst"]));
    let corrupt =
        |run: u32| cmd!("rigctl", "fault", "corrupt", "--after", run.to_string()).succeed();
    let expect_one_retry = |job: &Job| {
        assert!(
            job.report.path == best_path() && job.notes.contains("needed 1 retry"),
            "{job:?}"
        );
    };
    // The third is the first of two that write the checksums, so a flip in its output is undone.
    for run in [1, 2, 4] {
        corrupt(run)?;
        expect_one_retry(&encode(4, 2, PLAIN, &["/mnt/dst"])?);
        ensure!(read_all(&again)? == read_all(&sound)?, "run {run}");
        again.iter().try_for_each(fs::remove_file)?;
    }
    for run in 1..=3 {
        corrupt(run)?;
        expect_one_retry(&decode(UNPACKED, &sound[2..])?);
        expect_file(UNPACKED, &data)?;
    }
    Ok(())
}

fn rebuilt_shards_go_to_the_drives_that_hold_none() -> Result<()> {
    fs::write(PLAIN, "data")?;
    encode(2, 2, PLAIN, &["/mnt/src", "/mnt/dst"])?;
    // These are empty, but their drives are not.
    let decoys = ["/mnt/src/empty", "/mnt/dst/empty"];
    decoys.iter().try_for_each(fs::create_dir)?;
    let mut repair = cmd!("csdctl", "ec", "repair");
    for folder in decoys.into_iter().chain(["/mnt/ext4-4k", "/mnt/xfs-4k"]) {
        repair.args(["--into", folder]);
    }
    let rebuilt = repair.args(shards(2, &["/mnt/src", "/mnt/dst"])).text()?;
    let expected = ["/mnt/ext4-4k/plain.02.shard", "/mnt/xfs-4k/plain.03.shard"];
    ensure!(
        expected.iter().all(|it| Path::new(it).exists()),
        "{rebuilt}"
    );
    Ok(())
}
