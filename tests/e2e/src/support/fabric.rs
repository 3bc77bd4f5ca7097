// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest's connections to devices across the network.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde::Deserialize;

use super::data::names;
use super::machine::wait_until;

/// The part of the runner's plan for this guest that tests need.
#[derive(Default, Deserialize)]
struct Plan {
    devices: Vec<String>,
    remote_devices: Vec<String>,
    block_nsids: Vec<u32>,
}

/// Empty on the host.
static PLAN: LazyLock<Plan> = LazyLock::new(|| match fs::read("/rig/plan.json") {
    Ok(plan) => serde_json::from_slice(&plan).expect("the runner's plan is valid"),
    Err(_) => Plan::default(),
});

pub fn has_only_remote_devices() -> bool {
    !PLAN.devices.is_empty() && PLAN.devices == PLAN.remote_devices
}

pub fn nqn(serial: &str) -> String {
    format!("nqn.2026-01.invalid.nvme-csd:{serial}")
}

/// `nvme SUBCOMMAND`, aimed at the rig's target.
pub fn nvme(subcommand: &str) -> Command {
    cmd!(
        "nvme", subcommand, "-t", "tcp", "-a", "10.0.2.2", "-s", "4420"
    )
}

/// The first entry of a folder in sysfs whose attributes have these values.
fn find(folder: &str, attributes: &[(&str, &str)], usable: fn(&str) -> bool) -> Option<String> {
    names(folder).ok()?.into_iter().find(|name| {
        let has = |&(attribute, value): &(&str, &str)| {
            let found = fs::read_to_string(format!("{folder}/{name}/{attribute}"));
            found.is_ok_and(|found| found.trim() == value)
        };
        attributes.iter().all(has) && usable(name)
    })
}

/// The name of the device's controller, if it has one now.
pub fn controller_of(serial: &str) -> Option<String> {
    find("/sys/class/nvme", &[("serial", serial)], |_| true)
}

/// Connects with the timing that the guest booted with, and these options for `nvme connect`.
pub fn connect(serial: &str, options: &[&str]) -> Result<()> {
    nvme("connect")
        .args(["-n", &nqn(serial)])
        .args(["--keep-alive-tmo=300", "--reconnect-delay=1"])
        .args(options)
        .succeed()?;
    // The disks get their names in no particular order.
    for nsid in &PLAN.block_nsids {
        let link = format!("/dev/disk/{serial}-{nsid}");
        wait_until(&format!("{link} is back"), || {
            let attributes = [("device/serial", serial), ("nsid", &nsid.to_string())];
            let opens = |name: &str| File::open(format!("/dev/{name}")).is_ok();
            let Some(disk) = find("/sys/block", &attributes, opens) else {
                return Ok(false);
            };
            fs::remove_file(&link)?;
            symlink(format!("/dev/{disk}"), &link)?;
            Ok(true)
        })?;
    }
    Ok(())
}

pub fn disconnect(serial: &str) -> Result<()> {
    cmd!("nvme", "disconnect", "-n", nqn(serial)).succeed()?;
    wait_until("the controller is gone", || {
        Ok(controller_of(serial).is_none())
    })
}
