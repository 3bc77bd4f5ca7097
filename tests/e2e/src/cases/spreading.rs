// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which of two devices a job uses, by the devices' own SMART logs.

use std::fs;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, best_path, expect_gunzip, require_best, run_on};
use crate::support::data::{MIB, text};
use crate::support::faults::{arm, clear};
use crate::support::machine::{Controller, wait_until};
use crate::support::raw::Node;

tests! {
    one_job_uses_both_devices: [QEMU_SSD],
    a_local_and_a_remote_device_serve_one_job: [NEAR_AND_FAR],
    a_remote_device_stays_out_of_a_job_that_must_go_peer_to_peer: [NEAR_AND_FAR],
    a_pinned_job_uses_only_its_device: [QEMU_SSD],
    a_small_job_goes_to_the_device_with_less_load: [QEMU_SSD],
    a_small_job_goes_to_the_nearer_of_two_idle_devices: [CASCADE],
}

/// More chunks than the first device starts with.
const LONG: usize = 21 * MIB;
/// Enough to make a device worth having that does not go peer-to-peer.
const LONGER: usize = 41 * MIB;

/// The first is the one that [`Node::open`] opens.
fn devices() -> Result<[Controller; 2]> {
    let first = Controller::csd()?;
    let is_other = |other: &Controller| other.serial.starts_with("CSD") && other.name != first.name;
    let second = Controller::all()?.into_iter().find(is_other);
    Ok([first, second.context("there is only one device")?])
}

fn memory_writes(device: &Controller) -> Result<Value> {
    let log: Value = cmd!("nvme", "smart-log", "-o", "json", device.nvme_node()).json()?;
    log.get("host_write_commands")
        .cloned()
        .context("no count of writes")
}

/// Compresses [`PLAIN`], and says which devices were sent data.
fn used_by(options: &[&str]) -> Result<[bool; 2]> {
    let [first, second] = devices()?;
    // Otherwise the job's proofs would write to both.
    cmd!("csdctl", "doctor", PLAIN, PACKED).succeed()?;
    let before = [memory_writes(&first)?, memory_writes(&second)?];
    run_on(
        best_path(),
        &[&["compress", "--force"], options].concat(),
        PLAIN,
        PACKED,
    )?;
    Ok([
        memory_writes(&first)? != before[0],
        memory_writes(&second)? != before[1],
    ])
}

fn one_job_uses_both_devices() -> Result<()> {
    uses_both(LONG, require_best())
}

fn a_local_and_a_remote_device_serve_one_job() -> Result<()> {
    assert_eq!(devices()?.map(|device| device.is_remote()), [false, true]);
    uses_both(LONGER, "--require=device")
}

fn a_remote_device_stays_out_of_a_job_that_must_go_peer_to_peer() -> Result<()> {
    fs::write(PLAIN, text(LONGER)?)?;
    assert_eq!(used_by(&["-l1", "--require=p2p"])?, [true, false]);
    Ok(())
}

fn uses_both(length: usize, requirement: &str) -> Result<()> {
    let (data, devices) = (text(length)?, devices()?);
    fs::write(PLAIN, &data)?;
    let before = [memory_writes(&devices[0])?, memory_writes(&devices[1])?];
    // Neither device can finish the job before the other has joined in.
    arm("hold --every 1")?;
    let mut job = cmd!("csdctl", "compress", requirement, PLAIN, PACKED).spawn()?;
    for (device, before) in devices.iter().zip(before) {
        wait_until("a device has data", || Ok(memory_writes(device)? != before))?;
    }
    clear()?;
    assert!(job.wait()?.success());
    expect_gunzip(PACKED, &data)
}

fn a_pinned_job_uses_only_its_device() -> Result<()> {
    let (data, [first, second]) = (text(LONG)?, devices()?);
    fs::write(PLAIN, &data)?;
    assert_eq!(used_by(&["--device", &first.csd_node()])?, [true, false]);
    let name = second.csd_node().replace("/dev/", "");
    assert_eq!(used_by(&["--device", &name, "--depth=1"])?, [false, true]);
    expect_gunzip(PACKED, &data)
}

fn a_small_job_goes_to_the_device_with_less_load() -> Result<()> {
    fs::write(PLAIN, text(MIB)?)?;
    let node = Node::open()?;
    node.wait_until_memory_is_free()?;
    node.alloc(64 * MIB)?;
    assert_eq!(used_by(&[])?, [false, true]);
    Ok(())
}

fn a_small_job_goes_to_the_nearer_of_two_idle_devices() -> Result<()> {
    fs::write(PLAIN, text(MIB)?)?;
    let [far, near] = devices()?.map(|device| format!("--device={}", device.csd_node()));
    // A tie would go to the one that is named first.
    assert_eq!(used_by(&[&far, &near])?, [false, true]);
    assert_eq!(used_by(&[&near, &far])?, [false, true]);
    Ok(())
}
