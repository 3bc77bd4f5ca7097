// SPDX-License-Identifier: MIT OR Apache-2.0

//! A block namespace on an image file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::buffer::Direction;
use crate::fault::{Fault, Point};
use crate::nvme::fields::{put, u32_at, u64_at};
use crate::nvme::opcode::block::{DATASET_MANAGEMENT, READ, WRITE, WRITE_ZEROES};
use crate::nvme::{Command, Outcome, Status, require};
use crate::request::Request;
use crate::sys;

/// Up to this many bytes, waking another thread costs more than the copy.
const INLINE_BYTES: u64 = 64 << 10;

/// The medium of a block namespace.
pub struct Disk {
    image: File,
    block_size: u64,
    blocks: u64,
}

/// Bytes of the image.
#[derive(Clone, Copy)]
struct Extent {
    offset: u64,
    len: u64,
}

impl Disk {
    /// A disk of as many whole blocks as `image` holds. `block_size` is a power of two.
    pub fn new(image: File, block_size: u64) -> io::Result<Arc<Self>> {
        let blocks = image.metadata()?.len() / block_size;
        if blocks == 0 {
            return Err(io::Error::other("the image is smaller than one block"));
        }
        Ok(Arc::new(Self {
            image,
            block_size,
            blocks,
        }))
    }

    pub(crate) fn identify(&self, page: &mut [u8]) {
        for offset in [0, 8, 16] {
            put(page, offset, self.blocks.to_le_bytes()); // NSZE, NCAP and NUSE
        }
        page[33] = 0b1001; // DLFEAT: deallocated blocks read as zeros; Write Zeroes deallocates.
        page[130] = self.block_size.ilog2() as u8; // LBADS of the only format.
    }

    pub(crate) fn submit(self: &Arc<Self>, request: Request) {
        let (point, error) = match request.command.opcode() {
            READ => (Point::Read, Status::UNRECOVERED_READ_ERROR),
            WRITE => (Point::Write, Status::WRITE_FAULT),
            _ => return self.start(request),
        };
        let extent = self.addressed(&request.command);
        match request.fault_at(point, extent.map_or(0, |extent| extent.len)) {
            Some(Fault::Fail) => request.complete(Err(error)),
            Some(Fault::Hold) => {
                let disk = Arc::clone(self);
                Arc::clone(&request.subsystem.faults).hold(move || disk.start(request));
            }
            _ => self.start(request),
        }
    }

    fn start(self: &Arc<Self>, request: Request) {
        let command = &request.command;
        let small = |extent: Extent| extent.len <= INLINE_BYTES;
        if matches!(command.opcode(), READ | WRITE) && self.addressed(command).is_ok_and(small) {
            return request.finish(|request| self.serve(request));
        }
        let disk = Arc::clone(self);
        let movers = request.subsystem.movers.clone();
        movers.run(move || request.finish(|request| disk.serve(request)));
    }

    fn serve(&self, request: &Request) -> Outcome {
        let command = &request.command;
        match command.opcode() {
            READ => self.read(request, self.addressed(command)?),
            WRITE => self.write(request, self.addressed(command)?),
            WRITE_ZEROES => self.write_zeroes(request, self.addressed(command)?),
            DATASET_MANAGEMENT => self.manage_dataset(request),
            _ => Err(Status::INVALID_OPCODE),
        }
        .map(|()| 0)
    }

    fn addressed(&self, command: &Command) -> Result<Extent, Status> {
        self.extent(command.qword(10), command.bits(12, 15, 0) + 1)
    }

    fn extent(&self, first: u64, count: u32) -> Result<Extent, Status> {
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
        request.subsystem.health.reads.record(len);
        Ok(())
    }

    fn write(&self, request: &Request, extent: Extent) -> Result<(), Status> {
        let len = request.check_len(extent.len)?;
        request.transfer(len, Direction::FromHost, |buffer| {
            sys::write_file(&self.image, extent.offset, &buffer.0)
                .map_err(|error| media_error(request, &error, Status::WRITE_FAULT))
        })?;
        request.subsystem.health.writes.record(len);
        Ok(())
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
        let extents = request
            .receive(16 * u64::from(count))?
            .chunks_exact(16)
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
    let serial = &request.subsystem.serial;
    eprintln!("nvme-csd-emulator: the image of {serial}: {error}");
    status
}
