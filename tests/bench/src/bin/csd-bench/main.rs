// SPDX-License-Identifier: MIT OR Apache-2.0
//! `make bench`: measures, prints one table, and writes it as JSON and as a chart.

mod background;
mod chart;
mod compress;
mod copies;
mod cpu_path;
mod database;
mod dedupe;
mod ebpf;
mod erasure;
mod figure;
mod grep;
mod growth;
mod guest;
mod kernel_api;
mod latency;
mod mount;
mod native;
mod network;
mod offload;
mod passthrough;
mod scaling;
mod single_member;
mod ssds;
mod table;
mod trial;
mod zfs;

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::checkout;
use serde_json::json;

use crate::guest::measure_in_guest;
use crate::table::Row;

const CAVEAT: &str = "The devices and the SSDs are emulated, on this machine's processors. \
    Without KVM, code in the guest is emulated too, and the emulator's and the peers' is native.";

/// A figure that varies is the median of this many runs, unless they are long.
const RUNS: usize = 5;
const LONG_RUNS: usize = 3;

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
    compress::SHORT,
    cpu_path::BENCHMARK,
    single_member::BENCHMARK,
    scaling::BENCHMARK,
    scaling::LONG_JOB,
    scaling::SMALL_DEVICE,
    scaling::ENGINE_USE,
    network::BENCHMARK,
    passthrough::BENCHMARK,
    latency::BENCHMARK,
    growth::BENCHMARK,
    database::BENCHMARK,
    offload::BENCHMARK,
    copies::BENCHMARK,
    erasure::BENCHMARK,
    dedupe::BENCHMARK,
    ebpf::BENCHMARK,
    grep::BENCHMARK,
    mount::BENCHMARK,
    mount::MEMORY,
    kernel_api::BENCHMARK,
    kernel_api::RECORDS,
];

/// These run only when named, because they need ZFS built.
const ON_REQUEST: &[Benchmark] = &[zfs::BENCHMARK, zfs::COSTS];

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [flag, name] = &arguments[..]
        && flag == "--in-guest"
    {
        return guest::report(find(name)?);
    }

    let mut chosen = arguments
        .iter()
        .map(|name| find(name))
        .collect::<Result<Vec<_>>>()?;
    if chosen.is_empty() {
        chosen.extend(BENCHMARKS);
    }
    checkout::build("stock")?;
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for benchmark in chosen {
        eprintln!("bench: {}", benchmark.name);
        match (benchmark.rows)() {
            Ok(more) => rows.extend(more),
            Err(error) => {
                eprintln!("bench: {} failed: {error:#}", benchmark.name);
                failed.push(benchmark.name);
            }
        }
    }
    println!("{CAVEAT}\n\n{}", table::render(&rows));
    let json = serde_json::to_string_pretty(&json!({ "caveat": CAVEAT, "rows": rows }))?;
    for (name, text) in [("bench.json", json), ("bench.svg", chart::render(&rows))] {
        let path = checkout::path("target").join(name);
        fs::write(&path, text)?;
        eprintln!("bench: wrote {}", path.display());
    }
    ensure!(failed.is_empty(), "no figures from {}", failed.join(", "));
    Ok(())
}

fn find(name: &str) -> Result<&'static Benchmark> {
    BENCHMARKS
        .iter()
        .chain(ON_REQUEST)
        .find(|benchmark| benchmark.name == name)
        .with_context(|| format!("no benchmark is named {name}"))
}
