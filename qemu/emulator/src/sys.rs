// SPDX-License-Identifier: MIT OR Apache-2.0

//! The system calls that `std` lacks, behind safe types.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;

use vm_memory::VolatileSlice;

/// Memory mapped into this process, which others may change at any time.
///
/// # Invariants
///
/// `base` is the start of a mapping of `len` bytes that this value alone unmaps.
pub(crate) struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: A mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: Shared references give out only volatile slices and raw pointers.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Private zeroed memory, backed only once it is touched.
    pub(crate) fn anonymous(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let mapping = Self::new(len, flags, -1, 0)?;
        // SAFETY: The range is our own mapping, and this advice leaves its contents alone.
        unsafe { libc::madvise(mapping.base.cast(), len, libc::MADV_HUGEPAGE) };
        Ok(mapping)
    }

    /// Part of `file`, shared with whoever else maps it.
    pub(crate) fn shared(file: &File, offset: u64, len: u64) -> io::Result<Self> {
        let size = file.metadata()?.len();
        // Touching a page past the end of the file would raise SIGBUS.
        if offset.checked_add(len).is_none_or(|end| end > size) {
            return Err(io::Error::other("the range passes the end of its file"));
        }
        let len = usize::try_from(len).map_err(io::Error::other)?;
        Self::new(len, libc::MAP_SHARED, file.as_raw_fd(), offset as i64)
    }

    fn new(len: usize, flags: i32, fd: i32, offset: i64) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: Without MAP_FIXED the kernel picks unused addresses.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, fd, offset) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            base: base.cast(),
            len,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.base
    }

    /// Up to `len` bytes from `offset`, or nothing if `offset` is outside.
    pub(crate) fn span(&self, offset: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let offset = usize::try_from(offset).ok().filter(|&at| at < self.len)?;
        // SAFETY: The span lies within the mapping, which outlives the borrow of `self`.
        Some(unsafe { VolatileSlice::new(self.base.add(offset), len.min(self.len - offset)) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: By the invariant the range is ours, and every span of it borrowed `self`.
        unsafe { libc::munmap(self.base.cast(), self.len) };
    }
}

/// A file of `len` zeros that lives in memory.
pub fn memory_file(len: u64) -> io::Result<File> {
    // SAFETY: The name is a C string.
    let fd = unsafe { libc::memfd_create(c"nvme-csd".as_ptr(), libc::MFD_CLOEXEC) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: The descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len)?;
    Ok(file)
}

/// Frees part of `file`, which then reads as zeros.
pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) -> io::Result<()> {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: The call takes no pointers.
    match unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as i64, len as i64) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Fills `spans` from `file`, starting at `offset`.
pub(crate) fn read_file(file: &File, offset: u64, spans: &[VolatileSlice<'_>]) -> io::Result<()> {
    vectored(libc::preadv, file, offset, spans)
}

/// Writes `spans` to `file`, starting at `offset`.
pub(crate) fn write_file(file: &File, offset: u64, spans: &[VolatileSlice<'_>]) -> io::Result<()> {
    vectored(libc::pwritev, file, offset, spans)
}

type VectoredCall = unsafe extern "C" fn(i32, *const libc::iovec, i32, i64) -> isize;

fn vectored(
    call: VectoredCall,
    file: &File,
    mut offset: u64,
    spans: &[VolatileSlice<'_>],
) -> io::Result<()> {
    let mut vectors: Vec<_> = spans
        .iter()
        .filter(|span| !span.is_empty())
        .map(|span| libc::iovec {
            iov_base: span.ptr_guard_mut().as_ptr().cast(),
            iov_len: span.len(),
        })
        .collect();
    let mut next = 0;
    while next < vectors.len() {
        let rest = &mut vectors[next..];
        let count = rest.len().min(libc::UIO_MAXIOV as usize) as i32;
        // SAFETY: `call` is preadv or pwritev. `rest` holds at least `count` vectors, each inside a
        // span that is borrowed for this call and may be read and written.
        let moved = unsafe { call(file.as_raw_fd(), rest.as_ptr(), count, offset as i64) };
        let mut moved = match usize::try_from(moved).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(moved) => moved,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        offset += moved as u64;
        for vector in rest {
            if moved < vector.iov_len {
                vector.iov_base = vector.iov_base.wrapping_byte_add(moved);
                vector.iov_len -= moved;
                break;
            }
            moved -= vector.iov_len;
            next += 1;
        }
    }
    Ok(())
}

/// SIGTERM and SIGINT, held back so that one thread can wait for them.
pub struct StopSignals(libc::sigset_t);

impl StopSignals {
    /// Blocks the signals in this thread and in those it starts from now on.
    pub fn block() -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: Zeros are a valid set, and these calls touch nothing else.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), libc::SIGTERM);
            libc::sigaddset(set.as_mut_ptr(), libc::SIGINT);
            libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
            Self(set.assume_init())
        }
    }

    /// Returns when one of them has arrived.
    pub fn wait(&self) {
        let mut signal = 0;
        // SAFETY: Both pointers come from references.
        unsafe { libc::sigwait(&self.0, &mut signal) };
    }
}
