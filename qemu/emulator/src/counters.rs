// SPDX-License-Identifier: MIT OR Apache-2.0

//! What all the emulated devices have done, together.

use std::sync::atomic::{AtomicU64, Ordering};

/// A number that only grows.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    /// The total so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Totals since the emulator started.
#[derive(Default)]
pub struct Counters {
    /// Data bytes moved to or from guest RAM.
    pub host_bytes: Counter,
    /// Data bytes moved to or from a CMB, a function's own included.
    pub peer_bytes: Counter,
    /// Data bytes moved over a network.
    pub net_bytes: Counter,
    /// Commands fetched, admin and I/O.
    pub commands: Counter,
    /// Commands that ended with an error status.
    pub errors: Counter,
    /// Execute commands that reached an engine.
    pub program_runs: Counter,
    /// Doorbell writes.
    pub doorbells: Counter,
    /// Interrupts raised.
    pub interrupts: Counter,
    /// Times that a running controller was stopped, by the host or by a fault.
    pub resets: Counter,
    /// Times that an image was synced.
    pub syncs: Counter,
    /// Armed faults that struck.
    pub faults_fired: Counter,
    /// Bytes that Compare commands checked against blocks.
    pub compared_bytes: Counter,
    /// Commands whose data was lost on its way, by a fault or for want of a route.
    pub dropped_transfers: Counter,
}

impl Counters {
    /// One JSON object on one line.
    pub fn to_json(&self) -> String {
        let members = [
            ("host_bytes", &self.host_bytes),
            ("peer_bytes", &self.peer_bytes),
            ("net_bytes", &self.net_bytes),
            ("commands", &self.commands),
            ("errors", &self.errors),
            ("program_runs", &self.program_runs),
            ("doorbells", &self.doorbells),
            ("interrupts", &self.interrupts),
            ("resets", &self.resets),
            ("syncs", &self.syncs),
            ("faults_fired", &self.faults_fired),
            ("compared_bytes", &self.compared_bytes),
            ("dropped_transfers", &self.dropped_transfers),
        ]
        .map(|(name, counter)| format!("\"{name}\":{}", counter.get()));
        format!("{{{}}}", members.join(","))
    }
}
