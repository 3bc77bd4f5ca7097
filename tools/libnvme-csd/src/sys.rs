// SPDX-License-Identifier: MIT OR Apache-2.0
//! Safe wrappers for the calls that the standard library lacks.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};

use nix::errno::Errno;
use nix::libc;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// `pthread_cancel` unwinds from calls such as `close`, and Rust's frames would abort at that.
pub(crate) fn without_pthread_cancel<T>(work: impl FnOnce() -> T) -> T {
    let set = |state| {
        let mut old = 0;
        // SAFETY: `old` can be written, and this call is no cancellation point.
        unsafe { pthread_setcancelstate(state, &mut old) };
        old
    };
    let old = set(PTHREAD_CANCEL_DISABLE);
    let result = work();
    set(old);
    result
}

/// A copy of what may be no descriptor at all. It never takes a standard stream's number.
pub(crate) fn duplicate(fd: RawFd) -> io::Result<File> {
    // SAFETY: The call touches no memory, and fails if `fd` is not open.
    let copy = Errno::result(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: It is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}

pub(crate) fn eventfd() -> io::Result<File> {
    // SAFETY: The call touches no memory.
    let fd = Errno::result(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) })?;
    // SAFETY: It is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Waits for `events` on `stream`. Gives false instead once `socket` is shut down both ways.
pub(crate) fn wait_for(
    stream: BorrowedFd<'_>,
    events: libc::c_short,
    socket: BorrowedFd<'_>,
) -> io::Result<bool> {
    let mut both = [(stream, events), (socket, 0)].map(|(fd, events)| libc::pollfd {
        fd: fd.as_raw_fd(),
        events,
        revents: 0,
    });
    // SAFETY: `both` has as many entries as the call is told.
    Errno::result(unsafe { libc::poll(both.as_mut_ptr(), 2, -1) })?;
    Ok(both[1].revents == 0)
}

/// Writes what fits now, without changing the flags that the caller's descriptor shares.
pub(crate) fn write_without_waiting(stream: BorrowedFd<'_>, bytes: &[u8]) -> nix::Result<usize> {
    let vector = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: The one vector describes `bytes`, which the call only reads.
    let written = unsafe { libc::pwritev2(stream.as_raw_fd(), &vector, 1, -1, libc::RWF_NOWAIT) };
    Errno::result(written).map(isize::cast_unsigned)
}
