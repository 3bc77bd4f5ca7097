// SPDX-License-Identifier: GPL-2.0

//! I/O on a caller's file, from any task.

pub(crate) mod blocks;
mod disks;

use super::{cmb::Span, node::InIoctl, shim};
use crate::{
    align::Align,
    route::{self, Facts, Mapping},
};
use core::ptr::{self, NonNull};
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    fs::{File, LocalFile},
    prelude::*,
    sync::aref::ARef,
};

/// A regular file or block device, with the credentials and cgroups of the task that offered it.
///
/// # Invariants
///
/// `owner` was filled by `csd_owner_get` and `array` is null or from `csd_array_get` on the file,
/// and this owns their references.
pub(crate) struct DataFile {
    file: ARef<File>,
    owner: shim::csd_owner,
    array: *mut shim::kernfs_node,
}

// SAFETY: The references may be dropped from any task.
unsafe impl Send for DataFile {}
// SAFETY: The fields never change, and what they point to may be used by many tasks at once.
unsafe impl Sync for DataFile {}

impl Drop for DataFile {
    fn drop(&mut self) {
        // SAFETY: By the invariant `self` owns these references, and it is not used again.
        unsafe {
            shim::csd_owner_put(&self.owner);
            shim::csd_array_put(self.array);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

fn to_count(ret: i64) -> Result<u64> {
    u64::try_from(ret).map_err(|_| Error::from_errno(ret as i32))
}

impl DataFile {
    /// Takes a descriptor of the current task, and that task's I/O priority.
    pub(crate) fn from_fd(fd: u32, _: &InIoctl) -> Result<Self> {
        // SAFETY: The task is in an ioctl, which does not call `fdget_pos`, so it has no such call
        // in progress.
        let file = unsafe { LocalFile::assume_no_fdget_pos(LocalFile::fget(fd)?) };
        let mut file = Self::new(file)?;
        // SAFETY: `owner` is valid for writes.
        unsafe { shim::csd_owner_take_ioprio(&mut file.owner) };
        // SAFETY: The file is held.
        // INVARIANT: The reference was just taken, and replaces none.
        file.array = unsafe { shim::csd_array_get(file.file.as_ptr()) };
        Ok(file)
    }

    /// Takes a file from another module. One on an md array counts as having no drives: finding its
    /// members takes the sysfs lock, whose other holders may be waiting for the caller's writeback.
    ///
    /// Its I/O has the default priority, since writeback may wait for it whoever opened the file.
    pub(crate) fn new(file: ARef<File>) -> Result<Self> {
        // SAFETY: `file` is held.
        to_result(unsafe { shim::csd_file_check(file.as_ptr()) })?;
        let mut owner = shim::csd_owner::default();
        // SAFETY: `owner` is valid for writes.
        unsafe { shim::csd_owner_get(&mut owner) };
        let array = ptr::null_mut();
        // INVARIANT: `owner` was just filled.
        Ok(Self { file, owner, array })
    }

    pub(crate) fn is_block_device(&self) -> bool {
        // SAFETY: The file is held.
        unsafe { shim::csd_file_is_block_device(self.file.as_ptr()) }
    }

    /// Whether it is a zoned block device or on zonefs, so that no block can be written twice.
    pub(crate) fn is_zoned(&self) -> bool {
        // SAFETY: The file is held.
        unsafe { shim::csd_file_is_zoned(self.file.as_ptr()) }
    }

    /// Checks the access mode, and for a write the flags that forbid one.
    pub(crate) fn may(&self, access: Access) -> Result {
        // SAFETY: The file is held.
        to_result(unsafe { shim::csd_file_may(self.file.as_ptr(), access == Access::Write) })
    }

    /// How far the current task may write to it. A worker has no such limit of its own.
    pub(crate) fn size_limit(&self) -> u64 {
        if self.is_block_device() {
            return u64::MAX;
        }
        // SAFETY: It only reads a limit of the current task.
        unsafe { shim::csd_file_size_limit() }
    }

    /// `None` unless it is a block device, or on ext4, XFS or zonefs.
    pub(crate) fn facts(&self, distance: Result<u32>) -> Option<Facts> {
        // SAFETY: The file is held.
        let raw = unsafe { shim::csd_file_facts(self.file.as_ptr()) };
        raw.known_filesystem.then_some(Facts {
            direct_alignment: raw.direct_alignment,
            block_size: raw.block_size,
            transformed: raw.transformed,
            checksummed: raw.checksummed,
            p2p_queue: raw.p2p_queue,
            distance,
        })
    }

    /// The unit of [`Self::read_direct`] and [`Self::write_direct`], if it has one.
    pub(crate) fn direct_unit(&self) -> Option<Align> {
        // SAFETY: The file is held.
        let raw = unsafe { shim::csd_file_facts(self.file.as_ptr()) };
        let is_plain = raw.known_filesystem && !raw.transformed;
        route::direct_unit(raw.direct_alignment, raw.block_size).filter(|_| is_plain)
    }

    /// Current only on the filesystems that have [`Self::facts`].
    pub(crate) fn size(&self) -> u64 {
        // SAFETY: The file is held.
        unsafe { shim::csd_file_size(self.file.as_ptr()) }
    }

    /// `None` if holes have to be read like data.
    pub(crate) fn seeker(&self) -> Result<Option<Seeker>> {
        // SAFETY: The file is held.
        let file = from_err_ptr(unsafe { shim::csd_file_reopen(self.file.as_ptr()) })?;
        // SAFETY: The call returned a reference to a file that no descriptor table has.
        Ok(NonNull::new(file).map(|file| Seeker(unsafe { ARef::from_raw(file.cast()) })))
    }

    /// Reads through the page cache.
    pub(crate) fn read(&self, position: u64, to: &mut [u8]) -> Result<usize> {
        self.read_as(shim::CSD_IO_CACHED, position, to)
    }

    /// Writes through the page cache.
    pub(crate) fn write(&self, position: u64, from: &[u8]) -> Result<usize> {
        self.write_as(shim::CSD_IO_CACHED, position, from)
    }

    /// Reads whole units, into memory that starts on a page.
    pub(crate) fn read_direct(&self, position: u64, to: &mut [u8]) -> Result<usize> {
        self.read_as(shim::CSD_IO_DIRECT_PAGES, position, to)
    }

    /// Writes whole units, from memory that starts on a page.
    pub(crate) fn write_direct(&self, position: u64, from: &[u8]) -> Result<usize> {
        self.write_as(shim::CSD_IO_DIRECT_PAGES, position, from)
    }

    /// Like [`Self::read_direct`], whatever the access mode. The bytes must not reach the caller.
    pub(crate) fn read_back(&self, position: u64, to: &mut [u8]) -> Result<usize> {
        let (file, data, length) = (self.file.as_ptr(), to.as_mut_ptr(), to.len().try_into()?);
        // SAFETY: The file and its owner are held, `to` is borrowed exclusively, and the I/O is
        // over when the call returns.
        let ret =
            unsafe { shim::csd_file_read_back(file, &self.owner, position, data.cast(), length) };
        Ok(to_count(ret)? as usize)
    }

    /// Sends what [`Self::write`] left in the page cache to the drive. `length` is not 0.
    pub(crate) fn write_back(&self, position: u64, length: u64) -> Result {
        // SAFETY: The file is held.
        to_result(unsafe { shim::csd_file_write_back(self.file.as_ptr(), position, length) })
    }

    fn read_as(&self, kind: u32, position: u64, to: &mut [u8]) -> Result<usize> {
        // SAFETY: `to` is borrowed exclusively, and neither caller's kind needs it contiguous.
        unsafe { self.io(Access::Read, position, to.as_mut_ptr(), to.len(), kind) }
    }

    fn write_as(&self, kind: u32, position: u64, from: &[u8]) -> Result<usize> {
        let data = from.as_ptr().cast_mut();
        // SAFETY: `from` is borrowed, a write only reads it, and neither caller's kind needs it
        // contiguous.
        unsafe { self.io(Access::Write, position, data, from.len(), kind) }
    }

    /// Direct I/O between the file's drives and a CMB.
    ///
    /// # Safety
    ///
    /// - [`route::Route::choose`] allows peer-to-peer I/O for the file's [`Self::facts`]. Another
    ///   filesystem might take references to the CMB's pages.
    /// - `mapping` is the worst with which any of the file's drives addresses that CMB. Otherwise
    ///   the block layer may give a drive wrong DMA addresses.
    pub(crate) unsafe fn direct(
        &self,
        mapping: Mapping,
        access: Access,
        position: u64,
        span: Span<'_>,
    ) -> Result<usize> {
        // Whole I/O names pages, so a filesystem that fills a hole or falls back to the page cache
        // would use the kernel's own mapping of them.
        let (data, kind) = if mapping == Mapping::Physical && cfg!(CONFIG_X86) {
            (span.as_ptr(), shim::CSD_IO_DIRECT_WHOLE)
        } else {
            (span.alias(), shim::CSD_IO_DIRECT_PAGES)
        };
        // SAFETY: `span` borrows its arena, which is one stretch of a BAR.
        unsafe { self.io(access, position, data, span.len(), kind) }
    }

    /// # Safety
    ///
    /// `data` has `length` bytes that stay valid for the call, and are writable for a read. They
    /// are physically contiguous if `kind` says so.
    unsafe fn io(
        &self,
        access: Access,
        position: u64,
        data: *mut u8,
        length: usize,
        kind: u32,
    ) -> Result<usize> {
        let (file, owner) = (self.file.as_ptr(), &self.owner);
        let (write, bytes) = (access == Access::Write, length.try_into()?);
        // SAFETY: The file and its owner are held, the caller vouches for the data, and the I/O
        // is over when the call returns.
        let ret =
            unsafe { shim::csd_file_io(file, owner, write, kind, position, data.cast(), bytes) };
        Ok(length.min(to_count(ret)? as usize))
    }
}

/// Finds the holes of a file without moving its owner's position.
pub(crate) struct Seeker(ARef<File>);

impl Seeker {
    /// The first hole at or after `position`, where the end counts as one. `None` past the end.
    pub(crate) fn next_hole(&self, position: u64) -> Result<Option<u64>> {
        self.seek(position, bindings::SEEK_HOLE)
    }

    /// The first data at or after `position`.
    pub(crate) fn next_data(&self, position: u64) -> Result<Option<u64>> {
        self.seek(position, bindings::SEEK_DATA)
    }

    fn seek(&self, position: u64, whence: u32) -> Result<Option<u64>> {
        // SAFETY: The file is held. Nothing reads the position that this sets.
        let ret =
            unsafe { bindings::vfs_llseek(self.0.as_ptr(), position.try_into()?, whence as c_int) };
        match to_count(ret) {
            Err(error) if error == ENXIO => Ok(None),
            found => found.map(Some),
        }
    }
}
