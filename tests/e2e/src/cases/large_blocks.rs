// SPDX-License-Identifier: MIT OR Apache-2.0
//! Jobs on XFS with 64 KiB blocks, with the emulator's counters as the witness.

use std::{env, fs};

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::Report;
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::PACKED;
use crate::support::data::{MIB, expect_file, expect_same, random, text};
use crate::support::doctor::expect_true_verdict;
use crate::support::undo::Undo;

tests! {
    compress_decompress_copy_hash_and_run_stay_peer_to_peer: [SIX_SSDS],
    shards_stay_peer_to_peer_and_are_those_of_any_other_filesystem: [SIX_SSDS],
}

/// What a file may cost in host memory whatever its size: partial blocks, and XFS's own, such as
/// those of a snapshot.
const HOST_BYTES_FOR_A_FILE: u64 = 896 << 10;

/// Makes the filesystem, and makes it the current folder.
fn enter_filesystem() -> Result<Undo> {
    let script = "mkfs.xfs -qfK -b size=65536 $0 && mount --mkdir $0 /tmp/large";
    cmd!("sh", "-c", script, "/dev/disk/blank").succeed()?;
    env::set_current_dir("/tmp/large")?;
    Ok(Undo::new(|| {
        cmd!("umount", "--lazy", "/tmp/large").succeed().map(drop)
    }))
}

/// Runs `csdctl WORDS`, which reads and writes `files` files in all.
fn expect_peer_to_peer(words: &str, files: u64) -> Result<()> {
    let mut command = cmd!("csdctl");
    command.args(words.split(' ')).arg("--json");
    let (output, moved) = counters::during(|| command.succeed())?;
    let report: Report = serde_json::from_slice(&output.stdout)?;
    let traffic = (report.bytes_in + report.bytes_out) as f64;
    // The device counts each byte too, unless it passes through the CMB alone.
    let counts = if words.starts_with("copy") { 0.95 } else { 1.9 };
    let within = report.path == "p2p"
        && moved.host_bytes < files * HOST_BYTES_FOR_A_FILE
        && moved.peer_bytes as f64 >= counts * traffic;
    ensure!(within, "{words}: {moved:?} for {report:?}");
    Ok(())
}

fn compress_decompress_copy_hash_and_run_stay_peer_to_peer() -> Result<()> {
    let _mounted = enter_filesystem()?;
    // The second member is as large as one can be.
    let data = [text(4 * MIB)?, random(4 * MIB), text(4 * MIB + 12_345)?].concat();
    fs::write("plain", &data)?;
    assert_eq!(expect_true_verdict("plain", "foretold")?["path"], "p2p");
    for format in ["gzip", "zstd", "lz4"] {
        expect_peer_to_peer(&format!("compress -l1 --format={format} plain {format}"), 2)?;
        expect_same(
            format,
            &cmd!(format, "-dc").stdin(fs::File::open(format)?).bytes()?,
            &data,
        )?;
        expect_peer_to_peer(&format!("decompress -f {format} back"), 2)?;
        expect_file("back", &data)?;
    }
    // Members that were padded for 4 KiB blocks start anywhere within these.
    cmd!("csdctl", "compress", "-l1", "plain", PACKED).succeed()?;
    fs::copy(PACKED, "moved")?;
    expect_peer_to_peer("decompress -f moved back", 2)?;
    expect_file("back", &data)?;
    expect_peer_to_peer("copy plain copy", 2)?;
    expect_file("copy", &data)?;
    expect_peer_to_peer("hash plain", 1)?;
    expect_peer_to_peer("run -o found filter plain e", 2)?;
    let mut grep = cmd!("grep", "-aF", "e", "plain");
    expect_file("found", &grep.env("LC_ALL", "C").bytes()?)
}

fn shards_stay_peer_to_peer_and_are_those_of_any_other_filesystem() -> Result<()> {
    let _mounted = enter_filesystem()?;
    // Each shard has two spans, and the second shard's data starts off a block of the original.
    let data = random(10 * MIB + 12_345);
    fs::write("f", &data)?;
    cmd!("csdctl", "ec", "encode", "-k2", "-m1", "f", "/mnt/dst").succeed()?;
    let expect_usual_shards = || {
        let mut names = ["f.00.shard", "f.01.shard", "f.02.shard"].into_iter();
        names.try_for_each(|name| expect_file(name, &fs::read(format!("/mnt/dst/{name}"))?))
    };
    expect_peer_to_peer("ec encode -k2 -m1 f .", 4)?;
    expect_usual_shards()?;

    fs::remove_file("f.00.shard")?;
    expect_peer_to_peer("ec decode -o back f.01.shard f.02.shard", 3)?;
    expect_file("back", &data)?;
    expect_peer_to_peer("ec repair ./f.01.shard ./f.02.shard", 3)?;
    expect_usual_shards()?;

    expect_peer_to_peer("ec encode -k2 -m1 --compress=lz4 --name=z f .", 4)?;
    expect_peer_to_peer("ec decode -f -o back z.01.shard z.02.shard", 3)?;
    expect_file("back", &data)
}
