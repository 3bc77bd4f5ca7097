// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a file's bytes are on its block device.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

use super::holes::{self, Extents};

/// The request's flag that has the file's dirty pages written first.
const SYNC: u32 = 0x1;

const LAST: u32 = 0x1;
const INLINE: u32 = 0x200;
const UNWRITTEN: u32 = 0x800;
const MERGED: u32 = 0x1000;
const SHARED: u32 = 0x2000;
/// The flags that leave the place certain.
const PLAIN: u32 = LAST | UNWRITTEN | MERGED;

const EXTENTS_PER_REQUEST: usize = 32;

/// `struct fiemap`, with room for some extents.
#[repr(C)]
#[derive(Default)]
struct Request {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
    extents: [Extent; EXTENTS_PER_REQUEST],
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

impl Request {
    fn send(&mut self, file: &File) -> nix::Result<&[Extent]> {
        self.room = self.room.min(EXTENTS_PER_REQUEST as u32);
        // SAFETY: It has the kernel's layout, and room for as many extents as it says.
        unsafe { fiemap(file.as_raw_fd(), self) }?;
        Ok(&self.extents[..self.found.min(self.room) as usize])
    }
}

/// The offset on the device of the byte at `position`, and how many bytes follow on from there.
/// `None` if no block is allocated to it.
pub(super) fn locate(file: &File, position: u64) -> Option<(u64, u64)> {
    let mut request = Request {
        start: position,
        length: u64::MAX,
        room: 1,
        ..Request::default()
    };
    let extent = request.send(file).ok()?.first()?;
    let skipped = position.checked_sub(extent.logical)?;
    let is_certain = extent.flags & !PLAIN == 0 && skipped < extent.length;
    is_certain.then(|| (extent.physical + skipped, extent.length - skipped))
}

/// Some consecutive bytes of a file that have been written, and their storage.
pub(crate) struct Mapping {
    pub(crate) bytes: Range<u64>,
    /// Of the first, within the filesystem; `None` if the filesystem does not say.
    pub(crate) address: Option<u64>,
    /// Whether another file, or another part of this one, has the same storage.
    pub(crate) is_shared: bool,
}

/// What is neither a hole nor merely allocated in `range`, in order.
pub(crate) fn map_data(file: &File, range: Range<u64>) -> Vec<Mapping> {
    ask_for_map(file, range.clone()).unwrap_or_else(|_| {
        let data = Extents::new(file, 1, u64::MAX, range).filter_map(|extent| match extent {
            holes::Extent::Data(bytes) => Some(bytes),
            holes::Extent::Hole(_) => None,
        });
        Vec::from_iter(data.map(|bytes| Mapping {
            bytes,
            address: None,
            is_shared: false,
        }))
    })
}

fn ask_for_map(file: &File, mut rest: Range<u64>) -> nix::Result<Vec<Mapping>> {
    let (mut map, mut flags) = (Vec::new(), SYNC);
    while !rest.is_empty() {
        let mut request = Request {
            start: rest.start,
            length: rest.end - rest.start,
            flags: std::mem::take(&mut flags),
            room: u32::MAX,
            ..Request::default()
        };
        let extents = request.send(file)?;
        for extent in extents {
            let end = extent.logical.saturating_add(extent.length);
            let bytes = extent.logical.max(rest.start)..end.min(rest.end);
            rest.start = rest.start.max(bytes.end);
            if extent.flags & (UNWRITTEN | INLINE) == 0 && !bytes.is_empty() {
                let is_certain = extent.flags & !(PLAIN | SHARED) == 0;
                map.push(Mapping {
                    address: is_certain.then(|| extent.physical + (bytes.start - extent.logical)),
                    is_shared: extent.flags & SHARED != 0,
                    bytes,
                });
            }
        }
        if extents.len() < EXTENTS_PER_REQUEST {
            break;
        }
    }
    Ok(map)
}
