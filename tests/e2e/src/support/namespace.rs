// SPDX-License-Identifier: MIT OR Apache-2.0
//! The block namespaces of the first computational device, on the rigs that give it three.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::Result;
use nix::libc;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::counters::Counters;

pub const FIRST: &str = "/dev/disk/CSD0-1";
pub const SECOND: &str = "/dev/disk/CSD0-4";
pub const UNREACHABLE: &str = "/dev/disk/CSD0-5";

pub fn open(path: &str) -> Result<File> {
    open_with(path, 0)
}

pub fn open_with(path: &str, flags: libc::c_int) -> Result<File> {
    let mut options = File::options();
    Ok(options
        .read(true)
        .write(true)
        .custom_flags(flags)
        .open(path)?)
}

pub fn size(path: &str) -> Result<usize> {
    Ok(File::open(path)?.seek(SeekFrom::End(0))?.try_into()?)
}

/// Writes to the start of a device, with ordinary commands.
pub fn write(path: &str, data: &[u8]) -> Result<()> {
    let file = open(path)?;
    file.write_all_at(data, 0)?;
    Ok(file.sync_all()?)
}

/// Reads the start of a device from its medium, whatever the page cache holds.
pub fn read(path: &str, length: usize) -> Result<Vec<u8>> {
    const BLOCK: usize = 4096;
    let mut bytes = vec![0; length.next_multiple_of(BLOCK) + BLOCK];
    let start = bytes.as_ptr().align_offset(BLOCK);
    let blocks = &mut bytes[start..][..length.next_multiple_of(BLOCK)];
    open_with(path, libc::O_DIRECT)?.read_exact_at(blocks, 0)?;
    Ok(blocks[..length].to_vec())
}

/// The bytes that left the device. On PCIe they cannot be told from those of the SSDs.
pub fn traffic(moved: Counters) -> usize {
    match moved.net_bytes {
        0 => (moved.host_bytes + moved.peer_bytes) as usize,
        remote => remote as usize,
    }
}

/// Has the SSDs' filesystems write back the metadata that they otherwise would at any time.
pub fn quieten_ssds() -> Result<()> {
    let script =
        "for m in $(findmnt -lno TARGET -t ext4,xfs); do fsfreeze -f $m; fsfreeze -u $m; done";
    cmd!("sh", "-ec", script).succeed().map(drop)
}
