// SPDX-License-Identifier: MIT OR Apache-2.0
//! Many jobs from eight clients at once, under every fault, with every output judged.
//!
//! The seed fixes each client's jobs and the order of the faults, but not the races among them.

mod chaos;
mod client;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{fs, process, thread};

use anyhow::{Result, ensure};
use fastrand::Rng;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd, sample};

use crate::support::csdctl::best_path;
use crate::support::faults::{Bench, unload_when_idle};
use crate::support::kmemleak;
use crate::support::machine::{self, wait_until};
use crate::support::workload::{Input, SEVERAL_UNITS};
use client::Client;

const CLIENTS: u64 = 8;
const TIMEOUT_MS: u32 = 1500;
const LENGTHS: [usize; 3] = [70_001, 700_001, SEVERAL_UNITS];

/// What the clients and the maker of faults know of each other.
#[derive(Default)]
struct Shared {
    jobs: AtomicU64,
    finished: AtomicBool,
    /// Odd while a fault is armed that may fail a job.
    hazard: AtomicU64,
    tally: Mutex<BTreeMap<String, u64>>,
}

impl Shared {
    fn count(&self, what: impl Into<String>) {
        *self.tally.lock().unwrap().entry(what.into()).or_default() += 1;
    }
}

/// Calls [`run`] in a guest with that kernel and two devices, or in this one.
pub fn main(jobs: u64, seed: u64, kernel: &str, build: bool) -> Result<ExitCode> {
    if machine::is_guest() {
        return run(jobs, seed).map(|()| ExitCode::SUCCESS);
    }
    if build {
        checkout::build(kernel)?;
    }
    let mut options = vec![
        format!("--kernel={kernel}"),
        "--devices=2".into(),
        sample::rig_option()?,
    ];
    if kernel == "debug" {
        options.push("--kernel-arg=kmemleak=on".into());
    }
    let mut guest = checkout::self_in_guest(options)?;
    guest.args([format!("--soak={jobs}"), format!("--seed={seed}")]);
    Ok(ExitCode::from(u8::from(!guest.status()?.success())))
}

/// In the guest: runs at least this many jobs, and goes on until every fault has struck.
pub fn run(jobs: u64, seed: u64) -> Result<()> {
    println!("seed {seed}");
    let inputs = LENGTHS.into_iter().map(Input::new);
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let _bench = Bench::with_timeout(TIMEOUT_MS)?;
    fs::create_dir(client::FULL)?;
    cmd!(
        "mount",
        "-t",
        "tmpfs",
        "-o",
        "size=4k",
        "full",
        client::FULL
    )
    .succeed()?;

    let (shared, mut seeds) = (&Shared::default(), Rng::with_seed(seed));
    // Threads that wait for a job that hangs cannot be joined.
    let or_exit = |outcome: Result<()>| {
        if let Err(error) = outcome {
            eprintln!("{error:#}\nafter {:#?}", shared.tally.lock().unwrap());
            process::exit(1);
        }
    };
    thread::scope(|scope| {
        let start = |number| {
            let (rng, inputs) = (seeds.fork(), &inputs);
            let client = move || Client::new(number, rng, inputs, shared)?.run();
            scope.spawn(move || or_exit(client()))
        };
        let clients: Vec<_> = (0..CLIENTS).map(start).collect();
        or_exit(chaos::run(seeds.fork(), shared, jobs));
        shared.finished.store(true, SeqCst);
        or_exit(wait_until("the last jobs end", || {
            Ok(clients.iter().all(|client| client.is_finished()))
        }));
    });
    cmd!("umount", "--lazy", client::FULL).succeed()?;

    let (tally, jobs) = (shared.tally.lock().unwrap(), shared.jobs.load(SeqCst));
    for (what, count) in tally.iter() {
        println!("{count:6}  {what}");
    }
    let on_device = tally
        .get(&format!("jobs done by the {} path", best_path()))
        .copied();
    ensure!(on_device > Some(jobs / 4), "too few jobs used a device");
    inputs.iter().try_for_each(Input::expect_intact)?;
    unload_when_idle()?;
    println!("{jobs} jobs: no wrong byte and no hang");
    if kmemleak::is_on()? {
        kmemleak::expect_no_leak()?;
        println!("kmemleak finds no leak");
    }
    Ok(())
}
