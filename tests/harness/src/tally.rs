// SPDX-License-Identifier: MIT OR Apache-2.0
//! Counts of test results.

use std::fmt;
use std::ops::AddAssign;
use std::process::ExitCode;

/// How many tests ended each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Ran, and held.
    pub passed: usize,
    /// Did not hold, or should have run and did not.
    pub failed: usize,
    /// Lacked something optional.
    pub skipped: usize,
}

impl Tally {
    /// Success means that something passed and nothing failed.
    pub fn exit_code(self) -> ExitCode {
        if self.passed > 0 && self.failed == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        if self.skipped > 0 {
            write!(f, ", {} skipped", self.skipped)?;
        }
        Ok(())
    }
}
