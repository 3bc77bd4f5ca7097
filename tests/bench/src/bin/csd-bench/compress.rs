// SPDX-License-Identifier: MIT OR Apache-2.0
//! Level 6 with verification in the guest, beside pigz and gzip on the host.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::counters::{self, Counters};
use nvme_csd_harness::job::{self, Job};
use nvme_csd_harness::{MIB, checkout, sample};

use crate::table::{Goal, Row, Unit};
use crate::{Benchmark, RUNS, measure_in_guest, median};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "compress",
    rows,
    in_guest,
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/linux.tar.gz";

fn in_guest() -> Result<serde_json::Value> {
    sample::copy_to(SRC, sample::BYTES)?;
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        runs.push(counters::during(|| {
            job::run(&["compress", "-l", "6", "--require", "p2p"], SRC, DST)
        })?);
        fs::remove_file(DST)?;
    }
    Ok(serde_json::to_value(runs)?)
}

fn rows() -> Result<Vec<Row>> {
    let runs: Vec<(Job, Counters)> = measure_in_guest(&BENCHMARK, &[])?;
    let of_jobs = |figure: fn(&Job) -> f64| median(runs.iter().map(|(job, _)| figure(job)));
    let input = sample::BYTES as f64;
    let speed = input / 1e6 / of_jobs(|job| job.elapsed_seconds);
    let size = of_jobs(|job| job.report.bytes_out as f64);
    let resident = of_jobs(|job| job.resident_bytes as f64) / MIB as f64;
    let host_bytes = median(runs.iter().map(|(_, moved)| moved.host_bytes as f64));

    let pigz_speed =
        input / 1e6 / median((0..RUNS).map(|_| time_pigz()).collect::<Result<Vec<_>>>()?);
    let gzip_size = checkout::native("gzip")
        .arg("-6nc")
        .arg(sample::on_host()?)
        .bytes()?
        .len() as f64;

    Ok(vec![
        Row::new(
            "csdctl compress -l 6, verified, in the guest",
            speed,
            Unit(" MB/s", 0),
        ),
        Row::new(
            "pigz -6 -p2, native on the host",
            pigz_speed,
            Unit(" MB/s", 0),
        ),
        Row::new("Speed against pigz", speed / pigz_speed, Unit("×", 2)).goal(Goal::AtLeast(1.5)),
        Row::new("Compression ratio", input / size, Unit("", 2)),
        Row::new(
            "Size over that of gzip -6",
            100.0 * (size / gzip_size - 1.0),
            Unit("%", 2),
        )
        .goal(Goal::Under(3.0)),
        Row::new("Peak resident size of csdctl", resident, Unit(" MiB", 1)).goal(Goal::Under(32.0)),
        Row::new(
            "host_bytes, as a share of the input",
            100.0 * host_bytes / input,
            Unit("%", 3),
        )
        .goal(Goal::Under(1.0)),
    ])
}

fn time_pigz() -> Result<f64> {
    let mut pigz = checkout::native("pigz");
    pigz.args(["-6", "-p2", "-c"])
        .arg(sample::on_host()?)
        .stdout(Stdio::null());
    let start = Instant::now();
    pigz.succeed()?;
    Ok(start.elapsed().as_secs_f64())
}
