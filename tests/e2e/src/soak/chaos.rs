// SPDX-License-Identifier: MIT OR Apache-2.0
//! The faults of the soak that befall all clients, one after another.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

use super::Shared;
use crate::support::data::names;
use crate::support::drive::Drive;
use crate::support::fabric::has_only_remote_devices;
use crate::support::faults::{Slot, arm, clear};
use crate::support::machine::{Controller, csd_nodes, wait_until};
use crate::support::raw::Node;

const FAILSLAB: &str = "/sys/kernel/debug/failslab";

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// These words of `rigctl fault`, which need no repair.
    Passing(&'static str),
    /// The same for a peer-to-peer transfer.
    Peer(&'static str),
    /// The same for an SSD. The size is more than XFS writes to its log at once.
    Media(&'static str),
    ResetThatSparesMemory,
    NvmeReset,
    BusReset,
    DriveReset,
    DeadCmb,
    Lie,
    Pull,
    Remove,
    Detach,
    FullMemory,
    Failslab,
}

const FAULTS: [Fault; 22] = [
    Fault::Passing("corrupt"),
    Fault::Passing("overlong"),
    Fault::Passing("fail --at command"),
    Fault::Passing("stall --at command"),
    Fault::Peer("drop"),
    Fault::Peer("drop --at command"),
    Fault::Peer("fail --at read --peer"),
    Fault::Passing("reset"),
    Fault::Passing("reset --at command"),
    Fault::Media("fail --at read --on src --min-bytes 300000"),
    Fault::Media("fail --at write --on dst --min-bytes 300000"),
    Fault::ResetThatSparesMemory,
    Fault::NvmeReset,
    Fault::BusReset,
    Fault::DriveReset,
    Fault::DeadCmb,
    Fault::Lie,
    Fault::Pull,
    Fault::Remove,
    Fault::Detach,
    Fault::FullMemory,
    Fault::Failslab,
];

impl Fault {
    /// What the fault needs and this guest lacks.
    fn lack(self) -> Option<&'static str> {
        match self {
            Self::Peer(_) | Self::BusReset | Self::DeadCmb if has_only_remote_devices() => {
                Some("a device on PCIe")
            }
            Self::Failslab if !Path::new(FAILSLAB).exists() => Some("the debug kernel"),
            _ => None,
        }
    }
}

struct Chaos<'a> {
    rng: Rng,
    shared: &'a Shared,
    slots: Vec<Slot>,
}

/// Goes through all faults in shuffled rounds, until this many jobs have ended.
pub fn run(rng: Rng, shared: &Shared, jobs: u64) -> Result<()> {
    let controllers = Controller::all()?;
    let devices = controllers.iter().filter(|c| c.serial.starts_with("CSD"));
    let slots = devices.map(Slot::of).collect::<Result<_>>()?;
    let mut chaos = Chaos { rng, shared, slots };
    let mut faults = Vec::new();
    for fault in FAULTS {
        match fault.lack() {
            Some(what) => println!("left out {fault:?}: it needs {what}"),
            None => faults.push(fault),
        }
    }
    while shared.jobs.load(SeqCst) < jobs {
        chaos.rng.shuffle(&mut faults);
        for &fault in &faults {
            chaos.inflict(fault).with_context(|| format!("{fault:?}"))?;
            shared.count(match fault {
                Fault::Passing(words) | Fault::Peer(words) | Fault::Media(words) => {
                    format!("faults: {words}")
                }
                _ => format!("faults: {fault:?}"),
            });
            // Some faults come close on the heels of the last.
            let calm = chaos.rng.u64(..5);
            chaos.wait_for_jobs(calm)?;
        }
        println!("{} jobs so far", shared.jobs.load(SeqCst));
    }
    Ok(())
}

impl Chaos<'_> {
    fn inflict(&mut self, fault: Fault) -> Result<()> {
        let after = self.rng.u8(1..5);
        let strike = |words: &str| arm(&format!("{words} --after {after}"))?.wait();
        let chosen = self.rng.usize(..self.slots.len());
        let slot = &self.slots[chosen];
        match fault {
            Fault::Passing(words) | Fault::Peer(words) => strike(words),
            Fault::Media(words) => self.hazard(|| arm(words)?.wait()),
            Fault::ResetThatSparesMemory => {
                arm("keep-memory")?;
                self.reset_all()?;
                clear()
            }
            Fault::NvmeReset => slot.reset(),
            Fault::BusReset => slot.reset_by("bus"),
            Fault::DriveReset => Drive::with_serial(["src", "dst"][chosen % 2])?.reset(),
            Fault::DeadCmb => {
                arm("dead-cmb")?.wait()?;
                self.wait_for_jobs(after.into())?;
                clear()
            }
            Fault::Lie => {
                let armed = arm("lie huge-programs")?;
                self.reset_all()?;
                armed.wait()?;
                clear()
            }
            Fault::Pull => {
                strike("pull")?;
                self.lost()?.replug()
            }
            Fault::Remove => slot.replug(),
            Fault::Detach => {
                strike("detach --at command")?;
                let lost = self.lost()?;
                clear()?;
                lost.wait_for_node(true)
            }
            Fault::FullMemory => fill_memory(),
            Fault::Failslab => self.hazard(fail_allocations),
        }
    }

    fn reset_all(&self) -> Result<()> {
        self.slots.iter().try_for_each(Slot::reset)
    }

    /// The device whose node goes next.
    fn lost(&self) -> Result<&Slot> {
        let lost = || self.slots.iter().find(|slot| !slot.has_node());
        wait_until("a node is gone", || Ok(lost().is_some()))?;
        lost().context("the node came back by itself")
    }

    /// Lets the jobs that run meanwhile fail.
    fn hazard(&self, inflict: impl FnOnce() -> Result<()>) -> Result<()> {
        self.shared.hazard.fetch_add(1, SeqCst);
        inflict()?;
        self.shared.hazard.fetch_add(1, SeqCst);
        Ok(())
    }

    fn wait_for_jobs(&self, more: u64) -> Result<()> {
        let jobs = || self.shared.jobs.load(SeqCst);
        let target = jobs() + more;
        wait_until("more jobs end", || Ok(jobs() >= target))
    }
}

/// Takes all local memory as it comes free, until a job waits for some.
fn fill_memory() -> Result<()> {
    let mut hogs = Vec::new();
    wait_until("a job waits for memory", || {
        for path in csd_nodes()? {
            let node = Node::from(fs::File::options().read(true).write(true).open(path)?);
            let info = node.info()?;
            let mut size = info.max_memory_bytes as usize;
            while size >= 1 << 14 {
                if node.alloc(size).is_err() {
                    size /= 2;
                }
            }
            hogs.push(node);
        }
        Ok(fs::read_to_string("/proc/locks")?.contains("OFDLCK"))
    })
}

/// Fails a few allocations of the module's workers, and of the filesystems that they call.
fn fail_allocations() -> Result<()> {
    let set =
        |setting: &str, value: u32| fs::write(format!("{FAILSLAB}/{setting}"), value.to_string());
    let settings = [
        ("verbose", 0),
        ("ignore-gfp-wait", 0),
        ("task-filter", 1),
        ("interval", 5),
        ("times", 12),
        ("probability", 100),
    ];
    settings
        .into_iter()
        .try_for_each(|(name, value)| set(name, value))?;
    let mut marked = Vec::new();
    wait_until("the allocations have failed", || {
        for task in names("/proc")? {
            let name = fs::read_to_string(format!("/proc/{task}/comm")).unwrap_or_default();
            if name.starts_with("kworker/") && name.trim().ends_with("nvme_csd") {
                marked.push(format!("/proc/{task}/make-it-fail"));
                // An idle worker may end at any time.
                let _ = fs::write(&marked[marked.len() - 1], "1");
            }
        }
        thread::sleep(Duration::from_millis(200));
        let left = fs::read_to_string(format!("{FAILSLAB}/times"))?;
        Ok(left.trim().parse::<i64>()? <= 0)
    })?;
    set("probability", 0)?;
    for mark in marked {
        let _ = fs::write(mark, "0");
    }
    Ok(set("interval", 1)?)
}
