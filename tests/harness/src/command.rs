// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running programs, with errors that show the command and what it said.

use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// A [`Command`] from a program and its arguments, which may be of mixed types.
#[macro_export]
macro_rules! cmd {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        #[allow(unused_mut)]
        let mut command = ::std::process::Command::new($program);
        $(command.arg($argument);)*
        command
    }};
}

/// Ways to run a command to its end.
pub trait Run {
    /// Collects the output, whatever the status.
    fn attempt(&mut self) -> Result<Output>;

    /// Collects the output of a command that must succeed.
    fn succeed(&mut self) -> Result<Output>;

    /// Runs a command that must succeed, and lets the user see its errors and progress.
    fn show(&mut self) -> Result<Output>;

    /// The output of a command that must succeed and print no warning.
    fn bytes(&mut self) -> Result<Vec<u8>>;

    /// [`Run::bytes`] as text.
    fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8(self.bytes()?)?)
    }

    /// [`Run::bytes`] as JSON.
    fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let text = self.text()?;
        serde_json::from_str(&text).with_context(|| format!("parsing {text}"))
    }
}

impl Run for Command {
    fn attempt(&mut self) -> Result<Output> {
        self.output().with_context(|| format!("starting {self:?}"))
    }

    fn succeed(&mut self) -> Result<Output> {
        let output = self.attempt()?;
        ensure!(
            output.status.success(),
            "{self:?} failed ({}) {}",
            output.status,
            stderr(&output)
        );
        Ok(output)
    }

    fn show(&mut self) -> Result<Output> {
        self.stderr(Stdio::inherit()).succeed()
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let output = self.succeed()?;
        ensure!(
            stderr(&output).lines().all(is_note_of_a_fabric),
            "{self:?} warned: {}",
            stderr(&output)
        );
        Ok(output.stdout)
    }
}

/// Every job on a remote device has this note, so it is no warning.
fn is_note_of_a_fabric(line: &str) -> bool {
    line.contains(" took the host-memory path: ") && line.ends_with("on a fabric, not on PCIe")
}

/// What a command printed on standard error.
pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
