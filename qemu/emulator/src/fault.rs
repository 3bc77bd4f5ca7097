// SPDX-License-Identifier: MIT OR Apache-2.0

//! Faults that strike at a chosen command, and quirks that last until they are cleared.

mod lie;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::num::NonZeroU64;
use std::sync::Mutex;

pub use lie::Lie;
pub(crate) use lie::Topic;

use crate::sync::lock;

/// What goes wrong, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The data to or from a CMB is lost, and the command goes on as if it had arrived.
    Drop,
    /// One bit flips in a program's output, or in the data of a Memory Read or Write. The status
    /// says success.
    Corrupt,
    /// The result is longer than any buffer, and the status says success.
    Overlong,
    /// The result is 0, and the status says success.
    NoResult,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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

/// The bytes that a command moves.
#[derive(Clone, Copy)]
pub(crate) enum Payload {
    /// This many bytes move inside the device.
    Internal(u64),
    /// This many bytes go to the command's data buffer.
    Read(u64),
    /// This many bytes come from the command's data buffer.
    Write(u64),
    /// This many bytes come from the command's data buffer, and are only compared.
    Compare(u64),
}

impl Payload {
    fn len(self) -> u64 {
        let (Self::Internal(len) | Self::Read(len) | Self::Write(len) | Self::Compare(len)) = self;
        len
    }
}

/// A command that a fault may strike, as a [`Target`] sees it.
pub(crate) struct Candidate<'a> {
    pub(crate) point: Point,
    pub(crate) payload: Payload,
    pub(crate) serial: &'a str,
    pub(crate) path: u16,
    pub(crate) in_cmb: bool,
}

/// The commands that a fault counts. The default is the program runs of all devices.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// The kind of command.
    pub point: Point,
    /// Only those of the device with this serial number.
    pub serial: Option<String>,
    /// Only reads and writes of at least this many bytes.
    pub min_bytes: u64,
    /// Only those whose data is in a CMB.
    pub peer: bool,
    /// Only those that came by this path of a multipath drive, from 1.
    pub path: Option<u16>,
}

impl Target {
    fn matches(&self, command: &Candidate<'_>) -> bool {
        self.point == command.point
            && self.serial.as_ref().is_none_or(|on| on == command.serial)
            && self.path.is_none_or(|path| path == command.path)
            && command.payload.len() >= self.min_bytes
            && (command.in_cmb || !self.peer)
    }
}

/// When a fault strikes. Only commands that match its target count, from the moment it is armed.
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
    /// One entry for each kind of fault. [`Fault::Drop`] has one for each point, so that reads and
    /// writes can both lose data.
    armed: BTreeMap<(Fault, Option<Point>), Armed>,
    lie: Option<Lie>,
    keep_memory: bool,
    /// The serial numbers of the devices that cannot use their own CMB.
    dead_cmbs: BTreeSet<String>,
    /// The commands that [`Fault::Hold`] has stopped. `None` unless a hold has been armed since the
    /// last clearing.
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

    /// Arms `fault` for the commands of `target`. It has no effect where [`Fault::can_strike`] is
    /// false.
    pub fn aim(&self, fault: Fault, schedule: Schedule, mut target: Target) {
        let drops = fault == Fault::Drop;
        target.peer |= drops;
        let key = (fault, drops.then_some(target.point));
        let mut state = lock(&self.0);
        if fault == Fault::Hold {
            state.held.get_or_insert_default();
        }
        let armed = Armed {
            target,
            schedule,
            seen: 0,
        };
        state.armed.insert(key, armed);
    }

    /// Has every device tell `lie`, instead of any other.
    pub fn tell(&self, lie: Lie) {
        lock(&self.0).lie = Some(lie);
    }

    /// Lets local memory and the CMB survive resets.
    pub fn keep_memory(&self) {
        lock(&self.0).keep_memory = true;
    }

    /// Has a device fail the commands whose data is in its own CMB, as if that were disabled.
    pub fn kill_cmb(&self, serial: &str) {
        lock(&self.0).dead_cmbs.insert(serial.into());
    }

    /// Disarms everything, ends the quirks, and lets held commands go on.
    pub fn clear(&self) {
        let state = mem::take(&mut *lock(&self.0));
        state.held.into_iter().flatten().for_each(|resume| resume());
    }

    pub(crate) fn keeps_memory(&self) -> bool {
        lock(&self.0).keep_memory
    }

    pub(crate) fn has_dead_cmb(&self, serial: &str) -> bool {
        lock(&self.0).dead_cmbs.contains(serial)
    }

    /// Whether an armed fault applies only to commands whose data is in a CMB.
    pub(crate) fn targets_cmb(&self) -> bool {
        lock(&self.0).armed.values().any(|armed| armed.target.peer)
    }

    /// Counts `command` for each armed fault that targets it, and returns the worst that is due.
    pub(crate) fn count(&self, command: &Candidate<'_>) -> Option<Fault> {
        let mut worst = None;
        lock(&self.0).armed.retain(|&(fault, _), armed| {
            if !armed.target.matches(command) || !fault.counts(command.point, command.payload) {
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
        worst
    }

    /// Applies the current lie to `data` if it is about `topic`, and returns whether it was.
    pub(crate) fn falsify(&self, topic: Topic, data: &mut [u8]) -> bool {
        let lie = lock(&self.0).lie;
        lie.is_some_and(|lie| lie.apply(topic, data))
    }

    /// Calls `resume` when the faults are cleared, or at once if that has already happened.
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
    /// Whether this fault has any effect on that kind of command.
    pub fn can_strike(self, point: Point) -> bool {
        match point {
            _ if self == Self::Drop => point != Point::Run,
            Point::Run => true,
            Point::Command => self >= Self::Fail || self == Self::Corrupt,
            Point::Read | Point::Write => matches!(self, Self::Hold | Self::Fail | Self::Pull),
        }
    }

    fn counts(self, point: Point, payload: Payload) -> bool {
        match (point, payload) {
            (_, Payload::Compare(_)) => self == Self::Drop,
            (Point::Command, _) if self == Self::Corrupt => payload.len() > 0,
            (Point::Command, Payload::Write(_)) => self != Self::Drop,
            _ => true,
        }
    }
}
