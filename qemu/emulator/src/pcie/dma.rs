// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a function's transfers end up: in guest RAM, in a CMB, or nowhere.
//!
//! An address is tried as the hardware would: by the controller itself, then by its switch, and
//! last by the host bridge and its IOMMU.

use std::fs::File;
use std::io;
use std::sync::Arc;

use vm_memory::VolatileSlice;

use super::cmb::{Cmb, Window};
use super::iommu::{Domain, Iommu};
use super::regions::{Backing, Region, Regions};
use crate::buffer::{Buffer, Direction};
use crate::nvme::{PAGE, Status, require};

/// Bytes at a bus address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) address: u64,
    pub(super) len: usize,
}

/// A part of a data buffer.
#[derive(Clone, Copy)]
pub(super) enum Span<'a> {
    Ram(VolatileSlice<'a>),
    Cmb(VolatileSlice<'a>),
    /// This many bytes go nowhere, and the function is not told.
    Lost(usize),
}

impl Span<'_> {
    pub(super) fn len(self) -> usize {
        match self {
            Self::Ram(bytes) | Self::Cmb(bytes) => bytes.len(),
            Self::Lost(len) => len,
        }
    }
}

/// The CMBs of other functions that a function can reach, and how.
#[derive(Default)]
pub struct Routes {
    /// The CMBs that a switch takes it to by their bus addresses, past any IOMMU.
    pub by_switch: Vec<Arc<Cmb>>,
    /// Those that the host bridge forwards to.
    pub by_host_bridge: Vec<Arc<Cmb>>,
    /// What translates the addresses that reach the host bridge.
    pub iommu: Option<Iommu>,
}

pub(super) struct AddressSpace {
    pub(super) bus_master: bool,
    /// What the host bridge lets the function reach.
    regions: Regions,
    /// The guest's RAM by physical address: `regions` before the guest first touched the function.
    physical: Option<Regions>,
    /// Absent while its addresses are not translated.
    domain: Option<Domain>,
    own: Option<Arc<Cmb>>,
    routes: Routes,
}

impl AddressSpace {
    pub(super) fn new(own: Option<Arc<Cmb>>, routes: Routes) -> Self {
        Self {
            bus_master: false,
            regions: Regions::default(),
            physical: None,
            domain: None,
            own,
            routes,
        }
    }

    /// Adds a region, which is RAM if it has a file and an offset in it.
    pub(super) fn map(
        &mut self,
        address: u64,
        len: u64,
        ram: Option<(&File, u64)>,
        writable: bool,
    ) -> io::Result<()> {
        let known = self.physical.as_ref().unwrap_or(&self.regions);
        let backing = match ram {
            Some((file, offset)) => known.backing(file, offset, len)?,
            None => Backing::Device,
        };
        let region = Region {
            len,
            writable,
            backing,
        };
        self.regions.insert(address, region);
        Ok(())
    }

    pub(super) fn unmap(&mut self, address: u64, len: u64) {
        self.regions.remove(address, len);
    }

    /// On the first call, saves the current regions as the map of the guest's physical memory.
    pub(super) fn note_physical_memory(&mut self) {
        self.physical.get_or_insert_with(|| self.regions.clone());
    }

    pub(super) fn forget_guest(&mut self) {
        (self.regions, self.physical, self.domain) = Default::default();
    }

    pub(super) fn iommu(&self) -> Option<&Iommu> {
        self.routes.iommu.as_ref()
    }

    /// Finds the function's IOMMU domain. A function does not know its bus number, so this picks
    /// the domain that translates the admin queue's address to the same memory as QEMU does.
    pub(super) fn find_domain(&mut self, root: Option<u64>, admin_queue: u64) {
        let place =
            |regions: &Regions, address| Some(regions.ram(address, 1)?.ptr_guard().as_ptr());
        self.domain = root.and_then(|root| {
            let physical = self.physical.as_ref()?;
            let announced = place(&self.regions, admin_queue)?;
            Domain::all(physical, root).find(|domain| {
                let address = domain.translate(physical, admin_queue);
                address.and_then(|address| place(physical, address)) == Some(announced)
            })
        });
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
                let span = self.route(address, len, direction);
                let span = span.ok_or(Status::DATA_TRANSFER_ERROR)?;
                address += span.len() as u64;
                len -= span.len();
                spans.push(span);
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
        let in_ram = |span| match span {
            Span::Ram(bytes) => Ok(bytes),
            _ => Err(Status::DATA_TRANSFER_ERROR),
        };
        let spans = self.data(&[extent], direction)?.into_iter();
        spans.map(in_ram).collect::<Result<_, _>>().map(Buffer)
    }

    pub(super) fn read_structure(&self, address: u64, target: &mut [u8]) -> Result<(), Status> {
        let len = target.len();
        let buffer = self.structure(Extent { address, len }, Direction::FromHost)?;
        buffer.copy_to(target);
        Ok(())
    }

    /// Resolves up to `len` bytes at `address`. `None` means an error that the function can see.
    fn route(&self, address: u64, len: usize, direction: Direction) -> Option<Span<'_>> {
        let near = self.in_own_cmb(address, len);
        if let Some(bytes) = near.or_else(|| on_bus(&self.routes.by_switch, address, len)) {
            return Some(Span::Cmb(bytes));
        }
        let is_write = direction == Direction::ToHost;
        let in_page = len.min(PAGE - address as usize % PAGE);
        // A write is posted, so only a read can hear that it was refused.
        let refused = is_write.then_some(Span::Lost(in_page));
        let region = self.regions.find(address).map(|(region, _)| region);
        match region.filter(|region| region.writable || !is_write) {
            Some(region) => match region.backing {
                Backing::Ram(..) => self.regions.ram(address, len).map(Span::Ram),
                Backing::Device => self.forwarded(address, in_page).map(Span::Cmb).or(refused),
            },
            // Without an IOMMU, an unmapped address is a bug in the host, so report it even for a
            // write.
            None => refused.filter(|_| self.domain.is_some()),
        }
    }

    fn in_own_cmb(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        self.own.as_ref()?.decode(Window::Controller, address, len)
    }

    fn forwarded(&self, address: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let address = match self.domain {
            Some(domain) => domain.translate(self.physical.as_ref()?, address)?,
            None => address,
        };
        on_bus(&self.routes.by_host_bridge, address, len)
    }
}

fn on_bus(cmbs: &[Arc<Cmb>], address: u64, len: usize) -> Option<VolatileSlice<'_>> {
    let mut cmbs = cmbs.iter();
    cmbs.find_map(|cmb| cmb.decode(Window::Bus, address, len))
}
