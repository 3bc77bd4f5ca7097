// SPDX-License-Identifier: MIT OR Apache-2.0
//! Chooses tests, runs them rig by rig, and reports.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use nvme_csd_harness::tally::Tally;
use nvme_csd_harness::{checkout, sample};

use crate::executor::{self, Verdict};
use crate::guest::Guest;
use crate::registry::{self, Test};
use crate::rigs::{HOST, LEAKS, LTS, Rig};

pub type Schedule = Vec<(&'static Rig, Vec<&'static Test>)>;

/// The tests that match, grouped by rig.
pub fn schedule(filters: &[String]) -> Result<Schedule> {
    let mut schedule = Schedule::new();
    for test in registry::all() {
        for rig in test.rigs {
            if filters.is_empty()
                || filters
                    .iter()
                    .any(|filter| test.label(rig).contains(filter))
            {
                match schedule.iter_mut().find(|(known, _)| *known == rig) {
                    Some((_, tests)) => tests.push(test),
                    None => schedule.push((rig, vec![test])),
                }
            }
        }
    }
    ensure!(!schedule.is_empty(), "no test matches: see --list");
    Ok(schedule)
}

pub fn move_to_the_debug_kernel(schedule: &mut Schedule) {
    let can_move = |rig: &Rig| *rig != HOST && rig.kernel != LTS.kernel;
    for (rig, _) in schedule.iter_mut().filter(|(rig, _)| can_move(rig)) {
        *rig = Box::leak(Box::new(Rig {
            kernel: "debug",
            ..**rig
        }));
    }
}

/// Runs up to `jobs` rigs at once. A test uses at most about one processor, and many wait for timers.
pub fn run(schedule: &Schedule, build: bool, jobs: usize) -> Result<Tally> {
    if build {
        let kernels: BTreeSet<_> = schedule.iter().map(|(rig, _)| rig.kernel).collect();
        kernels.into_iter().try_for_each(checkout::build)?;
        sample::on_host()?;
    }
    // The longest are at the end, where they are taken first.
    let mut queue: Vec<_> = schedule.iter().collect();
    queue.sort_by_key(|(rig, tests)| tests.len() * slowness(rig));
    let queue = Mutex::new(queue);
    let next = || queue.lock().unwrap().pop();

    let worker = || {
        let mut results = Results::default();
        while let Some((rig, tests)) = next() {
            if **rig == HOST {
                for test in tests {
                    results.time(test.label(rig), || executor::run(test.name()));
                }
            } else {
                run_in_guest(rig, tests, &mut results);
            }
        }
        results
    };
    let mut results = Results::default();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(worker)).collect();
        for worker in workers {
            let part = worker.join().unwrap();
            results.tally += part.tally;
            results.failures.extend(part.failures);
        }
    });
    for label in &results.failures {
        println!("failed: {label}");
    }
    println!("test result: {}", results.tally);
    Ok(results.tally)
}

/// Roughly how long one of a rig's tests takes, in those of the standard rig.
fn slowness(rig: &Rig) -> usize {
    if rig.options.starts_with(LEAKS.options) {
        20
    } else if rig.kernel == "debug" || *rig == HOST {
        3
    } else {
        1
    }
}

/// A test that takes the guest down fails alone: the rest get a new one.
fn run_in_guest(rig: &Rig, mut tests: &[&Test], results: &mut Results) {
    'boot: while !tests.is_empty() {
        println!("booting the {} rig", rig.name);
        let mut guest = match Guest::boot(rig) {
            Ok(guest) => guest,
            Err(error) => {
                for test in tests {
                    results.record(
                        test.label(rig),
                        Verdict::Failed(format!("{error:#}")),
                        "not run",
                    );
                }
                return;
            }
        };
        while let Some(test) = tests.split_off_first() {
            if !results.time(test.label(rig), || guest.run(test.name())) {
                continue 'boot;
            }
        }
        if let Err(error) = guest.shut_down() {
            results.record(
                rig.name.into(),
                Verdict::Failed(format!("{error:#}")),
                "at the end",
            );
        }
    }
}

#[derive(Default)]
struct Results {
    tally: Tally,
    failures: Vec<String>,
}

impl Results {
    /// Runs a test and records it. Returns whether it came to a verdict.
    fn time(&mut self, label: String, test: impl FnOnce() -> Result<Verdict>) -> bool {
        let start = Instant::now();
        let outcome = test();
        let decided = outcome.is_ok();
        let verdict = outcome.unwrap_or_else(|error| Verdict::Failed(format!("{error:#}")));
        self.record(
            label,
            verdict,
            &format!("{:.1} s", start.elapsed().as_secs_f64()),
        );
        decided
    }

    fn record(&mut self, label: String, verdict: Verdict, note: &str) {
        match verdict {
            Verdict::Passed => {
                println!("ok      {label} ({note})");
                self.tally.passed += 1;
            }
            Verdict::Skipped(reason) => {
                println!("skipped {label}: {reason}");
                self.tally.skipped += 1;
            }
            Verdict::Failed(output) => {
                println!(
                    "FAILED  {label} ({note})\n        {}",
                    output.replace('\n', "\n        ")
                );
                self.tally.failed += 1;
                self.failures.push(label);
            }
        }
    }
}
