// SPDX-License-Identifier: MIT OR Apache-2.0
//! Every job shortens its chunks for a device with 1 MiB of local memory.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, UNPACKED, best_path, require_best, run_on};
use crate::support::data::{MIB, expect_file, expect_same, random, text};

tests! {
    every_format_comes_back: [SMALL_MEMORY],
    small_members_of_other_tools_are_decoded: [SMALL_MEMORY],
    copy_hash_and_run_work: [SMALL_MEMORY],
    shards_are_written_and_rebuilt: [SMALL_MEMORY],
}

/// More than the device's memory, of which a part does not compress.
fn input() -> Result<Vec<u8>> {
    let data = [text(MIB)?, random(300_001)].concat();
    fs::write(PLAIN, &data)?;
    Ok(data)
}

fn every_format_comes_back() -> Result<()> {
    let data = input()?;
    for format in ["gzip", "zstd", "lz4"] {
        let compress = ["compress", "-f", "-l1", "--format", format];
        run_on(best_path(), &compress, PLAIN, PACKED)?;
        let packed = fs::File::open(PACKED)?;
        expect_same(format, &cmd!(format, "-dc").stdin(packed).bytes()?, &data)?;
        run_on(best_path(), &["decompress", "-f"], PACKED, UNPACKED)?;
        expect_file(UNPACKED, &data)?;
    }
    let verdict: Value = cmd!("csdctl", "doctor", "--json", "/mnt/src", "/mnt/dst").json()?;
    assert_eq!(verdict["path"], best_path());
    Ok(())
}

fn small_members_of_other_tools_are_decoded() -> Result<()> {
    let data = input()?;
    fs::write(PACKED, cmd!("bgzip", "-c", PLAIN).bytes()?)?;
    run_on(best_path(), &["decompress"], PACKED, UNPACKED)?;
    expect_file(UNPACKED, &data)
}

fn copy_hash_and_run_work() -> Result<()> {
    let data = input()?;
    run_on(best_path(), &["copy"], PLAIN, PACKED)?;
    expect_file(PACKED, &data)?;
    let hashed = cmd!("csdctl", "hash", require_best(), PLAIN).text()?;
    assert_eq!(hashed, cmd!("sha256sum", PLAIN).text()?);
    // One long line crosses the end of the first chunk, and the buffers have no room to grow.
    let line = |n| {
        format!(
            "line {n}{}\n",
            " ".repeat(if n == 11_777 { 60_000 } else { 0 })
        )
    };
    let lines = String::from_iter((0..200_000).map(line));
    fs::write(PLAIN, lines)?;
    let found = cmd!(
        "csdctl",
        "run",
        require_best(),
        "filter",
        PLAIN,
        "--",
        "777"
    )
    .text()?;
    assert_eq!(found, cmd!("grep", "-F", "777", PLAIN).text()?);
    Ok(())
}

fn shards_are_written_and_rebuilt() -> Result<()> {
    let data = input()?;
    let ec = |verb| cmd!("csdctl", "ec", verb, require_best());
    let folders = Vec::from_iter((0..6).map(|n| format!("/mnt/dst/{n}")));
    folders.iter().try_for_each(fs::create_dir)?;
    ec("encode")
        .args(["-k4", "-m2", PLAIN])
        .args(&folders)
        .succeed()?;
    let left = (2..6).map(|n| format!("/mnt/dst/{n}/plain.0{n}.shard"));
    ec("decode").args(["-o", UNPACKED]).args(left).succeed()?;
    expect_file(UNPACKED, &data)
}
