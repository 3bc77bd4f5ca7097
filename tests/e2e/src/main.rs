// SPDX-License-Identifier: MIT OR Apache-2.0
//! End-to-end tests. On the host this program boots each rig, and has a copy of itself in the guest run that
//! rig's tests, each in a process of its own.

mod cases;
mod driver;
mod executor;
mod fuzzer;
mod guest;
mod registry;
mod rigs;
mod soak;
mod support;

use std::num::NonZero;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Runs the end-to-end tests.
#[derive(Parser)]
struct Options {
    /// Run only the tests whose RIG/MODULE::NAME contains one of these
    filters: Vec<String>,
    /// Name the tests instead of running them
    #[arg(long)]
    list: bool,
    /// Test what was last built
    #[arg(long)]
    no_build: bool,
    /// Run the tests that `make test` has no time for, and no others
    #[arg(long)]
    long: bool,
    /// Run the tests that need ZFS built, and no others
    #[arg(long, conflicts_with_all = ["long", "over_tcp", "on_debug"])]
    zfs: bool,
    /// Run the tests with the computational devices across the network
    #[arg(long)]
    over_tcp: bool,
    /// Give every rig but lts the debug kernel
    #[arg(long)]
    on_debug: bool,
    /// How many rigs run at once
    #[arg(short, long, default_value = "3")]
    jobs: NonZero<usize>,
    /// Run the soak instead, with at least this many jobs
    #[arg(long, value_name = "JOBS")]
    soak: Option<u64>,
    /// The kernel for the soak
    #[arg(long, default_value = "debug", value_parser = ["debug", "stock"], requires = "soak")]
    kernel: String,
    /// In a guest, make this many generated ioctl calls instead
    #[arg(long, value_name = "CALLS")]
    fuzz_ioctl: Option<u64>,
    /// The seed for either; random by default
    #[arg(long)]
    seed: Option<u64>,
    /// Be the guest's half
    #[arg(long, hide = true)]
    serve: bool,
    /// Be one test's process
    #[arg(long, hide = true)]
    case: Option<String>,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(name) = &options.case {
        return executor::run_here(name);
    }
    if let Some(jobs) = options.soak {
        let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
        return soak::main(jobs, seed, &options.kernel, !options.no_build);
    }
    if let Some(calls) = options.fuzz_ioctl {
        fuzzer::run(calls, options.seed.unwrap_or_else(|| fastrand::u64(..)))?;
        return Ok(ExitCode::SUCCESS);
    }
    if options.serve {
        guest::serve()?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut schedule = driver::schedule(&options.filters)?;
    registry::choose_zfs(&mut schedule, options.zfs)?;
    schedule = registry::long::choose(schedule, options.long)?;
    if options.over_tcp {
        schedule = registry::over_tcp::convert(schedule)?;
    }
    if options.on_debug {
        driver::move_to_the_debug_kernel(&mut schedule);
    }
    if options.list {
        for (rig, tests) in &schedule {
            tests
                .iter()
                .for_each(|test| println!("{}", test.label(rig)));
        }
        return Ok(ExitCode::SUCCESS);
    }
    Ok(driver::run(&schedule, !options.no_build, options.jobs.get())?.exit_code())
}
