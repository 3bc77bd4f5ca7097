// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory Copy and NVM Copy: moving data between namespaces without the host.

use std::sync::Arc;

use super::block::{Disk, Extent};
use super::local_memory::{Lease, Span, overlap};
use super::memory::MemoryNamespace;
use super::{Namespace, Namespaces};
use crate::capabilities::Capabilities;
use crate::fault::{Payload, Point};
use crate::nvme::fields::{put, u16_at, u32_at, u64_at};
use crate::nvme::{Outcome, Status, require};
use crate::request::Request;

const FROM_BLOCKS: u32 = 2;
const FROM_MEMORY: u32 = 4;
/// The descriptor formats that are implemented, one bit each.
const COPY_FORMATS: u16 = (1 << FROM_BLOCKS) | (1 << FROM_MEMORY);
const DESCRIPTOR_LEN: usize = 32;

/// The limit on one Memory Copy (MCMCL) and on each of its sources (MCMSSRL).
const MAX_BYTES: u32 = 1 << 30;
/// The limit on the sources of either command (MCMSRC and MSRC).
const MAX_SOURCES: u32 = 128;

/// The descriptor formats that a device's copy commands take (OCFS).
pub(crate) fn copy_formats(capabilities: Capabilities) -> u16 {
    if capabilities.memory_copy {
        COPY_FORMATS
    } else {
        u16::from(capabilities.nvm_copy) << FROM_MEMORY
    }
}

impl Disk {
    /// The limit on one NVM Copy (MCL) and on each of its sources (MSSRL): that of a Write.
    fn max_copy_blocks(&self, max_transfer: u64) -> u16 {
        u16::try_from(max_transfer / self.block_size()).unwrap_or(u16::MAX)
    }

    /// Adds the limits of NVM Copy to Identify Namespace.
    pub(crate) fn identify_copy(&self, page: &mut [u8], max_transfer: u64) {
        let blocks = self.max_copy_blocks(max_transfer);
        put(page, 74, blocks.to_le_bytes()); // MSSRL
        put(page, 76, u32::from(blocks).to_le_bytes()); // MCL
        page[80] = (MAX_SOURCES - 1) as u8; // MSRC
    }

    /// Starts an NVM Copy. `formats` are the descriptor formats that the host has enabled.
    pub(crate) fn submit_copy(
        self: &Arc<Self>,
        namespaces: &Namespaces,
        formats: u16,
        request: Request,
    ) {
        match Transfer::to_blocks(self, namespaces, formats, &request) {
            Ok(transfer) => transfer.start(namespaces, request),
            Err(status) => request.complete(Err(status)),
        }
    }
}

impl MemoryNamespace {
    /// Adds the limits of Memory Copy to Identify Namespace.
    pub(crate) fn identify_copy(&self, page: &mut [u8]) {
        put(page, 13, u64::from(MAX_BYTES).to_le_bytes()); // MCMCL
        put(page, 21, MAX_BYTES.to_le_bytes()); // MCMSSRL
        page[25] = (MAX_SOURCES - 1) as u8; // MCMSRC
    }

    /// Starts a Memory Copy. `formats` are the descriptor formats that the host has enabled.
    pub(crate) fn submit_copy(&self, namespaces: &Namespaces, formats: u16, request: Request) {
        match Transfer::to_memory(self, namespaces, formats, &request) {
            Ok(transfer) => transfer.start(namespaces, request),
            Err(status) => request.complete(Err(status)),
        }
    }
}

/// Bytes of one namespace.
enum Part {
    Memory(Span),
    Blocks(Arc<Disk>, Extent),
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(span) => span.len() as u64,
            Self::Blocks(_, extent) => extent.len,
        }
    }

    fn span(&self) -> Option<Span> {
        match self {
            Self::Memory(span) => Some(span.clone()),
            Self::Blocks(..) => None,
        }
    }
}

/// A command that has passed every check. Blocks are never copied to blocks.
struct Transfer {
    sources: Vec<Part>,
    target: Part,
}

/// Reads the descriptors. `inactive` is the status for one that names no namespace.
fn sources(
    namespaces: &Namespaces,
    formats: u16,
    request: &Request,
    inactive: Status,
) -> Result<Vec<Part>, Status> {
    let count = request.command.bits(12, 7, 0) + 1;
    let format = request.command.bits(12, 11, 8);
    let usable = COPY_FORMATS & formats & (1 << format) != 0;
    require(usable, Status::INVALID_FIELD)?;
    require(count <= MAX_SOURCES, Status::SIZE_LIMIT_EXCEEDED)?;

    let locate = |descriptor: &[u8]| {
        let (nsid, start) = (u32_at(descriptor, 0), u64_at(descriptor, 8));
        match (format, namespaces.get(nsid).ok_or(inactive)?) {
            (FROM_MEMORY, Namespace::Memory(from)) => {
                let len = u32_at(descriptor, 16);
                require(len <= MAX_BYTES, Status::SIZE_LIMIT_EXCEEDED)?;
                from.locate_dwords(start, len.into()).map(Part::Memory)
            }
            (FROM_BLOCKS, Namespace::Block(disk)) => {
                require(disk.is_reachable(), Status::NOT_REACHABLE)?;
                let extent = disk.extent(start, u32::from(u16_at(descriptor, 16)) + 1)?;
                Ok(Part::Blocks(Arc::clone(disk), extent))
            }
            (FROM_BLOCKS, _) if nsid == request.command.nsid() => {
                Err(Status::INCOMPATIBLE_NAMESPACE)
            }
            _ => Err(Status::INVALID_NAMESPACE),
        }
    };
    let descriptors = request.receive(u64::from(count) * DESCRIPTOR_LEN as u64)?;
    descriptors
        .chunks_exact(DESCRIPTOR_LEN)
        .map(locate)
        .collect()
}

impl Transfer {
    /// Checks a Memory Copy.
    fn to_memory(
        memory: &MemoryNamespace,
        namespaces: &Namespaces,
        formats: u16,
        request: &Request,
    ) -> Result<Self, Status> {
        let sources = sources(namespaces, formats, request, Status::INVALID_FIELD)?;
        let len = request.command.qword(2);
        require(len <= MAX_BYTES.into(), Status::SIZE_LIMIT_EXCEEDED)?;
        let sum: u64 = sources.iter().map(Part::len).sum();
        require(sum == len, Status::INVALID_FIELD)?;
        let span = memory.locate_dwords(request.command.qword(10), len)?;
        let mut spans = sources.iter().filter_map(Part::span);
        let collides = spans.any(|source| overlap(&[source, span.clone()]));
        require(!collides, Status::OVERLAPPING_IO_RANGE)?;
        let target = Part::Memory(span);
        Ok(Self { sources, target })
    }

    /// Checks an NVM Copy.
    fn to_blocks(
        disk: &Arc<Disk>,
        namespaces: &Namespaces,
        formats: u16,
        request: &Request,
    ) -> Result<Self, Status> {
        let formats = formats & (1 << FROM_MEMORY);
        let sources = sources(namespaces, formats, request, Status::INVALID_NAMESPACE)?;
        require(disk.is_reachable(), Status::NOT_REACHABLE)?;
        let len: u64 = sources.iter().map(Part::len).sum();
        let whole = len > 0 && len.is_multiple_of(disk.block_size());
        require(whole, Status::INVALID_FIELD)?;
        let limit = disk.max_copy_blocks(request.resources.max_transfer);
        let count = len / disk.block_size();
        require(count <= limit.into(), Status::SIZE_LIMIT_EXCEEDED)?;
        let extent = disk.extent(request.command.qword(10), count as u32)?;
        let target = Part::Blocks(Arc::clone(disk), extent);
        Ok(Self { sources, target })
    }

    fn start(self, namespaces: &Namespaces, request: Request) {
        let len = self.target.len();
        let parts = self.sources.iter().chain([&self.target]);
        let spans: Vec<_> = parts.filter_map(Part::span).collect();
        let point = match (&self.sources[..], &self.target) {
            (_, Part::Blocks(..)) => Some(Point::Write),
            ([Part::Blocks(..), ..], _) => Some(Point::Read),
            _ => None,
        };
        // A slow copy goes to another thread, so that the front end can keep serving registers.
        let is_slow = point.is_some() || request.check_len(len).is_err();
        let movers = is_slow.then(|| request.resources.movers.clone());
        let memory = Arc::clone(&namespaces.local_memory);
        let begin = move |request: Request| {
            memory.claim(&spans, |lease| {
                let job = move || request.finish(|request| self.perform(lease, request));
                match movers {
                    Some(movers) => movers.run(job),
                    None => job(),
                }
            });
        };
        match point {
            Some(point) => Disk::admit(request, point, Payload::Internal(len), begin),
            None => begin(request),
        }
    }

    fn perform(self, mut lease: Lease, request: &Request) -> Outcome {
        let mut done = 0;
        for source in self.sources {
            let len = source.len() as usize;
            let next = |whole: &Span| whole.start + done..whole.start + done + len;
            match (source, &self.target) {
                (Part::Memory(from), Part::Memory(to)) => {
                    if let [from, to] = lease.slices(&[from, next(to)])?.as_mut_slice() {
                        to.copy_from_slice(from);
                    }
                }
                (Part::Blocks(disk, from), Part::Memory(to)) => {
                    disk.copy_out(request, from.offset, lease.slices(&[next(to)])?[0])?;
                }
                (Part::Memory(from), Part::Blocks(disk, to)) => {
                    disk.copy_in(request, to.offset + done as u64, lease.slices(&[from])?[0])?;
                }
                (Part::Blocks(..), Part::Blocks(..)) => return Err(Status::INTERNAL_ERROR),
            }
            done += len;
        }
        if let Part::Blocks(disk, _) = &self.target {
            disk.honour_forced_access(request)?;
        }
        Ok(0)
    }
}
