// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding out whether anything else has a file open or mapped.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{self, F_SETLEASE, F_UNLCK, F_WRLCK};

/// With passthrough, a mapping outlives the FUSE file that it was made from, and the daemon hears
/// nothing of it. The kernel grants a write lease only if there is no such user.
pub(crate) fn is_only_user(file: &File) -> io::Result<bool> {
    // SAFETY: The descriptor is open, and this command takes an integer and touches no memory.
    let set = |kind: i32| Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), F_SETLEASE, kind) });
    match set(F_WRLCK) {
        Err(Errno::EAGAIN) => Ok(false),
        granted => Ok(granted.and_then(|_| set(F_UNLCK)).map(|_| true)?),
    }
}
