// SPDX-License-Identifier: MIT OR Apache-2.0
//! One run of a command in the guest, and all that it cost.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::counters::{self, Counters};
use nvme_csd_harness::{cmd, sample};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::guest::{self, CpuTimes};

#[derive(Serialize, Deserialize)]
pub struct Trial {
    /// From the start of the process to its exit.
    pub seconds: f64,
    pub cpu: CpuTimes,
    pub counters: Counters,
    pub context_switches: u64,
}

impl Trial {
    /// Runs `command` with the caches dropped, apart from what [`counters::pin`] keeps.
    pub fn of(command: &mut Command) -> Result<Self> {
        let (((seconds, context_switches), cpu), counters) = counters::during(|| {
            // This brings back the names on its path.
            cmd!(command.get_program()).arg("--version").succeed()?;
            guest::cost_of(|| {
                let (switches, start) = (context_switches()?, Instant::now());
                command.succeed()?;
                let seconds = start.elapsed().as_secs_f64();
                Ok((seconds, context_switches()? - switches))
            })
        })?;
        Ok(Self {
            seconds,
            cpu,
            counters,
            context_switches,
        })
    }
}

/// MB/s of runs over the sample.
pub fn speed<T>(runs: impl IntoIterator<Item = T>, seconds: impl Fn(T) -> f64) -> Figure {
    speed_on(sample::BYTES, runs, seconds)
}

/// MB/s of runs over that many bytes.
pub fn speed_on<T>(
    bytes: u64,
    runs: impl IntoIterator<Item = T>,
    seconds: impl Fn(T) -> f64,
) -> Figure {
    Figure::of(runs, |run| bytes as f64 / 1e6 / seconds(run))
}

fn context_switches() -> Result<u64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let count = stat.lines().find_map(|line| line.strip_prefix("ctxt "));
    Ok(count.context("/proc/stat has no ctxt")?.parse()?)
}
