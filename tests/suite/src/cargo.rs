// SPDX-License-Identifier: MIT OR Apache-2.0
//! Suites that cargo builds and starts, and that close with `test result:` lines.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::tally::Tally;
use nvme_csd_harness::{checkout, cmd};

pub fn host_tests() -> Result<Tally> {
    follow(cmd!(
        "cargo",
        "test",
        "--release",
        "--workspace",
        "--no-fail-fast"
    ))
}

pub fn e2e_tests() -> Result<Tally> {
    follow(cmd!("cargo", "run", "--release", "--bin", "nvme-csd-e2e"))
}

/// Shows a command's output as it comes, and adds up its results.
fn follow(mut command: Command) -> Result<Tally> {
    command
        .current_dir(checkout::path(""))
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    let mut child = command.spawn().context("starting cargo")?;
    let mut tally = Tally::default();
    for line in BufReader::new(child.stdout.take().context("cargo has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        tally += result_line(&line).unwrap_or_default();
    }
    let status = child.wait()?;
    if !status.success() && tally.failed == 0 {
        println!("FAILED: {command:?} did not build, or crashed ({status})");
        tally.failed = 1;
    }
    ensure!(tally != Tally::default(), "{command:?} ran no test");
    Ok(tally)
}

fn result_line(line: &str) -> Option<Tally> {
    let words: Vec<&str> = line
        .strip_prefix("test result: ")?
        .split([' ', ';', ','])
        .collect();
    let count = |labels: &[&str]| {
        words
            .windows(2)
            .find(|pair| labels.contains(&pair[1]))
            .and_then(|pair| pair[0].parse().ok())
    };
    Some(Tally {
        passed: count(&["passed"])?,
        failed: count(&["failed"])?,
        skipped: count(&["ignored", "skipped"]).unwrap_or(0),
    })
}

#[cfg(test)]
mod tests {
    use nvme_csd_harness::cmd;
    use nvme_csd_harness::tally::Tally;

    use super::{follow, result_line};

    #[test]
    fn both_kinds_of_closing_line_are_read() {
        let tally = Tally {
            passed: 7,
            failed: 2,
            skipped: 1,
        };
        let libtest =
            "test result: FAILED. 7 passed; 2 failed; 1 ignored; 0 measured; 0 filtered out";
        assert_eq!(result_line(libtest), Some(tally));
        assert_eq!(result_line(&format!("test result: {tally}")), Some(tally));
    }

    #[test]
    fn a_command_that_dies_counts_as_a_failure() {
        assert_eq!(follow(cmd!("false")).unwrap().failed, 1);
    }

    #[test]
    fn a_command_that_runs_no_test_is_an_error() {
        assert!(follow(cmd!("true")).is_err());
    }
}
