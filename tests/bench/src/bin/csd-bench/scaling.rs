// SPDX-License-Identifier: MIT OR Apache-2.0
//! One job on several devices, and on a device with small limits.

use std::fs;

use anyhow::Result;
use nvme_csd::device;
use nvme_csd_harness::{cmd, sample};

use crate::figure::Figure;
use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{Trial, speed, speed_on};
use crate::{Benchmark, LONG_RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "scaling",
    rows,
    // At level 6, four devices would need all of two slow cores.
    in_guest: || in_guest("-l1", SCALING_BYTES),
};

/// On eight devices, the start and the end of the shorter job are a tenth of its time.
pub const LONG_JOB: Benchmark = Benchmark {
    name: "long-scaling",
    rows: long_rows,
    in_guest: || time_on_devices("-l1", u64::MAX, &[(1, 1), (8, LONG_RUNS)]),
};

pub const SMALL_DEVICE: Benchmark = Benchmark {
    name: "small-device",
    rows: small_device_rows,
    in_guest: || in_guest("-l6", sample::BYTES),
};

pub const ENGINE_USE: Benchmark = Benchmark {
    name: "engine-use",
    rows: engine_use_rows,
    in_guest: || in_guest("-l1", sample::BYTES),
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/linux.tar.gz";
/// The whole tar would keep one device for minutes.
const SCALING_BYTES: u64 = 2 * sample::BYTES;
const COUNTS: [usize; 4] = [1, 2, 4, 8];
/// The check costs the engine as much as deflate does, so each device does 20 MiB/s.
const CAPPED: [&str; 2] = ["--devices=8", "--csd=engines=1,engine-rate=40M"];
const SMALL_DEVICES: [(&str, &str); 2] = [
    ("a CMB of 16 MiB", "--csd=cmb=16M"),
    ("a transfer limit of 128 KiB", "--csd=mdts=128K"),
];

fn in_guest(level: &str, bytes: u64) -> Result<serde_json::Value> {
    time_on_devices(level, bytes, &COUNTS.map(|count| (count, LONG_RUNS)))
}

/// Gives the seconds of so many runs on so many devices, for each count that the guest has.
fn time_on_devices(level: &str, bytes: u64, plan: &[(usize, usize)]) -> Result<serde_json::Value> {
    sample::copy_to(SRC, bytes)?;
    let nodes = device::nodes()?;
    let runs_on = |(nodes, runs): (&[_], usize)| {
        let once = |_| {
            let mut job = cmd!("csdctl", "compress", level, "--require=p2p", SRC, DST);
            for node in nodes {
                job.arg("--device").arg(node);
            }
            let seconds = Trial::of(&mut job)?.seconds;
            fs::remove_file(DST)?;
            Ok(seconds)
        };
        (0..runs).map(once).collect::<Result<Vec<_>>>()
    };
    let sets = plan
        .iter()
        .filter_map(|&(count, runs)| Some((nodes.get(..count)?, runs)));
    Ok(sets.map(runs_on).collect::<Result<Vec<_>>>()?.into())
}

fn rows() -> Result<Vec<Row>> {
    sample::whole_on_host()?;
    let runs: [Vec<f64>; 4] = measure_in_guest(&BENCHMARK, &CAPPED)?;
    let [one, two, four, eight] = runs.map(|runs| speed_on(SCALING_BYTES, runs, |seconds| seconds));
    Ok(vec![
        Row::new(
            "Compress -l 1 on one device, capped at 20 MiB/s",
            one,
            SPEED,
        ),
        Row::new("Two such devices against one", two / one, TIMES).goal(Goal::AtLeast(1.9)),
        Row::new("Four such devices against one", four / one, TIMES).goal(Goal::AtLeast(3.6)),
        Row::new("Eight such devices against one", eight / one, TIMES).goal(Goal::AtLeast(7.5)),
    ])
}

fn long_rows() -> Result<Vec<Row>> {
    sample::whole_on_host()?;
    let runs: [Vec<f64>; 2] = measure_in_guest(&LONG_JOB, &CAPPED)?;
    let [one, eight] = runs.map(|runs| Figure::of(runs, |seconds| seconds));
    let row = Row::new(
        "Eight capped devices against one, on the whole tar",
        one / eight,
        TIMES,
    );
    Ok(vec![row.goal(Goal::AtLeast(7.5))])
}

fn small_device_rows() -> Result<Vec<Row>> {
    let row = |(what, setting)| {
        let [runs]: [Vec<f64>; 1] = measure_in_guest(&SMALL_DEVICE, &[setting])?;
        let what = format!("Compress -l 6 on a device with {what}");
        Ok(Row::new(what, speed(runs, |seconds| seconds), SPEED))
    };
    SMALL_DEVICES.into_iter().map(row).collect()
}

/// Capped engines take a known time over the input, which leaves them idle for the rest of the job.
fn engine_use_rows() -> Result<Vec<Row>> {
    // Four of them each do 20 MiB/s, with the check.
    const ENGINES: &str = "--csd=engines=4,engine-rate=40M,short-engine=off";
    const BUSY_SECONDS: f64 = sample::BYTES as f64 / (80 << 20) as f64;
    let row = |(what, setting)| {
        let [runs]: [Vec<f64>; 1] = measure_in_guest(&ENGINE_USE, &[ENGINES, setting])?;
        let busy = Figure::of(runs, |seconds| 100.0 * BUSY_SECONDS / seconds);
        let what = format!("Use of four capped engines with {what}");
        Ok(Row::new(what, busy, Unit("%", 0)))
    };
    let usual = ("the usual limits", ENGINES);
    [usual].into_iter().chain(SMALL_DEVICES).map(row).collect()
}
