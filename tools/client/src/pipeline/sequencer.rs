// SPDX-License-Identifier: MIT OR Apache-2.0
//! The order among chunks that are in flight at the same time.
//!
//! Chunks are numbered from 0. Each receives a cursor from the one before it, such as the position
//! of its output, and passes one on as early as it can. A chunk can also wait until all those before
//! it are finished. All other work runs in parallel.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::backend::Fault;
use crate::error::Error;

/// Waking a thread for nothing costs as much as a command, so few chunks share a condition variable.
const CONDVARS: usize = 32;

pub(super) struct Sequencer<C> {
    state: Mutex<State<C>>,
    changed: [Condvar; CONDVARS],
}

struct State<C> {
    /// The first chunk that has no ticket yet.
    next: u64,
    /// About how many chunks there are.
    chunks: u64,
    /// The chunk that `cursor` is for.
    holder: u64,
    cursor: C,
    /// The first chunk that is not finished, in a run whose chunks all follow the earlier ones.
    finished: u64,
    /// The later chunks that are, because they had no need to wait.
    finished_early: BTreeSet<u64>,
    /// The lowest chunk that has ended the run. Those before it still run to their ends, so the
    /// outcome does not depend on timing.
    end: u64,
    outcome: Option<Result<C, Error>>,
    /// How often a chunk has preempted those after it, and the last chunk that did.
    preemptions: u64,
    preemptor: u64,
}

/// One chunk's place in the order. It remembers its cursors, so that the chunk can be retried.
pub struct Ticket<'a, C> {
    sequencer: &'a Sequencer<C>,
    index: u64,
    received: Option<C>,
    passed: Option<C>,
    /// Whether it may wait for the earlier chunks to finish, and later ones for it.
    follows_earlier: bool,
    /// The time that it has spent waiting for other chunks.
    pub(super) waited: Duration,
    /// Its chunk's length, as a share of the longest chunk's.
    pub(crate) weight: f64,
}

impl<C> Sequencer<C> {
    pub(super) fn new(cursor: C, chunks: u64) -> Self {
        Self {
            state: Mutex::new(State {
                next: 0,
                chunks,
                holder: 0,
                cursor,
                finished: 0,
                finished_early: BTreeSet::new(),
                end: u64::MAX,
                outcome: None,
                preemptions: 0,
                preemptor: 0,
            }),
            changed: Default::default(),
        }
    }

    /// The next chunk's ticket, unless the run has ended.
    pub(super) fn take(&self) -> Option<Ticket<'_, C>> {
        let mut state = self.state.lock();
        state.next += 1;
        (state.next <= state.end).then(|| Ticket {
            sequencer: self,
            index: state.next - 1,
            received: None,
            passed: None,
            follows_earlier: false,
            waited: Duration::ZERO,
            weight: 1.0,
        })
    }

    /// About how many chunks have no ticket yet; `None` once the run has ended.
    pub(super) fn left(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.end == u64::MAX).then(|| state.chunks.saturating_sub(state.next))
    }

    /// How the run ended, once no ticket is left.
    pub(super) fn into_outcome(self) -> Result<C, Error> {
        let outcome = self.state.into_inner().outcome;
        outcome.expect("some worker takes tickets until one ends the run")
    }

    fn end(&self, index: u64, outcome: Option<Result<C, Error>>) {
        let mut state = self.state.lock();
        if index < state.end {
            (state.end, state.outcome) = (index, outcome);
            self.wake_all();
        }
    }

    fn wake_all(&self) {
        for changed in &self.changed {
            changed.notify_all();
        }
    }
}

impl<C: Copy> Sequencer<C> {
    /// [`Ticket::wait_for_earlier`] for the chunk with this `index`, while the job has its ticket.
    pub(super) fn wait_for_earlier(&self, index: u64, waited: &mut Duration) -> Result<(), Fault> {
        self.wait(index, waited, |state| state.finished).map(drop)
    }

    /// Waits until `turn` gives `index`, and gives the cursor of that moment.
    fn wait(
        &self,
        index: u64,
        waited: &mut Duration,
        turn: impl Fn(&State<C>) -> u64,
    ) -> Result<C, Fault> {
        let (start, mut state) = (Instant::now(), self.state.lock());
        let preemptions = state.preemptions;
        let outcome = loop {
            if index >= state.end {
                break Err(Fault::Superseded);
            } else if index == turn(&state) {
                break Ok(state.cursor);
            } else if state.preemptions != preemptions && state.preemptor < index {
                break Err(Fault::Preempted);
            }
            self.changed[index as usize % CONDVARS].wait(&mut state);
        };
        *waited += start.elapsed();
        outcome
    }
}

impl<C: Copy> Ticket<'_, C> {
    /// Waits for the cursor from the chunk before. A fault must be returned to the pipeline.
    pub fn receive(&mut self) -> Result<C, Fault> {
        if let Some(cursor) = self.received {
            return Ok(cursor);
        }
        let cursor = self
            .sequencer
            .wait(self.index, &mut self.waited, |state| state.holder)?;
        Ok(*self.received.insert(cursor))
    }

    /// Waits until the chunks before it are finished. Each of those must call this too, unless it
    /// ends the run. A fault must be returned to the pipeline.
    pub(crate) fn wait_for_earlier(&mut self) -> Result<(), Fault> {
        self.follow_earlier();
        self.sequencer
            .wait_for_earlier(self.index, &mut self.waited)
    }

    /// Lets later chunks wait for this one, whether or not it waits itself.
    pub(super) fn follow_earlier(&mut self) {
        self.follows_earlier = true;
    }

    /// Goes on with the wait that was preempted.
    pub(super) fn wait_again(&mut self) -> Result<(), Fault> {
        match self.follows_earlier {
            true => self.wait_for_earlier(),
            false => self.receive().map(drop),
        }
    }

    /// Waits as [`Self::receive`] does, hands `cursor` to the next chunk, and returns what that
    /// chunk got. Only the first call counts, even across retries. So a cursor that another
    /// backend could make differently should be passed once nothing more can fail.
    pub fn pass(&mut self, cursor: C) -> Result<C, Fault> {
        self.receive()?;
        Ok(*self.passed.get_or_insert_with(|| {
            let (mut state, next) = (self.sequencer.state.lock(), self.index + 1);
            (state.holder, state.cursor) = (next, cursor);
            self.sequencer.changed[next as usize % CONDVARS].notify_all();
            cursor
        }))
    }

    /// The number of its chunk.
    pub(crate) fn index(&self) -> u64 {
        self.index
    }

    /// Corrects the estimate of the number of chunks.
    pub(crate) fn expect_chunks(&self, chunks: u64) {
        self.sequencer.state.lock().chunks = chunks;
    }

    /// False for a ticket past the last chunk, as far as that is known.
    pub(super) fn has_work(&self) -> bool {
        self.index < self.sequencer.state.lock().chunks
    }

    /// Whether an earlier chunk has ended the run.
    pub(super) fn is_superseded(&self) -> bool {
        self.index >= self.sequencer.state.lock().end
    }

    /// Makes the wait fail for the later chunks that are now waiting, so that they free
    /// their local memory. They could otherwise hold all of it while they wait for this chunk.
    pub(super) fn preempt_later_chunks(&self) {
        let mut state = self.sequencer.state.lock();
        (state.preemptions, state.preemptor) = (state.preemptions + 1, self.index);
        self.sequencer.wake_all();
    }

    /// Ends the run with `outcome`, unless an earlier chunk ends it too.
    pub(super) fn end(self, outcome: Result<C, Error>) {
        self.sequencer.end(self.index, Some(outcome));
    }
}

impl<C> Drop for Ticket<'_, C> {
    fn drop(&mut self) {
        // Later chunks would wait for ever, and the panic would never reach the caller.
        if thread::panicking() {
            self.sequencer.end(self.index, None);
        } else if self.follows_earlier {
            let state = &mut *self.sequencer.state.lock();
            state.finished_early.insert(self.index);
            while state.finished_early.remove(&state.finished) {
                state.finished += 1;
            }
            self.sequencer.changed[state.finished as usize % CONDVARS].notify_all();
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
