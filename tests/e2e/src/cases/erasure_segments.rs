// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl ec` on a device, for sets that are compressed or have holes.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::{self, Job};
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{PLAIN, UNPACKED, best_path, expect_within_budget};
use crate::support::data::{MIB, expect_file, expect_same, random, text};
use crate::support::partition::Partition;

tests! {
    compressing_and_striping_stay_out_of_host_memory: [SIX_SSDS],
    holes_are_neither_moved_nor_computed_on: [STANDARD],
    a_compressed_set_stays_on_any_device: [STANDARD, ODD_LIMITS, SMALL_MEMORY, NO_MODULE],
    a_flipped_bit_never_reaches_a_compressed_set_or_what_it_decodes_to: [STANDARD],
}

/// Makes the set `f`, of 4 + 2 shards.
fn encode(options: &[&str], src: &str) -> Result<Job> {
    let arguments = [&["ec", "encode", "-f", "-k4", "-m2", "--name=f"], options].concat();
    job::run_on_files(&arguments, &[src, "/mnt/dst"])
}

/// Without the first two data shards.
fn four_shards() -> Vec<String> {
    Vec::from_iter((2..6).map(|index| format!("/mnt/dst/f.0{index}.shard")))
}

fn decode(dst: &str) -> Result<Job> {
    job::run_on_files(&["ec", "decode", "--force", "-o", dst], &four_shards())
}

fn compressing_and_striping_stay_out_of_host_memory() -> Result<()> {
    let data = [text(4 * MIB)?, random(MIB)].concat().repeat(8);
    fs::write(PLAIN, &data)?;
    let disk = Partition::add("/dev/disk/blank", 1, MIB..MIB + data.len())?;
    // More would mean a second pass over the data, or a temporary file.
    let in_one_pass = |(job, moved): (Job, counters::Counters)| {
        let traffic = job.report.bytes_in + job.report.bytes_out;
        let is_once = moved.peer_bytes < traffic * 201 / 100;
        assert!(is_once, "{moved:?} for {job:?}");
        println!("{moved:?} for {:?}", job.report);
        expect_within_budget((job, moved), data.len(), 1.9);
    };
    in_one_pass(counters::during(|| {
        encode(&["--compress=zstd", "-l1"], PLAIN)
    })?);
    in_one_pass(counters::during(|| decode(&disk.path))?);
    in_one_pass(counters::during(|| {
        encode(&["--compress=lz4"], &disk.path)
    })?);
    in_one_pass(counters::during(|| decode(UNPACKED))?);
    expect_file(UNPACKED, &data)
}

fn holes_are_neither_moved_nor_computed_on() -> Result<()> {
    let (data, place) = (random(5 * MIB), 70 << 30);
    let image = File::create("/mnt/dst/image")?;
    image.set_len(100 << 30)?;
    image.write_all_at(&data, place)?;
    let (_, encoding) = counters::during(|| encode(&["--require=p2p"], "/mnt/dst/image"))?;
    let (_, decoding) = counters::during(|| decode(UNPACKED))?;
    for moved in [encoding, decoding] {
        let is_small = moved.peer_bytes < 30 * MIB as u64 && moved.host_bytes < MIB as u64;
        ensure!(is_small && moved.program_runs < 20, "{moved:?}");
    }
    let (out, mut found) = (File::open(UNPACKED)?, vec![0; data.len()]);
    out.read_exact_at(&mut found, place)?;
    let metadata = out.metadata()?;
    let is_thin = metadata.len() == 100 << 30 && metadata.blocks() * 512 < 6 * MIB as u64;
    ensure!(is_thin, "{metadata:?}");
    expect_same("the data", &found, &data)?;

    // It is on XFS.
    let mut again = cmd!("csdctl", "ec", "encode", "--json", "-k1", "-m1");
    let report: Value = again
        .args(["/mnt/dst/image", "/mnt/src", "/mnt/dst"])
        .json()?;
    ensure!(report["snapshot"] == true, "{report}");
    Ok(())
}

fn a_compressed_set_stays_on_any_device() -> Result<()> {
    let data = [text(MIB)?, random(300_001)].concat();
    fs::write(PLAIN, &data)?;
    let encoded = encode(&["--compress=gzip", "-l1"], PLAIN)?;
    let first = fs::read("/mnt/dst/f.00.shard")?;
    let decoded = decode(UNPACKED)?;
    expect_file(UNPACKED, &data)?;
    fs::remove_file("/mnt/dst/f.00.shard")?;
    let repaired = job::run_on_files(&["ec", "scrub", "--repair"], &["/mnt/dst"])?;
    for job in [encoded, decoded, repaired] {
        ensure!(
            job.report.path == best_path() && job.report.retries == 0,
            "{job:?}"
        );
    }
    expect_file("/mnt/dst/f.00.shard", &first)
}

/// The fault strikes a job's runs in turn.
fn a_flipped_bit_never_reaches_a_compressed_set_or_what_it_decodes_to() -> Result<()> {
    let data = text(300_000)?;
    fs::write(PLAIN, &data)?;
    let read_all = || {
        four_shards()
            .iter()
            .map(fs::read)
            .collect::<Result<Vec<_>, _>>()
    };
    let with_fault = |run: u32, job: &dyn Fn() -> Result<Job>| {
        cmd!("rigctl", "fault", "corrupt", "--after", run.to_string()).succeed()?;
        let job = job()?;
        ensure!(job.report.retries == 1, "run {run}: {job:?}");
        Ok(())
    };
    let compress = || encode(&["--compress=zstd"], PLAIN);
    compress()?;
    let sound = read_all()?;
    // Compressing, generating the parity, and the last run of the checksums.
    for run in [1, 3, 6] {
        with_fault(run, &compress)?;
        ensure!(read_all()? == sound, "run {run}");
    }
    // Rebuilding, and decompressing.
    for run in [2, 4] {
        with_fault(run, &|| decode(UNPACKED))?;
        expect_file(UNPACKED, &data)?;
    }
    Ok(())
}
