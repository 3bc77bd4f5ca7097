// SPDX-License-Identifier: MIT OR Apache-2.0
//! Arming faults, proving that they struck, and bringing a device back.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::Value;

use super::fabric;
use super::machine::{self, Controller, csd_nodes, wait_until};

/// A fault that has been armed.
pub struct Armed {
    words: String,
    fired_before: u64,
}

/// Runs `rigctl fault WORDS`.
pub fn arm(words: &str) -> Result<Armed> {
    let fired_before = fired()?;
    cmd!("rigctl", "fault").args(words.split(' ')).succeed()?;
    let words = words.into();
    Ok(Armed {
        words,
        fired_before,
    })
}

pub fn clear() -> Result<()> {
    cmd!("rigctl", "fault", "clear").succeed().map(drop)
}

fn fired() -> Result<u64> {
    let counters: Value = cmd!("rigctl", "counters").json()?;
    counters["faults_fired"].as_u64().context("no faults_fired")
}

impl Armed {
    pub fn has_struck(&self) -> Result<bool> {
        Ok(fired()? > self.fired_before)
    }

    pub fn wait(&self) -> Result<()> {
        wait_until(&format!("'{}' strikes", self.words), || self.has_struck())
    }
}

/// A computational device, by what outlasts its names.
pub enum Slot {
    /// Its place on the bus.
    Local(PathBuf),
    /// Its serial number.
    Remote(String),
}

impl Slot {
    pub fn of(controller: &Controller) -> Result<Self> {
        Ok(if controller.is_remote() {
            Self::Remote(controller.serial.clone())
        } else {
            Self::Local(fs::canonicalize(controller.sysfs().join("device"))?)
        })
    }

    /// The inbox driver's name for it, if it has one now.
    fn name(&self) -> Option<String> {
        match self {
            Self::Local(place) => {
                let entry = fs::read_dir(place.join("nvme")).ok()?.next()?.ok()?;
                entry.file_name().into_string().ok()
            }
            Self::Remote(serial) => fabric::controller_of(serial),
        }
    }

    /// A controller that Linux has given up, or has no connection to, keeps its node, which is of
    /// no use.
    pub fn has_node(&self) -> bool {
        let useless = match self {
            Self::Local(_) => "dead",
            Self::Remote(_) => "connecting",
        };
        self.name().is_some_and(|name| {
            let state = fs::read_to_string(format!("/sys/class/nvme/{name}/state"));
            let node = format!("/dev/{}", name.replace("nvme", "nvme-csd"));
            state.is_ok_and(|state| state.trim() != useless) && Path::new(&node).exists()
        })
    }

    pub fn wait_for_node(&self, present: bool) -> Result<()> {
        let what = if present { "is back" } else { "is gone" };
        wait_until(&format!("the node {what}"), || {
            Ok(self.has_node() == present)
        })
    }

    /// Runs `nvme reset`, which is refused while another reset is under way.
    pub fn reset(&self) -> Result<()> {
        let node = format!("/dev/{}", self.name().context("it has no controller")?);
        wait_until("a reset succeeds", || {
            Ok(cmd!("nvme", "reset", &node).attempt()?.status.success())
        })
    }

    /// Has the PCI core reset the function by `method`, which is `flr` or `bus`.
    pub fn reset_by(&self, method: &str) -> Result<()> {
        let Self::Local(place) = self else {
            return self.reset();
        };
        fs::write(place.join("reset_method"), method)?;
        Ok(fs::write(place.join("reset"), "1")?)
    }

    /// Returns once the device's commands have ended and its CMB is given back.
    pub fn remove(&self) -> Result<()> {
        match self {
            Self::Local(place) => Ok(fs::write(place.join("remove"), "1")?),
            Self::Remote(serial) => fabric::disconnect(serial),
        }
    }

    pub fn rescan(&self) -> Result<()> {
        match self {
            Self::Local(_) => fs::write("/sys/bus/pci/rescan", "1")?,
            Self::Remote(serial) => fabric::connect(serial, &[])?,
        }
        self.wait_for_node(true)
    }

    /// Ends all faults, and has Linux meet the device anew.
    pub fn replug(&self) -> Result<()> {
        clear()?;
        if !matches!(self, Self::Local(place) if !place.exists()) {
            self.remove()?;
        }
        self.rescan()
    }
}

/// Undoes, however a test ends, what faults and a special time-out have done to the first device.
pub struct Bench {
    pub slot: Slot,
    reloaded: bool,
}

impl Bench {
    pub fn new() -> Result<Self> {
        Ok(Self {
            slot: Slot::of(&Controller::csd()?)?,
            reloaded: false,
        })
    }

    /// Loads the module anew, with this time-out for its commands.
    pub fn with_timeout(milliseconds: u32) -> Result<Self> {
        let mut bench = Self::new()?;
        let nodes = csd_nodes()?;
        bench.reloaded = true;
        unload_when_idle()?;
        let timeout = format!("timeout_ms={milliseconds}");
        cmd!("insmod", "/rig/modules/nvme_csd.ko", timeout).succeed()?;
        wait_until("the nodes are back", || Ok(csd_nodes()? == nodes))?;
        Ok(bench)
    }

    fn restore(&self) -> Result<()> {
        clear()?;
        if machine::module_is_loaded() && !self.slot.has_node() {
            self.slot.replug()?;
        }
        if self.reloaded && machine::module_is_loaded() {
            unload_when_idle()?;
        }
        Ok(())
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            eprintln!("while tidying up: {error:#}");
        }
    }
}

/// What a killed job left running holds the module for a moment.
pub fn unload_when_idle() -> Result<()> {
    wait_until(
        "the module unloads",
        || Ok(machine::unload_module().is_ok()),
    )
}
