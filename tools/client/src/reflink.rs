// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ioctls that make files share their storage.

use std::os::fd::{AsRawFd, BorrowedFd};

nix::ioctl_write_int!(ficlone, 0x94, 9);

/// Makes `to` share all that `from` holds at one moment.
pub(crate) fn reflink(to: BorrowedFd<'_>, from: BorrowedFd<'_>) -> nix::Result<()> {
    // SAFETY: FICLONE takes a descriptor by value, and touches no memory of this process.
    unsafe { ficlone(to.as_raw_fd(), from.as_raw_fd() as _) }.map(drop)
}

/// `struct file_dedupe_range`, with one `struct file_dedupe_range_info`.
#[repr(C)]
#[derive(Default)]
struct DedupeRange {
    src_offset: u64,
    src_length: u64,
    dest_count: u16,
    reserved: [u16; 3],
    dest_fd: i64,
    dest_offset: u64,
    bytes_deduped: u64,
    status: i32,
    dest_reserved: u32,
}

// The size in the request's number leaves out the destination.
nix::ioctl_readwrite_bad!(
    fideduperange,
    nix::request_code_readwrite!(0x94, 54, 24),
    DedupeRange
);

/// Makes `length` bytes at a position of `to` share the storage of those of `from`, if the kernel
/// finds them equal. Says whether it did.
pub(crate) fn dedupe(
    (from, src_offset): (BorrowedFd<'_>, u64),
    (to, dest_offset): (BorrowedFd<'_>, u64),
    length: u64,
) -> nix::Result<bool> {
    let mut request = DedupeRange {
        src_offset,
        src_length: length,
        dest_count: 1,
        dest_fd: to.as_raw_fd().into(),
        dest_offset,
        ..DedupeRange::default()
    };
    // SAFETY: `request` has the kernel's layout, and as many destinations as it says.
    unsafe { fideduperange(from.as_raw_fd(), &mut request) }?;
    match request.status {
        ..0 => Err(nix::Error::from_raw(-request.status)),
        status => Ok(status == 0),
    }
}
