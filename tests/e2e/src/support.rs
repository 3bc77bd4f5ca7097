// SPDX-License-Identifier: MIT OR Apache-2.0
//! What tests in the guest have in common.

pub mod cgroup;
pub mod csdctl;
pub mod data;
pub mod doctor;
pub mod drive;
pub mod fabric;
pub mod faults;
pub mod kmemleak;
pub mod loaded;
pub mod machine;
pub mod members;
pub mod mount;
pub mod namespace;
pub mod nvme_cli;
pub mod partition;
pub mod raidz;
pub mod raw;
pub mod route;
pub mod scratch;
pub mod system;
pub mod trace;
pub mod undo;
pub mod user;
pub mod workload;
pub mod zfs;
pub mod zones;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

/// Undoes what the last test did, even if it failed halfway. `with_module` says whether the rig boots with the
/// module loaded.
pub fn tidy(with_module: bool) -> Result<()> {
    let mut folders = vec![PathBuf::from("/tmp")];
    for disk in fs::read_dir("/dev/disk")? {
        folders.push(PathBuf::from("/mnt").join(disk?.file_name()));
    }
    for folder in folders.iter().filter(|folder| folder.exists()) {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?
            } else {
                fs::remove_file(entry.path())?
            }
        }
    }
    cmd!("rigctl", "fault", "clear").succeed()?;
    match (with_module, machine::module_is_loaded()) {
        (true, false) => machine::load_module(),
        (false, true) => machine::unload_module(),
        _ => Ok(()),
    }
}
