// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whether direct I/O on a file is really done by its drive.
//!
//! Where it cannot be, filesystems copy with the CPU and tell no one. So only what is known to work
//! is allowed, by the same rules as in the module.

use std::fs::{self, File};
use std::mem;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::libc;
use nix::sys::statfs::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, fstatfs};

use super::attribute;
use crate::device::Staging;

/// A multiple of every [`Drive::unit`], and of every page size.
pub(crate) const MAX_UNIT: u64 = 64 << 10;
const MIN_UNIT: u64 = 4096;

const TRANSFORMED: u64 =
    (libc::STATX_ATTR_ENCRYPTED | libc::STATX_ATTR_VERITY | libc::STATX_ATTR_DAX) as u64;
const FS_EXTENT_FL: u32 = 0x8_0000;
const FS_XFLAG_REALTIME: u32 = 1;

// The request names a `long`, but the kernel writes an `int`.
nix::ioctl_read_bad!(get_flags, libc::FS_IOC_GETFLAGS, u32);
// The argument is `struct fsxattr`, which starts with the flags.
nix::ioctl_read!(get_extended_flags, b'X', 31, [u32; 7]);

/// The PCIe NVMe drive that holds a file.
pub(crate) struct Drive {
    /// Its place in sysfs.
    pub(super) path: PathBuf,
    /// I/O in whole units needs no help from the CPU.
    pub(crate) unit: u64,
}

impl Drive {
    pub(crate) fn of(file: &File) -> Result<Self, Staging> {
        let stat = statx(file).ok_or(Staging::File)?;
        let (major, minor, block) = if u32::from(stat.stx_mode) & libc::S_IFMT == libc::S_IFBLK {
            (stat.stx_rdev_major, stat.stx_rdev_minor, 0)
        } else {
            (stat.stx_dev_major, stat.stx_dev_minor, block_size(file)?)
        };
        let unit = block.max(stat.stx_dio_offset_align.into()).max(MIN_UNIT);
        let is_direct = stat.stx_mask & libc::STATX_DIOALIGN != 0 && stat.stx_dio_offset_align != 0;
        if !is_direct || stat.stx_attributes & TRANSFORMED != 0 || !MAX_UNIT.is_multiple_of(unit) {
            return Err(Staging::File);
        }

        let path = fs::canonicalize(format!("/sys/dev/block/{major}:{minor}"));
        let mut path = path.or(Err(Staging::Drive))?;
        if path.join("partition").exists() {
            path.pop();
        }
        // The parent of any other disk, a multipath one included, has no transport.
        if attribute(path.join("../transport")) != "pcie" {
            return Err(Staging::Drive);
        }
        let has_metadata = !matches!(&*attribute(path.join("integrity/format")), "" | "none");
        if has_metadata || attribute(path.join("queue/stable_writes")) != "0" {
            return Err(Staging::Integrity);
        }
        Ok(Self { path, unit })
    }
}

fn statx(file: &File) -> Option<libc::statx> {
    // SAFETY: The structure holds only integers.
    let mut stat: libc::statx = unsafe { mem::zeroed() };
    let (fd, wanted) = (file.as_raw_fd(), libc::STATX_TYPE | libc::STATX_DIOALIGN);
    // SAFETY: The path is a C string, and `stat` is writable.
    let status = unsafe { libc::statx(fd, c"".as_ptr(), libc::AT_EMPTY_PATH, wanted, &mut stat) };
    (status == 0).then_some(stat)
}

/// For a plain file on ext4 or XFS.
fn block_size(file: &File) -> Result<u64, Staging> {
    let filesystem = fstatfs(file).or(Err(Staging::Filesystem))?;
    let is_plain = match filesystem.filesystem_type() {
        // ext4 fills the holes of a file without extents through the page cache.
        EXT4_SUPER_MAGIC => {
            let mut flags = 0;
            // SAFETY: `flags` has the size that the kernel writes.
            let known = unsafe { get_flags(file.as_raw_fd(), &mut flags) }.is_ok();
            known && flags & FS_EXTENT_FL != 0
        }
        XFS_SUPER_MAGIC => {
            let mut words = [0; 7];
            // SAFETY: `words` has the size that the request names.
            let known = unsafe { get_extended_flags(file.as_raw_fd(), &mut words) }.is_ok();
            known && words[0] & FS_XFLAG_REALTIME == 0
        }
        _ => return Err(Staging::Filesystem),
    };
    let block = u64::try_from(filesystem.block_size()).ok();
    block.filter(|_| is_plain).ok_or(Staging::File)
}
