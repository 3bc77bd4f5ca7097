// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which signals end the process, and leaving no temporary file behind when one does.

use std::sync::{Mutex, PoisonError};
use std::{process, thread};

use nix::sys::signal::{SigSet, Signal, raise};
use nvme_csd::job;

use crate::sys;

const STOPS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];

static LAST_ACT: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

/// Has `act` called if one of the signals ends the process.
pub fn before_stopping(act: impl FnOnce() + Send + 'static) {
    *LAST_ACT.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(act));
}

/// The process must have no other thread yet, or that one could take the signals.
pub fn tidy_up_when_stopped() {
    let stops: SigSet = STOPS
        .into_iter()
        .filter(|&it| !sys::was_ignored(it))
        .collect();
    let _ = stops.thread_block();
    let watcher = thread::Builder::new().spawn(move || {
        if let Ok(signal) = stops.wait() {
            job::abandon_all();
            if let Some(act) = LAST_ACT.lock().ok().and_then(|mut it| it.take()) {
                act();
            }
            // A shell stops its loop only for a child that died of the signal.
            let _ = stops.thread_unblock().and_then(|()| raise(signal));
            process::exit(128 + signal as i32);
        }
    });
    if watcher.is_err() {
        let _ = stops.thread_unblock();
    }
}

/// Has SIGPIPE end the process, as it does gzip. tar takes that for success if it has closed the pipe
/// itself, and takes any exit status but 0 for a failure.
pub fn end_when_the_reader_leaves() {
    if !sys::was_ignored(Signal::SIGPIPE) {
        sys::restore_sigpipe();
    }
}
