// SPDX-License-Identifier: MIT OR Apache-2.0

//! Faults that strike at a chosen command, and quirks that last until they are cleared.

mod lie;
mod words;

use std::collections::BTreeMap;
use std::mem;
use std::num::NonZeroU64;
use std::sync::Mutex;

pub use lie::Lie;
pub(crate) use lie::Topic;

use crate::request::Request;
use crate::sync::lock;

/// What goes wrong, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// One output bit flips, and the status says success.
    Corrupt,
    /// The result is longer than any buffer, and the status says success.
    Overlong,
    /// The command waits until the faults are cleared, and then goes on.
    Hold,
    /// The command ends with Internal Error, or on an SSD with a media error.
    Fail,
    /// The command never completes.
    Stall,
    /// The command's namespace is detached.
    Detach,
    /// The controller reports a fatal status and loses its state.
    Reset,
    /// The controller loses its connections to the host, and its state.
    Cut,
    /// The device stops answering.
    Pull,
}

/// The kind of command that a fault counts and strikes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Point {
    /// A program run, as it reaches an engine.
    #[default]
    Run,
    /// Any command to a compute or memory namespace. A reset or a pull follows its completion.
    Command,
    /// A read of blocks.
    Read,
    /// A write of blocks.
    Write,
}

/// The commands that a fault counts. The default is the program runs of all devices.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// Their kind.
    pub point: Point,
    /// Only those of the device with this serial number.
    pub serial: Option<String>,
    /// Only reads and writes of at least this many bytes.
    pub min_bytes: u64,
}

/// When a fault strikes, in its target's commands from the moment it is armed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// Once, at the Nth.
    After(NonZeroU64),
    /// At every Nth.
    Every(NonZeroU64),
}

struct Armed {
    target: Target,
    schedule: Schedule,
    seen: u64,
}

type Resume = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    armed: BTreeMap<Fault, Armed>,
    lie: Option<Lie>,
    keep_memory: bool,
    /// `None` unless a hold has been armed since the last clearing.
    held: Option<Vec<Resume>>,
}

/// The armed faults, at most one of each kind, and the quirks. All devices share them.
#[derive(Default)]
pub struct Faults(Mutex<State>);

impl Faults {
    /// Arms `fault` for program runs, replacing an earlier schedule for it.
    pub fn arm(&self, fault: Fault, schedule: Schedule) {
        self.aim(fault, schedule, Target::default());
    }

    /// The same for any target. Where [`Fault::can_strike`] says no, the command is unharmed.
    pub fn aim(&self, fault: Fault, schedule: Schedule, target: Target) {
        let mut state = lock(&self.0);
        if fault == Fault::Hold {
            state.held.get_or_insert_default();
        }
        let armed = Armed {
            target,
            schedule,
            seen: 0,
        };
        state.armed.insert(fault, armed);
    }

    /// Has every device tell `lie`, instead of any other.
    pub fn tell(&self, lie: Lie) {
        lock(&self.0).lie = Some(lie);
    }

    /// Lets local memory and the CMB survive resets.
    pub fn keep_memory(&self) {
        lock(&self.0).keep_memory = true;
    }

    /// Disarms everything, ends the quirks, and lets held commands go on.
    pub fn clear(&self) {
        let state = mem::take(&mut *lock(&self.0));
        state.held.into_iter().flatten().for_each(|resume| resume());
    }

    pub(crate) fn keeps_memory(&self) -> bool {
        lock(&self.0).keep_memory
    }

    /// Calls `resume` when the faults are cleared, which they may just have been.
    pub(crate) fn hold(&self, resume: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.0);
        if let Some(held) = &mut state.held {
            return held.push(Box::new(resume));
        }
        drop(state);
        resume();
    }
}

impl Fault {
    /// Whether it means anything there.
    pub fn can_strike(self, point: Point) -> bool {
        match point {
            Point::Run => true,
            Point::Command => self >= Self::Fail,
            Point::Read | Point::Write => matches!(self, Self::Hold | Self::Fail | Self::Pull),
        }
    }
}

impl Request {
    /// Counts this command, which moves `bytes` of blocks, and gives the worst fault that is due.
    pub(crate) fn fault_at(&self, point: Point, bytes: u64) -> Option<Fault> {
        let subsystem = &self.subsystem;
        let mut worst = None;
        lock(&subsystem.faults.0).armed.retain(|&fault, armed| {
            let Target {
                serial, min_bytes, ..
            } = &armed.target;
            let elsewhere = serial.as_ref().is_some_and(|on| *on != subsystem.serial);
            if armed.target.point != point || elsewhere || bytes < *min_bytes {
                return true;
            }
            let (Schedule::After(period) | Schedule::Every(period)) = armed.schedule;
            armed.seen += 1;
            if armed.seen < period.get() {
                return true;
            }
            armed.seen = 0;
            worst = Some(fault);
            matches!(armed.schedule, Schedule::Every(_))
        });
        subsystem.counters.faults_fired.add(worst.is_some().into());
        worst
    }

    /// Falsifies `data`, which is this command's answer, if the lie is about `topic`.
    pub(crate) fn falsify(&self, topic: Topic, data: &mut [u8]) {
        let lie = lock(&self.subsystem.faults.0).lie;
        if lie.is_some_and(|lie| lie.apply(topic, data)) {
            self.subsystem.counters.faults_fired.add(1);
        }
    }
}
