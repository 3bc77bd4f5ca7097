// SPDX-License-Identifier: MIT OR Apache-2.0

//! Faults that strike at a chosen program run.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Mutex;

use crate::sync::lock;

/// What goes wrong, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// One output bit flips, and the status says success.
    Corrupt,
    /// The run ends with Internal Error.
    Fail,
    /// The run never completes.
    Stall,
    /// The controller reports a fatal status and loses its state.
    Reset,
    /// The device stops answering.
    Pull,
}

/// When a fault strikes, in program runs from the moment it is armed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// Once, at the Nth run.
    After(NonZeroU64),
    /// At every Nth run.
    Every(NonZeroU64),
}

struct Armed {
    schedule: Schedule,
    runs: u64,
}

/// The armed faults, at most one of each kind. Runs on all devices count.
#[derive(Default)]
pub struct Faults(Mutex<BTreeMap<Fault, Armed>>);

impl Faults {
    /// Arms `fault`, replacing an earlier schedule for it.
    pub fn arm(&self, fault: Fault, schedule: Schedule) {
        lock(&self.0).insert(fault, Armed { schedule, runs: 0 });
    }

    /// Disarms everything.
    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    /// Counts one program run, and returns the worst fault that is due at it.
    pub(crate) fn next_run(&self) -> Option<Fault> {
        let mut worst = None;
        lock(&self.0).retain(|&fault, armed| {
            let (Schedule::After(period) | Schedule::Every(period)) = armed.schedule;
            armed.runs += 1;
            if armed.runs < period.get() {
                return true;
            }
            armed.runs = 0;
            worst = Some(fault);
            matches!(armed.schedule, Schedule::Every(_))
        });
        worst
    }
}
