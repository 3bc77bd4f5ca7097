// SPDX-License-Identifier: MIT OR Apache-2.0
//! Ten times the file size and ten times the file count, and a tree of small files beside `cp`.

use std::fs;
use std::io::Read;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters, sample};

use crate::figure::Figure;
use crate::table::{Goal, Row, TIMES, Unit};
use crate::trial::Trial;
use crate::{Benchmark, LONG_RUNS, RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "growth",
    rows,
    in_guest,
};

const FILES: usize = 200;
const FILE_BYTES: usize = 16 << 10;
const OUT: &str = "/mnt/dst/out";
const USAGE: &str = "/run/usage";

/// The seconds and the peak resident KiB of each run.
type Runs = Vec<[f64; 2]>;

fn in_guest() -> Result<serde_json::Value> {
    let runs = [
        long_file(1)?,
        long_file(10)?,
        tree(FILES)?,
        tree(10 * FILES)?,
    ];
    Ok(serde_json::to_value((runs, beside_cp()?))?)
}

/// The seconds of `compress -r` and of `cp -r` on the larger tree, in turns.
fn beside_cp() -> Result<Vec<[f64; 2]>> {
    let tree = format!("/mnt/src/tree{}", 10 * FILES);
    let mut cp = cmd!("env", "sh", "-c", format!("cp -r {tree} {OUT} && sync"));
    let mut compress = cmd!("csdctl", "compress", "--require=p2p", "-r", "-t", OUT, tree);
    counters::pin("cp sh sync")?;
    let once = |command: &mut _| {
        fs::create_dir(OUT)?;
        let seconds = Trial::of(command)?.seconds;
        fs::remove_dir_all(OUT)?;
        anyhow::Ok(seconds)
    };
    let both = |_| Ok([once(&mut compress)?, once(&mut cp)?]);
    (0..RUNS).map(both).collect()
}

fn long_file(samples: u64) -> Result<Runs> {
    let (usual, path) = ("/mnt/src/sample", format!("/mnt/src/{samples}"));
    if !fs::exists(usual)? {
        sample::copy_to(usual, sample::BYTES)?;
    }
    for _ in 0..samples {
        cmd!("dd", format!("if={usual}"), format!("of={path}"))
            .args([
                "bs=4M",
                "iflag=direct",
                "oflag=direct,append",
                "conv=notrunc",
            ])
            .succeed()?;
    }
    compress(&path)
}

fn tree(files: usize) -> Result<Runs> {
    let (mut input, folder) = (
        sample::open(sample::BYTES)?,
        format!("/mnt/src/tree{files}"),
    );
    fs::create_dir(&folder)?;
    let mut data = vec![0; FILE_BYTES];
    for number in 0..files {
        input.read_exact(&mut data)?;
        fs::write(format!("{folder}/{number}"), &data)?;
    }
    compress(&folder)
}

fn compress(source: &str) -> Result<Runs> {
    let once = |_| {
        fs::create_dir(OUT)?;
        let mut job = cmd!(
            "time",
            "--format=%M",
            "--output",
            USAGE,
            "csdctl",
            "compress"
        );
        let trial = Trial::of(job.args(["--require=p2p", "-r", "-t", OUT, source]))?;
        fs::remove_dir_all(OUT)?;
        let resident = fs::read_to_string(USAGE)?.trim().parse();
        Ok([
            trial.seconds,
            resident.context("parsing the output of time")?,
        ])
    };
    (0..LONG_RUNS).map(once).collect()
}

fn rows() -> Result<Vec<Row>> {
    let ([file, long_file, tree, large_tree], beside_cp): ([Runs; 4], Vec<[f64; 2]>) =
        measure_in_guest(&BENCHMARK, &[])?;
    let seconds = |runs: &Runs| Figure::of(runs, |run| run[0]);
    let mebibytes = |runs: &Runs| Figure::of(runs, |run| run[1] / 1024.0);
    let [ours, cp] = [0, 1].map(|n| Figure::of(&beside_cp, |run| (10 * FILES) as f64 / run[n]));
    let mut rows = vec![
        Row::new("Compress -r on files of 16 KiB", ours, Unit(" files/s", 0)),
        Row::new("cp -r and sync of them", cp, Unit(" files/s", 0)),
        Row::new("Compress -r against cp -r", ours / cp, TIMES).goal(Goal::AtLeast(1.2)),
    ];
    for (what, usual, tenfold) in [("size", file, long_file), ("count", tree, large_tree)] {
        let time = seconds(&tenfold) / seconds(&usual);
        let memory = mebibytes(&tenfold) / mebibytes(&usual);
        rows.extend([
            Row::new(format!("Time for ten times the file {what}"), time, TIMES)
                .goal(Goal::Under(11.0)),
            Row::new(
                format!("Resident size for ten times the file {what}"),
                memory,
                TIMES,
            )
            .goal(Goal::Under(1.2)),
        ]);
    }
    Ok(rows)
}
