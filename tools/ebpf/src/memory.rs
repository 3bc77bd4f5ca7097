// SPDX-License-Identifier: MIT OR Apache-2.0
//! A run's address space. The top four bits of an address select a region, and the rest are an
//! offset into it, so a program never learns a host address.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::{ptr, slice};

use crate::{Fault, FaultKind};

pub(crate) const REGIONS: usize = 16;
pub(crate) const REGION_SHIFT: u32 = 60;

pub(crate) const STACK: usize = 1;
pub(crate) const DATA: usize = 2;
pub(crate) const HEAP: usize = 3;
pub(crate) const PARAMETERS: usize = 4;
pub(crate) const FIRST_RANGE: usize = 8;

pub(crate) const fn address_of(region: usize) -> u64 {
    (region as u64) << REGION_SHIFT
}

/// The regions are pointers, not references, because compiled code keeps them while helpers run.
///
/// # Invariants
///
/// Each region is a slice that is borrowed for `'a`, and exclusively if it is writable.
pub(crate) struct Memory<'a> {
    regions: [Region; REGIONS],
    borrows: PhantomData<&'a mut [u8]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) start: *mut u8,
    pub(crate) length: usize,
    pub(crate) writable: bool,
}

impl<'a> Memory<'a> {
    /// An address space in which every region is empty.
    pub(crate) fn new() -> Self {
        let empty = Region {
            start: ptr::dangling_mut(),
            length: 0,
            writable: false,
        };
        Self {
            regions: [empty; REGIONS],
            borrows: PhantomData,
        }
    }

    pub(crate) fn map(&mut self, region: usize, bytes: &'a [u8]) {
        self.regions[region] = Region {
            start: bytes.as_ptr().cast_mut(),
            length: bytes.len(),
            writable: false,
        };
    }

    pub(crate) fn map_mut(&mut self, region: usize, bytes: &'a mut [u8]) {
        self.regions[region] = Region {
            start: bytes.as_mut_ptr(),
            length: bytes.len(),
            writable: true,
        };
    }

    pub(crate) fn region(&self, region: usize) -> Region {
        self.regions[region]
    }

    #[inline]
    pub(crate) fn read(&self, address: u64, length: u64) -> Result<&[u8], Fault> {
        let start = self.locate(FaultKind::Read, address, length)?;
        // SAFETY: The bytes are within a borrowed slice, and nothing writes to one without `&mut
        // self`.
        Ok(unsafe { slice::from_raw_parts(start, length as usize) })
    }

    #[inline]
    pub(crate) fn write(&mut self, address: u64, length: u64) -> Result<&mut [u8], Fault> {
        let start = self.locate(FaultKind::Write, address, length)?;
        // SAFETY: The bytes are within an exclusively borrowed slice, and `self` stays borrowed.
        Ok(unsafe { slice::from_raw_parts_mut(start, length as usize) })
    }

    /// The source and the destination may overlap.
    pub(crate) fn copy(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        let from = self.locate(FaultKind::Read, from, length)?;
        let to = self.locate(FaultKind::Write, to, length)?;
        // SAFETY: Both are within borrowed slices, `to` in an exclusive one, and `&mut self` shows
        // that no reference into either exists.
        unsafe { ptr::copy(from, to, length as usize) };
        Ok(())
    }

    /// Checks an access, and returns its host address. An access of 0 bytes is allowed anywhere.
    #[inline]
    fn locate(&self, access: FaultKind, address: u64, length: u64) -> Result<*mut u8, Fault> {
        let index = (address >> REGION_SHIFT) as usize;
        let (region, offset) = (self.regions[index], address - address_of(index));
        let room = (region.length as u64).saturating_sub(offset);
        if length == 0 {
            Ok(ptr::dangling_mut())
        } else if length <= room && (region.writable || access == FaultKind::Read) {
            Ok(region.start.wrapping_add(offset as usize))
        } else {
            Err(self.stray(access, address, length))
        }
    }

    /// The fault of an access that is not allowed.
    #[cold]
    pub(crate) fn stray(&self, access: FaultKind, address: u64, length: u64) -> Fault {
        // Pick the nearest region, so that an address just below a region is reported against it.
        let index = (address.wrapping_add(address_of(1) / 2) >> REGION_SHIFT) as usize;
        let (region, offset) = (self.regions[index], address.wrapping_sub(address_of(index)));
        let bytes = if length == 1 { "byte" } else { "bytes" };
        let name = match index {
            _ if i32::try_from(offset as i64).is_err() => None,
            STACK => Some("the stack".into()),
            DATA => Some("the constants".into()),
            HEAP => Some("the heap".into()),
            PARAMETERS => Some("the parameters".into()),
            FIRST_RANGE.. => Some(format!("range {}", index - FIRST_RANGE + 1)),
            _ => None,
        };
        let place = name.map_or(format!("address {address:#x}"), |name| {
            let access = if region.writable { "" } else { ", read-only" };
            let (offset, size) = (offset as i64, region.length);
            format!("offset {offset} of {name} (size {size}{access})")
        });
        Fault {
            detail: format!("{length} {bytes} at {place}"),
            ..access.into()
        }
    }
}
