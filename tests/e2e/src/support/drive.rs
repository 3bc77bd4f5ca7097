// SPDX-License-Identifier: MIT OR Apache-2.0
//! An SSD, and what can befall it.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use super::data::names;
use super::faults::{Slot, arm, clear};
use super::machine::{Controller, wait_for_sleepers, wait_until};
use super::undo::Undo;

const DRIVER: &str = "/sys/bus/pci/drivers/nvme";

/// A PCI function, which is back in service when this is dropped.
pub struct Drive(PathBuf);

/// Ways for a lender to fail those who use its CMB.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// It loses the contents.
    Reset,
    /// Only the host's count of resets tells.
    ResetThatKeepsMemory,
    /// It stops answering and the host has yet to notice, so only a canary tells.
    SilentLoss,
    Unbind,
    Remove,
}

impl Mishap {
    pub const ALL: [Self; 5] = [
        Self::Reset,
        Self::ResetThatKeepsMemory,
        Self::SilentLoss,
        Self::Unbind,
        Self::Remove,
    ];
}

impl Drive {
    /// The one that lends its CMB on the `lender` rig.
    pub fn lender() -> Result<Self> {
        Self::with_serial("lender")
    }

    pub fn with_serial(serial: &str) -> Result<Self> {
        let mut all = Controller::all()?.into_iter();
        let controller = all
            .find(|it| it.serial == serial)
            .context("no such drive")?;
        Ok(Self(fs::canonicalize(controller.sysfs().join("device"))?))
    }

    /// The two functions of a drive with two paths, by controller identifier.
    pub fn paths_of(serial: &str) -> Result<[Self; 2]> {
        let mut paths = Vec::new();
        for it in Controller::all()?.iter().filter(|it| it.serial == serial) {
            let identifier = fs::read_to_string(it.sysfs().join("cntlid"))?;
            paths.push((identifier, fs::canonicalize(it.sysfs().join("device"))?));
        }
        paths.sort();
        let paths: [_; 2] = paths.try_into().ok().context("it has not two paths")?;
        Ok(paths.map(|(_, function)| Self(function)))
    }

    pub fn address(&self) -> String {
        self.0.file_name().unwrap_or_default().display().to_string()
    }

    fn controller(&self) -> Result<PathBuf> {
        let name = names(self.0.join("nvme"))?.pop().context("no controller")?;
        Ok(self.0.join("nvme").join(name))
    }

    /// The node of its namespace, once there is one.
    pub fn disk(&self) -> Result<String> {
        let find = || -> Option<String> {
            let mut entries = names(self.controller().ok()?).ok()?.into_iter();
            let node = format!("/dev/{}", entries.find(|name| name.starts_with("nvme"))?);
            fs::File::open(&node).is_ok().then_some(node)
        };
        wait_until("the drive has a disk", || Ok(find().is_some()))?;
        find().context("the disk has gone")
    }

    /// Mounts a RAID 0 of this drive and the drive `head` at /tmp/array.
    pub fn stripe_with_head(&self) -> Result<Undo> {
        let script = "modprobe raid0
            mdadm --create /dev/md0 --run --level=0 --chunk=64 --raid-devices=2 $0 /dev/disk/head
            mkfs.ext4 -qF -b 4096 -O ^has_journal /dev/md0
            mount --mkdir /dev/md0 /tmp/array";
        let stop = "umount /tmp/array; mdadm --stop /dev/md0";
        let undo = Undo::new(move || cmd!("sh", "-c", stop).succeed().map(drop));
        cmd!("sh", "-ec", script, self.disk()?).succeed()?;
        Ok(undo)
    }

    /// A file of its `p2pmem` folder.
    pub fn memory(&self, name: &str) -> PathBuf {
        self.0.join("p2pmem").join(name)
    }

    pub fn wait_until_all_is_given_back(&self) -> Result<()> {
        wait_until("the whole CMB is free", || {
            Ok(fs::read(self.memory("available"))? == fs::read(self.memory("size"))?)
        })
    }

    pub fn unbind(&self) -> Result<()> {
        Ok(fs::write(Path::new(DRIVER).join("unbind"), self.address())?)
    }

    /// Puts it back in service, whatever has happened to it.
    pub fn restore(&self) -> Result<()> {
        if !self.0.exists() {
            fs::write("/sys/bus/pci/rescan", "1")?;
        } else if !self.0.join("driver").exists() {
            fs::write(Path::new(DRIVER).join("bind"), self.address())?;
        }
        // A path of a multipath head has no node.
        let is_path = |name: &String| name.starts_with("nvme") && name.contains('c');
        let entries = || names(self.controller()?);
        let has_disk = |entries: Vec<String>| entries.iter().any(|it| it.starts_with("nvme"));
        wait_until("the drive has a disk", || Ok(entries().is_ok_and(has_disk)))?;
        if !entries()?.iter().any(is_path) {
            self.disk()?;
        }
        Ok(())
    }

    pub fn reset(&self) -> Result<()> {
        Ok(fs::write(self.controller()?.join("reset_controller"), "1")?)
    }

    /// Has the PCI core reset the bus that it is on.
    pub fn reset_bus(&self) -> Result<()> {
        Slot::Local(self.0.clone()).reset_by("bus")
    }

    /// Runs `job`, and has `mishap` strike while the drive `dst` is about to write from the CMB.
    pub fn strike(&self, mishap: Mishap, job: &mut Command) -> Result<Output> {
        let held = arm("hold --at write --on dst --min-bytes 131072 --every 1")?;
        let job = job.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        held.wait()?;
        let mut unanswered = None;
        match mishap {
            Mishap::Reset => self.reset()?,
            Mishap::ResetThatKeepsMemory => arm("keep-memory").and_then(|_| self.reset())?,
            Mishap::SilentLoss => unanswered = Some(self.pull()?),
            Mishap::Unbind => take_away(|| self.unbind())?,
            Mishap::Remove => take_away(|| Ok(fs::write(self.0.join("remove"), "1")?))?,
        }
        clear()?;
        let output = job.wait_with_output()?;
        unanswered.map_or(Ok(()), |read| self.put_back(read))?;
        self.restore()?;
        Ok(output)
    }

    /// Undoes [`Self::pull`].
    pub fn put_back(&self, mut unanswered: Child) -> Result<()> {
        clear()?;
        // It fails if the read's time-out has started one already.
        let _ = self.reset();
        unanswered.wait()?;
        Ok(())
    }

    /// Has it stop answering, before the host knows. Gives the read at which it stopped.
    pub fn pull(&self) -> Result<Child> {
        arm("pull --at read --on lender --min-bytes 65536")?;
        let from = format!("if={}", self.disk()?);
        let mut read = cmd!("dd", from, "of=/dev/null", "iflag=direct", "status=none");
        let read = read.args(["bs=64K", "count=1"]).spawn()?;
        wait_until("the lender has stopped answering", || {
            let mut start = [0; 8];
            fs::File::open(self.0.join("config"))?.read_exact(&mut start)?;
            Ok(start[4..] == [0xff; 4])
        })?;
        Ok(read)
    }
}

/// The kernel has to wait for the writes that are held, and for nothing else.
fn take_away(remove: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| {
        let removal = scope.spawn(remove);
        let waited = wait_for_sleepers("memunmap_pages", 1);
        clear()?;
        wait_until("the lender has gone", || Ok(removal.is_finished()))?;
        waited.and(removal.join().unwrap())
    })
}

impl Drop for Drive {
    fn drop(&mut self) {
        if let Err(error) = clear().and_then(|()| self.restore()) {
            eprintln!("while tidying up: {error:#}");
        }
    }
}
