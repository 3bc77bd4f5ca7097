// SPDX-License-Identifier: MIT OR Apache-2.0
//! The same job through the module and through passthrough, in one guest.

use std::fs;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{MIB, cmd, sample};
use serde_json::Value;

use crate::figure::Figure;
use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{Trial, speed};
use crate::{Benchmark, RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "passthrough",
    rows,
    in_guest,
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/out";

fn in_guest() -> Result<Value> {
    sample::copy_to(SRC, sample::BYTES)?;
    let compress = |backend: &str| {
        let device: Value = cmd!("csdctl", "list", "--json").json()?;
        ensure!(device["backend"] == backend, "expected {backend}: {device}");
        let trial = Trial::of(&mut cmd!(
            "csdctl",
            "compress",
            "-l6",
            "--require=p2p",
            SRC,
            DST
        ))?;
        fs::remove_file(DST)?;
        Ok(trial)
    };
    let round = |_| {
        let without = compress("passthrough")?;
        cmd!("insmod", "/rig/modules/nvme_csd.ko").succeed()?;
        // QEMU translates a module's code anew after each load, which is not the module's cost.
        compress("module")?;
        let with = compress("module")?;
        cmd!("rmmod", "nvme_csd").succeed()?;
        Ok([with, without])
    };
    compress("passthrough")?;
    let rounds = (0..RUNS).map(round).collect::<Result<Vec<_>>>()?;
    Ok(serde_json::to_value(rounds)?)
}

fn rows() -> Result<Vec<Row>> {
    let rounds: Vec<[Trial; 2]> = measure_in_guest(&BENCHMARK, &["--no-module"])?;
    let [with, without] = [0, 1].map(|side| speed(&rounds, |round| round[side].seconds));
    let mut rows = vec![
        Row::new("Compress -l 6 through passthrough", without, SPEED),
        Row::new(
            "Compress -l 6 through the module, in the same guest",
            with,
            SPEED,
        ),
        Row::new(
            "Compress -l 6 through passthrough against the module",
            without / with,
            TIMES,
        )
        .goal(Goal::AtLeast(0.8)),
    ];
    for (side, name) in ["the module", "passthrough"].into_iter().enumerate() {
        let for_a_gibibyte = |cost: fn(&Trial) -> f64| {
            Figure::of(&rounds, |round| cost(&round[side])) * (1024 * MIB / sample::BYTES) as f64
        };
        rows.extend([
            Row::new(
                format!("QEMU's CPU time for a GiB: compress -l 6 through {name}"),
                for_a_gibibyte(|trial| trial.cpu.qemu),
                Unit(" s", 2),
            ),
            Row::new(
                format!("Device interrupts for a GiB: compress -l 6 through {name}"),
                for_a_gibibyte(|trial| trial.counters.interrupts as f64),
                Unit("", 0),
            ),
        ]);
    }
    Ok(rows)
}
