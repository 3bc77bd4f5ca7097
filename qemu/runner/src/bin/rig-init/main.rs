// SPDX-License-Identifier: MIT OR Apache-2.0
//! Process 1 of the guest: sets the machine up as the plan says, and runs the command.

mod command;
mod devices;
mod fabric;
mod host;
mod mounts;
mod zfs;

use std::fs;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};
use nvme_csd_runner::channel::Message;
use nvme_csd_runner::plan::{END_OF_LOG, PLAN_FILE, Plan, STAGE};

use crate::host::Host;

/// The taint flags for a bad page, an oops, a warning and a soft lock-up.
const BAD_TAINTS: u64 = 1 << 5 | 1 << 7 | 1 << 9 | 1 << 14;

// If this returns the kernel panics, and the host shows the console with the error on it.
fn main() -> Result<()> {
    mounts::system()?;
    let host = Host::connect()?;
    let last = match run(&host) {
        Ok(status) => Message::Exited(status),
        Err(error) => Message::Failed(format!("{error:#}")),
    };
    // The highest priority reaches the console whatever the command did to the log level.
    fs::write("/dev/kmsg", format!("<0>{END_OF_LOG}\n"))?;
    host.send(&last)?;
    loop {
        thread::park();
    }
}

fn run(host: &Host) -> Result<u8> {
    let plan: Plan = serde_json::from_slice(&fs::read(Path::new(STAGE).join(PLAN_FILE))?)?;
    nix::unistd::sethostname("rig")?;
    devices::configure_lvm()?;
    for folder in &plan.folders {
        mounts::folder(folder)?;
    }
    for disk in &plan.disks {
        mounts::disk(disk, &devices::wait_for_disk(disk)?)?;
    }
    // The boot was quiet, for speed. What follows is worth having in the log of a failure.
    fs::write("/proc/sys/kernel/printk", "7")?;
    fabric::connect(&plan)?;
    devices::bring_up(&plan)?;
    if plan.load_zfs {
        zfs::load()?;
    }

    let status = command::run(&plan, host)?;

    let taints =
        fs::read_to_string("/proc/sys/kernel/tainted").context("reading the kernel's taints")?;
    let taints: u64 = taints.trim().parse()?;
    ensure!(
        taints & BAD_TAINTS == 0,
        "a warning or worse tainted the guest's kernel ({taints:#x})"
    );
    Ok(status)
}
