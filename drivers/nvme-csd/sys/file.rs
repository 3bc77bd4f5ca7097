// SPDX-License-Identifier: GPL-2.0

//! I/O on a caller's file, from any task.

use super::{
    cmb::{Arena, Span},
    shim,
};
use crate::route::Facts;
use core::ptr::NonNull;
use kernel::{
    bindings,
    cred::Credential,
    error::{from_err_ptr, to_result},
    fs::{File, LocalFile},
    prelude::*,
    sync::aref::ARef,
};

/// Tells `csd_file_io` that the data is in host memory.
const NO_PROVIDER: i32 = -1;

/// A regular file or block device, with the credentials of the task that offered it.
pub(crate) struct DataFile {
    file: ARef<File>,
    cred: ARef<Credential>,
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
    /// Takes a descriptor of the current task, during one of this driver's ioctls.
    pub(crate) fn from_fd(fd: u32) -> Result<Self> {
        // SAFETY: An ioctl does not call `fdget_pos`, so this task has no such call in progress.
        let file = unsafe { LocalFile::assume_no_fdget_pos(LocalFile::fget(fd)?) };
        Self::new(file)
    }

    pub(crate) fn new(file: ARef<File>) -> Result<Self> {
        // SAFETY: `file` is held.
        to_result(unsafe { shim::csd_file_check(file.as_ptr()) })?;
        // SAFETY: The current task's credentials are valid while it runs this.
        let cred = unsafe { Credential::from_ptr(shim::csd_current_cred()) }.into();
        Ok(Self { file, cred })
    }

    /// Whether the current task may have this access to the bytes before `end`.
    pub(crate) fn may(&self, access: Access, end: u64) -> Result {
        // SAFETY: The file is held.
        to_result(unsafe { shim::csd_file_may(self.file.as_ptr(), access == Access::Write, end) })
    }

    /// `None` unless it is a block device, or on ext4 or XFS.
    pub(crate) fn facts(&self, arena: &Arena) -> Option<Facts> {
        // SAFETY: The file is held.
        let raw = unsafe { shim::csd_file_facts(self.file.as_ptr()) };
        raw.known_filesystem.then(|| {
            // SAFETY: The file is held, and `arena` holds the function.
            let distance = unsafe { shim::csd_file_distance(self.file.as_ptr(), arena.function()) };
            Facts {
                direct_alignment: raw.direct_alignment,
                block_size: raw.block_size,
                transformed: raw.transformed,
                checksummed: raw.checksummed,
                p2p_queue: raw.p2p_queue,
                distance: u32::try_from(distance).map_err(|_| Error::from_errno(distance)),
            }
        })
    }

    /// Current only on the filesystems that have [`Self::facts`].
    pub(crate) fn size(&self) -> u64 {
        // SAFETY: The file is held.
        unsafe { shim::csd_file_size(self.file.as_ptr()) }
    }

    /// `None` for a block device, or a file that cannot be read.
    pub(crate) fn seeker(&self) -> Result<Option<Seeker>> {
        // SAFETY: The file is held.
        let file = from_err_ptr(unsafe { shim::csd_file_reopen(self.file.as_ptr()) })?;
        // SAFETY: The call returned a reference to a file that no descriptor table has.
        Ok(NonNull::new(file).map(|file| Seeker(unsafe { ARef::from_raw(file.cast()) })))
    }

    /// Reads through the page cache.
    pub(crate) fn read(&self, position: u64, to: &mut [u8]) -> Result<usize> {
        // SAFETY: `to` is borrowed exclusively.
        unsafe {
            self.io(
                Access::Read,
                position,
                to.as_mut_ptr(),
                to.len(),
                NO_PROVIDER,
            )
        }
    }

    /// Writes through the page cache.
    pub(crate) fn write(&self, position: u64, from: &[u8]) -> Result<usize> {
        let data = from.as_ptr().cast_mut();
        // SAFETY: `from` is borrowed, and a write only reads it.
        unsafe { self.io(Access::Write, position, data, from.len(), NO_PROVIDER) }
    }

    /// Direct I/O, for a file whose [`Self::facts`] allow it. Any other filesystem might take
    /// references to the pages.
    pub(crate) fn direct(&self, access: Access, position: u64, span: Span<'_>) -> Result<usize> {
        let provider = span.provider().try_into()?;
        // SAFETY: `span` borrows its arena, which is contiguous CMB memory of that controller.
        unsafe { self.io(access, position, span.as_ptr(), span.len(), provider) }
    }

    /// # Safety
    ///
    /// `data` has `length` bytes that stay valid for the call, and are writable for a read. They
    /// are in the CMB of controller `provider`, unless that is [`NO_PROVIDER`].
    unsafe fn io(
        &self,
        access: Access,
        position: u64,
        data: *mut u8,
        length: usize,
        provider: i32,
    ) -> Result<usize> {
        let (file, cred) = (self.file.as_ptr(), self.cred.as_ptr());
        let (write, bytes) = (access == Access::Write, length.try_into()?);
        // SAFETY: The file and credentials are held, the caller vouches for the data, and the I/O
        // is over when the call returns.
        let ret =
            unsafe { shim::csd_file_io(file, cred, write, position, data.cast(), bytes, provider) };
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
