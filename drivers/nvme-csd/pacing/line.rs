// SPDX-License-Identifier: GPL-2.0

//! Decides how many large runs may be in the device. Times are in milliseconds.
//!
//! The right number is that of its engines, which NVMe does not report. But each small run measures
//! it: one that finds n large runs ahead of it on e engines waits until n - e + 1 have ended.

/// The limit lapses this long after the last small run, and while no large one has ended for as
/// long, so that a stalled command holds nobody up.
pub(crate) const PATIENCE_MS: u32 = 1000;

/// With fewer, even a single engine would stand idle between two runs.
const MIN_DEPTH: u64 = 2;

/// The counts are of large runs, which start in the order of their tickets.
#[derive(Default)]
pub(crate) struct Line {
    joined: u64,
    started: u64,
    ended: u64,
    last_progress: i64,
    depth: Option<u64>,
    last_small: i64,
}

/// How things stood when a small run began.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    ahead: u64,
    ended: u64,
}

impl Line {
    /// Gives a large run its ticket.
    pub(crate) fn join(&mut self, now: i64) -> u64 {
        if self.joined == self.ended {
            self.last_progress = now;
        }
        self.joined += 1;
        self.joined - 1
    }

    /// Says whether it may go to the device. If so, [`Self::end_large`] has to follow.
    pub(crate) fn try_start(&mut self, ticket: u64, now: i64) -> bool {
        let may = self
            .limit(now)
            .is_none_or(|depth| ticket < self.ended + depth)
            || now - self.last_progress >= PATIENCE_MS.into();
        self.started += u64::from(may);
        may
    }

    pub(crate) fn end_large(&mut self, now: i64) {
        self.ended += 1;
        self.last_progress = now;
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark {
            ahead: self.started - self.ended,
            ended: self.ended,
        }
    }

    pub(crate) fn end_small(&mut self, mark: Mark, now: i64) {
        let limit = self.limit(now);
        self.depth = match self.ended - mark.ended {
            // It found a free engine, so there is at least one more.
            0 => limit.map(|depth| depth.max(mark.ahead + 1)),
            waited_for if waited_for <= mark.ahead => {
                Some(MIN_DEPTH.max(mark.ahead - waited_for + 1))
            }
            // It was slow by itself, which says nothing of the device.
            _ => return,
        };
        self.last_small = now;
    }

    fn limit(&self, now: i64) -> Option<u64> {
        self.depth
            .filter(|_| now - self.last_small < PATIENCE_MS.into())
    }
}
