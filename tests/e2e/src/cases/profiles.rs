// SPDX-License-Identifier: MIT OR Apache-2.0
//! The built-in jobs on a device that has none of the built-in programs, by way of a profile.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters, job};

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, expect_gunzip, expect_refusal, expect_within_budget, round_trip,
    run_on,
};
use crate::support::data::{MIB, expect_file, random, text};
use crate::support::faults;
use crate::support::undo::Undo;

tests! {
    raw_deflate_makes_a_gzip_file_peer_to_peer: [PLAIN],
    small_and_incompressible_files_come_back: [PLAIN],
    a_flipped_bit_in_any_run_is_caught: [PLAIN],
    a_wrong_profile_is_named_and_writes_nothing: [PLAIN],
    what_the_profile_lacks_is_left_to_the_cpu: [PLAIN],
}

const SHIPPED: &str = include_str!("../../../../tools/profiles/plain.toml");

fn raw_deflate_makes_a_gzip_file_peer_to_peer() -> Result<()> {
    let data = text(16 * MIB + 12_345)?;
    fs::write(PLAIN, &data)?;
    for (verb, src, dst) in [
        ("compress", PLAIN, PACKED),
        ("decompress", PACKED, UNPACKED),
    ] {
        let job = counters::during(|| run_on("p2p", &[verb, "--require=p2p"], src, dst))?;
        expect_within_budget(job, data.len(), 1.9);
    }
    expect_gunzip(PACKED, &data)?;
    expect_file(UNPACKED, &data)
}

fn small_and_incompressible_files_come_back() -> Result<()> {
    for data in [Vec::new(), b"x".to_vec(), random(MIB + 1)] {
        round_trip(&data)?;
    }
    Ok(())
}

/// The first ten runs are the probe's, and the next five compress and check the one chunk.
fn a_flipped_bit_in_any_run_is_caught() -> Result<()> {
    let data = text(100_000)?;
    fs::write(PLAIN, &data)?;
    let mut retries = 0;
    for run in [1, 8, 11, 12, 14, 15] {
        let armed = faults::arm(&format!("corrupt --after {run}"))?;
        let job = job::run(&["compress", "--force", "--require=p2p"], PLAIN, PACKED)?;
        assert!(armed.has_struck()?, "run {run}");
        retries += job.report.retries;
        expect_gunzip(PACKED, &data)?;
    }
    assert_eq!(retries, 4);
    Ok(())
}

fn a_wrong_profile_is_named_and_writes_nothing() -> Result<()> {
    fs::write(PLAIN, text(100_000)?)?;
    // The hash at index 1 takes the same range and parameter as the CRC.
    let (wrong, named) = (SHIPPED.replace("index = 4", "index = 1"), "/tmp/mine.toml");
    fs::write(named, wrong)?;
    let compress = || cmd!("csdctl", "compress", "--no-verify", PLAIN, PACKED);
    let mut with_named = compress();
    with_named.args(["--profile", named]);
    expect_refusal(with_named, &["/tmp/mine.toml: line 24: ", "as crc32"])?;

    let _removed = Undo::new(|| Ok(fs::remove_dir_all("/etc/nvme-csd/profiles.d")?));
    fs::create_dir_all("/etc/nvme-csd/profiles.d")?;
    let misspelt = SHIPPED.replace("\"level\"", "\"levle\"");
    fs::write("/etc/nvme-csd/profiles.d/site.toml", misspelt)?;
    expect_refusal(compress(), &["profiles.d/site.toml: line 13: ", "levle"])?;
    // A job that runs no program reads no profile.
    run_on("p2p", &["copy"], PLAIN, PACKED).map(drop)
}

fn what_the_profile_lacks_is_left_to_the_cpu() -> Result<()> {
    let data = text(100_000)?;
    fs::write(PLAIN, &data)?;
    let job = run_on("cpu", &["compress", "--format=zstd"], PLAIN, PACKED)?;
    assert!(job.notes.contains("no zstd program"), "{job:?}");
    fs::write(PACKED, cmd!("gzip", "-c", PLAIN).bytes()?)?;
    run_on("cpu", &["decompress"], PACKED, UNPACKED)?;
    expect_file(UNPACKED, &data)
}
