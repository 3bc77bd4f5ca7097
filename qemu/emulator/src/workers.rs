// SPDX-License-Identifier: MIT OR Apache-2.0

//! A pool of threads that take jobs in order of arrival.

use std::sync::{Arc, Mutex, mpsc};
use std::{io, thread};

use crate::sync::lock;

type Job = Box<dyn FnOnce() + Send>;

/// A handle to a pool. The threads end when the last handle has gone and the jobs are done.
#[derive(Clone)]
pub(crate) struct Workers(mpsc::Sender<Job>);

impl Workers {
    pub(crate) fn spawn(name: &str, count: usize) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel::<Job>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..count {
            let receiver = Arc::clone(&receiver);
            let next = move || lock(&receiver).recv();
            thread::Builder::new().name(name.into()).spawn(move || {
                while let Ok(job) = next() {
                    job();
                }
            })?;
        }
        Ok(Self(sender))
    }

    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        // Sending fails only in a pool of no threads, which is never given a job.
        let _ = self.0.send(Box::new(job));
    }
}
