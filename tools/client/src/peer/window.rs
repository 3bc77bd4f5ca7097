// SPDX-License-Identifier: MIT OR Apache-2.0
//! A mapping of part of a CMB.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use nix::errno::Errno;
use nix::libc::{self, c_void};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::uio::pread;

use super::{MAX_UNIT, Provider, Resets};
use crate::device::Failure;
use crate::device::passthrough::{Command, Namespace};

/// Neither cleared memory nor the all-ones of a lost function.
const CANARY: [u8; 8] = *b"nvme-csd";
const MARKER_BYTES: usize = 8;
/// The most parts that one system call takes.
const MAX_PARTS: usize = libc::UIO_MAXIOV as usize;

/// Why a transfer between a file and a window does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransferError {
    /// The file's read or write failed.
    Io(Errno),
    /// The file ended early, or could take no more.
    Short,
    /// It succeeded, but the data did not arrive.
    Dropped,
    /// The CPU cannot use the window.
    Unreachable,
}

/// Memory that drives can reach. Dropping it gives it back.
///
/// The kernel takes the pages away when the provider is unbound, and touching them then raises
/// SIGBUS. So only system calls touch them, which fail instead.
///
/// # Invariants
///
/// `start` is a mapping of `length` bytes and then the canary, to which no reference exists.
pub(crate) struct Window {
    provider: Resets,
    start: *mut c_void,
    length: usize,
    /// The provider's count when it was mapped.
    resets: Option<u64>,
    /// What the CPU writes and reads goes by way of this.
    courier: File,
}

// SAFETY: A mapping belongs to the whole process.
unsafe impl Send for Window {}

impl Window {
    /// Allocates `length` bytes, and a page for the canary. It holds what its last user left.
    pub(crate) fn map(provider: &Provider, length: usize) -> io::Result<Self> {
        let mut options = File::options();
        let allocator = options.read(true).write(true).open(provider.allocator())?;
        let courier = File::from(memfd_create("canary", MFdFlags::MFD_CLOEXEC)?);
        let provider = Resets::of(&provider.0.0);
        let resets = provider.count_if_live();

        let (whole, access) = (length + CANARY.len(), libc::PROT_READ | libc::PROT_WRITE);
        let fd = allocator.as_raw_fd();
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let start = unsafe { libc::mmap(null_mut(), whole, access, libc::MAP_SHARED, fd, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // INVARIANT: It was just mapped.
        let window = Self {
            provider,
            start,
            length,
            resets,
            courier,
        };
        window
            .put(&[window.canary()], &CANARY)
            .or(Err(Errno::EFAULT))?;
        Ok(window)
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Its provider's count of resets, for as long as it [is intact](Self::is_intact).
    pub(crate) fn resets(&self) -> Option<u64> {
        self.resets
    }

    /// Whether it has kept all that was put in it. The canary shows a loss that the host has yet to
    /// hear of, and the count a reset that spared the memory but dropped writes to it.
    pub(crate) fn is_intact(&self) -> bool {
        self.resets.is_some()
            && self.provider.count_if_live() == self.resets
            && self
                .get(&[self.canary()])
                .is_ok_and(|found| found == CANARY)
    }

    /// Has the drive of `from` fill its first `length` bytes. The read goes on to a multiple of
    /// `unit`, unless the file ends before that. Each of its commands starts at a `granule`.
    pub(crate) fn fill(
        &self,
        from: &File,
        position: u64,
        length: usize,
        unit: usize,
        granule: usize,
    ) -> Result<(), TransferError> {
        let end = length.next_multiple_of(unit);
        self.receive(length, granule, || {
            repeat(length, |rest| {
                let part = rest.start..end;
                self.read(from, position + rest.start as u64, &[part])
            })
        })
    }

    /// Has `transfer` overwrite its first `length` bytes, which are not 0. A random marker at each
    /// multiple of `granule`, and at the end, shows any part that still holds older data.
    pub(crate) fn receive<E: From<TransferError>>(
        &self,
        length: usize,
        granule: usize,
        transfer: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let last = (length - 1) / MARKER_BYTES * MARKER_BYTES;
        let starts = (0..length).step_by(granule).chain([last]);
        let places: Vec<_> = starts.map(|start| start..start + MARKER_BYTES).collect();
        let marker = random(MARKER_BYTES);
        self.put(&places, &marker.repeat(places.len()))?;
        // The CPU's writes are posted too. Reading the last one keeps them ahead of the drive's.
        if self.get(&places[places.len() - 1..])? != marker {
            return Err(TransferError::Unreachable.into());
        }
        transfer()?;
        let found = self.get(&places)?;
        if found.chunks(MARKER_BYTES).any(|word| word == marker) {
            return Err(TransferError::Dropped.into());
        }
        Ok(())
    }

    /// Has the drive of `to` write its first `length` bytes.
    pub(crate) fn drain(
        &self,
        to: &File,
        position: u64,
        length: usize,
    ) -> Result<(), TransferError> {
        repeat(length, |rest| {
            self.write(to, position + rest.start as u64, &[rest])
        })
    }

    /// Drains random bytes, and compares what the drive then reads into host memory.
    pub(crate) fn prove_drain(
        &self,
        to: &File,
        position: u64,
        length: usize,
    ) -> Result<(), TransferError> {
        let (part, sent) = (0..length, random(length));
        self.put(&[part], &sent)?;
        self.drain(to, position, length)?;

        let mut room = vec![0; length + MAX_UNIT as usize];
        let aligned = room.as_ptr().addr().wrapping_neg() % MAX_UNIT as usize;
        let found = &mut room[aligned..][..length];
        repeat(length, |rest| {
            let position = offset(position + rest.start as u64)?;
            pread(to, &mut found[rest], position)
        })?;
        (*found == sent).then_some(()).ok_or(TransferError::Dropped)
    }

    /// Sends a command whose data is in the window, from `offset` on.
    pub(crate) fn send(
        &self,
        to: &Namespace,
        command: &Command,
        offset: usize,
    ) -> Result<u64, Failure> {
        assert!(offset + command.data_bytes() <= self.length);
        // SAFETY: The command's bytes are inside the mapping, to which no reference exists.
        unsafe { to.send_at(command, self.start.cast::<u8>().wrapping_add(offset)) }
    }

    /// Has the CPU write `bytes` at `offset`.
    pub(crate) fn set(&self, offset: usize, bytes: &[u8]) -> Result<(), TransferError> {
        let part = offset..offset + bytes.len();
        self.put(&[part], bytes)
    }

    /// Whether the CPU reads `bytes` at its start.
    pub(crate) fn starts_with(&self, bytes: &[u8]) -> bool {
        let part = 0..bytes.len();
        self.get(&[part]).is_ok_and(|found| found == bytes)
    }

    fn canary(&self) -> Range<usize> {
        self.length..self.length + CANARY.len()
    }

    /// Has the CPU spread `bytes` over `parts`.
    fn put(&self, parts: &[Range<usize>], bytes: &[u8]) -> Result<(), TransferError> {
        self.courier.write_all_at(bytes, 0)?;
        Ok(self.by_courier(parts, Self::read).map(drop)?)
    }

    /// Has the CPU gather what `parts` hold.
    fn get(&self, parts: &[Range<usize>]) -> Result<Vec<u8>, TransferError> {
        let mut bytes = vec![0; self.by_courier(parts, Self::write)?];
        self.courier.read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    /// Moves all of `parts` from or to the start of the courier, and gives their length.
    fn by_courier(
        &self,
        parts: &[Range<usize>],
        transfer: impl Fn(&Self, &File, u64, &[Range<usize>]) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        parts.chunks(MAX_PARTS).try_fold(0, |done, parts| {
            let length: usize = parts.iter().map(Range::len).sum();
            let moved = transfer(self, &self.courier, done as u64, parts)?;
            (moved == length)
                .then_some(done + length)
                .ok_or(Errno::EFAULT.into())
        })
    }

    fn read(&self, file: &File, position: u64, parts: &[Range<usize>]) -> nix::Result<usize> {
        let (fd, list, position) = (file.as_raw_fd(), self.locate(parts), offset(position)?);
        // SAFETY: The parts are inside the mapping, to which no reference exists.
        let read = unsafe { libc::preadv(fd, list.as_ptr(), list.len() as _, position) };
        Errno::result(read).map(isize::unsigned_abs)
    }

    fn write(&self, file: &File, position: u64, parts: &[Range<usize>]) -> nix::Result<usize> {
        let (fd, list, position) = (file.as_raw_fd(), self.locate(parts), offset(position)?);
        // SAFETY: The parts are inside the mapping.
        let written = unsafe { libc::pwritev(fd, list.as_ptr(), list.len() as _, position) };
        Errno::result(written).map(isize::unsigned_abs)
    }

    fn locate(&self, parts: &[Range<usize>]) -> Vec<libc::iovec> {
        let locate = |part: &Range<usize>| {
            assert!(part.end <= self.canary().end);
            libc::iovec {
                iov_base: self.start.wrapping_byte_add(part.start),
                iov_len: part.len(),
            }
        };
        parts.iter().map(locate).collect()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: By the invariant this is the whole mapping, and nothing refers to it.
        unsafe { libc::munmap(self.start, self.length + CANARY.len()) };
    }
}

/// Only the CPU's own accesses give an `io::Error`.
impl From<io::Error> for TransferError {
    fn from(_: io::Error) -> Self {
        Self::Unreachable
    }
}

/// Calls `step` on what is left of `length` bytes, until that is nothing.
fn repeat(
    length: usize,
    mut step: impl FnMut(Range<usize>) -> nix::Result<usize>,
) -> Result<(), TransferError> {
    let mut done = 0;
    while done < length {
        match step(done..length) {
            Ok(0) => return Err(TransferError::Short),
            Err(Errno::EINTR) => {}
            moved => done += moved.map_err(TransferError::Io)?,
        }
    }
    Ok(())
}

fn offset(position: u64) -> nix::Result<libc::off_t> {
    position.try_into().or(Err(Errno::EFBIG))
}

/// Bytes that no file holds, and that differ at each call.
pub(crate) fn random(length: usize) -> Vec<u8> {
    let key = RandomState::new();
    let words = (0u64..).flat_map(|index| key.hash_one(index).to_ne_bytes());
    words.take(length).collect()
}
