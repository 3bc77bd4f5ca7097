// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which of a subsystem's namespaces are detached, and telling the host when that changes.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex, Weak};

use crate::events::Events;
use crate::nvme::PAGE;
use crate::sync::lock;

#[derive(Default)]
struct State {
    detached: BTreeSet<u32>,
    /// The NSIDs that were attached or detached since the host last read the log.
    changed: BTreeSet<u32>,
    /// The event queue of the newest controller, which is told of each change.
    events: Weak<Events>,
}

/// The attachment state of a subsystem's namespaces. It survives resets.
#[derive(Default)]
pub(crate) struct Attachments(Mutex<State>);

impl Attachments {
    pub(crate) fn report_to(&self, events: &Arc<Events>) {
        lock(&self.0).events = Arc::downgrade(events);
    }

    pub(crate) fn is_attached(&self, nsid: u32) -> bool {
        !lock(&self.0).detached.contains(&nsid)
    }

    pub(crate) fn detach(&self, nsid: u32) {
        self.change(|detached| detached.insert(nsid).then_some(nsid).into_iter().collect());
    }

    pub(crate) fn attach_all(&self) {
        self.change(mem::take);
    }

    /// The Changed Attached Namespace List, which reading empties.
    pub(crate) fn take_log(&self) -> Vec<u8> {
        let changed = mem::take(&mut lock(&self.0).changed);
        let mut log: Vec<_> = changed.into_iter().flat_map(u32::to_le_bytes).collect();
        log.resize(PAGE, 0);
        log
    }

    /// Applies `edit` to the set of detached NSIDs. `edit` returns those that it added or removed.
    fn change(&self, edit: impl FnOnce(&mut BTreeSet<u32>) -> BTreeSet<u32>) {
        let mut state = lock(&self.0);
        let changed = edit(&mut state.detached);
        let events = state.events.upgrade().filter(|_| !changed.is_empty());
        state.changed.extend(changed);
        drop(state);
        if let Some(events) = events {
            events.report_changed_namespaces();
        }
    }
}
