// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job that runs beside a measurement, in the guest.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nvme_csd_harness::command::Run;

/// Long enough for a job to start and fill the device.
const HEAD_START: Duration = Duration::from_millis(500);

/// Runs `job`, which makes the file `output`, over and over until `measure` has returned. Gives
/// the measurement, and the seconds of each run of the job.
pub fn beside<T>(
    job: &mut Command,
    output: &str,
    measure: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<f64>)> {
    let is_over = AtomicBool::new(false);
    let repeat = || {
        let mut runs = Vec::new();
        while !is_over.load(Relaxed) {
            let start = Instant::now();
            job.stdin(Stdio::null()).succeed()?;
            runs.push(start.elapsed().as_secs_f64());
            fs::remove_file(output)?;
        }
        anyhow::Ok(runs)
    };
    thread::scope(|scope| {
        let runs = scope.spawn(repeat);
        thread::sleep(HEAD_START);
        let measured = measure();
        is_over.store(true, Relaxed);
        let runs = runs.join().map_err(|_| anyhow!("a thread panicked"))?;
        Ok((measured?, runs?))
    })
}
