// SPDX-License-Identifier: MIT OR Apache-2.0

//! What one function can reach by bus address: guest RAM and the CMBs.

use std::collections::BTreeMap;
use std::sync::Arc;

use vm_memory::VolatileSlice;

use super::cmb::{Cmb, Window};
use crate::buffer::{Buffer, Direction};
use crate::nvme::{Status, require};
use crate::sys::Mapping;

/// Bytes at a bus address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) address: u64,
    pub(super) len: usize,
}

/// Bytes that a function has reached.
pub(super) struct Span<'a> {
    pub(super) bytes: VolatileSlice<'a>,
    pub(super) in_cmb: bool,
}

struct Ram {
    mapping: Mapping,
    writable: bool,
}

pub(super) struct AddressSpace {
    pub(super) bus_master: bool,
    /// By bus address.
    ram: BTreeMap<u64, Ram>,
    own: Option<Arc<Cmb>>,
    peers: Vec<Arc<Cmb>>,
}

impl AddressSpace {
    pub(super) fn new(own: Option<Arc<Cmb>>, peers: Vec<Arc<Cmb>>) -> Self {
        Self {
            bus_master: false,
            ram: BTreeMap::new(),
            own,
            peers,
        }
    }

    pub(super) fn map(&mut self, address: u64, mapping: Mapping, writable: bool) {
        self.unmap(address, mapping.len() as u64);
        self.ram.insert(address, Ram { mapping, writable });
    }

    /// Drops every mapping that the range touches.
    pub(super) fn unmap(&mut self, address: u64, len: u64) {
        let end = address.saturating_add(len);
        while let Some((&start, ram)) = self.ram.range(..end).next_back()
            && start.saturating_add(ram.mapping.len() as u64) > address
        {
            self.ram.remove(&start);
        }
    }

    pub(super) fn is_own_cmb(&self, address: u64) -> bool {
        self.in_own_cmb(address, 1).is_some()
    }

    /// The spans of a data buffer, in order.
    pub(super) fn data(
        &self,
        extents: &[Extent],
        direction: Direction,
    ) -> Result<Vec<Span<'_>>, Status> {
        require(self.bus_master, Status::DATA_TRANSFER_ERROR)?;
        let mut spans = Vec::with_capacity(extents.len());
        for &Extent {
            mut address,
            mut len,
        } in extents
        {
            let fits = address.checked_add(len as u64).is_some();
            require(fits, Status::DATA_TRANSFER_ERROR)?;
            while len > 0 {
                let cmb = self.in_any_cmb(address, len);
                let in_cmb = cmb.is_some();
                let bytes = cmb.or_else(|| self.in_ram(address, len, direction));
                let bytes = bytes.ok_or(Status::DATA_TRANSFER_ERROR)?;
                address += bytes.len() as u64;
                len -= bytes.len();
                spans.push(Span { bytes, in_cmb });
            }
        }
        Ok(spans)
    }

    /// Queue entries or pointer lists, which only RAM may hold.
    pub(super) fn structure(
        &self,
        extent: Extent,
        direction: Direction,
    ) -> Result<Buffer<'_>, Status> {
        require(!self.is_own_cmb(extent.address), Status::INVALID_USE_OF_CMB)?;
        let spans = self.data(&[extent], direction)?;
        let in_ram = spans.iter().all(|span| !span.in_cmb);
        require(in_ram, Status::DATA_TRANSFER_ERROR)?;
        Ok(Buffer(spans.into_iter().map(|span| span.bytes).collect()))
    }

    pub(super) fn read_structure(&self, address: u64, target: &mut [u8]) -> Result<(), Status> {
        let len = target.len();
        let buffer = self.structure(Extent { address, len }, Direction::FromHost)?;
        buffer.copy_to(target);
        Ok(())
    }

    fn in_own_cmb(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.own.as_ref()?.decode(Window::Controller, address, len)
    }

    fn in_any_cmb(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let mut peers = self.peers.iter();
        self.in_own_cmb(address, len)
            .or_else(|| peers.find_map(|cmb| cmb.decode(Window::Bus, address, len)))
    }

    fn in_ram(&self, address: u64, len: usize, direction: Direction) -> Option<VolatileSlice<'_>> {
        let (start, ram) = self.ram.range(..=address).next_back()?;
        let allowed = ram.writable || direction == Direction::FromHost;
        ram.mapping.span(address - start, len).filter(|_| allowed)
    }
}
