// SPDX-License-Identifier: MIT OR Apache-2.0
//! `make test`: runs the host, KUnit and end-to-end tests, and ends with one line that counts them all.

mod cargo;
mod kunit;

use std::process::ExitCode;
use std::{env, thread};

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

    let run = |(name, suite): (&'static str, Suite)| {
        let is_wanted = wanted.is_empty() || wanted.iter().any(|word| word == name);
        let tally = is_wanted.then(suite)?.unwrap_or_else(|error| {
            println!("FAILED: the {name} tests: {error:#}");
            Tally {
                failed: 1,
                ..Tally::default()
            }
        });
        Some((name, tally))
    };
    // KUnit's one guest cannot use a second core, and prints nothing until it ends.
    let [host, kunit, e2e] = SUITES;
    let results = thread::scope(|scope| {
        let kunit = scope.spawn(move || run(kunit));
        let (host, e2e) = (run(host), run(e2e));
        [host, kunit.join().unwrap(), e2e]
    });

    println!();
    let mut total = Tally::default();
    for (name, tally) in results.into_iter().flatten() {
        println!("== {name} tests: {tally}");
        total += tally;
    }
    println!("{total}");
    total.exit_code()
}
