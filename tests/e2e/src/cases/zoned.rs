// SPDX-License-Identifier: MIT OR Apache-2.0
//! Jobs on QEMU's zoned namespaces, and on zonefs.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::job::Report;
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::PLAIN;
use crate::support::data::{MIB, expect_file, expect_same, random, text};
use crate::support::faults::{Bench, arm, clear};
use crate::support::machine::{hide_devices, without_module};
use crate::support::zones::{self, ZONEFS, conditions, content, mount_zonefs};

tests! {
    every_job_writes_and_reads_a_namespace_peer_to_peer: [ZONED],
    stock_tools_read_what_jobs_write_to_zonefs: [ZONED],
    zones_are_reset_only_with_force_and_only_as_needed: [ZONED],
    limits_and_what_cannot_be_written_in_order_are_named: [ZONED],
    a_retry_goes_on_from_the_write_pointer_or_leaves_nothing: [ZONED],
    passthrough_and_the_cpu_write_zones_too: [ZONED],
}

const GAPS: &str = "/dev/disk/gaps";
const FLAT: &str = "/dev/disk/flat";
const FEW: &str = "/dev/disk/few";
const OUT: &str = "/mnt/dst/out";
const NOTHING: &str = "em em em em em em em em";

fn csdctl(words: &str) -> Command {
    let mut command = cmd!("csdctl");
    command.args(words.split(' '));
    command
}

/// Writes [`PLAIN`]: two chunks and a partial block, which even compressed fill more than a zone.
fn input() -> Result<Vec<u8>> {
    let data = [random(3 * MIB + 100), text(MIB + MIB / 2 + 1)?].concat();
    fs::write(PLAIN, &data)?;
    File::open(PLAIN)?.sync_all()?;
    Ok(data)
}

/// Runs a command that must move at least `bytes` between the device and its CMB, and next to nothing
/// to or from host memory. The emulator does not see QEMU's drives, but data reaches them from the
/// device in one of those two ways.
fn peer_to_peer(words: &str, bytes: usize) -> Result<Vec<u8>> {
    let before = counters::read()?;
    let output = csdctl(words).arg("--require=p2p").succeed()?;
    let after = counters::read()?;
    let host = after.host_bytes - before.host_bytes;
    let peer = after.peer_bytes - before.peer_bytes;
    ensure!(
        host < 256 << 10 && peer >= bytes as u64,
        "'{words}' moved {host} bytes through host memory, and {peer} through a CMB"
    );
    Ok(output.stdout)
}

fn expect_failure(mut command: Command, words: &str) -> Result<()> {
    let output = command.attempt()?;
    let message = stderr(&output);
    ensure!(
        output.status.code() == Some(1) && message.contains(words),
        "{command:?} should fail with '{words}': {message}"
    );
    Ok(())
}

/// Checks that the zones hold `data`, and then zeros up to a block.
fn expect_content(disk: &str, data: &[u8], block: usize) -> Result<()> {
    expect_same(disk, &content(disk)?, &padded(data, block))
}

fn padded(data: &[u8], unit: usize) -> Vec<u8> {
    let mut padded = data.to_vec();
    padded.resize(data.len().next_multiple_of(unit), 0);
    padded
}

fn every_job_writes_and_reads_a_namespace_peer_to_peer() -> Result<()> {
    let data = input()?;
    // The emulated SSD and the device each count one side, and only the device counts the other.
    let both_ways = data.len() * 29 / 10;
    let anew = |words: &str, bytes| zones::reset(GAPS).and_then(|()| peer_to_peer(words, bytes));

    anew(&format!("copy {PLAIN} {GAPS}"), both_ways)?;
    expect_content(GAPS, &data, 4096)?;
    assert_eq!(conditions(GAPS)?, "fu cl em em em em em em");
    peer_to_peer(&format!("copy {GAPS} {OUT}"), both_ways)?;
    expect_file(OUT, &padded(&data, 24 * MIB))?;
    let hashed = peer_to_peer(&format!("hash --algo=crc32c {GAPS}"), data.len())?;
    let crc = format!("{:08x} ", crc32c::crc32c(&fs::read(OUT)?));
    assert!(hashed.starts_with(crc.as_bytes()));

    for how in ["--single-member", "--format=lz4", "--format=gzip"] {
        anew(
            &format!("compress -l1 {how} {PLAIN} {GAPS}"),
            data.len() * 26 / 10,
        )?;
        if how != "--format=lz4" {
            fs::write("/tmp/joined", content(GAPS)?)?;
            expect_same(how, &cmd!("gzip", "-dc", "/tmp/joined").bytes()?, &data)?;
        }
        peer_to_peer(&format!("decompress -f {GAPS} {OUT}"), data.len() * 26 / 10)?;
        expect_file(OUT, &data)?;
    }
    peer_to_peer(&format!("test {GAPS}"), 3 * MIB)?;
    let count = peer_to_peer(&format!("grep -c include {GAPS}"), 3 * MIB)?;
    assert_eq!(count, cmd!("grep", "-ac", "include", PLAIN).bytes()?);

    zones::reset(FLAT)?;
    peer_to_peer(&format!("decompress --read-back {GAPS} {FLAT}"), data.len())?;
    expect_content(FLAT, &data, 512)?;
    peer_to_peer(
        &format!("decompress -f --offset=1001 {GAPS} {FLAT}"),
        data.len(),
    )?;
    expect_content(FLAT, &data[1001..], 512)?;

    for how in ["-k3", "-k2 --compress=lz4"] {
        csdctl(&format!("ec encode -f {how} -m1 {PLAIN} /mnt/src")).succeed()?;
        let shards = format!("{PLAIN}.00.shard {PLAIN}.01.shard {PLAIN}.02.shard");
        anew(&format!("ec decode -o {GAPS} {shards}"), data.len() * 2)?;
        expect_content(GAPS, &data, 4096)?;
        cmd!("sh", "-c", format!("rm {PLAIN}.*.shard")).succeed()?;
    }
    Ok(())
}

fn stock_tools_read_what_jobs_write_to_zonefs() -> Result<()> {
    let (data, _mount) = (input()?, mount_zonefs(FEW)?);
    let (packed, plain) = (&format!("{ZONEFS}/seq/0"), &format!("{ZONEFS}/seq/1"));
    for (tool, how) in [
        ("gzip", "--format=gzip"),
        ("lz4", "--format=lz4"),
        ("zstd", "--format=zstd --seekable --member-size=1M"),
    ] {
        peer_to_peer(
            &format!("compress -f -l1 {how} {PLAIN} {packed}"),
            data.len() * 26 / 10,
        )?;
        expect_same(tool, &cmd!(tool, "-dc", packed).bytes()?, &data)?;
    }
    // The seek table lists the frame that pads the file, and is still its last bytes.
    assert!(fs::read(packed)?.ends_with(&[0xb1, 0xea, 0x92, 0x8f]));
    let range = csdctl(&format!("decompress --offset=4M {packed} -")).succeed()?;
    expect_same("the range", &range.stdout, &data[4 * MIB..])?;
    peer_to_peer(
        &format!("decompress --read-back {packed} {plain}"),
        data.len(),
    )?;
    expect_file(plain, &padded(&data, 512))?;

    fs::write(PLAIN, text(MIB)?)?;
    let lines = cmd!("grep", "-a", "e", PLAIN).bytes()?;
    File::open(PLAIN)?.sync_all()?;
    peer_to_peer(&format!("run -f -o {plain} filter {PLAIN} e"), 2 * MIB)?;
    expect_file(plain, &padded(&lines, 512))?;

    csdctl(&format!("doctor --require=p2p {PLAIN} {plain}")).succeed()?;

    fs::write(PLAIN, "short")?;
    let note = stderr(&csdctl(&format!("copy -f {PLAIN} {plain}")).succeed()?);
    assert!(note.contains("zeros follow the 5 bytes"), "{note}");
    expect_file(plain, &padded(b"short", 512))?;
    expect_failure(csdctl(&format!("copy {PLAIN} {plain}")), "--force")?;
    expect_failure(
        csdctl(&format!("compress -f {PLAIN} {plain}")),
        "even --force",
    )?;
    expect_file(plain, &padded(b"short", 512))?;

    // Two files are partly written. A failed write would make zonefs read-only.
    expect_failure(
        csdctl(&format!("copy {PLAIN} {ZONEFS}/seq/2")),
        "active zones",
    )?;
    expect_failure(
        csdctl(&format!("copy {PLAIN} {ZONEFS}/seq/new")),
        "on zonefs",
    )?;
    fs::write(PLAIN, "")?;
    csdctl(&format!("copy -f {PLAIN} {plain}")).succeed()?;
    expect_file(plain, b"")
}

fn zones_are_reset_only_with_force_and_only_as_needed() -> Result<()> {
    let (data, other) = (input()?, random(8192));
    zones::reset(FLAT)?;
    for zone in [1, 7] {
        zones::write(FLAT, zone * 2 * MIB as u64, &other)?;
    }
    let untouched = [&other[..], &other].concat();
    expect_failure(csdctl(&format!("compress {PLAIN} {FLAT}")), "--force")?;
    expect_failure(
        csdctl(&format!("decompress -f {PLAIN} {FLAT}")),
        "not in gzip",
    )?;
    File::create(OUT)?.set_len(16 * MIB as u64 + 1)?;
    expect_failure(csdctl(&format!("copy -f {OUT} {FLAT}")), "No space")?;
    expect_content(FLAT, &untouched, 512)?;

    csdctl(&format!("copy -f {PLAIN} {FLAT}")).succeed()?;
    expect_content(FLAT, &[padded(&data, 512), other].concat(), 512)?;

    // Where zones have no gaps, stock gzip reads the namespace itself.
    zones::reset(FLAT)?;
    csdctl(&format!("compress -l1 {PLAIN} {FLAT}")).succeed()?;
    expect_same(
        FLAT,
        &cmd!("sh", "-c", format!("gzip -d <{FLAT}")).bytes()?,
        &data,
    )?;

    // An archive that lacks its last zone does not pass for a whole one.
    zones::manage("reset", FLAT, 2 * MIB as u64)?;
    expect_failure(csdctl(&format!("test {FLAT}")), "damaged")
}

fn limits_and_what_cannot_be_written_in_order_are_named() -> Result<()> {
    fs::write(PLAIN, random(MIB))?;
    zones::reset(GAPS)?;
    zones::manage("open", GAPS, 28 * MIB as u64)?;
    expect_failure(csdctl(&format!("copy {PLAIN} {GAPS}")), "open zones")?;
    zones::reset(GAPS)?;

    zones::reset(FEW)?;
    csdctl(&format!("copy {PLAIN} {FEW}")).succeed()?;
    assert_eq!(conditions(FEW)?, "fu em em em em em em em");
    for zone in [6, 7] {
        zones::write(FEW, zone * 8 * MIB as u64, &random(512))?;
    }
    expect_failure(csdctl(&format!("copy -f {PLAIN} {FEW}")), "active zones")?;

    // The lock of a job that was given a descriptor, and so has not claimed the device.
    let other_job = File::open(GAPS)?;
    other_job.lock()?;
    expect_failure(csdctl(&format!("copy {PLAIN} {GAPS}")), "is locked")?;
    drop(other_job);

    let mut to_a_stream = csdctl(&format!("compress -c {PLAIN}"));
    to_a_stream.stdout(File::options().write(true).open(GAPS)?);
    expect_failure(to_a_stream, "as a stream")?;

    // A pipe has no size, so the job finds out only when the zones are full.
    let endless = format!("head -c 17M /dev/zero | csdctl copy -q - {FLAT}");
    zones::reset(FLAT)?;
    expect_failure(cmd!("sh", "-c", endless), "No space")?;
    assert_eq!(conditions(FLAT)?, NOTHING);
    Ok(())
}

fn a_retry_goes_on_from_the_write_pointer_or_leaves_nothing() -> Result<()> {
    let (data, _bench) = (input()?, Bench::new()?);
    let copy = format!("copy --json --depth=1 --require=p2p {PLAIN} {GAPS}");
    // The first chunk is loaded by four commands of 1 MiB. Three then store to the first zone, and
    // one to the second.
    let nth_transfer = |kind: &str, n: u32| {
        arm(&format!(
            "{kind} --at command --min-bytes 1048576 --after {n}"
        ))
    };
    for (kind, n) in [("reset", 6), ("reset", 8), ("fail", 8)] {
        zones::reset(GAPS)?;
        nth_transfer(kind, n)?;
        let report: Report = serde_json::from_slice(&csdctl(&copy).succeed()?.stdout)?;
        ensure!(report.retries > 0, "{kind} at {n} did not strike");
        expect_content(GAPS, &data, 4096).context(format!("{kind} at {n}"))?;
    }

    // The first zone gets a flipped bit, and the retry of its chunk finds that.
    zones::reset(GAPS)?;
    nth_transfer("corrupt", 5)?;
    nth_transfer("fail", 8)?;
    expect_failure(csdctl(&copy), "cannot be rewritten")?;
    assert_eq!(conditions(GAPS)?, NOTHING);

    nth_transfer("corrupt", 5)?;
    expect_failure(csdctl(&format!("{copy} --read-back")), "did not read back")?;
    assert_eq!(conditions(GAPS)?, NOTHING);

    // Several chunks are in flight, and wait for the one that is retried.
    arm("fail --at command --min-bytes 200000 --every 7")?;
    let compress = format!("compress --json -l1 --member-size=512K {PLAIN} {GAPS}");
    let decompress = format!("decompress --json {GAPS} {FLAT}");
    zones::reset(FLAT)?;
    for job in [compress, decompress] {
        let report: Report = serde_json::from_slice(&csdctl(&job).succeed()?.stdout)?;
        ensure!(report.retries > 0 && report.path == "p2p", "{report:?}");
    }
    clear()?;
    expect_content(FLAT, &data, 512)
}

fn passthrough_and_the_cpu_write_zones_too() -> Result<()> {
    let data = input()?;
    let run = |words: &str, path: &str| {
        let output = csdctl(words).arg("--json").succeed()?;
        let report: Report = serde_json::from_slice(&output.stdout)?;
        ensure!(report.path == path, "{words}: {report:?}");
        Ok(report)
    };
    without_module()?;
    zones::reset(GAPS)?;
    let report = run(
        &format!("compress --format=lz4 {PLAIN} {GAPS}"),
        "host-memory",
    )?;
    assert!(report.reason.is_some_and(|it| it.contains("zoned")));
    run(&format!("decompress {GAPS} {OUT}"), "p2p")?;
    expect_file(OUT, &data)?;

    hide_devices()?;
    zones::reset(FLAT)?;
    run(&format!("decompress {GAPS} {FLAT}"), "cpu")?;
    expect_content(FLAT, &data, 512)?;
    run(&format!("copy -f --read-back {PLAIN} {GAPS}"), "cpu")?;
    expect_content(GAPS, &data, 4096)
}
