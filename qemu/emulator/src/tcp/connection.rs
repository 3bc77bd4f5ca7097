// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a connection's two threads share with its commands.
//!
//! Dropping an [`Exchange`] takes the state's lock, so none may be dropped under it.

mod exchange;

use std::collections::VecDeque;
use std::mem;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use super::STAGING_BYTES;
use super::gate::Gate;
use super::pdu::Violation;
use super::policy::Policy;
use super::socket::End;
use crate::counters::Counters;
use crate::sync::lock;

pub(super) use exchange::Exchange;

/// The queue that the host asked for in its Connect command.
struct QueueParameters {
    id: u16,
    entries: u16,
}

/// A command whose data the host has been asked for.
pub(super) struct Solicited {
    pub(super) exchange: Exchange,
    pub(super) tag: u16,
    pub(super) received: usize,
    pub(super) intact: bool,
    pub(super) deadline: Instant,
}

/// Something for the sending thread to do.
pub(super) enum Task {
    /// The command has been granted its buffer.
    Admit(Exchange),
    /// Completion dwords 0 and 1, and the status field.
    Reply(Exchange, u64, u16),
    /// The last PDU, which may be empty.
    Terminate(Vec<u8>),
}

#[derive(Default)]
struct Backlog {
    /// Commands that need a buffer.
    waiting: VecDeque<Exchange>,
    solicited: Vec<Solicited>,
    replies: VecDeque<(Exchange, u64, u16)>,
}

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// How many commands have arrived. `outstanding` counts those that still have an exchange.
    fetched: u64,
    outstanding: usize,
    /// The bytes of buffers that have been granted.
    staged: usize,
    /// The last PDU to send, which may be empty. It is set when the connection ends.
    last_pdu: Option<Vec<u8>>,
}

pub(super) struct Connection {
    pub(super) policy: Arc<Policy>,
    pub(super) counters: Arc<Counters>,
    pub(super) stream: TcpStream,
    pub(super) peer: SocketAddr,
    queue: OnceLock<QueueParameters>,
    admitted: AtomicBool,
    pub(super) gate: Gate,
    state: Mutex<State>,
    /// Wakes the sending thread.
    wakeup: Condvar,
}

impl Connection {
    pub(super) fn new(
        policy: &Arc<Policy>,
        counters: &Arc<Counters>,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> Arc<Self> {
        Arc::new(Self {
            policy: Arc::clone(policy),
            counters: Arc::clone(counters),
            stream,
            peer,
            queue: OnceLock::new(),
            admitted: AtomicBool::default(),
            gate: Gate::default(),
            state: Mutex::default(),
            wakeup: Condvar::new(),
        })
    }

    /// Records what a valid Connect command has asked for.
    pub(super) fn set_queue(&self, id: u16, entries: u16) {
        self.queue.get_or_init(|| QueueParameters { id, entries });
    }

    /// Records that the connection has become a queue of a controller.
    pub(super) fn set_admitted(&self) {
        self.admitted.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.admitted.load(Ordering::Relaxed)
    }

    pub(super) fn log(&self, message: &str) {
        (self.policy.log)(&format!("{}: {message}", self.peer));
    }

    /// Shuts the socket down, which makes both threads stop.
    pub(super) fn cut(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// Abandons every command, and leaves the sending thread only `last_pdu`.
    pub(super) fn close(&self, last_pdu: Vec<u8>) {
        self.gate.close();
        let mut state = lock(&self.state);
        state.last_pdu = Some(last_pdu);
        let backlog = mem::take(&mut state.backlog);
        drop(state);
        drop(backlog);
        self.wakeup.notify_one();
    }

    /// Counts a new command. Fails if the host has more outstanding than its queue holds.
    fn enter(&self) -> Result<(), Violation> {
        let queue = self.queue.get().filter(|_| self.is_admitted());
        let entries = queue.map_or(1, |queue| queue.entries);
        let mut state = lock(&self.state);
        // One more, because a host can answer a reply before its exchange has been dropped.
        if state.outstanding > entries.into() {
            return Err(Violation::Sequence);
        }
        state.outstanding += 1;
        state.fetched += 1;
        Ok(())
    }

    /// Counts the end of a command, and frees the `granted` bytes of its buffer.
    fn leave(&self, granted: usize) {
        let mut state = lock(&self.state);
        state.outstanding -= 1;
        state.staged -= granted;
        if granted > 0 && !state.backlog.waiting.is_empty() {
            self.wakeup.notify_one();
        }
    }

    /// Completion dword 2: the queue's identifier and its head.
    pub(super) fn position(&self) -> u32 {
        self.queue.get().map_or(0, |queue| {
            let head = lock(&self.state).fetched % u64::from(queue.entries);
            (u32::from(queue.id) << 16) | head as u32
        })
    }

    /// Gives `item` to `add`, or drops it if the connection has ended.
    fn defer<T>(&self, item: T, add: impl FnOnce(&mut Backlog, T)) {
        let mut state = lock(&self.state);
        if state.last_pdu.is_none() {
            add(&mut state.backlog, item);
        }
    }

    pub(super) fn wait_for_buffer(&self, exchange: Exchange) {
        self.defer(exchange, |backlog, new| backlog.waiting.push_back(new));
        self.wakeup.notify_one();
    }

    fn reply(&self, exchange: Exchange, result: u64, status: u16) {
        let reply = (exchange, result, status);
        self.defer(reply, |backlog, new| backlog.replies.push_back(new));
        self.wakeup.notify_one();
    }

    pub(super) fn expect_data(&self, solicited: Solicited) {
        self.defer(solicited, |backlog, new| backlog.solicited.push(new));
    }

    pub(super) fn take_solicited(&self, command_id: u16, tag: u16) -> Option<Solicited> {
        let all = &mut lock(&self.state).backlog.solicited;
        let named = |one: &Solicited| (one.exchange.command.id(), one.tag) == (command_id, tag);
        Some(all.swap_remove(all.iter().position(named)?))
    }

    pub(super) fn check_solicited(&self, now: Instant) -> Result<(), End> {
        let state = lock(&self.state);
        if state.backlog.solicited.iter().any(|one| now > one.deadline) {
            return Err(End::GivenUp("a command's data took too long to arrive"));
        }
        Ok(())
    }

    /// Waits for the sending thread's next task.
    pub(super) fn next_task(&self) -> Task {
        let mut state = lock(&self.state);
        loop {
            if let Some(last_pdu) = &state.last_pdu {
                return Task::Terminate(last_pdu.clone());
            }
            let staged = state.staged;
            let waiting = &mut state.backlog.waiting;
            let fits = |next: &Exchange| staged == 0 || staged + next.len <= STAGING_BYTES;
            if waiting.front().is_some_and(fits)
                && let Some(mut exchange) = waiting.pop_front()
            {
                exchange.granted = exchange.len;
                state.staged += exchange.len;
                return Task::Admit(exchange);
            }
            if let Some((exchange, result, status)) = state.backlog.replies.pop_front() {
                return Task::Reply(exchange, result, status);
            }
            let woken = self.wakeup.wait(state);
            state = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }
}
