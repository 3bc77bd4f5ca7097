// SPDX-License-Identifier: MIT OR Apache-2.0
//! The kernel API beside the kernel's own software: one call, and the sample's two pipelines.

use std::fs;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{MIB, cmd, sample};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::table::{Row, Unit};
use crate::{Benchmark, RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "kernel-api",
    rows,
    in_guest,
};

const INPUT: &str = "/tmp/records";
const RUN: &str = "/sys/module/nvme_csd_bench/parameters/run";
const DISKS: usize = 6;
const THREADS: u64 = 8;

/// The size of a record, and how many make a run.
const SIZES: [(u64, u64); 3] = [(4 << 10, 128), (128 << 10, 16), (MIB, 8)];

/// The module's word and the table's. A read finds what the write before it left.
const WORKS: [(&str, &str); 3] = [
    ("compress", "one-call compress"),
    ("write", "RAID-Z2 write"),
    ("read", "RAID-Z2 read"),
];

/// The two sides do not run on equal processors, and each row says so.
const PATHS: [(&str, &str); 2] = [
    ("device", "device (emulator's native code)"),
    ("software", "software (emulated guest code)"),
];

#[derive(Serialize, Deserialize)]
struct Figures {
    what: String,
    milliseconds: Figure,
    megabytes_per_second: Figure,
}

fn in_guest() -> Result<serde_json::Value> {
    let longest = SIZES.iter().map(|(size, records)| size * records).max();
    sample::copy_to(INPUT, longest.unwrap_or_default())?;
    let disks: Vec<String> = (0..DISKS).map(|n| format!("/dev/disk/raw{n}")).collect();
    cmd!("modprobe", "raid6_pq").succeed()?;
    cmd!("insmod", "/rig/modules/raidz_sample.ko").succeed()?;
    cmd!("insmod", "/rig/modules/nvme_csd_bench.ko")
        .arg(format!("input={INPUT}"))
        .arg(format!("disks={}", disks.join(",")))
        .succeed()?;

    let mut figures = Vec::new();
    for (size, records) in SIZES {
        for (work, work_label) in WORKS {
            for (path, path_label) in PATHS {
                let time = |threads| seconds(&format!("{work} {path} {size} {threads} {records}"));
                figures.push(Figures {
                    what: format!("{} KiB {work_label}, {path_label}", size >> 10),
                    milliseconds: time(1)? * (1e3 / records as f64),
                    megabytes_per_second: Figure::from((size * records) as f64 / 1e6)
                        / time(THREADS)?,
                });
            }
        }
    }
    Ok(serde_json::to_value(figures)?)
}

fn seconds(request: &str) -> Result<Figure> {
    let once = |_| {
        fs::write(RUN, request).with_context(|| format!("running {request}"))?;
        Ok(fs::read_to_string(RUN)?.trim().parse::<f64>()? / 1e9)
    };
    let runs = (0..RUNS).map(once).collect::<Result<Vec<_>>>()?;
    Ok(Figure::of(runs, |seconds| seconds))
}

fn rows() -> Result<Vec<Row>> {
    let disks: Vec<String> = (0..DISKS)
        .map(|n| format!("--disk=raw{n},fs=none"))
        .collect();
    let options: Vec<&str> = disks.iter().map(String::as_str).collect();
    let figures: Vec<Figures> = measure_in_guest(&BENCHMARK, &options)?;

    let latencies = figures.iter().map(|figures| {
        let what = format!("Latency: {}", figures.what);
        Row::new(what, figures.milliseconds, Unit(" ms", 2))
    });
    let throughputs = figures.iter().map(|figures| {
        let what = format!("{THREADS} threads: {}", figures.what);
        Row::new(what, figures.megabytes_per_second, Unit(" MB/s", 1))
    });
    Ok(latencies.chain(throughputs).collect())
}
