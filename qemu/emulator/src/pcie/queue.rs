// SPDX-License-Identifier: MIT OR Apache-2.0

//! One submission queue and one completion queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use vm_memory::Bytes;

use super::dma::{AddressSpace, Extent};
use super::interrupts::Interrupts;
use crate::buffer::Direction;
use crate::nvme::{Command, Outcome, Status};
use crate::sync::{lock, read, write};

/// Entries in guest memory. There are at least two.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub(super) base: u64,
    pub(super) entries: u32,
}

impl Ring {
    /// The address of an entry. On overflow it saturates to an address that is never mapped.
    fn address(self, index: u32, entry_len: u64) -> u64 {
        self.base.saturating_add(u64::from(index) * entry_len)
    }

    fn distance(self, from: u32, to: u32) -> u32 {
        (to + self.entries - from) % self.entries
    }
}

pub(super) struct SubmissionQueue {
    pub(super) id: u16,
    pub(super) completions: Arc<CompletionQueue>,
    ring: Ring,
    head: AtomicU32,
    tail: AtomicU32,
    /// Commands fetched whose completions are not yet in the ring.
    outstanding: AtomicU32,
    /// Held for reading by every access that a command makes to the guest's memory.
    open: RwLock<bool>,
}

impl SubmissionQueue {
    pub(super) fn new(id: u16, ring: Ring, completions: Arc<CompletionQueue>) -> Arc<Self> {
        Arc::new(Self {
            id,
            completions,
            ring,
            head: 0.into(),
            tail: 0.into(),
            outstanding: 0.into(),
            open: RwLock::new(true),
        })
    }

    /// Runs `work` unless the queue is closed, and keeps it open meanwhile.
    pub(super) fn while_open(
        &self,
        work: impl FnOnce() -> Result<(), Status>,
    ) -> Result<(), Status> {
        let open = read(&self.open);
        if *open {
            work()
        } else {
            Err(Status::ABORTED_QUEUE_DELETED)
        }
    }

    /// Once this returns, no command of this queue touches the guest or completes.
    pub(super) fn close(self: &Arc<Self>) {
        *write(&self.open) = false;
        let mut state = lock(&self.completions.state);
        state
            .backlog
            .retain(|waiting| !Arc::ptr_eq(&waiting.queue, self));
    }

    /// Takes a doorbell value, if it is valid.
    pub(super) fn set_tail(&self, tail: u32) -> bool {
        let valid = tail < self.ring.entries;
        if valid {
            self.tail.store(tail, Ordering::Relaxed);
        }
        valid
    }

    /// The next command, unless there is none or a whole ring of them is outstanding.
    pub(super) fn fetch(&self, memory: &RwLock<AddressSpace>) -> Result<Option<Command>, Status> {
        let head = self.head.load(Ordering::Relaxed);
        if head == self.tail.load(Ordering::Relaxed)
            || self.outstanding.load(Ordering::Relaxed) >= self.ring.entries
        {
            return Ok(None);
        }
        let mut command = Command([0; 64]);
        read(memory).read_structure(self.ring.address(head, 64), &mut command.0)?;
        self.outstanding.fetch_add(1, Ordering::Relaxed);
        self.head
            .store((head + 1) % self.ring.entries, Ordering::Relaxed);
        Ok(Some(command))
    }
}

struct Completion {
    queue: Arc<SubmissionQueue>,
    command_id: u16,
    outcome: Outcome,
}

#[derive(Default)]
struct CompletionState {
    head: u32,
    tail: u32,
    /// The phase tag of the entries that the host has already seen.
    old_phase: bool,
    /// Completions that wait for room in the ring.
    backlog: VecDeque<Completion>,
}

pub(super) struct CompletionQueue {
    ring: Ring,
    vector: Option<u16>,
    state: Mutex<CompletionState>,
    broken: AtomicBool,
}

impl CompletionQueue {
    pub(super) fn new(ring: Ring, vector: Option<u16>) -> Arc<Self> {
        Arc::new(Self {
            ring,
            vector,
            state: Mutex::default(),
            broken: false.into(),
        })
    }

    /// Whether an entry could not be written, which is fatal to the controller.
    pub(super) fn is_broken(&self) -> bool {
        self.broken.load(Ordering::Relaxed)
    }

    pub(super) fn post(
        &self,
        memory: &RwLock<AddressSpace>,
        interrupts: &Interrupts,
        queue: &Arc<SubmissionQueue>,
        command_id: u16,
        outcome: Outcome,
    ) {
        let mut state = lock(&self.state);
        state.backlog.push_back(Completion {
            queue: Arc::clone(queue),
            command_id,
            outcome,
        });
        self.flush(memory, interrupts, &mut state);
    }

    /// Takes a doorbell value, if it is valid.
    pub(super) fn set_head(
        &self,
        memory: &RwLock<AddressSpace>,
        interrupts: &Interrupts,
        head: u32,
    ) -> bool {
        let mut state = lock(&self.state);
        let from_head = |index| self.ring.distance(state.head, index);
        let valid = head < self.ring.entries && from_head(head) <= from_head(state.tail);
        if valid {
            state.head = head;
            self.flush(memory, interrupts, &mut state);
        }
        valid
    }

    fn flush(
        &self,
        memory: &RwLock<AddressSpace>,
        interrupts: &Interrupts,
        state: &mut CompletionState,
    ) {
        let before = state.tail;
        while self.ring.distance(state.tail, state.head) != 1
            && let Some(completion) = state.backlog.pop_front()
        {
            completion.queue.outstanding.fetch_sub(1, Ordering::Relaxed);
            let address = self.ring.address(state.tail, 16);
            if completion
                .write(memory, address, !state.old_phase)
                .is_none()
            {
                self.broken.store(true, Ordering::Relaxed);
            }
            state.tail = (state.tail + 1) % self.ring.entries;
            state.old_phase ^= state.tail == 0;
        }
        if let Some(vector) = self.vector.filter(|_| state.tail != before) {
            interrupts.raise(vector);
        }
    }
}

impl Completion {
    fn write(&self, memory: &RwLock<AddressSpace>, address: u64, phase: bool) -> Option<()> {
        let (result, status) = match self.outcome {
            Ok(result) => (result, 0),
            Err(status) => (0, status.field()),
        };
        let dwords = [
            result as u32,
            (result >> 32) as u32,
            (u32::from(self.queue.id) << 16) | self.queue.head.load(Ordering::Relaxed),
            (u32::from(status | u16::from(phase)) << 16) | u32::from(self.command_id),
        ];
        let memory = read(memory);
        let entry = memory.structure(Extent { address, len: 16 }, Direction::ToHost);
        let entry = *entry.ok()?.0.first()?;
        // In order, so that a host which sees the phase tag sees the rest, and the data.
        for (index, dword) in dwords.into_iter().enumerate() {
            entry
                .store(dword.to_le(), 4 * index, Ordering::Release)
                .ok()?;
        }
        Some(())
    }
}
