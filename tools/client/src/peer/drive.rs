// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whether direct I/O on a file is really done by its drive.
//!
//! Where it cannot be, filesystems copy with the CPU and tell no one. So only what is known to work
//! is allowed, by the same rules as in the module.

use std::fs::File;
use std::mem;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc;
use nix::sys::statfs::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, fstatfs};

use super::controller::{Controller, Resets};
use super::disk::{Disk, Member, entries};
use super::{attribute, extents};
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

/// The PCIe NVMe drive, or the array of them, that holds a file.
pub(crate) struct Drive {
    /// The block device's place in sysfs.
    block: PathBuf,
    disk: Disk,
    /// Its controller's, if it is neither an array nor a multipath head.
    resets: Option<Resets>,
    /// The filesystem's block size; `None` if the file is the block device.
    block_bytes: Option<u64>,
    /// I/O in whole units needs no help from the CPU.
    pub(crate) unit: u64,
}

impl Drive {
    pub(crate) fn of(file: &File) -> Result<Self, Staging> {
        let stat = statx(file).ok_or(Staging::File)?;
        let is_device = u32::from(stat.stx_mode) & libc::S_IFMT == libc::S_IFBLK;
        let (major, minor, block_bytes) = if is_device {
            (stat.stx_rdev_major, stat.stx_rdev_minor, None)
        } else {
            (
                stat.stx_dev_major,
                stat.stx_dev_minor,
                Some(block_size(file)?),
            )
        };
        let unit = MIN_UNIT.max(stat.stx_dio_offset_align.into());
        let unit = unit.max(block_bytes.unwrap_or(0));
        let is_direct = stat.stx_mask & libc::STATX_DIOALIGN != 0 && stat.stx_dio_offset_align != 0;
        if !is_direct || stat.stx_attributes & TRANSFORMED != 0 || !MAX_UNIT.is_multiple_of(unit) {
            return Err(Staging::File);
        }

        let block = PathBuf::from(format!("/sys/dev/block/{major}:{minor}"));
        let disk = Disk::at(&block)?;
        let has_paths = ["multipath", "../multipath"]
            .iter()
            .any(|it| !entries(&block.join(it)).is_empty());
        let only = disk
            .members
            .first()
            .filter(|_| disk.chunk_bytes.is_none() && !has_paths);
        Ok(Self {
            resets: only.map(|member| Resets::of(&member.controller.0)),
            disk,
            block,
            block_bytes,
            unit,
        })
    }

    pub(super) fn controllers(&self) -> impl Iterator<Item = &Controller> {
        self.disk.members.iter().map(|member| &member.controller)
    }

    pub(super) fn members(&self) -> &[Member] {
        &self.disk.members
    }

    pub(super) fn is_array(&self) -> bool {
        self.disk.chunk_bytes.is_some()
    }

    /// Opens its block device for direct reads.
    pub(super) fn open(&self) -> Option<File> {
        let event = attribute(self.block.join("uevent"));
        let name = event
            .lines()
            .find_map(|line| line.strip_prefix("DEVNAME="))?;
        let mut options = File::options();
        options
            .read(true)
            .custom_flags(libc::O_DIRECT)
            .open(Path::new("/dev").join(name))
            .ok()
    }

    /// Whether it has the same members and paths as when it was examined, and none has been reset.
    pub(crate) fn is_unchanged(&self) -> bool {
        self.disk.members.iter().all(|it| it.resets.is_some())
            && match &self.resets {
                Some(resets) => resets.count_if_live() == self.disk.members[0].resets,
                None => Disk::at(&self.block).is_ok_and(|disk| disk == self.disk),
            }
    }

    /// Every command of a read in whole units covers a multiple of this, which is at most a page.
    pub(crate) fn granule(&self) -> usize {
        let limits = self.disk.members.iter().map(|it| it.max_request_bytes);
        let cuts = limits.chain(self.block_bytes).chain([self.disk.start]);
        1 << cuts.fold(MIN_UNIT, |all, cut| all | cut).trailing_zeros()
    }

    /// For each member, the position of a byte of `ranges` that it holds, if it holds any. `None` if
    /// the filesystem does not say where they are.
    pub(crate) fn position_on_each_member(
        &self,
        file: &File,
        ranges: &[Range<u64>],
    ) -> Option<Vec<Option<u64>>> {
        let Some(chunk) = self.disk.chunk_bytes else {
            return Some(vec![ranges.iter().cloned().flatten().next()]);
        };
        let mut found = vec![None; self.disk.members.len()];
        for range in ranges {
            let (mut position, end) = (range.start, range.end);
            while position < end && found.contains(&None) {
                let (offset, length) = match self.block_bytes {
                    Some(_) => extents::locate(file, position)?,
                    None => (position, end),
                };
                let offset = self.disk.start + offset;
                let member = offset / chunk % found.len() as u64;
                found[member as usize].get_or_insert(position);
                position += length.min(chunk - offset % chunk);
            }
        }
        Some(found)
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
