// SPDX-License-Identifier: GPL-2.0

//! The parts of a load or store that are staged in host memory.

use super::Transfer;
use crate::{
    align::Align,
    controller::{namespaces::Namespaces, Controller},
    failure::{Failure, Outcome},
    route::MAX_BLOCK_BYTES,
};
use kernel::{page::PAGE_SIZE, prelude::*};

/// The most host memory that one load or store stages in.
const PART_BYTES: u64 = 1 << 20;
/// From this size on, direct I/O is faster than the page cache. No direct I/O unit is larger.
const MIN_DIRECT_BYTES: u64 = MAX_BLOCK_BYTES as u64;

/// The memory of one load or store, which all of its parts use in turn.
///
/// It is from vmalloc, whose pages NVMe/TCP sends without a copy. Less than a page is not worth
/// mapping, and is never direct I/O.
#[derive(Default)]
pub(super) struct Bounce {
    pages: VVec<u8>,
    small: KVec<u8>,
}

impl Bounce {
    fn get(&mut self, bytes: u64) -> Result<&mut [u8]> {
        let bytes = usize::try_from(bytes)?;
        if bytes < PAGE_SIZE {
            self.small = KVec::zeroed(bytes, GFP_KERNEL)?;
            return Ok(&mut self.small);
        }
        if self.pages.len() < bytes {
            self.pages = VVec::zeroed(bytes, GFP_KERNEL | __GFP_NOWARN)?;
        }
        self.pages.get_mut(..bytes).ok_or(ERANGE)
    }
}

// Each moves a first part, and gives its length.
impl Transfer<'_> {
    pub(super) fn load_through_host(
        self,
        namespaces: &Namespaces,
        bounce: &mut Bounce,
    ) -> Outcome<u64> {
        let (file, wanted) = (&self.target.file, self.length.min(PART_BYTES));
        let unit = self.direct_unit();
        let data = bounce.get(unit.unwrap_or(Align::DWORD).up(wanted))?;
        let mut bytes = 0;
        if unit.is_some() {
            let read = file.read_direct(self.position, data);
            bytes = read.map_err(Failure::File)?.min(wanted as usize);
        }
        while let Some(room @ [_, ..]) = data.get_mut(bytes..wanted as usize) {
            match file.read(self.position + bytes as u64, room) {
                Ok(0) => break,
                read => bytes += read.map_err(Failure::File)?,
            }
        }
        let end = Align::DWORD.up(bytes as u64) as usize;
        data.get_mut(bytes..end).ok_or(ERANGE)?.fill(0);
        namespaces.write(self.address, data.get(..end).ok_or(ERANGE)?)?;
        Ok(bytes as u64)
    }

    pub(super) fn store_through_host(
        self,
        controller: &Controller,
        bounce: &mut Bounce,
    ) -> Outcome<u64> {
        let (file, wanted) = (&self.target.file, self.length.min(PART_BYTES));
        let unit = self.direct_unit();
        let bytes = unit.map_or(wanted, |unit| unit.down(wanted));
        let data = bounce.get(Align::DWORD.up(bytes))?;
        controller.namespaces.read(self.address, data)?;
        self.confirm_if_zoned(controller)?;
        self.write_all(bytes as usize, |position, done| {
            let rest = data.get(done..bytes as usize).ok_or(ERANGE)?;
            match unit {
                Some(_) => file.write_direct(position, rest),
                None => file.write(position, rest),
            }
        })
    }

    /// The unit of direct I/O, if the first part is to bypass the page cache.
    fn direct_unit(self) -> Option<Align> {
        // zonefs refuses cached writes, and writeback keeps no order.
        let least = |unit: Align| match self.target.file.is_zoned() {
            true => u64::from(unit.bytes()),
            false => MIN_DIRECT_BYTES,
        };
        let suits = |&unit: &Align| unit.divides(self.position) && self.length >= least(unit);
        self.target.direct_unit.filter(suits)
    }
}
