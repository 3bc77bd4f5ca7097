// SPDX-License-Identifier: MIT OR Apache-2.0
//! A seeded fuzzer for the ioctls, run in the guest by a user without privileges.
//!
//! Each thread alternates between an open file of its own, where it predicts every byte ([`model`]),
//! and one that all share, where anything goes ([`wild`]). Meanwhile root closes the shared file
//! under them and resets the controller. The seed fixes each thread's choices, but not the races.

mod model;
mod tally;
mod wild;

use std::fs;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use fastrand::Rng;

use crate::support::loaded::count_in_device;
use crate::support::machine::{Controller, wait_until};
use crate::support::raw::Node;
use crate::support::user::{self, ALICE, as_user};
use model::Model;
use tally::Tally;
use wild::Shared;

const THREADS: u64 = 4;
const CALLS_PER_CLOSE: u64 = 500;
const MOST_CALLS_PER_RESET: u64 = 5000;

/// Makes at least this many calls, and prints what came of them.
pub fn run(calls: u64, seed: u64) -> Result<()> {
    println!("seed {seed}");
    let _admitted = user::admit()?;
    let tally = &Tally::default();
    let shared = Shared::new()?;
    let models = (0..THREADS).map(Model::new).collect::<Result<Vec<_>>>()?;

    let outcome = thread::scope(|scope| {
        let (shared, mut seeds) = (&shared, Rng::with_seed(seed));
        let start = |mut model: Model| {
            let mut rng = seeds.fork();
            let work = move || {
                while tally.calls() < calls {
                    match rng.u8(..4) {
                        0 => model.step(&mut rng, tally)?,
                        _ => shared.step(&mut rng, tally)?,
                    }
                }
                Ok(())
            };
            scope.spawn(|| as_user(ALICE, work))
        };
        let threads: Vec<_> = models.into_iter().map(start).collect();
        let running = || !threads.iter().all(ScopedJoinHandle::is_finished);
        disturb(shared, tally, MOST_CALLS_PER_RESET.min(calls / 3), running)?;
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
    });
    print!("{tally}");
    outcome?;

    shared.finish()?;
    let node = Node::open()?;
    node.wait_until_memory_is_free()?;
    wait_until("no program is left", || Ok(count_in_device()? == 0))?;
    ensure!(node.info()?.resets > 0, "no reset was noticed");
    tally.check_depth()
}

fn disturb(
    shared: &Shared,
    tally: &Tally,
    calls_per_reset: u64,
    running: impl Fn() -> bool,
) -> Result<()> {
    let reset = Controller::csd()?.sysfs().join("reset_controller");
    let (mut next_close, mut next_reset) = (CALLS_PER_CLOSE, calls_per_reset);
    while running() {
        thread::sleep(Duration::from_millis(20));
        if tally.calls() >= next_close {
            shared.reopen()?;
            tally.note("races", "close");
            next_close = tally.calls() + CALLS_PER_CLOSE;
        }
        if tally.calls() >= next_reset {
            fs::write(&reset, "1")?;
            tally.note("races", "reset");
            next_reset = tally.calls() + calls_per_reset;
        }
    }
    Ok(())
}
