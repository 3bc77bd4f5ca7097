// SPDX-License-Identifier: MIT OR Apache-2.0
//! `make bench`: measures, and prints one table.

mod compress;
mod erasure;
mod kernel_api;
mod table;

use std::env;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, sample};
use serde::de::DeserializeOwned;

use crate::table::Row;

/// Every figure that varies is the median of this many runs.
const RUNS: usize = 5;

/// Some rows of the table.
struct Benchmark {
    name: &'static str,
    /// Runs on the host. It gets the guest's measurements from [`measure_in_guest`].
    rows: fn() -> Result<Vec<Row>>,
    /// Runs in the guest.
    in_guest: fn() -> Result<serde_json::Value>,
}

const BENCHMARKS: &[Benchmark] = &[
    compress::BENCHMARK,
    erasure::BENCHMARK,
    kernel_api::BENCHMARK,
];

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [flag, name] = &arguments[..]
        && flag == "--in-guest"
    {
        println!("{}", (find(name)?.in_guest)()?);
        return Ok(());
    }

    let mut chosen = arguments
        .iter()
        .map(|name| find(name))
        .collect::<Result<Vec<_>>>()?;
    if chosen.is_empty() {
        chosen.extend(BENCHMARKS);
    }
    checkout::build("stock")?;
    let mut rows = Vec::new();
    for benchmark in chosen {
        eprintln!("bench: {}", benchmark.name);
        rows.extend((benchmark.rows)()?);
    }
    println!(
        "The device and the SSDs are emulated, on this machine's processors. Medians of {RUNS} runs.\n"
    );
    print!("{}", table::render(&rows));
    Ok(())
}

fn find(name: &str) -> Result<&'static Benchmark> {
    BENCHMARKS
        .iter()
        .find(|benchmark| benchmark.name == name)
        .with_context(|| format!("no benchmark is named {name}"))
}

/// Boots a guest that has the sample, with further `qemu/run` options, and runs a benchmark's guest half.
fn measure_in_guest<T: DeserializeOwned>(benchmark: &Benchmark, options: &[&str]) -> Result<T> {
    let sample = sample::rig_option()?;
    let output = checkout::self_in_guest([options, &[&sample]].concat())?
        .args(["--in-guest", benchmark.name])
        .show()?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
