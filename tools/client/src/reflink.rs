// SPDX-License-Identifier: MIT OR Apache-2.0
//! The one ioctl that jobs make on a file.

use std::os::fd::{AsRawFd, BorrowedFd};

nix::ioctl_write_int!(ficlone, 0x94, 9);

/// Makes `to` share all that `from` holds at one moment.
pub(crate) fn reflink(to: BorrowedFd<'_>, from: BorrowedFd<'_>) -> nix::Result<()> {
    // SAFETY: FICLONE takes a descriptor by value, and touches no memory of this process.
    unsafe { ficlone(to.as_raw_fd(), from.as_raw_fd() as _) }.map(drop)
}
