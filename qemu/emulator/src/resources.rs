// SPDX-License-Identifier: MIT OR Apache-2.0

//! The threads, limits and statistics that a device's commands use while they run.

use std::sync::Arc;

use crate::counters::Counters;
use crate::engines::Engines;
use crate::fault::Faults;
use crate::health::Health;
use crate::timing::Pace;
use crate::workers::Workers;

/// The part of a subsystem that each of its requests holds. It survives resets.
pub struct Resources {
    /// The serial number, by which faults and log messages name the device.
    pub(crate) serial: String,
    /// The most bytes that one command may transfer (MDTS).
    pub(crate) max_transfer: u64,
    pub(crate) health: Health,
    pub(crate) counters: Arc<Counters>,
    pub(crate) faults: Arc<Faults>,
    pub(crate) pace: Arc<Pace>,
    /// The threads that run programs.
    pub(crate) engines: Arc<Engines>,
    /// The threads that move data for commands that would block a front end, or that had to wait.
    pub(crate) movers: Workers,
}

impl Resources {
    /// Shares everything but the error log and the SMART counters, which start empty.
    pub(crate) fn for_host(&self) -> Self {
        Self {
            serial: self.serial.clone(),
            max_transfer: self.max_transfer,
            health: Health::default(),
            counters: Arc::clone(&self.counters),
            faults: Arc::clone(&self.faults),
            pace: Arc::clone(&self.pace),
            engines: Arc::clone(&self.engines),
            movers: self.movers.clone(),
        }
    }
}
