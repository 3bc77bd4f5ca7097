// SPDX-License-Identifier: MIT OR Apache-2.0
//! The files that the guest sees in /rig. They are copies, so a build during the run changes nothing in it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvme_csd_runner::plan::{Disk, Folder, MODULE_FILE, PLAN_FILE, Plan, ZFS_LIBRARIES};

use crate::artifacts::{Artifacts, ZfsArtifacts};
use crate::options::Options;
use crate::scratch::Scratch;
use crate::terminal;

const PROGRAMS: [&str; 3] = ["rig-init", "csdctl", "rigctl"];
const CSDCTL_LINKS: [&str; 3] = ["csdzip", "csdunzip", "csdzcat"];

/// Stages the programs, the profiles, the modules and the plan.
pub fn prepare(options: &Options, artifacts: &Artifacts, scratch: &Scratch) -> Result<Plan> {
    let stage = scratch.stage();
    let programs = PROGRAMS.iter().map(|name| artifacts.programs.join(name));
    let programs = programs.filter(|path| !options.no_build || path.exists());
    copy(programs.chain(options.program.clone()), &stage.join("bin"))?;
    for link in CSDCTL_LINKS.map(|name| stage.join("bin").join(name)) {
        // `--program` may have put one there.
        if !link.exists() {
            symlink("csdctl", link)?;
        }
    }
    copy(artifacts.profiles()?, &stage.join("profiles"))?;
    let modules = built_modules(&artifacts.modules);
    let names = modules.iter().filter_map(|module| module.file_name());
    let order: String = names.map(|name| format!("{}\n", name.display())).collect();
    copy(modules, &stage.join("modules"))?;
    fs::write(stage.join("modules/order"), order)?;
    if let Some(zfs) = &artifacts.zfs {
        add_zfs(zfs, &stage)?;
    }

    let plan = plan(
        options,
        !options.no_build || stage.join(MODULE_FILE).exists(),
    );
    fs::write(stage.join(PLAN_FILE), serde_json::to_vec(&plan)?)?;
    Ok(plan)
}

fn add_zfs(zfs: &ZfsArtifacts, stage: &Path) -> Result<()> {
    let programs = ["zpool", "zfs", "zdb", "zstream"];
    let programs = programs.map(|name| zfs.packages.join("usr/sbin").join(name));
    copy(programs, &stage.join("bin"))?;
    let libraries = fs::read_dir(zfs.packages.join("usr/lib/x86_64-linux-gnu"))?;
    let libraries = libraries.flatten().map(|entry| entry.path());
    // The links have the names that the programs ask for.
    let libraries = libraries.filter(|path| path.is_symlink());
    copy(libraries, &stage.join(ZFS_LIBRARIES))?;
    let modules = ["spl.ko", "zfs.ko"].map(|name| zfs.chosen.join(name));
    copy(modules, &stage.join("modules"))?;
    copy([zfs.stock.join("zfs.ko")], &stage.join("modules/stock"))
}

fn plan(options: &Options, have_module: bool) -> Plan {
    let shell = options.command.is_empty();
    let disks = options.disks().into_iter();
    let folders = options.folders().into_iter();
    Plan {
        command: if shell {
            vec!["bash".into()]
        } else {
            options.command.clone()
        },
        terminal: shell.then(terminal::describe).flatten(),
        disks: disks
            .map(|disk| Disk {
                name: disk.name,
                filesystem: disk.filesystem.map(|kind| kind.name().into()),
                paths: disk.paths,
            })
            .collect(),
        folders: folders
            .map(|folder| Folder {
                name: folder.name,
                writable: folder.writable,
            })
            .collect(),
        devices: options.devices(),
        remote_devices: options.remote_devices(),
        host_nqn: options.host_nqn.clone(),
        block_nsids: options.block_nsids(),
        load_module: have_module && options.kernel.has_module() && !options.no_module,
        load_zfs: options.zfs.is_some(),
    }
}

/// The modules of the last build. The folder may also hold some whose sources have gone.
fn built_modules(folder: &Path) -> Vec<PathBuf> {
    let order = fs::read_to_string(folder.join("modules.order")).unwrap_or_default();
    order
        .lines()
        .map(|object| folder.join(object).with_extension("ko"))
        .filter(|path| path.exists())
        .collect()
}

fn copy(files: impl IntoIterator<Item = PathBuf>, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for file in files {
        fs::copy(&file, folder.join(file.file_name().unwrap_or_default()))
            .with_context(|| format!("copying {} for the guest", file.display()))?;
    }
    Ok(())
}
