// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs a benchmark's guest half, and answers its questions.
//!
//! That half prints lines of JSON: questions, whose answers come on its standard input, and last
//! its result. So it can have a native peer run between two of its own runs, and can read what it
//! costs from the outside.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use nvme_csd_harness::{checkout, counters, sample};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Benchmark, native, ssds};

#[derive(Serialize, Deserialize)]
enum Line {
    CpuTimes,
    Native(native::Peer, native::Input),
    Result(Value),
}

/// Processor seconds of the host, in all threads.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CpuTimes {
    /// All that the guest does, and QEMU's own work for it.
    pub qemu: f64,
    /// The devices and the SSDs.
    pub emulator: f64,
}

/// Boots a guest that has the sample, with further `qemu/run` options, and runs a benchmark's guest half.
pub fn measure_in_guest<T: DeserializeOwned>(benchmark: &Benchmark, options: &[&str]) -> Result<T> {
    let sample = sample::rig_option()?;
    let mut rig = checkout::self_in_guest([options, ssds::rig_options(), &[&sample]].concat())?;
    rig.args(["--in-guest", benchmark.name]);
    let mut rig = rig.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut answers, lines) = (rig.stdin.take().zip(rig.stdout.take())).context("no pipes")?;
    let mut result = None;
    for line in BufReader::new(lines).lines() {
        let answer = match serde_json::from_str(&line?)? {
            Line::CpuTimes => serde_json::to_string(&CpuTimes::below(rig.id())?)?,
            Line::Native(peer, input) => peer.seconds(input)?.to_string(),
            Line::Result(value) => {
                result = Some(value);
                continue;
            }
        };
        answers.write_all(format!("{answer}\n").as_bytes())?;
    }
    ensure!(rig.wait()?.success(), "the guest's half failed");
    Ok(serde_json::from_value(result.context("no result")?)?)
}

/// In the guest: runs a benchmark's half, and gives the host its result.
pub fn report(benchmark: &Benchmark) -> Result<()> {
    counters::pin("csdctl dd env grep time")?;
    say(&Line::Result((benchmark.in_guest)()?))
}

/// In the guest: has the host run `peer`, and gives its time in seconds.
pub fn time_natively(peer: native::Peer, input: native::Input) -> Result<f64> {
    ask(&Line::Native(peer, input))
}

/// In the guest: does some work, and gives its result and what it cost the host.
pub fn cost_of<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, CpuTimes)> {
    let before: CpuTimes = ask(&Line::CpuTimes)?;
    let result = work()?;
    let after: CpuTimes = ask(&Line::CpuTimes)?;
    let (qemu, emulator) = (after.qemu - before.qemu, after.emulator - before.emulator);
    Ok((result, CpuTimes { qemu, emulator }))
}

fn say(line: &Line) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(line)?)?)
}

fn ask<T: DeserializeOwned>(question: &Line) -> Result<T> {
    say(question)?;
    let answer = io::stdin().lines().next().context("no answer")??;
    Ok(serde_json::from_str(&answer)?)
}

impl CpuTimes {
    fn below(runner: u32) -> Result<Self> {
        Ok(Self {
            qemu: seconds_of(runner, "qemu-system")?,
            emulator: seconds_of(runner, "nvme-csd-emul")?,
        })
    }
}

/// Adds up the processes from `pid` down whose names start with `name`.
fn seconds_of(pid: u32, name: &str) -> Result<f64> {
    if fs::read_to_string(format!("/proc/{pid}/comm"))?.starts_with(name) {
        let time = clock_getcpuclockid(Pid::from_raw(pid.try_into()?))?.now()?;
        return Ok(time.tv_sec() as f64 + time.tv_nsec() as f64 / 1e9);
    }
    let mut seconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        for child in fs::read_to_string(thread?.path().join("children"))?.split_whitespace() {
            seconds += seconds_of(child.parse()?, name)?;
        }
    }
    Ok(seconds)
}
