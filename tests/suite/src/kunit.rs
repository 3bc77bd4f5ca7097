// SPDX-License-Identifier: MIT OR Apache-2.0
//! The suites in tests/kunit, which run when their modules load.

use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Result, ensure};
use nvme_csd_harness::checkout;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::tally::Tally;

/// The SSDs with no filesystem that tests/kunit/api/rig.c opens.
const RAW_DISKS: usize = 5;

/// With `KUNIT=PATTERN` in the environment, runs only what tests/kunit/run picks by that pattern.
pub fn run() -> Result<Tally> {
    let pattern = env::var("KUNIT").unwrap_or_default();
    checkout::build("debug")?;
    let output = checkout::rig()
        .args(["--kernel=debug", "--kernel-arg=kmemleak=on", "--no-module"])
        // With kmemleak on, the boot alone can take minutes on a busy host.
        .arg("--silence=600")
        // The scan for leaks takes time in proportion.
        .arg("--memory=1G")
        .args((0..RAW_DISKS).map(|n| format!("--disk=raw{n},fs=none")))
        .arg("--program")
        .arg(checkout::path("tests/kunit/run"))
        .args(["--", "run", &pattern])
        .stderr(Stdio::inherit())
        .attempt()?;
    let ktap = String::from_utf8_lossy(&output.stdout);
    print!("{ktap}");

    let mut tally = count_results(&ktap);
    let ran = tally.passed + tally.failed + tally.skipped;
    // Rust's KUnit macros compile to nothing, silently, if the kernel's configuration is wrong.
    let written = count_cases(&checkout::path("tests/kunit"))?;
    ensure!(ran > 0, "no KUnit case ran");
    if pattern.is_empty() && ran < written {
        println!("FAILED: tests/kunit has {written} cases, but only {ran} ran");
        tally.failed += written - ran;
    }
    if !output.status.success() {
        println!("FAILED: the guest ended badly ({})", output.status);
        tally.failed += 1;
    }
    Ok(tally)
}

/// Counts cases, which KTAP indents once. A case's parameters are indented twice, and a suite not at all.
fn count_results(ktap: &str) -> Tally {
    let mut tally = Tally::default();
    for line in ktap.lines().filter_map(|line| line.strip_prefix("    ")) {
        if line.starts_with("not ok ") {
            tally.failed += 1;
        } else if line.starts_with("ok ") && line.contains(" # SKIP") {
            tally.skipped += 1;
        } else if line.starts_with("ok ") {
            tally.passed += 1;
        }
    }
    tally
}

fn count_cases(path: &Path) -> Result<usize> {
    if path.is_dir() {
        return fs::read_dir(path)?
            .map(|entry| count_cases(&entry?.path()))
            .sum();
    }
    if path
        .extension()
        .is_none_or(|extension| extension != "rs" && extension != "c")
    {
        return Ok(0);
    }
    let source = fs::read_to_string(path)?;
    let lines = source.lines().map(str::trim_start);
    Ok(lines
        .filter(|line| line.starts_with("#[test]") || line.starts_with("KUNIT_CASE"))
        .count())
}

#[cfg(test)]
mod tests {
    use nvme_csd_harness::tally::Tally;

    use super::count_results;

    #[test]
    fn only_cases_are_counted_and_a_skip_is_no_pass() {
        let ktap = [
            "KTAP version 1",
            "1..1",
            "    # Subtest: arena",
            "    1..3",
            "        ok 1 first parameter",
            "        not ok 2 second parameter",
            "    not ok 1 splits",
            "    ok 2 merges",
            "    ok 3 peers # SKIP no device",
            "not ok 1 arena",
        ];
        assert_eq!(
            count_results(&ktap.join("\n")),
            Tally {
                passed: 1,
                failed: 1,
                skipped: 1
            }
        );
    }
}
