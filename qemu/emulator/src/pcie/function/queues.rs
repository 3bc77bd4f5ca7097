// SPDX-License-Identifier: MIT OR Apache-2.0

//! The queues of an enabled controller: their doorbells, and the commands that manage them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Function;
use super::transport::PcieTransport;
use crate::controller::{Controller, NUMBER_OF_QUEUES};
use crate::events::ErrorEvent;
use crate::nvme::opcode::admin::{CREATE_CQ, CREATE_SQ, DELETE_CQ, DELETE_SQ, SET_FEATURES};
use crate::nvme::{Command, PAGE, Status, require};
use crate::pcie::pointer::uses_sgl;
use crate::pcie::queue::{CompletionQueue, Ring, SubmissionQueue};
use crate::pcie::{IO_QUEUES, MAX_QUEUE_ENTRIES, VECTORS};
use crate::request::Request;
use crate::sync::read;

pub(super) const ADMIN_OPCODES: &[u8] = &[DELETE_SQ, CREATE_SQ, DELETE_CQ, CREATE_CQ];

/// Dropping this abandons every command in flight.
pub(super) struct Queues {
    pub(super) controller: Controller,
    /// Whether CC has the only supported entry sizes. The host must set them before it creates an
    /// I/O queue.
    pub(super) entry_sizes_set: bool,
    submission: BTreeMap<u16, Arc<SubmissionQueue>>,
    completion: BTreeMap<u16, Arc<CompletionQueue>>,
}

impl Queues {
    pub(super) fn new(controller: Controller, submission: Ring, completion: Ring) -> Self {
        let completion = CompletionQueue::new(completion, Some(0));
        let submission = SubmissionQueue::new(0, submission, Arc::clone(&completion));
        Self {
            controller,
            entry_sizes_set: false,
            submission: [(0, submission)].into(),
            completion: [(0, completion)].into(),
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.completion.values().any(|queue| queue.is_broken())
    }

    /// Acts on a write to doorbell `index`. Fails if a command cannot be fetched.
    pub(super) fn ring(
        &mut self,
        function: &Arc<Function>,
        index: u16,
        value: u32,
    ) -> Result<(), Status> {
        let id = index / 2;
        let accepted = match index % 2 {
            0 => self.submission.get(&id).map(|queue| queue.set_tail(value)),
            _ => self
                .completion
                .get(&id)
                .map(|queue| queue.set_head(&function.memory, &function.interrupts, value)),
        };
        match accepted {
            None => self.controller.report(ErrorEvent::NoSuchDoorbell),
            Some(false) => self.controller.report(ErrorEvent::InvalidDoorbellValue),
            Some(true) => {}
        }
        // Check every queue, because a completion doorbell can unblock one that had too many
        // commands outstanding.
        for queue in self.submission.values().cloned().collect::<Vec<_>>() {
            while self
                .submission
                .get(&queue.id)
                .is_some_and(|live| Arc::ptr_eq(live, &queue))
                && let Some(command) = queue.fetch(&function.memory)?
            {
                self.start(function, &queue, command);
            }
        }
        Ok(())
    }

    fn start(&mut self, function: &Arc<Function>, queue: &Arc<SubmissionQueue>, command: Command) {
        let transport = Box::new(PcieTransport::new(function, queue, command));
        let request = Request::new(&function.subsystem.resources, queue.id, command, transport);
        let is_admin = queue.id == 0;
        let reserved_pointer = command.bits(0, 15, 14) == 0b11;
        let refused_pointer = uses_sgl(&command) && (is_admin || !function.sgl);
        let resizes_queues = command.dword(10) as u8 == NUMBER_OF_QUEUES;
        let outcome = match command.opcode() {
            _ if reserved_pointer || refused_pointer => Err(Status::INVALID_FIELD),
            _ if !is_admin || command.is_fused() => return self.controller.submit(request),
            CREATE_CQ => self.create_completion(function, &command),
            CREATE_SQ => self.create_submission(function, &command),
            DELETE_CQ => self.delete_completion(&command),
            DELETE_SQ => self.delete_submission(&command),
            SET_FEATURES if resizes_queues && self.completion.len() > 1 => {
                Err(Status::COMMAND_SEQUENCE_ERROR)
            }
            _ => return self.controller.submit(request),
        };
        request.complete(outcome.map(|()| 0));
    }

    fn new_ring(&self, function: &Function, command: &Command) -> Result<Ring, Status> {
        let base = command.qword(6);
        let entries = command.bits(10, 31, 16) + 1;
        let size_is_valid = self.entry_sizes_set && (2..=MAX_QUEUE_ENTRIES).contains(&entries);
        require(size_is_valid, Status::INVALID_QUEUE_SIZE)?;
        let contiguous = command.bit(11, 0);
        require(contiguous, Status::INVALID_FIELD)?;
        require(base.is_multiple_of(PAGE as u64), Status::INVALID_PRP_OFFSET)?;
        let in_cmb = read(&function.memory).is_own_cmb(base);
        require(!in_cmb, Status::INVALID_USE_OF_CMB)?;
        Ok(Ring { base, entries })
    }

    fn create_completion(&mut self, function: &Function, command: &Command) -> Result<(), Status> {
        let id = io_queue_id(command)?;
        require(!self.completion.contains_key(&id), Status::INVALID_QUEUE_ID)?;
        let ring = self.new_ring(function, command)?;
        let vector = command.bit(11, 1).then(|| command.bits(11, 31, 16) as u16);
        let exists = vector.is_none_or(|vector| vector < VECTORS);
        require(exists, Status::INVALID_INTERRUPT_VECTOR)?;
        self.completion
            .insert(id, CompletionQueue::new(ring, vector));
        Ok(())
    }

    fn create_submission(&mut self, function: &Function, command: &Command) -> Result<(), Status> {
        let id = io_queue_id(command)?;
        require(!self.submission.contains_key(&id), Status::INVALID_QUEUE_ID)?;
        let ring = self.new_ring(function, command)?;
        let completion_id = command.bits(11, 31, 16) as u16;
        let is_io = (1..=IO_QUEUES).contains(&completion_id);
        require(is_io, Status::INVALID_QUEUE_ID)?;
        let completions = self.completion.get(&completion_id).cloned();
        let completions = completions.ok_or(Status::INVALID_COMPLETION_QUEUE)?;
        self.submission
            .insert(id, SubmissionQueue::new(id, ring, completions));
        Ok(())
    }

    fn delete_completion(&mut self, command: &Command) -> Result<(), Status> {
        let id = io_queue_id(command)?;
        let queue = self.completion.get(&id).ok_or(Status::INVALID_QUEUE_ID)?;
        let mut submitters = self.submission.values();
        let in_use = submitters.any(|other| Arc::ptr_eq(&other.completions, queue));
        require(!in_use, Status::INVALID_QUEUE_DELETION)?;
        self.completion.remove(&id);
        Ok(())
    }

    fn delete_submission(&mut self, command: &Command) -> Result<(), Status> {
        let queue = self.submission.remove(&io_queue_id(command)?);
        queue.ok_or(Status::INVALID_QUEUE_ID)?.close();
        Ok(())
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        for queue in self.submission.values() {
            queue.close();
        }
    }
}

fn io_queue_id(command: &Command) -> Result<u16, Status> {
    let id = command.dword(10) as u16;
    require((1..=IO_QUEUES).contains(&id), Status::INVALID_QUEUE_ID).map(|()| id)
}
