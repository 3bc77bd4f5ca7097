// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a command that came from a submission queue moves its data and completes.

use std::sync::Arc;

use super::Function;
use crate::buffer::{Buffer, Direction};
use crate::nvme::{Command, Outcome, Status};
use crate::pcie::dma::Span;
use crate::pcie::pointer;
use crate::pcie::queue::SubmissionQueue;
use crate::request::{BufferWork, CmbData, Outage, Transport};
use crate::sync::read;

pub(super) struct PcieTransport {
    function: Arc<Function>,
    queue: Arc<SubmissionQueue>,
    command: Command,
}

impl PcieTransport {
    pub(super) fn new(
        function: &Arc<Function>,
        queue: &Arc<SubmissionQueue>,
        command: Command,
    ) -> Self {
        Self {
            function: Arc::clone(function),
            queue: Arc::clone(queue),
            command,
        }
    }

    fn post(&self, outcome: Outcome) {
        let Self {
            function,
            queue,
            command,
        } = self;
        // If the queue has gone, there is nobody to tell.
        let _ = queue.while_open(|| {
            let completions = &queue.completions;
            let (memory, interrupts) = (&function.memory, &function.interrupts);
            completions.post(memory, interrupts, queue, command.id(), outcome);
            Ok(())
        });
    }
}

impl Transport for PcieTransport {
    fn transfer(
        &self,
        len: usize,
        direction: Direction,
        in_cmb: CmbData,
        work: BufferWork<'_>,
    ) -> Result<(), Status> {
        let resources = &self.function.subsystem.resources;
        let counters = &resources.counters;
        let cmb_is_dead = resources.faults.has_dead_cmb(&resources.serial);
        self.queue.while_open(|| {
            let memory = read(&self.function.memory);
            let extents = pointer::walk(&memory, &self.command, len)?;
            if cmb_is_dead && extents.iter().any(|it| memory.is_own_cmb(it.address)) {
                counters.faults_fired.add(1);
                return Err(Status::DATA_TRANSFER_ERROR);
            }
            let mut spans = memory.data(&extents, direction)?;
            let (mut host_len, mut peer_len, mut lost_len) = (0, 0, 0);
            for span in &mut spans {
                if in_cmb == CmbData::Dropped && matches!(span, Span::Cmb(_)) {
                    *span = Span::Lost(span.len());
                }
                match span {
                    Span::Ram(bytes) => host_len += bytes.len(),
                    Span::Cmb(bytes) => peer_len += bytes.len(),
                    Span::Lost(len) => lost_len += *len,
                }
            }
            work(&buffer(&spans, &mut vec![0; lost_len]))?;
            counters.host_bytes.add(host_len as u64);
            if in_cmb == CmbData::Counted {
                counters.peer_bytes.add(peer_len as u64);
            }
            if lost_len > 0 {
                counters.dropped_transfers.add(1);
            }
            Ok(())
        })
    }

    fn uses_cmb(&self, len: usize, direction: Direction) -> bool {
        let memory = read(&self.function.memory);
        pointer::walk(&memory, &self.command, len)
            .and_then(|extents| memory.data(&extents, direction))
            .is_ok_and(|spans| spans.iter().any(|span| matches!(span, Span::Cmb(_))))
    }

    fn path(&self) -> u16 {
        self.function.controller_id
    }

    fn unless_abandoned(&self, work: &mut dyn FnMut() -> Result<(), Status>) -> Result<(), Status> {
        self.queue.while_open(work)
    }

    fn complete(self: Box<Self>, outcome: Outcome) {
        self.post(outcome);
    }

    fn break_down(self: Box<Self>, outage: Outage) {
        self.function.break_down(&self.queue, outage, || {});
    }

    fn break_down_after(self: Box<Self>, outcome: Outcome, outage: Outage) {
        let before_outage = || self.post(outcome);
        self.function.break_down(&self.queue, outage, before_outage);
    }
}

/// The buffer, with successive parts of `scratch` in place of its lost spans.
fn buffer<'a>(spans: &[Span<'a>], mut scratch: &'a mut [u8]) -> Buffer<'a> {
    let bytes = |span: &Span<'a>| match *span {
        Span::Ram(bytes) | Span::Cmb(bytes) => bytes,
        Span::Lost(len) => scratch.split_off_mut(..len).unwrap_or_default().into(),
    };
    Buffer(spans.iter().map(bytes).collect())
}
