// SPDX-License-Identifier: MIT OR Apache-2.0
//! One client of the soak, and the faults that befall a single job.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::stderr;

use super::Shared;
use crate::support::csdctl::expect_gunzip;
use crate::support::data::{names, random};
use crate::support::workload::Kind::{Compress, Copy, Decode, Decompress, Encode, Hash};
use crate::support::workload::{Input, Kind};

/// A filesystem that no output fits into.
pub const FULL: &str = "/tmp/full";
/// All but the last write a file.
const KINDS: [Kind; 8] = [
    Compress, Compress, Decompress, Decompress, Encode, Decode, Copy, Hash,
];

pub struct Client<'a> {
    rng: Rng,
    inputs: &'a [Input],
    shared: &'a Shared,
    out: String,
    /// That of the last job, which says when the next is likely to be half done.
    duration: Duration,
    hazard_at_start: u64,
}

impl<'a> Client<'a> {
    pub fn new(number: u64, rng: Rng, inputs: &'a [Input], shared: &'a Shared) -> Result<Self> {
        let out = format!("/mnt/dst/{number}");
        fs::create_dir(&out)?;
        Ok(Self {
            rng,
            inputs,
            shared,
            out,
            duration: Duration::from_millis(500),
            hazard_at_start: 0,
        })
    }

    pub fn run(mut self) -> Result<()> {
        while !self.shared.finished.load(SeqCst) {
            let input = &self.inputs[[0, 0, 0, 0, 1, 1, 1, 2][self.rng.usize(..8)]];
            let (kind, writer) = (KINDS[self.rng.usize(..8)], KINDS[self.rng.usize(..7)]);
            let moment = self.duration.mul_f64(self.rng.f64());
            self.hazard_at_start = self.shared.hazard.load(SeqCst);
            let outcome = match self.rng.u8(..24) {
                0 => self.interrupted(input, kind, Signal::SIGINT, moment),
                1 => self.interrupted(input, kind, Signal::SIGKILL, moment),
                2 => self.without_room(input, writer),
                3 => self.on_a_growing_source(moment),
                choice => self.ordinary(input, kind, choice < 8),
            };
            self.shared.count(format!("jobs {}", outcome?));
            self.shared.jobs.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    /// Whether a media error or a failed allocation can have struck this job.
    fn is_excused(&self) -> bool {
        self.hazard_at_start % 2 == 1 || self.hazard_at_start != self.shared.hazard.load(SeqCst)
    }

    fn ordinary(&mut self, input: &Input, kind: Kind, require: bool) -> Result<String> {
        const UNMET: &str = "the required path is not available";
        let start = Instant::now();
        let options = &["--require=device"][..require.into()];
        let job = input.run(kind, &self.out, options)?;
        self.duration = start.elapsed();
        if require && stderr(&job.output).contains(UNMET) {
            job.expect_failed(UNMET)?;
            return Ok("failed rather than leave the device".into());
        } else if !job.output.status.success() && self.is_excused() {
            job.expect_failed("csdctl: ")?;
            return Ok("failed of a media error or for want of memory".into());
        }
        let report = job.expect_done()?;
        ensure!(!require || report.path != "cpu", "{}", job.describe());
        if report.retries > 0 {
            self.shared.count("of the jobs done redid some work");
        }
        Ok(format!("done by the {} path", report.path))
    }

    fn interrupted(
        &self,
        input: &Input,
        kind: Kind,
        signal: Signal,
        at: Duration,
    ) -> Result<String> {
        let job = input.start(kind, &self.out, &[])?;
        thread::sleep(at);
        job.signal(signal)?;
        let job = job.wait()?;
        job.expect_whole_or_absent()?;
        Ok(match job.output.status.code() {
            None => format!("ended by {signal}"),
            Some(_) => "ended before their signal".into(),
        })
    }

    fn without_room(&self, input: &Input, kind: Kind) -> Result<String> {
        let job = input.run(kind, FULL, &[])?;
        job.expect_failed(if self.is_excused() {
            ""
        } else {
            "No space left"
        })?;
        Ok("failed for want of space".into())
    }

    /// The job fails, or gives the file as it was before or after.
    fn on_a_growing_source(&self, at: Duration) -> Result<String> {
        let (src, dst) = (format!("{}.source", self.out), format!("{}/out", self.out));
        let data = random(50_000);
        let before = &data[..data.len() - 1];
        let mut file = File::create(&src)?;
        file.write_all(before)?;
        let mut compress = cmd!("csdctl", "compress", src, &dst);
        let job = compress.stderr(Stdio::piped()).spawn()?;
        thread::sleep(at);
        file.write_all(&data[before.len()..])?;
        let output = job.wait_with_output()?;
        if output.status.success() {
            expect_gunzip(&dst, before).or_else(|_| expect_gunzip(&dst, &data))?;
            fs::remove_file(dst)?;
            return Ok("missed the change of their source".into());
        }
        let explained = stderr(&output).contains("changed while") || self.is_excused();
        ensure!(explained && names(&self.out)?.is_empty(), "{output:?}");
        Ok("reported the change of their source".into())
    }
}
