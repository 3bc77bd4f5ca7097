// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs one test in a process of its own, so that it can leave nothing open or half-borrowed for the next.

use std::env;
use std::io::{self, Read};
use std::process::{self, Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::registry;

const SKIPPED: i32 = 77;

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Passed,
    /// With what the test printed.
    Failed(String),
    /// With the reason.
    Skipped(String),
}

/// Ends the calling test as skipped.
pub fn skip(reason: &str) -> ! {
    println!("{reason}");
    process::exit(SKIPPED)
}

/// Runs a test in a child process.
pub fn run(name: &str) -> Result<Verdict> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = Command::new(env::current_exe()?)
        .args(["--case", name])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let mut output = Vec::new();
    reader.read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output).trim().to_owned();
    let status = child.wait()?;
    Ok(match status.code() {
        Some(0) => Verdict::Passed,
        Some(SKIPPED) => Verdict::Skipped(output),
        Some(_) => Verdict::Failed(output),
        None => Verdict::Failed(format!("{output}\n{status}")),
    })
}

/// The child's side of [`run`].
pub fn run_here(name: &str) -> Result<ExitCode> {
    let test = registry::all()
        .find(|test| test.name() == name)
        .context("no such test")?;
    (test.body)()?;
    Ok(ExitCode::SUCCESS)
}
