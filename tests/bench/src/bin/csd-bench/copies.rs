// SPDX-License-Identifier: MIT OR Apache-2.0
//! A thin image in the guest, and the start and the memory of a large tree on the host.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{self, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd, sample};

use crate::figure::Figure;
use crate::table::{Goal, Row, Unit};
use crate::trial::Trial;
use crate::{Benchmark, LONG_RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "copies",
    rows,
    in_guest,
};

const IMAGE: &str = "/mnt/src/image";
const GIB: u64 = 1 << 30;
const NAMES: [u32; 2] = [10_000, 200_000];

/// Copies 100 GiB, of which 5 MiB in 80 places are data.
fn in_guest() -> Result<serde_json::Value> {
    sample::copy_to("/tmp/data", 5 << 20)?;
    let image = File::create(IMAGE)?;
    image.set_len(100 * GIB)?;
    for (index, island) in (0..).zip(fs::read("/tmp/data")?.chunks(64 << 10)) {
        image.write_all_at(island, index * GIB)?;
    }
    let mut copy = cmd!(
        "csdctl",
        "copy",
        "-f",
        "--require=p2p",
        IMAGE,
        "/mnt/dst/image"
    );
    let trials = (0..LONG_RUNS).map(|_| Trial::of(&mut copy));
    Ok(serde_json::to_value(trials.collect::<Result<Vec<_>>>()?)?)
}

/// Copies one folder of so many empty files. Gives the seconds until the first is reported, and the
/// peak resident size in MiB.
fn copy_tree(scratch: &Path, names: u32) -> Result<[f64; 2]> {
    for folder in ["tree", "out"] {
        fs::create_dir_all(scratch.join(folder))?;
    }
    for name in 0..names {
        File::create(scratch.join(format!("tree/file-{name}")))?;
    }
    let mut copy = checkout::native("time");
    copy.args(["--format=%M", "--output=peak"]);
    copy.arg(checkout::path("target/release/csdctl"));
    copy.args(["copy", "--json", "-r", "-t", "out", "tree"]);
    copy.current_dir(scratch).stderr(Stdio::null());
    let (start, mut job) = (Instant::now(), copy.stdout(Stdio::piped()).spawn()?);
    let mut reports = BufReader::new(job.stdout.take().context("no pipe")?);
    reports.read_line(&mut String::new())?;
    let first = start.elapsed().as_secs_f64();
    io::copy(&mut reports, &mut io::sink())?;
    ensure!(job.wait()?.success(), "the copy of {names} names failed");
    let peak: f64 = fs::read_to_string(scratch.join("peak"))?.trim().parse()?;
    Ok([first, peak / 1024.0])
}

fn rows() -> Result<Vec<Row>> {
    let trials: Vec<Trial> = measure_in_guest(&BENCHMARK, &[] as &[&str])?;
    let seconds = Figure::of(&trials, |trial| trial.seconds);
    let what = "Copy an image of 100 GiB that holds 5 MiB";
    let mut rows = vec![Row::new(what, seconds, Unit(" s", 2)).goal(Goal::Under(10.0))];
    let scratch = checkout::path(&format!("target/tmp/copies-{}", process::id()));
    for names in NAMES {
        let figures = copy_tree(&scratch, names);
        cmd!("rm", "-rf", &scratch).succeed()?;
        let [first, peak] = figures?;
        let what = format!("Copy a folder of {names} files, on the host");
        rows.extend([
            Row::new(format!("{what}: until the first"), first, Unit(" s", 2)),
            Row::new(format!("{what}: peak memory"), peak, Unit(" MiB", 1)),
        ]);
    }
    Ok(rows)
}
