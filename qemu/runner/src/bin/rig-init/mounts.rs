// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest's filesystems.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::MsFlags;
use nvme_csd_runner::plan::{Disk, Folder, STAGE};

/// Mounts what a Debian user land expects, and puts the staged programs on its PATH.
pub fn system() -> Result<()> {
    for (kind, target, options) in [
        ("proc", "/proc", ""),
        ("sysfs", "/sys", ""),
        ("debugfs", "/sys/kernel/debug", ""),
        ("devpts", "/dev/pts", ""),
        ("tmpfs", "/dev/shm", ""),
        ("tmpfs", "/run", "mode=755"),
        ("tmpfs", "/tmp", ""),
    ] {
        mount(Path::new(kind), target, kind, MsFlags::empty(), options)?;
    }
    // Tests ask for their own scans. One in the background holds a lock that removing a CMB needs,
    // and in a busy guest it takes minutes.
    let _ = fs::write("/sys/kernel/debug/kmemleak", "scan=off");
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    for (staged, target) in [
        ("bin", "/usr/local/bin"),
        ("profiles", "/usr/local/share/nvme-csd/profiles"),
    ] {
        let source = Path::new(STAGE).join(staged);
        mount(&source, target, "none", MsFlags::MS_BIND, "")?;
    }
    Ok(())
}

pub fn folder(folder: &Folder) -> Result<()> {
    let (flags, cache) = if folder.writable {
        (MsFlags::empty(), "none")
    } else {
        (MsFlags::MS_RDONLY, "loose")
    };
    let options = format!("trans=virtio,msize=512000,cache={cache}");
    mount(
        Path::new(&format!("mnt-{}", folder.name)),
        &format!("/mnt/{}", folder.name),
        "9p",
        flags,
        &options,
    )
}

pub fn disk(disk: &Disk, node: &Path) -> Result<()> {
    fs::create_dir_all("/dev/disk")?;
    symlink(node, Path::new("/dev/disk").join(&disk.name))?;
    let Some(kind) = &disk.filesystem else {
        return Ok(());
    };
    // Reads in the background would show in the emulator's counters.
    let options = if kind == "ext4" {
        "no_prefetch_block_bitmaps"
    } else {
        ""
    };
    let target = format!("/mnt/{}", disk.name);
    mount(node, &target, kind, MsFlags::empty(), options)?;
    // Only a new ext4 has it empty.
    let _ = fs::remove_dir(Path::new(&target).join("lost+found"));
    Ok(())
}

fn mount(source: &Path, target: &str, kind: &str, flags: MsFlags, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    nix::mount::mount(Some(source), target, Some(kind), flags, Some(options))
        .with_context(|| format!("mounting {} on {target}", source.display()))
}
