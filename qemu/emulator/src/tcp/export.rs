// SPDX-License-Identifier: MIT OR Apache-2.0

//! One device, and the hosts that use it.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::association::{Association, Loan};
use super::connect::{Host, Refusal};
use super::connection::Connection;
use crate::controller::Controller;
use crate::namespace::LocalMemory;
use crate::subsystem::Subsystem;
use crate::sync::lock;

/// Higher controller identifiers are reserved.
const LAST_CONTROLLER: u16 = 0xffef;

/// The most local memories that one host may keep alive.
const MAX_MEMORIES: usize = 4;

/// The local memories of one host's controllers. A run that waits for an engine holds on to its
/// own, even after a reset.
#[derive(Default)]
pub(super) struct Memories(Mutex<Vec<Weak<LocalMemory>>>);

impl Memories {
    /// Calls `enable`, unless the host has too many.
    pub(super) fn admit(
        &self,
        enable: impl FnOnce() -> io::Result<Controller>,
    ) -> io::Result<Controller> {
        let mut alive = lock(&self.0);
        alive.retain(|memory| memory.strong_count() > 0);
        if alive.len() >= MAX_MEMORIES {
            return Err(io::Error::other("its host's former ones still have work"));
        }
        let controller = enable()?;
        let memory = Arc::downgrade(controller.local_memory());
        alive.retain(|spared| !spared.ptr_eq(&memory));
        alive.push(memory);
        Ok(controller)
    }
}

/// What one host has of the device. It has one controller at a time.
struct Seat {
    subsystem: Arc<Subsystem>,
    memories: Arc<Memories>,
    host: Host,
    association: Weak<Association>,
}

#[derive(Default)]
struct State {
    /// By host NQN, so there are no more than the allow-list has.
    seats: BTreeMap<String, Seat>,
    latest_controller: u16,
    pulled: bool,
}

impl State {
    fn associations(&self) -> impl Iterator<Item = Arc<Association>> {
        let all = self.seats.values();
        all.filter_map(|seat| seat.association.upgrade())
            .filter(|association| !association.has_ended())
    }

    fn next_controller(&mut self) -> u16 {
        loop {
            let id = self.latest_controller % LAST_CONTROLLER + 1;
            self.latest_controller = id;
            if self.associations().all(|other| other.id != id) {
                return id;
            }
        }
    }
}

pub(super) struct Export {
    pub(super) subsystem: Arc<Subsystem>,
    state: Mutex<State>,
}

impl Export {
    pub(super) fn new(subsystem: Arc<Subsystem>) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new(Self { subsystem, state })
    }

    /// Makes a controller for `host`, with `admin` as its admin queue.
    pub(super) fn admit(
        self: &Arc<Self>,
        host: &Host,
        admin: &Arc<Connection>,
        keep_alive: Duration,
    ) -> Result<Arc<Association>, Refusal> {
        let mut state = lock(&self.state);
        if state.pulled {
            return Err(Refusal::Absent);
        }
        let seat = state.seats.get(&host.nqn);
        // Also keeps a write of the old controller from landing after one of the new.
        let former = seat.and_then(|seat| seat.association.upgrade());
        if former.is_some_and(|former| !former.end_unless_running()) {
            return Err(Refusal::Busy("a host of that name is still connected"));
        }
        if state.associations().count() >= admin.target.policy.max_hosts {
            return Err(Refusal::Busy("the device has as many hosts as it may"));
        }
        let subsystem = seat.map_or_else(
            || self.subsystem.for_host(),
            |seat| Arc::clone(&seat.subsystem),
        );
        let memories = seat
            .map(|seat| Arc::clone(&seat.memories))
            .unwrap_or_default();
        let loan = Loan {
            memories: Arc::clone(&memories),
            export: Arc::clone(self),
            subsystem: Arc::clone(&subsystem),
        };
        let association = Association::new(state.next_controller(), Some(loan), admin, keep_alive);
        let seat = Seat {
            subsystem,
            memories,
            host: host.clone(),
            association: Arc::downgrade(&association),
        };
        state.seats.insert(host.nqn.clone(), seat);
        Ok(association)
    }

    /// The controller with that identifier, if it is `host`'s.
    pub(super) fn find(&self, host: &Host, id: u16) -> Option<Arc<Association>> {
        let state = lock(&self.state);
        let seat = state.seats.get(&host.nqn).filter(|seat| seat.host == *host);
        seat?.association.upgrade().filter(|found| found.id == id)
    }

    /// Stops answering all hosts.
    pub(super) fn pull(&self) {
        let mut state = lock(&self.state);
        state.pulled = true;
        state.associations().for_each(|one| one.fall_silent());
    }

    /// Attaches every namespace, and comes back if it was pulled, with no memory of any host.
    pub(super) fn reinsert(&self) {
        let mut state = lock(&self.state);
        for seat in state.seats.values() {
            seat.subsystem.attachments.attach_all();
        }
        if state.pulled {
            state.associations().for_each(|one| one.end());
        }
        state.pulled = false;
    }
}
