// SPDX-License-Identifier: MIT OR Apache-2.0
//! Keeps the host's own storage out of the emulated SSDs' speed.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nix::sys::statvfs::statvfs;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{MIB, cmd};

/// More than the SSDs of any benchmark hold.
const ROOM_BYTES: u64 = 8 << 30;
/// What a filesystem needs of its free space to record a file that fills the rest.
const RESERVE_BYTES: u64 = 16 * MIB;

/// On the host: the `qemu/run` options that hold the images in memory, if they fit.
pub fn rig_options() -> &'static [&'static str] {
    if free_bytes("/dev/shm").is_ok_and(|free| free >= ROOM_BYTES) {
        return &["--in-memory"];
    }
    eprintln!("bench: /dev/shm has under 8 GiB free, so the figures depend on the host's disk");
    &[]
}

/// In the guest: fills the filesystem once. An image is sparse, and the first write to a block of
/// it also waits for the host to find memory, which can take as long as the job itself.
pub fn precondition(folder: impl AsRef<Path>) -> Result<()> {
    let mebibytes = free_bytes(&folder)?.saturating_sub(RESERVE_BYTES) / MIB;
    let filler = folder.as_ref().join("filler");
    cmd!("dd", "if=/dev/zero", "bs=1M", "oflag=direct")
        .arg(format!("of={}", filler.display()))
        .arg(format!("count={mebibytes}"))
        .succeed()?;
    Ok(fs::remove_file(filler)?)
}

pub fn free_bytes(folder: impl AsRef<Path>) -> Result<u64> {
    let filesystem = statvfs(folder.as_ref())?;
    Ok(filesystem.blocks_available() * filesystem.fragment_size())
}
