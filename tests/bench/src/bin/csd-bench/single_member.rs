// SPDX-License-Identifier: MIT OR Apache-2.0
//! One gzip member against several: its speed and its size.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::{cmd, sample};
use serde_json::Value;

use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{Trial, speed};
use crate::{Benchmark, RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "single-member",
    rows,
    in_guest,
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/out";
const LEVELS: [u8; 2] = [6, 1];

/// The trial and the output's size, for several members and then for one.
type Round = [(Trial, u64); 2];

fn in_guest() -> Result<Value> {
    sample::copy_to(SRC, sample::BYTES)?;
    let compress = |level: u8, more: &[&str]| {
        let mut job = cmd!("csdctl", "compress", format!("-l{level}"), "--require=p2p");
        let trial = Trial::of(job.args(more).args([SRC, DST]))?;
        let size = fs::metadata(DST)?.len();
        fs::remove_file(DST)?;
        anyhow::Ok((trial, size))
    };
    let round = |level| {
        Ok([
            compress(level, &[])?,
            compress(level, &["--single-member"])?,
        ])
    };
    // QEMU translates the guest's code during the first.
    round(1)?;
    let rounds = |level| (0..RUNS).map(|_| round(level)).collect();
    let levels: Result<Vec<Vec<Round>>> = LEVELS.into_iter().map(rounds).collect();
    Ok(serde_json::to_value(levels?)?)
}

fn rows() -> Result<Vec<Row>> {
    let levels: Vec<Vec<Round>> = measure_in_guest(&BENCHMARK, &[])?;
    let mut rows = Vec::new();
    for (level, rounds) in LEVELS.into_iter().zip(levels) {
        let [several, one] = [0, 1].map(|side| speed(&rounds, |round| round[side].0.seconds));
        let growth = 100.0 * (rounds[0][1].1 as f64 / rounds[0][0].1 as f64 - 1.0);
        let what = format!("Compress -l {level} --single-member");
        rows.extend([
            Row::new(&*what, one, SPEED),
            Row::new(format!("{what} against members"), one / several, TIMES)
                .goal(Goal::AtLeast(0.9)),
            Row::new(
                format!("{what}: size over that of members"),
                growth,
                Unit("%", 3),
            )
            .goal(Goal::Under(1.0)),
        ]);
    }
    Ok(rows)
}
