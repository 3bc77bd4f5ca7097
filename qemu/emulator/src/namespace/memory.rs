// SPDX-License-Identifier: MIT OR Apache-2.0

//! A memory namespace: the Subsystem Local Memory command set.

use std::{iter, slice};

use super::local_memory::{Lease, Span, overlap};
use super::{Namespace, Namespaces};
use crate::nvme::fields::{put, u32_at, u64_at};
use crate::nvme::opcode::memory::{COPY, FILL, READ, WRITE};
use crate::nvme::{Outcome, Status, require};
use crate::request::Request;

/// The copy descriptor formats on offer, one bit each: 4h, from local memory.
pub(crate) const COPY_FORMATS: u16 = 1 << 4;

/// The limit on one Memory Copy (MCMCL) and on each of its sources (MCMSSRL).
const MAX_COPY_BYTES: u32 = 1 << 30;
const MAX_COPY_SOURCES: u32 = 128;

pub(crate) struct MemoryNamespace {
    /// Its place in the controller's local memory.
    whole: Span,
}

enum Action {
    Read,
    Write,
    Fill,
    Copy { sources: Vec<Span> },
}

/// A command that has passed every check.
struct Operation {
    action: Action,
    span: Span,
}

impl MemoryNamespace {
    pub(super) fn new(whole: Span) -> Self {
        Self { whole }
    }

    pub(crate) fn identify(&self, page: &mut [u8]) {
        put(page, 0, (self.whole.len() as u64).to_le_bytes());
        put(page, 13, u64::from(MAX_COPY_BYTES).to_le_bytes());
        put(page, 21, MAX_COPY_BYTES.to_le_bytes());
        page[25] = (MAX_COPY_SOURCES - 1) as u8;
        page[512 + 15] = 0x80; // Format 0 is valid, and its unit is one byte.
    }

    /// Where `len` bytes from `start` are in local memory, if the namespace has them.
    pub(super) fn locate(&self, start: u64, len: u64) -> Option<Span> {
        let end = start.checked_add(len)?;
        let base = self.whole.start;
        (end <= self.whole.len() as u64).then(|| base + start as usize..base + end as usize)
    }

    fn locate_dwords(&self, start: u64, len: u64) -> Result<Span, Status> {
        require((start | len).is_multiple_of(4), Status::INVALID_FIELD)?;
        self.locate(start, len).ok_or(Status::INVALID_FIELD)
    }

    pub(crate) fn submit(&self, namespaces: &Namespaces, copy_formats: u16, request: Request) {
        let operation = match self.parse(namespaces, copy_formats, &request) {
            Ok(operation) => operation,
            Err(status) => return request.complete(Err(status)),
        };
        // Only Fill and Copy can be this long. The front end has registers to serve.
        let is_long = request.check_len(operation.span.len() as u64).is_err();
        let movers = is_long.then(|| request.subsystem.movers.clone());
        namespaces.local_memory.claim(&operation.spans(), |lease| {
            let job = move || request.finish(|request| operation.perform(lease, request));
            match movers {
                Some(movers) => movers.run(job),
                None => job(),
            }
        });
    }

    fn parse(
        &self,
        namespaces: &Namespaces,
        copy_formats: u16,
        request: &Request,
    ) -> Result<Operation, Status> {
        let command = &request.command;
        let mut len = command.dword(12).into();
        let action = match command.opcode() {
            READ => request.check_len(len).map(|_| Action::Read)?,
            WRITE => request.check_len(len).map(|_| Action::Write)?,
            FILL => Action::Fill,
            COPY => {
                len = command.qword(2);
                let sources = copy_sources(namespaces, copy_formats, len, request)?;
                Action::Copy { sources }
            }
            _ => return Err(Status::INVALID_OPCODE),
        };
        let span = self.locate_dwords(command.qword(10), len)?;
        if let Action::Copy { sources } = &action {
            let collides = |source: &Span| overlap(&[source.clone(), span.clone()]);
            require(!sources.iter().any(collides), Status::OVERLAPPING_IO_RANGE)?;
        }
        Ok(Operation { action, span })
    }
}

fn copy_sources(
    namespaces: &Namespaces,
    enabled_formats: u16,
    total: u64,
    request: &Request,
) -> Result<Vec<Span>, Status> {
    let count = request.command.bits(12, 7, 0) + 1;
    let format = request.command.bits(12, 11, 8);
    let usable = COPY_FORMATS & enabled_formats & (1 << format) != 0;
    require(usable, Status::INVALID_FIELD)?;
    let within_limits = count <= MAX_COPY_SOURCES && total <= MAX_COPY_BYTES.into();
    require(within_limits, Status::SIZE_LIMIT_EXCEEDED)?;

    let locate = |descriptor: &[u8]| {
        let len = u32_at(descriptor, 16);
        require(len <= MAX_COPY_BYTES, Status::SIZE_LIMIT_EXCEEDED)?;
        match namespaces.get(u32_at(descriptor, 0)) {
            Some(Namespace::Memory(from)) => from.locate_dwords(u64_at(descriptor, 8), len.into()),
            Some(_) => Err(Status::INVALID_NAMESPACE),
            None => Err(Status::INVALID_FIELD),
        }
    };
    let descriptors = request.receive(32 * u64::from(count))?;
    let sources: Vec<Span> = descriptors
        .chunks_exact(32)
        .map(locate)
        .collect::<Result<_, _>>()?;
    let sum: usize = sources.iter().map(Span::len).sum();
    require(sum as u64 == total, Status::INVALID_FIELD)?;
    Ok(sources)
}

impl Operation {
    fn spans(&self) -> Vec<Span> {
        let sources = match &self.action {
            Action::Copy { sources } => sources.as_slice(),
            _ => &[],
        };
        iter::once(&self.span).chain(sources).cloned().collect()
    }

    fn perform(self, mut lease: Lease, request: &Request) -> Outcome {
        let health = &request.subsystem.health;
        let span = slice::from_ref(&self.span);
        match self.action {
            Action::Read => {
                request.send(lease.slices(span)?[0])?;
                health.reads.record(self.span.len());
            }
            Action::Write => {
                request.receive_into(lease.slices(span)?[0])?;
                health.writes.record(self.span.len());
            }
            Action::Fill => lease.slices(span)?[0].fill(0),
            Action::Copy { sources } => {
                let mut next = self.span.start;
                for source in sources {
                    let target = next..next + source.len();
                    next = target.end;
                    if let [from, to] = lease.slices(&[source, target])?.as_mut_slice() {
                        to.copy_from_slice(from);
                    }
                }
            }
        }
        Ok(0)
    }
}
