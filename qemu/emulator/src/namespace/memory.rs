// SPDX-License-Identifier: MIT OR Apache-2.0

//! A memory namespace: the Subsystem Local Memory command set.

use std::borrow::Cow;
use std::slice;

use super::Namespaces;
use super::local_memory::{Lease, Span};
use crate::nvme::fields::put;
use crate::nvme::opcode::memory::{FILL, READ, WRITE};
use crate::nvme::{Outcome, Status, require};
use crate::request::Request;

pub(crate) struct MemoryNamespace {
    /// Its place in the controller's local memory.
    whole: Span,
}

enum Action {
    Read,
    Write,
    Fill,
}

/// A command that has passed every check.
struct Operation {
    action: Action,
    span: Span,
}

impl MemoryNamespace {
    pub(crate) fn new(whole: Span) -> Self {
        Self { whole }
    }

    pub(crate) fn identify(&self, page: &mut [u8]) {
        put(page, 0, (self.whole.len() as u64).to_le_bytes());
        page[512 + 15] = 0x80; // Format 0 is valid, and its unit is one byte.
    }

    /// Where `len` bytes from `start` are in local memory, if the namespace has them.
    pub(super) fn locate(&self, start: u64, len: u64) -> Option<Span> {
        let end = start.checked_add(len)?;
        let base = self.whole.start;
        (end <= self.whole.len() as u64).then(|| base + start as usize..base + end as usize)
    }

    pub(super) fn locate_dwords(&self, start: u64, len: u64) -> Result<Span, Status> {
        require((start | len).is_multiple_of(4), Status::INVALID_FIELD)?;
        self.locate(start, len).ok_or(Status::INVALID_FIELD)
    }

    /// Starts any command but Memory Copy, which [`Self::submit_copy`] takes.
    pub(crate) fn submit(&self, namespaces: &Namespaces, request: Request) {
        let operation = match self.parse(&request) {
            Ok(operation) => operation,
            Err(status) => return request.complete(Err(status)),
        };
        // Only Fill can be this long. It goes to another thread, so that the front end can keep
        // serving registers.
        let is_long = request.check_len(operation.span.len() as u64).is_err();
        let movers = is_long.then(|| request.resources.movers.clone());
        let span = operation.span.clone();
        namespaces.local_memory.claim(&[span], |lease| {
            let job = move || request.finish(|request| operation.perform(lease, request));
            match movers {
                Some(movers) => movers.run(job),
                None => job(),
            }
        });
    }

    fn parse(&self, request: &Request) -> Result<Operation, Status> {
        let command = &request.command;
        let len = command.dword(12).into();
        let action = match command.opcode() {
            READ => request.check_len(len).map(|_| Action::Read)?,
            WRITE => request.check_len(len).map(|_| Action::Write)?,
            FILL => Action::Fill,
            _ => return Err(Status::INVALID_OPCODE),
        };
        let span = self.locate_dwords(command.qword(10), len)?;
        Ok(Operation { action, span })
    }
}

impl Operation {
    fn perform(self, mut lease: Lease, request: &Request) -> Outcome {
        let health = &request.resources.health;
        let mut spans = lease.slices(slice::from_ref(&self.span))?;
        let memory = &mut *spans[0];
        match self.action {
            Action::Read => {
                let mut data = Cow::Borrowed(&*memory);
                if request.flips_a_bit {
                    flip_a_bit(data.to_mut());
                }
                request.send(&data)?;
                health.reads.record(self.span.len());
            }
            Action::Write => {
                request.receive_into(memory)?;
                if request.flips_a_bit {
                    flip_a_bit(memory);
                }
                health.writes.record(self.span.len());
            }
            Action::Fill => memory.fill(0),
        }
        Ok(0)
    }
}

fn flip_a_bit(data: &mut [u8]) {
    if let Some(byte) = data.get_mut(data.len() / 2) {
        *byte ^= 1;
    }
}
