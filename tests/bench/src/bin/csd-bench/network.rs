// SPDX-License-Identifier: MIT OR Apache-2.0
//! The same job on a device that is on PCIe and on one that is across the network, in one guest.

use std::fs;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{MIB, cmd, sample};
use serde_json::Value;

use crate::figure::Figure;
use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{Trial, speed};
use crate::{Benchmark, RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "network",
    rows,
    in_guest,
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/out";

fn node_of(serial: &str) -> Result<String> {
    let lines = cmd!("csdctl", "list", "--json").text()?;
    let mut devices = lines.lines().flat_map(serde_json::from_str::<Value>);
    let device = devices.find(|device| device["serial"] == serial);
    let node = device.and_then(|device| Some(device["node"].as_str()?.to_owned()));
    node.with_context(|| format!("{serial} has no node"))
}

fn in_guest() -> Result<Value> {
    sample::copy_to(SRC, sample::BYTES)?;
    let (near, far) = (node_of("CSD0")?, node_of("CSD1")?);
    let compress = |node: &str, path: &str| {
        let mut job = cmd!("csdctl", "compress", "-l6", SRC, DST);
        let trial = Trial::of(job.args(["--device", node, "--require", path]))?;
        fs::remove_file(DST)?;
        anyhow::Ok(trial)
    };
    let round = |_| Ok([compress(&near, "p2p")?, compress(&far, "device")?]);
    let rounds = (0..RUNS).map(round).collect::<Result<Vec<_>>>()?;
    Ok(serde_json::to_value(rounds)?)
}

fn rows() -> Result<Vec<Row>> {
    let rounds: Vec<[Trial; 2]> = measure_in_guest(&BENCHMARK, &["--tcp-devices=1"])?;
    let [near, far] = [0, 1].map(|side| speed(&rounds, |round| round[side].seconds));
    let for_a_gibibyte = |cost: fn(&Trial) -> f64| {
        Figure::of(&rounds, |[_, far]| cost(far)) * (1024 * MIB / sample::BYTES) as f64
    };
    Ok(vec![
        Row::new("Compress -l 6 over TCP", far, SPEED),
        Row::new("Compress -l 6 over PCIe, in the same guest", near, SPEED),
        Row::new("Compress -l 6 over TCP against PCIe", far / near, TIMES).goal(Goal::AtLeast(0.5)),
        Row::new(
            "QEMU's CPU time for a GiB: compress -l 6 over TCP",
            for_a_gibibyte(|trial| trial.cpu.qemu),
            Unit(" s", 2),
        ),
        Row::new(
            "The emulator's CPU time for a GiB: compress -l 6 over TCP",
            for_a_gibibyte(|trial| trial.cpu.emulator),
            Unit(" s", 2),
        ),
    ])
}
