// SPDX-License-Identifier: GPL-2.0

//! Keeps large runs from queueing in the device while there are small ones to be held up.
//!
//! A device starts programs in order of arrival. So the queue is moved here, where a small run can
//! pass it. With no small run about, nothing waits.

mod line;

use crate::failure::Outcome;
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{CondVar, Mutex},
    time::{msecs_to_jiffies, Instant, Monotonic},
};
use line::{Line, PATIENCE_MS};

/// The most that a small run's operands add up to: a record of 128 KiB, and room for its output.
const SMALL_BYTES: u64 = 256 << 10;

#[pin_data]
pub(crate) struct Pacing {
    start: Instant<Monotonic>,
    #[pin]
    line: Mutex<Line>,
    #[pin]
    moved: CondVar,
}

impl Pacing {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            start: Instant::now(),
            line <- new_mutex!(Line::default()),
            moved <- new_condvar!(),
        })
    }

    /// Calls `run`, for a program with operands of `bytes`, when it is its turn. It is for workers.
    pub(crate) fn pace<T>(&self, bytes: u64, run: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        if bytes <= SMALL_BYTES {
            let mark = self.line.lock().mark();
            let result = run()?;
            self.line.lock().end_small(mark, self.now());
            return Ok(result);
        }
        let mut line = self.line.lock();
        let ticket = line.join(self.now());
        while !line.try_start(ticket, self.now()) {
            let _ = self
                .moved
                .wait_interruptible_timeout(&mut line, msecs_to_jiffies(PATIENCE_MS / 4));
        }
        drop(line);
        let outcome = run();
        self.line.lock().end_large(self.now());
        self.moved.notify_all();
        outcome
    }

    fn now(&self) -> i64 {
        self.start.elapsed().as_millis()
    }
}
