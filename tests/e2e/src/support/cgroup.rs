// SPDX-License-Identifier: MIT OR Apache-2.0
//! A control group for the test's process. Only the stock kernel has them.

use std::fs;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use super::undo::Undo;

const ROOT: &str = "/run/cgroup";
const GROUP: &str = "/run/cgroup/test";

pub struct Cgroup {
    _leave: Undo,
}

impl Cgroup {
    /// Moves this process to a new group, with the memory and I/O controllers.
    pub fn enter() -> Result<Self> {
        cmd!("mount", "--mkdir", "-t", "cgroup2", "none", ROOT).succeed()?;
        let _leave = Undo::new(|| {
            fs::write(format!("{ROOT}/cgroup.procs"), "0")?;
            fs::remove_dir(GROUP)?;
            fs::write(format!("{ROOT}/cgroup.subtree_control"), "-memory -io")?;
            cmd!("umount", ROOT).succeed().map(drop)
        });
        fs::write(format!("{ROOT}/cgroup.subtree_control"), "+memory +io")?;
        fs::create_dir(GROUP)?;
        let group = Self { _leave };
        group.set("cgroup.procs", "0")?;
        Ok(group)
    }

    pub fn set(&self, file: &str, value: &str) -> Result<()> {
        fs::write(format!("{GROUP}/{file}"), value).with_context(|| format!("{file}: {value}"))
    }

    /// A line of `memory.stat`.
    pub fn memory(&self, kind: &str) -> Result<usize> {
        let lines = fs::read_to_string(format!("{GROUP}/memory.stat"))?;
        let mut pairs = lines.lines().filter_map(|line| line.split_once(' '));
        let (_, bytes) = pairs
            .find(|(name, _)| *name == kind)
            .context(kind.to_owned())?;
        Ok(bytes.parse()?)
    }
}
