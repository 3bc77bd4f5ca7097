// SPDX-License-Identifier: MIT OR Apache-2.0

//! A block namespace on an image file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::buffer::Direction;
use crate::fault::{Fault, Payload, Point};
use crate::nvme::fields::{put, u32_at, u64_at};
use crate::nvme::opcode::FLUSH;
use crate::nvme::opcode::block::{COMPARE, COPY, DATASET_MANAGEMENT, READ, WRITE, WRITE_ZEROES};
use crate::nvme::{Command, Outcome, Status, require};
use crate::request::{CmbData, Outage, Request};
use crate::sys;

/// Up to this many bytes, waking another thread costs more than the copy.
const INLINE_BYTES: u64 = 64 << 10;

/// The medium of a block namespace.
pub struct Disk {
    image: File,
    block_size: u64,
    blocks: u64,
    traits: Traits,
}

/// The optional behaviour of a block namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// Flush and Force Unit Access sync the image, whose page cache is then a volatile write cache.
    pub syncs: bool,
    /// Nothing can be copied between it and local memory.
    pub unreachable: bool,
    /// It refuses the Compare command.
    pub lacks_compare: bool,
    /// Several controllers may have it, so a host gives it a multipath device.
    pub shared: bool,
    /// A hash of the image's path. It goes into the namespace's UUID.
    pub fingerprint: u32,
}

/// Bytes of the image.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) offset: u64,
    pub(super) len: u64,
}

impl Disk {
    /// A disk of as many whole blocks as `image` holds. `block_size` is a power of two.
    pub fn new(image: File, block_size: u64) -> io::Result<Arc<Self>> {
        Self::with_traits(image, block_size, Traits::default())
    }

    /// The same, with other traits.
    pub fn with_traits(image: File, block_size: u64, traits: Traits) -> io::Result<Arc<Self>> {
        let blocks = image.metadata()?.len() / block_size;
        if blocks == 0 {
            return Err(io::Error::other("the image is smaller than one block"));
        }
        Ok(Arc::new(Self {
            image,
            block_size,
            blocks,
            traits,
        }))
    }

    pub(super) fn block_size(&self) -> u64 {
        self.block_size
    }

    pub(crate) fn fingerprint(&self) -> u32 {
        self.traits.fingerprint
    }

    pub(super) fn is_reachable(&self) -> bool {
        !self.traits.unreachable
    }

    pub(crate) fn can_compare(&self) -> bool {
        !self.traits.lacks_compare
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.traits.shared
    }

    pub(crate) fn has_cache(&self) -> bool {
        self.traits.syncs
    }

    pub(crate) fn identify(&self, page: &mut [u8]) {
        for offset in [0, 8, 16] {
            put(page, offset, self.blocks.to_le_bytes()); // NSZE, NCAP and NUSE
        }
        page[33] = 0b1001; // DLFEAT: deallocated blocks read as zeros; Write Zeroes deallocates.
        page[130] = self.block_size.ilog2() as u8; // LBADS of the only format.
    }

    /// Starts any command but NVM Copy, which [`Self::submit_copy`] takes.
    pub(crate) fn submit(self: &Arc<Self>, mut request: Request) {
        let len = self.addressed(&request.command).map_or(0, |it| it.len);
        let (point, payload) = match request.command.opcode() {
            READ => (Point::Read, Payload::Read(len)),
            WRITE => (Point::Write, Payload::Write(len)),
            COMPARE if self.can_compare() => {
                request.in_cmb = CmbData::Uncounted;
                (Point::Write, Payload::Compare(len))
            }
            FLUSH if !self.has_cache() => return request.complete(Ok(0)),
            _ => return self.start(request),
        };
        let disk = Arc::clone(self);
        Self::admit(request, point, payload, move |request| disk.start(request));
    }

    /// Calls `start` for a read or write of a medium, unless a fault fails or holds it.
    pub(super) fn admit(
        mut request: Request,
        point: Point,
        payload: Payload,
        start: impl FnOnce(Request) + Send + 'static,
    ) {
        match (request.fault_at(point, payload), point) {
            (Some(Fault::Drop), _) => {
                request.in_cmb = CmbData::Dropped;
                start(request);
            }
            (Some(Fault::Fail), Point::Read) => {
                request.complete(Err(Status::UNRECOVERED_READ_ERROR))
            }
            (Some(Fault::Fail), _) => request.complete(Err(Status::WRITE_FAULT)),
            (Some(Fault::Pull), _) => {
                let movers = request.resources.movers.clone();
                movers.run(move || request.break_down(Outage::Pulled));
            }
            (Some(Fault::Hold), _) => {
                Arc::clone(&request.resources.faults).hold(move || start(request))
            }
            _ => start(request),
        }
    }

    fn start(self: &Arc<Self>, request: Request) {
        let command = &request.command;
        let small = |extent: Extent| extent.len <= INLINE_BYTES;
        let is_quick =
            matches!(command.opcode(), READ | WRITE | COMPARE) && !self.must_sync(command);
        if is_quick && self.addressed(command).is_ok_and(small) {
            return request.finish(|request| self.serve(request));
        }
        let disk = Arc::clone(self);
        let movers = request.resources.movers.clone();
        movers.run(move || request.finish(|request| disk.serve(request)));
    }

    fn serve(&self, request: &Request) -> Outcome {
        let command = &request.command;
        match command.opcode() {
            READ => self.read(request, self.addressed(command)?),
            WRITE => self.write(request, self.addressed(command)?),
            COMPARE if self.can_compare() => self.compare(request, self.addressed(command)?),
            WRITE_ZEROES => self.write_zeroes(request, self.addressed(command)?),
            DATASET_MANAGEMENT => self.manage_dataset(request),
            FLUSH => self.flush(request),
            _ => Err(Status::INVALID_OPCODE),
        }?;
        self.honour_forced_access(request).map(|()| 0)
    }

    pub(crate) fn flush(&self, request: &Request) -> Result<(), Status> {
        request.resources.counters.syncs.add(1);
        let synced = self.image.sync_data();
        synced.map_err(|error| media_error(request, &error, Status::WRITE_FAULT))
    }

    fn must_sync(&self, command: &Command) -> bool {
        let writes = matches!(command.opcode(), WRITE | WRITE_ZEROES | COPY);
        self.has_cache() && writes && command.bit(12, 30)
    }

    pub(super) fn honour_forced_access(&self, request: &Request) -> Result<(), Status> {
        if self.must_sync(&request.command) {
            self.flush(request)?;
        }
        Ok(())
    }

    pub(super) fn copy_out(
        &self,
        request: &Request,
        offset: u64,
        to: &mut [u8],
    ) -> Result<(), Status> {
        let read = self.image.read_exact_at(to, offset);
        read.map_err(|error| media_error(request, &error, Status::UNRECOVERED_READ_ERROR))
    }

    pub(super) fn copy_in(
        &self,
        request: &Request,
        offset: u64,
        from: &[u8],
    ) -> Result<(), Status> {
        request.unless_abandoned(|| {
            let written = self.image.write_all_at(from, offset);
            written.map_err(|error| media_error(request, &error, Status::WRITE_FAULT))
        })
    }

    fn addressed(&self, command: &Command) -> Result<Extent, Status> {
        self.extent(command.qword(10), command.bits(12, 15, 0) + 1)
    }

    pub(super) fn extent(&self, first: u64, count: u32) -> Result<Extent, Status> {
        let end = first.checked_add(count.into());
        let inside = end.is_some_and(|end| end <= self.blocks);
        require(inside, Status::LBA_OUT_OF_RANGE)?;
        Ok(Extent {
            offset: first * self.block_size,
            len: u64::from(count) * self.block_size,
        })
    }

    fn read(&self, request: &Request, extent: Extent) -> Result<(), Status> {
        let len = request.check_len(extent.len)?;
        request.transfer(len, Direction::ToHost, |buffer| {
            sys::read_file(&self.image, extent.offset, &buffer.0)
                .map_err(|error| media_error(request, &error, Status::UNRECOVERED_READ_ERROR))
        })?;
        request.resources.health.reads.record(len);
        Ok(())
    }

    fn write(&self, request: &Request, extent: Extent) -> Result<(), Status> {
        let len = request.check_len(extent.len)?;
        request.transfer(len, Direction::FromHost, |buffer| {
            sys::write_file(&self.image, extent.offset, &buffer.0)
                .map_err(|error| media_error(request, &error, Status::WRITE_FAULT))
        })?;
        request.resources.health.writes.record(len);
        Ok(())
    }

    fn compare(&self, request: &Request, extent: Extent) -> Result<(), Status> {
        let given = request.receive(extent.len)?;
        let mut stored = vec![0; given.len()];
        self.copy_out(request, extent.offset, &mut stored)?;
        request.resources.counters.compared_bytes.add(extent.len);
        request.resources.health.reads.record(given.len());
        require(given == stored, Status::COMPARE_FAILURE)
    }

    fn write_zeroes(&self, request: &Request, extent: Extent) -> Result<(), Status> {
        let Extent { offset, len } = extent;
        request.unless_abandoned(|| {
            sys::punch_hole(&self.image, offset, len)
                .or_else(|_| self.image.write_all_at(&vec![0; len as usize], offset))
                .map_err(|error| media_error(request, &error, Status::WRITE_FAULT))
        })
    }

    fn manage_dataset(&self, request: &Request) -> Result<(), Status> {
        let count = request.command.bits(10, 7, 0) + 1;
        let list = match request.receive(16 * u64::from(count)) {
            // Linux always sends room for the longest list.
            Err(Status::INVALID_SGL_LENGTH) => request.receive(16 * 256),
            list => list,
        }?;
        let extents = list
            .chunks_exact(16)
            .take(count as usize)
            .map(|range| self.extent(u64_at(range, 8), u32_at(range, 4)))
            .collect::<Result<Vec<_>, _>>()?;
        let deallocate = request.command.bit(11, 2);
        request.unless_abandoned(|| {
            for extent in extents.iter().filter(|_| deallocate) {
                // Deallocation is advice, so an image that cannot have holes keeps its blocks.
                let _ = sys::punch_hole(&self.image, extent.offset, extent.len);
            }
            Ok(())
        })
    }
}

/// The guest sees only a status, so the cause goes to whoever runs the emulator.
fn media_error(request: &Request, error: &io::Error, status: Status) -> Status {
    let serial = &request.resources.serial;
    crate::log(&format!("the image of {serial}: {error}"));
    status
}
