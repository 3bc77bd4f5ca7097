// SPDX-License-Identifier: MIT OR Apache-2.0
//! Leaving no temporary file behind when a signal ends the process.

use std::{fs, process, thread};

use nix::sys::signal::{SigSet, Signal, raise};
use nvme_csd::job;

const STOPS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];

/// The process must have no other thread yet, or that one could take the signals.
pub fn tidy_up_when_stopped() {
    let ignored = ignored().unwrap_or(0);
    let is_heeded = |&signal: &Signal| ignored >> (signal as u32 - 1) & 1 == 0;
    let stops: SigSet = STOPS.into_iter().filter(is_heeded).collect();
    let _ = stops.thread_block();
    let watcher = thread::Builder::new().spawn(move || {
        if let Ok(signal) = stops.wait() {
            job::abandon_all();
            // A shell stops its loop only for a child that died of the signal.
            let _ = stops.thread_unblock().and_then(|()| raise(signal));
            process::exit(128 + signal as i32);
        }
    });
    if watcher.is_err() {
        let _ = stops.thread_unblock();
    }
}

/// A bit for each signal that the parent had this process ignore, as `nohup` does.
fn ignored() -> Option<u128> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}
