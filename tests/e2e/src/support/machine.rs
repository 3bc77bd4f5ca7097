// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest's controllers and module.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use super::data::names;
use super::faults::unload_when_idle;

/// An NVMe controller, by its current name.
pub struct Controller {
    /// Such as `nvme0`.
    pub name: String,
    pub serial: String,
}

impl Controller {
    pub fn all() -> Result<Vec<Self>> {
        let describe = |name| {
            let serial = fs::read_to_string(format!("/sys/class/nvme/{name}/serial"))?
                .trim()
                .into();
            Ok(Self { name, serial })
        };
        names("/sys/class/nvme")?
            .into_iter()
            .map(describe)
            .collect()
    }

    /// The first computational device.
    pub fn csd() -> Result<Self> {
        Self::all()?
            .into_iter()
            .find(|controller| controller.serial == "CSD0")
            .context("the guest has no CSD0")
    }

    /// The inbox driver's node.
    pub fn nvme_node(&self) -> String {
        format!("/dev/{}", self.name)
    }

    /// The module's node.
    pub fn csd_node(&self) -> String {
        self.nvme_node().replace("nvme", "nvme-csd")
    }

    pub fn is_remote(&self) -> bool {
        fs::read_to_string(self.sysfs().join("transport")).is_ok_and(|name| name.trim() == "tcp")
    }

    pub fn sysfs(&self) -> PathBuf {
        Path::new("/sys/class/nvme").join(&self.name)
    }
}

/// The module's nodes, sorted.
pub fn csd_nodes() -> Result<Vec<String>> {
    Ok(names("/dev")?
        .iter()
        .filter(|name| name.starts_with("nvme-csd") && *name != "nvme-csd")
        .map(|name| format!("/dev/{name}"))
        .collect())
}

pub fn is_guest() -> bool {
    Path::new("/rig/modules").exists()
}

pub fn module_is_loaded() -> bool {
    Path::new("/sys/module/nvme_csd").exists()
}

pub fn load_module() -> Result<()> {
    cmd!("insmod", "/rig/modules/nvme_csd.ko").bytes().map(drop)
}

pub fn unload_module() -> Result<()> {
    cmd!("rmmod", "nvme_csd").bytes().map(drop)
}

/// Leaves the devices to passthrough.
pub fn without_module() -> Result<()> {
    match module_is_loaded() {
        true => unload_when_idle(),
        false => Ok(()),
    }
}

/// Leaves the rest of the test's jobs no device: unloads the module, and turns passthrough off.
pub fn hide_devices() -> Result<()> {
    without_module()?;
    // SAFETY: A test has its own process, and calls this while it has only one thread.
    unsafe { env::set_var("NVME_CSD_PASSTHROUGH", "off") };
    Ok(())
}

/// Waits for something that happens in the background.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(
            start.elapsed() < Duration::from_secs(120),
            "gave up waiting until {what}"
        );
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// For [`wait_for_sleepers`]: a write to a frozen filesystem.
pub const FROZEN_WRITE: &str = "percpu_rwsem_wait";

/// Waits until `count` tasks, of the kernel or of this process, are in a kernel function of such a name.
pub fn wait_for_sleepers(function: &str, count: usize) -> Result<()> {
    wait_until(&format!("{count} tasks are in {function}"), || {
        let mut found = 0;
        for folder in ["/proc", "/proc/self/task"] {
            let is_other_task =
                |name: &String| name.parse().is_ok_and(|id: u32| id != process::id());
            for task in names(folder)?.into_iter().filter(is_other_task) {
                let stack = fs::read_to_string(format!("{folder}/{task}/stack"));
                found += usize::from(stack.is_ok_and(|stack| stack.contains(function)));
            }
        }
        Ok(found >= count)
    })
}
