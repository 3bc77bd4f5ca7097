// SPDX-License-Identifier: MIT OR Apache-2.0
//! The `cpu` path beside `zstd` and `lz4`, all run natively on two cores, from a file to a file in memory.

use std::{fs, process};

use anyhow::Result;
use nvme_csd_harness::{checkout, sample};

use crate::native::time_command;
use crate::table::{Goal, Row, SPEED, TIMES};
use crate::trial::speed;
use crate::{Benchmark, RUNS};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "cpu-path",
    rows,
    in_guest: || unreachable!("it boots no guest"),
};

/// Each format, a peer, what comes before that one's output, and whether there is a goal against it.
const PEERS: [(&str, &str, &str, bool); 3] = [
    ("zstd", "zstd -3 -T2", "-o", true),
    ("lz4", "lz4", "", true),
    ("lz4", "lz4 -T2", "", false),
];

fn rows() -> Result<Vec<Row>> {
    let (input, csdctl) = (sample::on_host()?, checkout::path("target/release/csdctl"));
    let output = format!("/dev/shm/csd-bench-{}", process::id());
    let time = |command: &str, option: &str| {
        let command = format!(
            "taskset -c 0,1 {command} '{}' {option} {output} 2>/dev/null",
            input.display()
        );
        let seconds = time_command(&command, &input)?;
        fs::remove_file(&output)?;
        anyhow::Ok(seconds)
    };
    let mut rows = Vec::new();
    for (format, peer, option, has_goal) in PEERS {
        let ours = format!(
            "'{}' compress --no-verify --format={format}",
            csdctl.display()
        );
        let both = |_| Ok([time(&ours, "")?, time(peer, option)?]);
        let runs = (0..RUNS).map(both).collect::<Result<Vec<_>>>()?;
        let [ours, theirs] = [0, 1].map(|side| speed(&runs, |run| run[side]));
        let what = format!("The cpu path to {format} with --no-verify, against {peer}");
        let ratio = Row::new(what, ours / theirs, TIMES);
        rows.extend([
            Row::new(format!("Native {peer}, to a file"), theirs, SPEED),
            if has_goal {
                ratio.goal(Goal::AtLeast(1.0))
            } else {
                ratio
            },
        ]);
    }
    Ok(rows)
}
