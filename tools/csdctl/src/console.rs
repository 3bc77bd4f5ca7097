// SPDX-License-Identifier: MIT OR Apache-2.0
//! Standard output, standard error and the exit status. `println!` would panic on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use nvme_csd::job::Recorder;

#[derive(Default)]
pub struct Console {
    /// Every job that ends is told to this, for `csdctl stats`.
    pub jobs: Recorder,
    failed: bool,
    repairable: bool,
    stdout_broken: bool,
}

impl Console {
    /// Prints a line of output. The jobs go on if it cannot, and a reader that left is no failure.
    pub fn print(&mut self, line: impl Display) {
        self.print_bytes(line.to_string().as_bytes());
    }

    /// The same for a line that need not be UTF-8.
    pub fn print_bytes(&mut self, line: &[u8]) {
        if self.stdout_broken {
            return;
        }
        if let Err(cause) = io::stdout().write_all(&[line, b"\n"].concat()) {
            self.stdout_broken = true;
            if cause.kind() != io::ErrorKind::BrokenPipe {
                self.fail(format_args!("standard output: cannot write: {cause}"));
            }
        }
    }

    /// Says something on standard error, in one write so that parallel runs do not mix lines.
    pub fn note(&self, message: impl Display) {
        let _ = io::stderr().write_all(format!("csdctl: {message}\n").as_bytes());
    }

    /// Says something on standard error, and makes the exit status 1.
    pub fn fail(&mut self, message: impl Display) {
        self.note(message);
        self.failed = true;
    }

    /// Makes the exit status 3, unless something fails.
    pub fn found_repairable_damage(&mut self) {
        self.repairable = true;
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match (self.failed, self.repairable) {
            (true, _) => 1,
            (false, true) => 3,
            (false, false) => 0,
        })
    }
}
