// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ranges of addresses that QEMU announces to a function.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use vm_memory::VolatileSlice;

use crate::sys::Mapping;

/// A file of guest RAM. It is mapped whole, because behind an IOMMU each page of each I/O is a
/// region of its own.
pub(super) struct RamFile {
    device_and_inode: (u64, u64),
    mapping: Mapping,
}

/// What is behind a region.
#[derive(Clone)]
pub(super) enum Backing {
    /// The file, from this offset.
    Ram(Arc<RamFile>, u64),
    /// A BAR or a ROM. QEMU does not say which.
    Device,
}

#[derive(Clone)]
pub(super) struct Region {
    pub(super) len: u64,
    pub(super) writable: bool,
    pub(super) backing: Backing,
}

/// Regions that do not overlap, by their first address.
#[derive(Clone, Default)]
pub(super) struct Regions(BTreeMap<u64, Region>);

impl Regions {
    pub(super) fn insert(&mut self, address: u64, region: Region) {
        self.remove(address, region.len);
        self.0.insert(address, region);
    }

    /// Drops every region that the range touches.
    pub(super) fn remove(&mut self, address: u64, len: u64) {
        let end = address.saturating_add(len);
        while let Some((&start, region)) = self.0.range(..end).next_back()
            && start.saturating_add(region.len) > address
        {
            self.0.remove(&start);
        }
    }

    /// The region that holds `address`, and how far into it that is.
    pub(super) fn find(&self, address: u64) -> Option<(&Region, u64)> {
        let (start, region) = self.0.range(..=address).next_back()?;
        Some((region, address - start)).filter(|&(_, offset)| offset < region.len)
    }

    /// Up to `len` bytes from `address`, if that is in RAM.
    pub(super) fn ram(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let (region, offset) = self.find(address)?;
        let Backing::Ram(file, start) = &region.backing else {
            return None;
        };
        let len = len.min((region.len - offset) as usize);
        file.mapping.span(start + offset, len)
    }

    /// The backing for `len` bytes of `file` from `offset`. It shares a region's mapping if it can.
    pub(super) fn backing(&self, file: &File, offset: u64, len: u64) -> io::Result<Backing> {
        let metadata = file.metadata()?;
        let device_and_inode = (metadata.dev(), metadata.ino());
        let known = self.0.values().find_map(|region| match &region.backing {
            Backing::Ram(file, _) if file.device_and_inode == device_and_inode => Some(file),
            _ => None,
        });
        let file = match known {
            Some(file) => Arc::clone(file),
            None => Arc::new(RamFile {
                device_and_inode,
                mapping: Mapping::shared(file, 0, metadata.len())?,
            }),
        };
        match offset.checked_add(len) {
            Some(end) if end <= file.mapping.len() as u64 => Ok(Backing::Ram(file, offset)),
            _ => Err(io::Error::other("the range passes the end of its file")),
        }
    }
}
