// SPDX-License-Identifier: MIT OR Apache-2.0

//! The threads that run programs.
//!
//! Runs start in order of arrival, and none is interrupted. So that a short run need not wait for a
//! long one to end, a device can have one more engine, which takes only short runs.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, thread};

use crate::sync::lock;

/// The most that the ranges of a short run add up to.
const SHORT_BYTES: usize = 256 << 10;

type Job = Box<dyn FnOnce() + Send>;

/// What a device has to run programs on.
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineCount {
    /// The number of engines that take any run. At least one, if there is a compute namespace.
    pub general: usize,
    /// Whether there is one more engine, which takes only short runs.
    pub short: bool,
}

/// A device's engines. Their threads end once this is dropped and the queued runs are done.
pub(crate) struct Engines(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<RunQueue>,
    general_wakeup: Condvar,
    short_wakeup: Condvar,
}

#[derive(Default)]
struct RunQueue {
    /// The runs that have not started, each with a flag that says whether it is short.
    waiting: VecDeque<(Job, bool)>,
    is_closed: bool,
}

impl Engines {
    pub(crate) fn spawn(count: EngineCount) -> io::Result<Self> {
        let engines = Self(Arc::default());
        for index in 0..count.general + usize::from(count.short) {
            let shared = Arc::clone(&engines.0);
            thread::Builder::new()
                .name("engine".into())
                .spawn(move || {
                    while let Some(job) = shared.next(index == count.general) {
                        job();
                    }
                })?;
        }
        Ok(engines)
    }

    /// Queues a run whose ranges add up to `bytes`.
    pub(crate) fn run(&self, bytes: usize, job: impl FnOnce() + Send + 'static) {
        let is_short = bytes <= SHORT_BYTES;
        lock(&self.0.queue)
            .waiting
            .push_back((Box::new(job), is_short));
        self.0.general_wakeup.notify_one();
        if is_short {
            self.0.short_wakeup.notify_one();
        }
    }
}

impl Shared {
    fn next(&self, only_short: bool) -> Option<Job> {
        let wakeup = if only_short {
            &self.short_wakeup
        } else {
            &self.general_wakeup
        };
        let mut queue = lock(&self.queue);
        loop {
            let suits = |&(_, is_short): &(Job, bool)| is_short || !only_short;
            if let Some(index) = queue.waiting.iter().position(suits) {
                return queue.waiting.remove(index).map(|(job, _)| job);
            }
            if queue.is_closed {
                return None;
            }
            queue = wakeup.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for Engines {
    fn drop(&mut self) {
        lock(&self.0.queue).is_closed = true;
        self.0.general_wakeup.notify_all();
        self.0.short_wakeup.notify_all();
    }
}
