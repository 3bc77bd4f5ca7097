// SPDX-License-Identifier: MIT OR Apache-2.0

//! One command in flight, and all that the model asks of a transport.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use crate::buffer::{Buffer, Direction};
use crate::fault::{Candidate, Fault, Payload, Point, Topic};
use crate::nvme::{Command, Outcome, Status, require};
use crate::resources::Resources;

/// A failure of a whole controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// It reports a fatal status until the host resets it.
    Fatal,
    /// It loses its connections to the host. On PCIe that is the same as `Fatal`.
    Cut,
    /// It stops answering.
    Pulled,
}

/// What happens to the part of a command's data that is in a CMB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmbData {
    /// It moves, and counts as peer bytes.
    Counted,
    /// It moves, but does not count, because it is only test data for Compare.
    Uncounted,
    /// The CMB is not written, and reads from it give zeros.
    Dropped,
}

/// What a transport does with a data buffer once it has found it.
pub type BufferWork<'a> = &'a mut dyn FnMut(&Buffer<'_>) -> Result<(), Status>;

/// What a front end provides for one command: access to its data, and a way to complete it.
pub trait Transport: Send {
    /// Runs `work` on the command's data buffer, which must be exactly `len` bytes and not empty.
    fn transfer(
        &self,
        len: usize,
        direction: Direction,
        in_cmb: CmbData,
        work: BufferWork<'_>,
    ) -> Result<(), Status>;

    /// Whether any of the command's data buffer, of `len` bytes, is in a CMB.
    fn uses_cmb(&self, _len: usize, _direction: Direction) -> bool {
        false
    }

    /// Which of its subsystem's PCIe functions has the command, from 1.
    fn path(&self) -> u16 {
        1
    }

    /// Runs `work` unless the command's queue has gone, and keeps the queue from going meanwhile.
    /// Once it has, the command can neither move data nor complete.
    fn unless_abandoned(&self, work: &mut dyn FnMut() -> Result<(), Status>) -> Result<(), Status>;

    /// Tells the host how the command ended.
    fn complete(self: Box<Self>, outcome: Outcome);

    /// Takes the controller down instead of completing. Never called from within
    /// [`Controller::submit`](crate::controller::Controller::submit).
    fn break_down(self: Box<Self>, outage: Outage);

    /// Completes the command and then takes the controller down, with no other command in between.
    /// A transport that cannot ensure that leaves out the completion.
    fn break_down_after(self: Box<Self>, _outcome: Outcome, outage: Outage) {
        self.break_down(outage);
    }
}

/// A command that has yet to complete. If it is dropped, the host never hears of it again.
pub struct Request {
    pub(crate) command: Command,
    pub(crate) queue: u16,
    pub(crate) resources: Arc<Resources>,
    /// A failure of the controller that a fault has scheduled for just after this command
    /// completes.
    pub(crate) outage_after: Option<Outage>,
    pub(crate) in_cmb: CmbData,
    /// Whether a fault damages the data on its way to or from local memory.
    pub(crate) flips_a_bit: bool,
    /// When its data will have crossed the link, if the link's rate is limited.
    arrival: Cell<Option<Instant>>,
    transport: Box<dyn Transport>,
}

impl Request {
    /// Wraps a command that arrived on submission queue `queue`.
    pub fn new(
        resources: &Arc<Resources>,
        queue: u16,
        command: Command,
        transport: Box<dyn Transport>,
    ) -> Self {
        resources.counters.commands.add(1);
        Self {
            command,
            queue,
            resources: Arc::clone(resources),
            outage_after: None,
            in_cmb: CmbData::Counted,
            flips_a_bit: false,
            arrival: Cell::new(None),
            transport,
        }
    }

    /// Refuses a length above the transfer limit (MDTS).
    pub(crate) fn check_len(&self, len: u64) -> Result<usize, Status> {
        require(len <= self.resources.max_transfer, Status::INVALID_FIELD)?;
        Ok(len as usize)
    }

    pub(crate) fn transfer(
        &self,
        len: usize,
        direction: Direction,
        mut work: impl FnMut(&Buffer<'_>) -> Result<(), Status>,
    ) -> Result<(), Status> {
        if self.check_len(len as u64)? == 0 {
            return Ok(());
        }
        if self.queue != 0 {
            let arrival = self.resources.pace.cross_link(direction, len);
            self.arrival.set(arrival.max(self.arrival.get()));
        }
        self.transport
            .transfer(len, direction, self.in_cmb, &mut work)
    }

    /// Counts this command against the armed faults, and returns the worst that is due.
    pub(crate) fn fault_at(&self, point: Point, payload: Payload) -> Option<Fault> {
        let resources = &self.resources;
        let fault = resources.faults.count(&Candidate {
            point,
            payload,
            serial: &resources.serial,
            path: self.transport.path(),
            // Finding the buffer costs a walk of its pointers, and takes a lock of its own.
            in_cmb: resources.faults.targets_cmb() && self.uses_cmb(payload),
        });
        resources.counters.faults_fired.add(fault.is_some().into());
        fault
    }

    /// Falsifies `data`, which is this command's answer, if the current lie is about `topic`.
    pub(crate) fn falsify(&self, topic: Topic, data: &mut [u8]) {
        if self.resources.faults.falsify(topic, data) {
            self.resources.counters.faults_fired.add(1);
        }
    }

    fn uses_cmb(&self, payload: Payload) -> bool {
        let (len, direction) = match payload {
            Payload::Internal(_) => return false,
            Payload::Read(len) => (len, Direction::ToHost),
            Payload::Write(len) | Payload::Compare(len) => (len, Direction::FromHost),
        };
        let len = self.check_len(len);
        len.is_ok_and(|len| len > 0 && self.transport.uses_cmb(len, direction))
    }

    pub(crate) fn receive_into(&self, target: &mut [u8]) -> Result<(), Status> {
        self.transfer(target.len(), Direction::FromHost, |buffer| {
            buffer.copy_to(target);
            Ok(())
        })
    }

    pub(crate) fn receive(&self, len: u64) -> Result<Vec<u8>, Status> {
        let mut data = vec![0; self.check_len(len)?];
        self.receive_into(&mut data)?;
        Ok(data)
    }

    pub(crate) fn send(&self, source: &[u8]) -> Result<(), Status> {
        self.transfer(source.len(), Direction::ToHost, |buffer| {
            buffer.copy_from(source);
            Ok(())
        })
    }

    /// Runs `work` unless the command's queue has gone. Writes to a medium use this, because they
    /// must not land after a reset.
    pub(crate) fn unless_abandoned(
        &self,
        mut work: impl FnMut() -> Result<(), Status>,
    ) -> Result<(), Status> {
        self.transport.unless_abandoned(&mut work)
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.unless_abandoned(|| Ok(())).is_err()
    }

    /// Completes with what `work` returns, unless the command was abandoned while it waited.
    pub(crate) fn finish(self, work: impl FnOnce(&Self) -> Outcome) {
        if !self.is_abandoned() {
            let outcome = work(&self);
            self.complete(outcome);
        }
    }

    pub(crate) fn complete(self, outcome: Outcome) {
        if let Err(status) = outcome {
            self.resources.counters.errors.add(1);
            let health = &self.resources.health;
            health.record_error(self.queue, &self.command, status);
        }
        let transport = self.transport;
        match self.outage_after {
            None if self.queue == 0 => transport.complete(outcome),
            None => {
                let pace = &self.resources.pace;
                pace.deliver(self.arrival.get(), move || transport.complete(outcome));
            }
            Some(outage) => {
                let movers = &self.resources.movers;
                movers.run(move || transport.break_down_after(outcome, outage));
            }
        }
    }

    pub(crate) fn break_down(self, outage: Outage) {
        self.transport.break_down(outage);
    }
}
