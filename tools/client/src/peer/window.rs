// SPDX-License-Identifier: MIT OR Apache-2.0
//! A mapping of part of a CMB.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use nix::errno::Errno;
use nix::libc::{self, c_void};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::Lender;

/// Neither cleared memory nor the all-ones of a lost function.
const CANARY: [u8; 8] = *b"nvme-csd";

/// Memory that drives can reach. Dropping it gives it back.
///
/// The kernel takes the pages away when the lender is unbound, and touching them then raises
/// SIGBUS. So only system calls touch them, which fail instead.
///
/// # Invariants
///
/// `start` is a mapping of `length` bytes and then the canary, to which no reference exists.
pub(crate) struct Window<'a> {
    lender: &'a Lender,
    start: *mut c_void,
    length: usize,
    /// The lender's count when it was mapped.
    resets: Option<u64>,
    /// The canary goes in and out by way of this.
    courier: File,
}

// SAFETY: A mapping belongs to the whole process.
unsafe impl Send for Window<'_> {}

impl<'a> Window<'a> {
    /// Allocates `length` bytes, and a page for the canary. It holds what its last user left.
    pub(crate) fn map(lender: &'a Lender, length: usize) -> io::Result<Self> {
        let mut options = File::options();
        let allocator = options.read(true).write(true).open(lender.allocator())?;
        let courier = File::from(memfd_create("canary", MFdFlags::MFD_CLOEXEC)?);
        courier.write_all_at(&CANARY, 0)?;
        let resets = lender.resets();

        let (whole, access) = (length + CANARY.len(), libc::PROT_READ | libc::PROT_WRITE);
        let fd = allocator.as_raw_fd();
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let start = unsafe { libc::mmap(null_mut(), whole, access, libc::MAP_SHARED, fd, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // INVARIANT: It was just mapped.
        let window = Self {
            lender,
            start,
            length,
            resets,
            courier,
        };
        window.pread(&window.courier, 0, length..whole)?;
        Ok(window)
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Whether it has kept all that was put in it. The canary shows a loss that the host has yet to
    /// hear of, and the count a reset that spared the memory but dropped writes to it.
    pub(crate) fn is_intact(&self) -> bool {
        let (canary, mut found) = (self.length..self.length + CANARY.len(), [0; CANARY.len()]);
        self.resets.is_some()
            && self.lender.resets() == self.resets
            && self.pwrite(&self.courier, 0, canary) == Ok(CANARY.len())
            && self.courier.read_exact_at(&mut found, 0).is_ok()
            && found == CANARY
    }

    /// Fills its first `length` bytes, unless the file ends. Gives how many it filled.
    pub(crate) fn fill(&self, from: &File, position: u64, length: usize) -> nix::Result<usize> {
        repeat(length.min(self.length), |rest| {
            self.pread(from, position + rest.start as u64, rest)
        })
    }

    /// Writes its first `length` bytes, unless the file can take no more. Gives how many it wrote.
    pub(crate) fn drain(&self, to: &File, position: u64, length: usize) -> nix::Result<usize> {
        repeat(length.min(self.length), |rest| {
            self.pwrite(to, position + rest.start as u64, rest)
        })
    }

    fn pread(&self, file: &File, position: u64, part: Range<usize>) -> nix::Result<usize> {
        let (address, position) = self.locate(&part, position)?;
        // SAFETY: The part is inside the mapping, to which no reference exists.
        let read = unsafe { libc::pread(file.as_raw_fd(), address, part.len(), position) };
        Errno::result(read).map(isize::unsigned_abs)
    }

    fn pwrite(&self, file: &File, position: u64, part: Range<usize>) -> nix::Result<usize> {
        let (address, position) = self.locate(&part, position)?;
        // SAFETY: The part is inside the mapping.
        let written = unsafe { libc::pwrite(file.as_raw_fd(), address, part.len(), position) };
        Errno::result(written).map(isize::unsigned_abs)
    }

    fn locate(
        &self,
        part: &Range<usize>,
        position: u64,
    ) -> nix::Result<(*mut c_void, libc::off_t)> {
        assert!(part.end <= self.length + CANARY.len());
        let position = position.try_into().or(Err(Errno::EFBIG))?;
        Ok((self.start.wrapping_byte_add(part.start), position))
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant this is the whole mapping, and nothing refers to it.
        unsafe { libc::munmap(self.start, self.length + CANARY.len()) };
    }
}

/// Calls `step` on what is left of `length` bytes, until that is nothing or it moves nothing.
fn repeat(length: usize, step: impl Fn(Range<usize>) -> nix::Result<usize>) -> nix::Result<usize> {
    let mut done = 0;
    while done < length {
        match step(done..length) {
            Ok(0) => break,
            Err(Errno::EINTR) => {}
            moved => done += moved?,
        }
    }
    Ok(done)
}
