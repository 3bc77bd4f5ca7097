// SPDX-License-Identifier: MIT OR Apache-2.0
//! The sample caller of the kernel API, driven by its benchmark module.

use std::fs;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use super::data::{MIB, text};
use super::undo::Undo;

/// The two modules on four loop devices. Fields drop in order, so the modules go first.
pub struct Raidz {
    _loaded: Undo,
    _attached: Vec<Undo>,
}

impl Raidz {
    pub fn load() -> Result<Self> {
        fs::write("/tmp/records", text(MIB)?)?;
        // The debug kernel has them built in.
        cmd!("modprobe", "-a", "loop", "raid6_pq").attempt()?;
        let (mut disks, mut _attached) = (Vec::new(), Vec::new());
        for number in 0..4 {
            let image = format!("/tmp/disk{number}");
            fs::File::create(&image)?.set_len(4 * MIB as u64)?;
            let disk = cmd!("losetup", "--find", "--show", image).text()?;
            let disk = disk.trim().to_owned();
            disks.push(disk.clone());
            _attached.push(Undo::new(move || {
                cmd!("losetup", "-d", &disk).succeed().map(drop)
            }));
        }
        cmd!("insmod", "/rig/modules/raidz_sample.ko").succeed()?;
        let _loaded = Undo::new(|| {
            let mut rmmod = cmd!("rmmod", "nvme_csd_bench", "raidz_sample");
            rmmod.succeed().map(drop)
        });
        let mut insmod = cmd!("insmod", "/rig/modules/nvme_csd_bench.ko");
        let disks = format!("disks={}", disks.join(","));
        insmod.args(["input=/tmp/records", &disks]).succeed()?;
        Ok(Self { _loaded, _attached })
    }

    /// Runs `compress`, `write` or `read`, and then `device` or `software`, on a few records. A run
    /// on the device fails if any work was left to software.
    pub fn run(&self, what: &str) -> Result<()> {
        let request = format!("{what} 131072 2 4");
        fs::write("/sys/module/nvme_csd_bench/parameters/run", &request).context(request)
    }
}
