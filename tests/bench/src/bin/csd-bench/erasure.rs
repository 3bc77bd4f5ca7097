// SPDX-License-Identifier: MIT OR Apache-2.0
//! Parity beside ISA-L on the host, and `ec encode` beside `copy` in the guest.

mod parity;

use std::fs;

use anyhow::Result;
use nvme_csd_harness::counters::{self, Counters};
use nvme_csd_harness::job::{self, Job};
use nvme_csd_harness::{MIB, sample};

use crate::table::{Goal, Row, Unit};
use crate::{Benchmark, RUNS, measure_in_guest, ssds, trial};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "erasure",
    rows,
    in_guest,
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/linux.tar";
/// They have the filesystem that the copy goes to.
const DISKS: [&str; 6] = ["d0", "d1", "d2", "d3", "d4", "d5"];

/// One run each of copy, encode, decode and hash.
type Round = [(Job, Counters); 4];

fn in_guest() -> Result<serde_json::Value> {
    sample::copy_to(SRC, sample::BYTES)?;
    let folders = DISKS.map(|disk| format!("/mnt/{disk}"));
    ssds::precondition("/mnt/dst")?;
    folders.iter().try_for_each(ssds::precondition)?;
    let shards = folders.iter().enumerate();
    let shards: Vec<_> = shards
        .map(|(i, folder)| format!("{folder}/linux.tar.{i:02}.shard"))
        .collect();
    let measure = |arguments: &[&str], files: &[String]| {
        counters::during(|| job::run_on_files(&[arguments, &["--require=p2p"]].concat(), files))
    };
    let mut rounds = Vec::<Round>::new();
    for _ in 0..RUNS {
        let copy = measure(&["copy", SRC, DST], &[])?;
        fs::remove_file(DST)?;
        let encode = measure(&["ec", "encode", "-k4", "-m2", SRC], &folders)?;
        let decode = measure(&["ec", "decode", "-o", DST], &shards[2..])?;
        fs::remove_file(DST)?;
        shards.iter().try_for_each(fs::remove_file)?;
        rounds.push([copy, encode, decode, measure(&["hash", SRC], &[])?]);
    }
    Ok(serde_json::to_value(rounds)?)
}

fn rows() -> Result<Vec<Row>> {
    let disks = DISKS.map(|disk| format!("--disk={disk},fs=xfs,size=512M"));
    let mut options = vec!["--disk=dst,size=1G"];
    options.extend(disks.iter().map(String::as_str));
    let rounds: Vec<Round> = measure_in_guest(&BENCHMARK, &options)?;
    let input = sample::BYTES as f64;
    let [copy, encode, decode, hash] =
        [0, 1, 2, 3].map(|i| trial::speed(&rounds, |round| round[i].0.elapsed_seconds));
    let all = || rounds.iter().flatten();
    let resident = all().map(|(job, _)| job.resident_bytes).max().unwrap_or(0) as f64 / MIB as f64;
    let host_bytes = all().map(|(_, moved)| moved.host_bytes).max().unwrap_or(0) as f64;

    let speed = |what, value| Row::new(what, value, Unit(" MB/s", 0));
    let mut rows = parity::rows()?;
    rows.extend([
        speed("csdctl copy, in the guest", copy),
        speed("csdctl ec encode, 4+2 over six SSDs, in the guest", encode),
        Row::new(
            "Speed of ec encode against copy",
            encode / copy,
            Unit("×", 2),
        )
        .goal(Goal::AtLeast(0.5)),
        speed(
            "csdctl ec decode, two data shards lost, in the guest",
            decode,
        ),
        speed("csdctl hash, SHA-256, in the guest", hash),
        Row::new(
            "Peak resident size in any of those",
            resident,
            Unit(" MiB", 1),
        )
        .goal(Goal::Under(32.0)),
        Row::new(
            "Most host_bytes in any of those, as a share of the file",
            100.0 * host_bytes / input,
            Unit("%", 3),
        )
        .goal(Goal::Under(1.0)),
    ]);
    Ok(rows)
}
