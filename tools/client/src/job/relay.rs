// SPDX-License-Identifier: MIT OR Apache-2.0
//! The order among units of work that run at the same time.
//!
//! Units are numbered from 0. Each receives a baton from the one before it, such as the offset at
//! which its output goes, and passes one on as early as it can. All else runs in parallel.
//!
//! A wide turn does several units as one. If that fails, it is split, and does them one by one.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::Error;
use super::engine::Fault;

/// Waking a thread for nothing costs as much as a command, so few units share a bell.
const BELLS: usize = 32;

pub(super) struct Relay<T> {
    state: Mutex<State<T>>,
    /// Rung when the baton reaches a unit, and at the end.
    bells: [Condvar; BELLS],
    /// Rung for those that rest.
    alarm: Condvar,
}

struct State<T> {
    /// The first unit that no lane has taken.
    next: u64,
    /// About how many there are.
    units: u64,
    /// The unit that `baton` is for.
    holder: u64,
    baton: T,
    /// The lowest unit that has ended the job. Those before it still run to their ends, so how a
    /// job ends does not depend on timing.
    end: u64,
    outcome: Option<Result<T, Error>>,
    /// How often a unit has asked those after it to make way, and the last that did.
    calls: u64,
    caller: u64,
}

/// One unit's place in the order. It remembers its baton, so the unit can be redone from its start.
pub(super) struct Turn<'a, T> {
    relay: &'a Relay<T>,
    unit: u64,
    /// How many units it does as one, and the first that belongs to another turn.
    width: u64,
    limit: u64,
    /// The baton for its present unit, and that for its first.
    received: Option<T>,
    first: Option<T>,
    /// What it has passed on in its latest attempt, and what the next turn was given.
    passed: Option<T>,
    promised: Option<T>,
    waited: Duration,
    must_make_way: bool,
}

impl<T> Relay<T> {
    pub(super) fn new(baton: T, units: u64) -> Self {
        Self {
            state: Mutex::new(State {
                next: 0,
                units,
                holder: 0,
                baton,
                end: u64::MAX,
                outcome: None,
                calls: 0,
                caller: 0,
            }),
            bells: Default::default(),
            alarm: Condvar::new(),
        }
    }

    /// How many units have had their turns, and about how many there are.
    pub(super) fn progress(&self) -> (u64, u64) {
        let state = self.lock();
        (state.next, state.units)
    }

    /// The next `width` units, unless the job has ended.
    pub(super) fn take_turn(&self, width: u64) -> Option<Turn<'_, T>> {
        let mut state = self.lock();
        let unit = state.next;
        state.next += width;
        (unit < state.end).then(|| Turn {
            relay: self,
            unit,
            width,
            limit: unit + width,
            received: None,
            first: None,
            passed: None,
            promised: None,
            waited: Duration::ZERO,
            must_make_way: false,
        })
    }

    /// Whether a unit has ended the job, so that no turn is left to take.
    pub(super) fn has_ended(&self) -> bool {
        self.lock().end != u64::MAX
    }

    /// Sleeps for `time`, until the job ends, or until a unit calls for room.
    pub(super) fn rest(&self, time: Duration) {
        let state = self.lock();
        let calls = state.calls;
        let is_calm = |state: &mut State<T>| state.end == u64::MAX && state.calls == calls;
        drop(self.alarm.wait_timeout_while(state, time, is_calm));
    }

    /// How the job ended, once no turn is left.
    pub(super) fn into_outcome(self) -> Result<T, Error> {
        let outcome = self.lock().outcome.take();
        outcome.expect("lanes take turns until one ends the job")
    }

    fn end(&self, unit: u64, outcome: Option<Result<T, Error>>) {
        let mut state = self.lock();
        if unit < state.end {
            (state.end, state.outcome) = (unit, outcome);
            self.wake_all();
        }
    }

    fn wake_all(&self) {
        self.bells.iter().for_each(Condvar::notify_all);
        self.alarm.notify_all();
    }

    fn bell(&self, unit: u64) -> &Condvar {
        &self.bells[unit as usize % BELLS]
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Copy> Turn<'_, T> {
    pub(super) fn unit(&self) -> u64 {
        self.unit
    }

    /// How many units, from [`Self::unit`] on, it is to do as one.
    pub(super) fn width(&self) -> u64 {
        self.width
    }

    /// False for a turn past the job's last unit, as far as that is known.
    pub(super) fn has_work(&self) -> bool {
        self.unit() < self.relay.lock().units
    }

    /// Has it do its units one by one.
    pub(super) fn split(&mut self) {
        self.width = 1;
    }

    /// Goes on from a unit that is done, and says whether another is left from a split.
    pub(super) fn advance(&mut self) -> bool {
        let has_more = self.unit + self.width < self.limit;
        if has_more {
            (self.unit, self.received) = (self.unit + 1, self.passed.take());
        }
        has_more
    }

    /// Corrects the job's guess at its number of units.
    pub(super) fn expect_units(&self, units: u64) {
        self.relay.lock().units = units;
    }

    /// Waits for the baton from the unit before. It also fails if that unit, or an earlier one, needs
    /// the memory that this one holds: see [`Self::has_to_make_way`].
    pub(super) fn receive(&mut self) -> Result<T, Fault> {
        if let Some(baton) = self.received {
            return Ok(baton);
        }
        let (start, state) = (Instant::now(), self.relay.lock());
        let calls = state.calls;
        let is_called = |state: &State<T>| state.calls != calls && state.caller < self.unit;
        let waiting = |state: &mut State<T>| {
            state.holder < self.unit && self.unit < state.end && !is_called(state)
        };
        let state = self.relay.bell(self.unit).wait_while(state, waiting);
        let state = state.unwrap_or_else(PoisonError::into_inner);
        self.waited += start.elapsed();
        if self.unit >= state.end || state.holder < self.unit {
            self.must_make_way = self.unit < state.end;
            return Err(Fault::Superseded);
        }
        self.first = Some(state.baton);
        Ok(*self.received.insert(state.baton))
    }

    /// Has the later units that now wait for the baton let go of their memory, for this one's sake.
    pub(super) fn call_for_room(&self) {
        let mut state = self.relay.lock();
        (state.calls, state.caller) = (state.calls + 1, self.unit);
        self.relay.wake_all();
    }

    /// Whether that is why [`Self::receive`] has just failed. The unit then has to begin again.
    pub(super) fn has_to_make_way(&mut self) -> bool {
        std::mem::take(&mut self.must_make_way)
    }

    /// The time that it has spent in [`Self::receive`].
    pub(super) fn waited(&self) -> Duration {
        self.waited
    }

    /// Whether an earlier unit has ended the job.
    pub(super) fn is_superseded(&self) -> bool {
        self.unit >= self.relay.lock().end
    }

    /// Lets the next unit go on. It follows [`Self::receive`], and only the first call counts: a
    /// baton that another engine could make differently is passed once nothing more can fail.
    pub(super) fn pass(&mut self, baton: T) {
        let (mut state, next) = (self.relay.lock(), self.unit + self.width);
        self.passed = Some(baton);
        if next == self.limit && self.promised.is_none() {
            (state.holder, state.baton, self.promised) = (next, baton, Some(baton));
            self.relay.bell(next).notify_all();
        }
    }

    /// Whether the next turn was given another baton than this attempt has come to.
    pub(super) fn has_misled(&self) -> bool
    where
        T: PartialEq,
    {
        self.unit + self.width == self.limit && self.passed != self.promised
    }

    /// The baton that it began with, and the one that the next turn was given.
    pub(super) fn promise(&self) -> Option<(T, T)> {
        self.first.zip(self.promised)
    }

    /// Ends the job with `outcome`, unless an earlier unit ends it too.
    pub(super) fn end(self, outcome: Result<T, Error>) {
        self.relay.end(self.unit, Some(outcome));
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        // Later units would wait for ever, and the panic would never reach the caller.
        if thread::panicking() {
            self.relay.end(self.unit, None);
        }
    }
}

#[cfg(test)]
mod tests;
