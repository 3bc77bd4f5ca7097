// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a command that came from a submission queue moves its data and completes.

use std::sync::Arc;

use super::function::Function;
use super::pointer;
use super::queue::SubmissionQueue;
use crate::buffer::Direction;
use crate::nvme::{Command, Outcome, Status};
use crate::request::{BufferWork, Outage, Transport};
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
            completions.post(function, queue, command.id(), outcome);
            Ok(())
        });
    }
}

impl Transport for PcieTransport {
    fn transfer(
        &self,
        len: usize,
        direction: Direction,
        work: BufferWork<'_>,
    ) -> Result<(), Status> {
        self.queue.while_open(|| {
            let memory = read(&self.function.memory);
            let extents = pointer::walk(&memory, &self.command, len)?;
            let (buffer, in_cmb) = memory.data(&extents, direction)?;
            work(&buffer)?;
            let counters = &self.function.subsystem.counters;
            counters.peer_bytes.add(in_cmb as u64);
            counters.host_bytes.add((len - in_cmb) as u64);
            Ok(())
        })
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
        let last_act = || self.post(outcome);
        self.function.break_down(&self.queue, outage, last_act);
    }
}
