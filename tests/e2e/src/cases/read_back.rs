// SPDX-License-Identifier: MIT OR Apache-2.0
//! `--read-back`, against an SSD that writes zeros and reports success.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use crate::registry::tests;
use crate::support::csdctl::{PLAIN, UNPACKED, expect_refusal, require_best};
use crate::support::data::{MIB, expect_file, random, text};
use crate::support::drive::Drive;
use crate::support::faults::arm;
use crate::support::machine::hide_devices;

tests! {
    a_lost_store_fails_every_job_that_reads_back_and_spoils_every_other: [STANDARD],
    a_lost_store_fails_a_copy_without_a_device: [LENDER],
    a_lost_store_leaves_an_archive_on_a_block_device_unfinished: [LENDER],
    stores_from_within_a_buffer_read_back_on_an_awkward_device: [ODD_LIMITS],
}

/// Smaller writes prove the route, and losing one of those would send the job through host memory.
const LOSE_A_STORE: &str = "drop --at write --min-bytes 65536";
const COMPLAINT: &str = "did not read back";
const OUT: &str = "/mnt/dst/out";

fn csdctl(words: &str) -> Command {
    let mut command = cmd!("csdctl");
    command.args(words.split(' ')).arg(require_best());
    command
}

/// Runs a job that writes `outputs`: on a sound SSD, and on a faulty one without and with the option.
fn expect_caught(job: &str, outputs: &[&str]) -> Result<()> {
    let read_all = || outputs.iter().map(fs::read).collect::<Result<Vec<_>, _>>();
    let checked = format!("{job} --force --read-back");
    csdctl(&checked).succeed()?;
    let sound = read_all()?;
    outputs.iter().try_for_each(fs::remove_file)?;

    arm(LOSE_A_STORE)?;
    csdctl(job).succeed()?;
    ensure!(read_all()? != sound, "the fault did not spoil '{job}'");

    // The spoiled outputs are now the old files, which must stay as they are.
    if job.starts_with("compress") {
        fs::write(OUT, &sound[0])?;
    }
    arm(LOSE_A_STORE)?;
    expect_refusal(csdctl(&checked), &[COMPLAINT]).context(checked)?;
    Ok(outputs.iter().try_for_each(fs::remove_file)?)
}

fn a_lost_store_fails_every_job_that_reads_back_and_spoils_every_other() -> Result<()> {
    fs::write(PLAIN, text(MIB + 1)?)?;
    csdctl(&format!("compress {PLAIN}")).succeed()?;
    csdctl(&format!("ec encode -k2 -m1 {PLAIN} /mnt/src")).succeed()?;
    let two_shards = format!("{PLAIN}.01.shard {PLAIN}.02.shard");
    for job in [
        format!("compress -l1 {PLAIN} {OUT}"),
        format!("decompress {PLAIN}.gz {OUT}"),
        format!("copy {PLAIN} {OUT}"),
        format!("run -o {OUT} filter {PLAIN} e"),
        format!("ec decode -o {OUT} {two_shards}"),
    ] {
        expect_caught(&job, &[OUT])?;
    }
    let shards = ["/mnt/dst/plain.00.shard", "/mnt/dst/plain.01.shard"];
    expect_caught(&format!("ec encode -k1 -m1 {PLAIN} /mnt/dst"), &shards)?;
    let repair = format!("ec repair --into /mnt/dst {two_shards}");
    expect_caught(&repair, &shards[..1])
}

fn a_lost_store_fails_a_copy_without_a_device() -> Result<()> {
    hide_devices()?;
    fs::write(PLAIN, random(MIB + 1))?;
    expect_caught(&format!("copy {PLAIN} {OUT}"), &[OUT])
}

fn a_lost_store_leaves_an_archive_on_a_block_device_unfinished() -> Result<()> {
    let (data, disk) = (random(MIB + 1), Drive::lender()?.disk()?);
    fs::write(PLAIN, &data)?;
    fs::write(&disk, vec![0; MIB])?;
    let compress = || csdctl(&format!("compress --read-back -f {PLAIN} {disk}"));
    let decompress = || csdctl(&format!("decompress {disk} {UNPACKED}"));
    arm(LOSE_A_STORE)?;
    expect_refusal(compress(), &[&disk, COMPLAINT])?;
    expect_refusal(decompress(), &["the header is invalid"])?;
    compress().succeed()?;
    decompress().succeed()?;
    expect_file(UNPACKED, &data)
}

/// A foreign member that follows one of an odd length is stored from an offset at which this device
/// takes no operand.
fn stores_from_within_a_buffer_read_back_on_an_awkward_device() -> Result<()> {
    let data = text(3 * MIB + 1)?;
    fs::write(PLAIN, &data)?;
    let frame = cmd!("lz4", "-c", PLAIN).bytes()?;
    fs::write(OUT, frame.repeat(2))?;
    csdctl(&format!("decompress --read-back {OUT} {UNPACKED}")).bytes()?;
    expect_file(UNPACKED, &data.repeat(2))
}
