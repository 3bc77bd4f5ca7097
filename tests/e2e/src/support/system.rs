// SPDX-License-Identifier: MIT OR Apache-2.0
//! The clean Debian system that installations are tried in, from the host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{checkout, cmd};

use super::scratch::Scratch;

/// A copy of the clean system.
pub struct System(pub Scratch);

impl System {
    pub fn new() -> Result<Self> {
        let path = cmd!(checkout::path("qemu/system"), "new").succeed()?.stdout;
        Ok(Self(Scratch(String::from_utf8(path)?.trim().into())))
    }

    /// Runs a script in it natively, as its root, with each host folder read-only at its place.
    pub fn run(&self, action: &str, folders: &[(&Path, &str)], script: &str) -> Result<String> {
        let mut command = cmd!(checkout::path("qemu/system"), action, &self.0.0);
        for (folder, place) in folders {
            command.arg("--ro-bind").arg(folder).arg(place);
        }
        let output = command.args(["sh", "-ec", script]).attempt()?;
        let said = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(
            output.status.success(),
            "{script}\n{said}{}",
            stderr(&output)
        );
        Ok(said)
    }
}

/// A variable of `qemu/lib.sh` for the stock kernel.
pub fn stock(variable: &str) -> Result<String> {
    let script = format!(". \"$0\"; select_kernel stock; printf %s \"${variable}\"");
    cmd!("bash", "-c", script, checkout::path("qemu/lib.sh")).text()
}

/// Has `qemu/zfs` make that part of ZFS, and gives its folder.
pub fn zfs(part: &str) -> Result<PathBuf> {
    let paths = cmd!(checkout::path("qemu/zfs"), part).succeed()?.stdout;
    let (paths, name) = (String::from_utf8(paths)?, format!("zfs-{part}="));
    let path = paths.lines().find_map(|line| line.strip_prefix(&name));
    Ok(path.context("qemu/zfs printed no such path")?.into())
}
