// SPDX-License-Identifier: MIT OR Apache-2.0

//! The target as a whole: its devices, whom it admits, and its connections.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::association::Association;
use super::auth::Secrets;
use super::connection::Connection;
use super::export::Export;
use super::policy::Policy;
use super::refusal::Refusal;
use crate::counters::Counters;
use crate::subsystem::Subsystem;
use crate::sync::lock;

/// The most discovery controllers of one host.
const MAX_DISCOVERIES: usize = 4;

/// An NVMe/TCP target.
pub struct Target {
    pub(super) policy: Arc<Policy>,
    pub(super) secrets: Secrets,
    pub(super) counters: Arc<Counters>,
    exports: Vec<Arc<Export>>,
    /// Oldest first. Each counts until its last command has let go of its buffer.
    pub(super) connections: Mutex<Vec<Weak<Connection>>>,
    discoveries: AtomicU16,
    /// The discovery controllers, by the NQN of a listed host.
    discoverers: Mutex<BTreeMap<String, Vec<Weak<Association>>>>,
}

impl Target {
    /// A target that offers `subsystems`, and counts in `counters`.
    pub fn new(
        subsystems: Vec<Arc<Subsystem>>,
        counters: Arc<Counters>,
        policy: Policy,
    ) -> Arc<Self> {
        Self::with_secrets(subsystems, counters, policy, Secrets::default())
    }

    /// The same, but the hosts in `secrets` are admitted if and only if they authenticate.
    pub fn with_secrets(
        subsystems: Vec<Arc<Subsystem>>,
        counters: Arc<Counters>,
        policy: Policy,
        secrets: Secrets,
    ) -> Arc<Self> {
        Arc::new(Self {
            policy: Arc::new(policy),
            secrets,
            counters,
            exports: subsystems.into_iter().map(Export::new).collect(),
            connections: Mutex::default(),
            discoveries: AtomicU16::default(),
            discoverers: Mutex::default(),
        })
    }

    pub(crate) fn subsystems(&self) -> impl Iterator<Item = &Subsystem> {
        self.exports.iter().map(|export| &*export.subsystem)
    }

    pub(super) fn export(&self, nqn: &str) -> Option<&Arc<Export>> {
        let mut exports = self.exports.iter();
        exports.find(|export| export.subsystem.nqn() == nqn)
    }

    /// Linux refuses two discovery controllers with one identifier.
    pub(super) fn next_discovery_controller(&self) -> u16 {
        self.discoveries.fetch_add(1, Ordering::Relaxed) % 0x8000 + 1
    }

    /// Makes discovery controller `id` for the listed host `name`.
    pub(super) fn discover(
        &self,
        name: &str,
        id: u16,
        admin: &Arc<Connection>,
        keep_alive: Duration,
    ) -> Result<Arc<Association>, Refusal> {
        let mut discoverers = lock(&self.discoverers);
        let own = discoverers.entry(name.into()).or_default();
        own.retain(|one| one.upgrade().is_some_and(|one| !one.has_ended()));
        if own.len() >= MAX_DISCOVERIES {
            return Err(Refusal::Busy(
                "it has as many discovery controllers as it may",
            ));
        }
        let association = Association::for_discovery(id, admin, keep_alive);
        own.push(Arc::downgrade(&association));
        Ok(association)
    }

    /// Attaches every namespace, and puts back the devices that were pulled.
    pub fn reinsert(&self) {
        self.exports.iter().for_each(|export| export.reinsert());
    }
}
