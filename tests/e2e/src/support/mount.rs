// SPDX-License-Identifier: MIT OR Apache-2.0
//! A mount of `csdctl`.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use super::machine::wait_until;
use super::undo::Undo;

pub const BACKING: &str = "/mnt/dst/backing";
pub const MOUNT: &str = "/tmp/mounted";

/// Mounts at [`MOUNT`]. Unmounting waits for the daemon, which holds the SSD and the module.
pub fn mount(backing: &str, options: &[&str]) -> Result<Undo> {
    [backing, MOUNT]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    cmd!("csdctl", "mount", backing, MOUNT)
        .args(options)
        .succeed()?;
    let folder = fs::File::open(backing)?;
    Ok(Undo::new(move || {
        cmd!("umount", MOUNT).succeed()?;
        wait_until("the daemon has ended", || Ok(folder.try_lock().is_ok()))
    }))
}

pub fn flush() -> Result<()> {
    cmd!("csdctl", "mount", "--flush", MOUNT)
        .succeed()
        .map(drop)
}
