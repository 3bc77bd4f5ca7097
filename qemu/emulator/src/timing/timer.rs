// SPDX-License-Identifier: MIT OR Apache-2.0

//! A thread that does short jobs when they fall due.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Instant;
use std::{io, thread};

type Job = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped, and drops the jobs that are not yet due.
pub(super) struct Timer(Sender<(Instant, Job)>);

impl Timer {
    pub(super) fn spawn() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let builder = thread::Builder::new().name("timer".into());
        builder.spawn(move || serve(&receiver))?;
        Ok(Self(sender))
    }

    pub(super) fn at(&self, due: Instant, job: impl FnOnce() + Send + 'static) {
        // The thread outlives the sender.
        let _ = self.0.send((due, Box::new(job)));
    }
}

fn serve(jobs: &Receiver<(Instant, Job)>) {
    // The sequence number keeps jobs with the same due time distinct and in order.
    let mut waiting = BTreeMap::<(Instant, u64), Job>::new();
    for sequence in 0.. {
        while let Some(first) = waiting.first_entry()
            && first.key().0 <= Instant::now()
        {
            first.remove()();
        }
        let next = match waiting.keys().next() {
            Some((due, _)) => jobs.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => jobs.recv().map_err(RecvTimeoutError::from),
        };
        match next {
            Ok((due, job)) => drop(waiting.insert((due, sequence), job)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::{Duration, Instant};

    use super::Timer;

    #[test]
    fn a_job_waits_for_its_own_time_and_for_no_other_job() {
        let timer = Timer::spawn().unwrap();
        let (sender, done) = mpsc::channel();
        let soon = Instant::now() + Duration::from_millis(20);
        let tomorrow = soon + Duration::from_secs(86_400);
        for (name, due) in [("late", tomorrow), ("first", soon), ("second", soon)] {
            let sender = sender.clone();
            timer.at(due, move || sender.send((name, Instant::now())).unwrap());
        }
        for expected in ["first", "second"] {
            let (name, when) = done.recv_timeout(Duration::from_secs(300)).unwrap();
            assert_eq!(name, expected);
            assert!(when >= soon);
        }
    }
}
