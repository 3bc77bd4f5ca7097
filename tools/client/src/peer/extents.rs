// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a file's bytes are on its block device.

use std::fs::File;
use std::os::fd::AsRawFd;

/// The flags that leave the place certain: last, unwritten, and merged.
const PLAIN: u32 = 0x1 | 0x800 | 0x1000;

/// `struct fiemap`, with room for one extent.
#[repr(C)]
#[derive(Default)]
struct Request {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
    extent: Extent,
}

/// `struct fiemap_extent`.
#[repr(C)]
#[derive(Default)]
struct Extent {
    logical: u64,
    physical: u64,
    length: u64,
    reserved64: [u64; 2],
    flags: u32,
    reserved: [u32; 3],
}

// The size in the request's number leaves out the extents.
nix::ioctl_readwrite_bad!(fiemap, nix::request_code_readwrite!(b'f', 11, 32), Request);

/// The offset on the device of the byte at `position`, and how many bytes follow on from there.
/// `None` if no block is allocated to it.
pub(super) fn locate(file: &File, position: u64) -> Option<(u64, u64)> {
    let mut request = Request {
        start: position,
        length: u64::MAX,
        room: 1,
        ..Request::default()
    };
    // SAFETY: `request` has the kernel's layout, and room for as many extents as it says.
    unsafe { fiemap(file.as_raw_fd(), &mut request) }.ok()?;
    let extent = request.extent;
    let skipped = position.checked_sub(extent.logical)?;
    let is_certain = request.found == 1 && extent.flags & !PLAIN == 0 && skipped < extent.length;
    is_certain.then(|| (extent.physical + skipped, extent.length - skipped))
}
