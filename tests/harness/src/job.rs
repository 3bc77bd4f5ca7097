// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running one `csdctl` job, in the guest.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::cmd;
use crate::command::{Run, stderr};

const USAGE_FILE: &str = "/run/job-usage";

/// A line of `csdctl --json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// The source's path.
    pub src: String,
    /// Bytes read.
    pub bytes_in: u64,
    /// Bytes written.
    pub bytes_out: u64,
    /// The job's duration.
    pub seconds: f64,
    /// `p2p`, `host-memory` or `cpu`.
    pub path: String,
    /// `module`, `passthrough` or `cpu`.
    pub backend: String,
    /// Why the path is not `p2p`.
    pub reason: Option<String>,
    /// How often work was redone.
    pub retries: u64,
    /// Whether it read a reflink of its source.
    pub snapshot: bool,
}

/// A job that succeeded.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// What it reported.
    pub report: Report,
    /// What it printed on standard error.
    pub notes: String,
    /// The process's duration, as seen from outside.
    pub elapsed_seconds: f64,
    /// The process's peak resident size.
    pub resident_bytes: u64,
}

/// Runs `csdctl ARGUMENTS --json SRC DST`, which must succeed.
pub fn run(arguments: &[&str], src: impl AsRef<Path>, dst: impl AsRef<Path>) -> Result<Job> {
    run_on_files(arguments, &[src.as_ref(), dst.as_ref()])
}

/// Runs `csdctl ARGUMENTS --json FILES`, which must be one job and succeed.
pub fn run_on_files(arguments: &[&str], files: &[impl AsRef<Path>]) -> Result<Job> {
    // A child of this process would start with this process's resident size as its peak.
    let mut command = cmd!("time", "--format=%e %M", "--output", USAGE_FILE, "csdctl");
    let output = command
        .args(arguments)
        .arg("--json")
        .args(files.iter().map(AsRef::as_ref))
        .succeed()?;
    let usage = fs::read_to_string(USAGE_FILE)?;
    let (seconds, kibibytes) = usage
        .trim()
        .split_once(' ')
        .context("parsing the output of time")?;
    Ok(Job {
        report: serde_json::from_slice(&output.stdout).context("parsing csdctl's report")?,
        notes: stderr(&output),
        elapsed_seconds: seconds.parse()?,
        resident_bytes: kibibytes.parse::<u64>()? << 10,
    })
}
