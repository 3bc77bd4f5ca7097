// SPDX-License-Identifier: MIT OR Apache-2.0
//! `make test`: runs the host, KUnit and end-to-end tests, and ends with one line that counts them all.

mod cargo;
mod kunit;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use nvme_csd_harness::tally::Tally;

type Suite = fn() -> Result<Tally>;

const SUITES: [(&str, Suite); 3] = [
    ("host", cargo::host_tests),
    ("kunit", kunit::run),
    ("e2e", cargo::e2e_tests),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = env::args().skip(1).collect();
    if let Some(unknown) = wanted
        .iter()
        .find(|word| SUITES.iter().all(|(name, _)| name != word))
    {
        eprintln!("unknown suite '{unknown}': choose among host, kunit and e2e");
        return ExitCode::from(2);
    }

    let mut results = Vec::new();
    for (name, suite) in SUITES {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n== {name} tests");
            let tally = suite().unwrap_or_else(|error| {
                println!("FAILED: {error:#}");
                Tally {
                    failed: 1,
                    ..Tally::default()
                }
            });
            results.push((name, tally));
        }
    }

    println!();
    let mut total = Tally::default();
    for (name, tally) in results {
        println!("== {name} tests: {tally}");
        total += tally;
    }
    println!("{total}");
    total.exit_code()
}
