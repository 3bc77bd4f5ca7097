// SPDX-License-Identifier: MIT OR Apache-2.0

//! One device, and the hosts that use it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::association::{Association, HostView};
use super::connection::Connection;
use super::refusal::Refusal;
use crate::subsystem::Subsystem;
use crate::sync::lock;

/// Higher controller identifiers are reserved.
const LAST_CONTROLLER: u16 = 0xffef;

/// Who a host says that it is.
#[derive(Clone, PartialEq)]
pub(super) struct Host {
    pub(super) nqn: String,
    pub(super) id: [u8; 16],
}

/// A host that has connected to the device. It has one controller at a time.
struct HostEntry {
    view: HostView,
    host: Host,
    association: Weak<Association>,
}

#[derive(Default)]
struct State {
    /// By host NQN, so there are no more than the allow-list and the secrets name.
    hosts: BTreeMap<String, HostEntry>,
    latest_controller: u16,
    pulled: bool,
}

impl State {
    fn associations(&self) -> impl Iterator<Item = Arc<Association>> {
        let all = self.hosts.values();
        all.filter_map(|entry| entry.association.upgrade())
            .filter(|association| !association.has_ended())
    }

    fn has_controller(&self, id: u16) -> bool {
        self.associations().any(|one| one.id == id)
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

    /// An identifier that no controller has. It is not reserved, or strangers could use all up.
    pub(super) fn next_controller(&self) -> u16 {
        let mut state = lock(&self.state);
        loop {
            let id = state.latest_controller % LAST_CONTROLLER + 1;
            state.latest_controller = id;
            if !state.has_controller(id) {
                return id;
            }
        }
    }

    /// Makes controller `id` for `host`, with `admin` as its admin queue.
    pub(super) fn admit(
        &self,
        host: &Host,
        id: u16,
        admin: &Arc<Connection>,
        keep_alive: Duration,
    ) -> Result<Arc<Association>, Refusal> {
        let mut state = lock(&self.state);
        if state.pulled {
            return Err(Refusal::Absent);
        }
        let entry = state.hosts.get(&host.nqn);
        // A host has one controller at a time. That also keeps a write of the old controller from
        // landing after one of the new.
        let former = entry.and_then(|entry| entry.association.upgrade());
        if former.is_some_and(|former| !former.end_unless_running()) {
            return Err(Refusal::Busy("a host of that name is still connected"));
        }
        if state.associations().count() >= admin.policy.max_hosts {
            return Err(Refusal::Busy("the device has as many hosts as it may"));
        }
        if state.has_controller(id) {
            return Err(Refusal::Busy("another controller has taken its identifier"));
        }
        let view = match entry {
            Some(entry) => entry.view.clone(),
            None => HostView {
                subsystem: self.subsystem.for_host(),
                memories: Arc::default(),
            },
        };
        let association = Association::new(id, Some(view.clone()), admin, keep_alive);
        let entry = HostEntry {
            view,
            host: host.clone(),
            association: Arc::downgrade(&association),
        };
        state.hosts.insert(host.nqn.clone(), entry);
        Ok(association)
    }

    /// The controller with that identifier, if it is `host`'s.
    pub(super) fn find(&self, host: &Host, id: u16) -> Option<Arc<Association>> {
        let state = lock(&self.state);
        let entry = state
            .hosts
            .get(&host.nqn)
            .filter(|entry| entry.host == *host);
        entry?.association.upgrade().filter(|found| found.id == id)
    }

    /// Stops answering all hosts.
    pub(super) fn pull(&self) {
        let mut state = lock(&self.state);
        state.pulled = true;
        state.associations().for_each(|one| one.fall_silent());
    }

    /// Attaches every namespace. If the device was pulled, ends all associations and accepts hosts
    /// again.
    pub(super) fn reinsert(&self) {
        let mut state = lock(&self.state);
        for entry in state.hosts.values() {
            entry.view.subsystem.attachments.attach_all();
        }
        if state.pulled {
            state.associations().for_each(|one| one.end());
        }
        state.pulled = false;
    }
}
