// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl grep` and `rg -z`, on a compressed log of which 0.1% of the lines match.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::figure::Figure;
use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{Trial, speed_on};
use crate::{Benchmark, LONG_RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "grep",
    rows,
    in_guest,
};

const LOG: &str = "/mnt/src/app.log";
const PATTERN: &str = "ERROR .* (timed out|refused)";
const LINE_BYTES: u64 = 128;
const BLOCK_LINES: u64 = 64_000;
/// A block is longer than any compressor's window here, so repeating it gains them nothing.
const BLOCKS: u64 = 32;
const BYTES: u64 = LINE_BYTES * BLOCK_LINES * BLOCKS;
/// What each is called, its suffix, and the options that make it.
const FILES: [(&str, &str, &str); 3] = [
    ("one gzip member", "1.gz", "--single-member"),
    ("gzip members", "gz", "--format=gzip"),
    ("zstd members", "zst", "--format=zstd"),
];

/// The trials of csdctl and of rg.
type Round = [Trial; 2];

fn write_log() -> Result<()> {
    let line = |n: u64| {
        let id = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (level, outcome) = match n % 1000 {
            500 => ("ERROR", "timed out"),
            _ => ("INFO", "was served"),
        };
        let (time, node, ms) = (1_700_000_000_000 + 7 * n, id % 61, id % 997);
        let text =
            format!("{time} {level} node-{node} GET /api/v2/orders/{id:x} {outcome} after {ms} ms");
        format!("{text:<0$}\n", LINE_BYTES as usize - 1)
    };
    let block = String::from_iter((0..BLOCK_LINES).map(line));
    let mut log = BufWriter::new(File::create(LOG)?);
    (0..BLOCKS).try_for_each(|_| log.write_all(block.as_bytes()))?;
    Ok(log.flush()?)
}

fn in_guest() -> Result<Value> {
    counters::pin("rg gzip zstd")?;
    write_log()?;
    let mut all = Vec::<Vec<Round>>::new();
    for (_, suffix, option) in FILES {
        let file = &format!("{LOG}.{suffix}");
        cmd!("csdctl", "compress", option, LOG, file).succeed()?;
        let ours = || cmd!("csdctl", "grep", "--require=p2p", "-E", PATTERN, file);
        let theirs = || cmd!("rg", "-z", PATTERN, file);
        // QEMU translates the guest's code during these.
        let lines = ours().bytes()?;
        ensure!(lines.len() as u64 == BYTES / 1000 && lines == theirs().bytes()?);
        let round = |_| Ok([Trial::of(&mut ours())?, Trial::of(&mut theirs())?]);
        all.push((0..LONG_RUNS).map(round).collect::<Result<_>>()?);
    }
    Ok(serde_json::to_value(all)?)
}

fn rows() -> Result<Vec<Row>> {
    let all: Vec<Vec<Round>> = measure_in_guest(&BENCHMARK, &[])?;
    let mut rows = Vec::new();
    for ((name, ..), rounds) in FILES.into_iter().zip(all) {
        let row = |what, figure, unit| Row::new(format!("Grep in {name}: {what}"), figure, unit);
        let [ours, theirs] = [0, 1].map(|side| speed_on(BYTES, &rounds, |it| it[side].seconds));
        let cpu = Figure::of(&rounds, |[ours, theirs]| ours.cpu.qemu / theirs.cpu.qemu);
        let share = Figure::of(&rounds, |[ours, _]| {
            ours.counters.host_bytes as f64 / BYTES as f64
        });
        rows.extend([
            row("content searched", ours, SPEED),
            row("the same for `rg -z`", theirs, SPEED),
            row("QEMU's CPU time against `rg -z`", cpu, TIMES).goal(Goal::Under(0.1)),
            row("`host_bytes`", share * 100.0, Unit("%", 2)).goal(Goal::Under(1.0)),
        ]);
    }
    Ok(rows)
}
