// SPDX-License-Identifier: MIT OR Apache-2.0
//! The kernel API beside the kernel's own software, and beside the last release.

use std::fs;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{MIB, checkout, cmd, sample};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::table::{Goal, Row, TIMES, Unit};
use crate::{Benchmark, RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "kernel-api",
    rows,
    in_guest,
};

pub const RECORDS: Benchmark = Benchmark {
    name: "records",
    rows: records_rows,
    in_guest: records_in_guest,
};

const RELEASE: &str = "f0f0b65";
const MODULES: &str = "/rig/modules";
const INPUT: &str = "/tmp/records";
const RUN: &str = "/sys/module/nvme_csd_bench/parameters/run";
const DISKS: usize = 6;
const THREADS: u64 = 8;

/// The size of a record, and how many make a run. With several threads it is [`MORE`] times as
/// many, so that the start and the end of the run count for little.
const SIZES: [(u64, u64); 3] = [(4 << 10, 128), (128 << 10, 16), (MIB, 8)];

const MORE: u64 = 4;

/// The work, the size of a record, the threads and the records of each run beside the release.
const CASES: [(&str, u64, u64, u64); 4] = [
    ("compress", 4 << 10, 64, 4096),
    ("compress", 128 << 10, THREADS, 512),
    ("compress", MIB, THREADS, 64),
    ("write", 128 << 10, THREADS, 256),
];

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

/// Loads the driver and the sample from `folder`, and the benchmark's module on top of them.
fn load_modules(folder: &str) -> Result<()> {
    if !fs::exists(INPUT)? {
        sample::copy_to(INPUT, 64 * MIB)?;
        cmd!("modprobe", "raid6_pq").succeed()?;
    } else {
        cmd!("rmmod", "nvme_csd_bench", "raidz_sample").succeed()?;
    }
    cmd!("rmmod", "nvme_csd").succeed()?;
    for module in ["nvme_csd", "raidz_sample"] {
        cmd!("insmod", format!("{folder}/{module}.ko")).succeed()?;
    }
    let disks: Vec<String> = (0..DISKS).map(|n| format!("/dev/disk/raw{n}")).collect();
    cmd!("insmod", format!("{MODULES}/nvme_csd_bench.ko"))
        .arg(format!("input={INPUT}"))
        .arg(format!("disks={}", disks.join(",")))
        .succeed()?;
    let bound = "until [ -e /dev/nvme-csd? ]; do sleep 0.1; done";
    cmd!("timeout", "60", "sh", "-c", bound).succeed().map(drop)
}

fn in_guest() -> Result<serde_json::Value> {
    load_modules(MODULES)?;
    let mut figures = Vec::new();
    for (size, records) in SIZES {
        for (work, work_label) in WORKS {
            for (path, path_label) in PATHS {
                let time = |threads, records| {
                    let runs = (0..RUNS).map(|_| seconds(path, (work, size, threads, records)));
                    let runs = runs.collect::<Result<Vec<_>>>()?;
                    anyhow::Ok(Figure::of(runs, |seconds| seconds / records as f64))
                };
                figures.push(Figures {
                    what: format!("{} KiB {work_label}, {path_label}", size >> 10),
                    milliseconds: time(1, records)? * 1e3,
                    megabytes_per_second: Figure::from(size as f64 / 1e6)
                        / time(THREADS, MORE * records)?,
                });
            }
        }
    }
    Ok(serde_json::to_value(figures)?)
}

/// Gives MB/s for each of [`CASES`], first of the release and then of this code, for each round.
fn records_in_guest() -> Result<serde_json::Value> {
    let speeds = |folder| {
        load_modules(folder)?;
        let speed = |case @ (work, size, threads, records)| {
            // QEMU has to translate a new module's code first.
            seconds("device", (work, size, threads, threads))?;
            Ok((size * records) as f64 / 1e6 / seconds("device", case)?)
        };
        CASES.into_iter().map(speed).collect::<Result<Vec<_>>>()
    };
    let round = |_| Ok([speeds("/mnt/release")?, speeds(MODULES)?]);
    let rounds = (0..RUNS).map(round).collect::<Result<Vec<_>>>()?;
    Ok(serde_json::to_value(rounds)?)
}

fn seconds(path: &str, (work, size, threads, records): (&str, u64, u64, u64)) -> Result<f64> {
    let request = format!("{work} {path} {size} {threads} {records}");
    fs::write(RUN, &request).with_context(|| format!("running {request}"))?;
    Ok(fs::read_to_string(RUN)?.trim().parse::<f64>()? / 1e9)
}

fn measure<T: DeserializeOwned>(benchmark: &Benchmark, options: &[&str]) -> Result<T> {
    let disks = Vec::from_iter((0..DISKS).map(|n| format!("--disk=raw{n},fs=none")));
    let disks = Vec::from_iter(disks.iter().map(String::as_str));
    measure_in_guest(benchmark, &[&disks, options].concat())
}

fn records_rows() -> Result<Vec<Row>> {
    let built = cmd!(checkout::path("qemu/release"), RELEASE).succeed()?;
    let input = format!("--input=release={}", str::from_utf8(&built.stdout)?.trim());
    let rounds: Vec<[[f64; 4]; 2]> = measure(&RECORDS, &[&input])?;
    let [release, ours] =
        [0, 1].map(|side| [0, 1, 2, 3].map(|case| Figure::of(&rounds, |it| it[side][case])));
    let mut rows = Vec::new();
    for (case, (work, size, threads, _)) in CASES.into_iter().enumerate() {
        let what = format!("{} KiB {work}, {threads} threads", size >> 10);
        rows.extend([
            Row::new(&what, ours[case], Unit(" MB/s", 1)),
            Row::new(what + ", the release", release[case], Unit(" MB/s", 1)),
        ]);
    }
    let ratio = |what, figure, least| Row::new(what, figure, TIMES).goal(Goal::AtLeast(least));
    rows.extend([
        ratio(
            "One-call compress of 128 KiB against 1 MiB",
            ours[1] / ours[2],
            0.85,
        ),
        ratio(
            "One-call compress of 4 KiB against the release",
            ours[0] / release[0],
            5.0,
        ),
        ratio(
            "RAID-Z2 write of 128 KiB against the release",
            ours[3] / release[3],
            2.5,
        ),
    ]);
    Ok(rows)
}

fn rows() -> Result<Vec<Row>> {
    let figures: Vec<Figures> = measure(&BENCHMARK, &[])?;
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
