// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job on a remote device's own namespaces: inside the device, and with the data moved.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, sample};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::table::{Goal, Row, SPEED, Unit};
use crate::trial::Trial;
use crate::{Benchmark, LONG_RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "offload",
    rows,
    in_guest,
};

/// The size of each namespace.
const BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Cost {
    trial: Trial,
    interrupts: u64,
}

/// Those of the guest's network card. The emulator raises none over TCP.
fn network_interrupts() -> Result<u64> {
    let table = fs::read_to_string("/proc/interrupts")?;
    let of_card = |line: &&str| line.contains("-input.") || line.contains("-output.");
    let counts = table.lines().filter(of_card).flat_map(|line| {
        let by_cpu = line.split_whitespace().skip(1);
        by_cpu.map_while(|count| count.parse::<u64>().ok())
    });
    Ok(counts.sum())
}

fn compress(nsids: [u32; 2], require: &str) -> Result<Vec<Cost>> {
    let [src, dst] = nsids.map(|nsid| format!("/dev/disk/CSD0-{nsid}"));
    sample::copy_to(&src, BYTES)?;
    cmd!("sync").succeed()?;
    let once = |_| {
        let before = network_interrupts()?;
        let mut job = cmd!("csdctl", "compress", "-l6", "--force", require, &src, &dst);
        Ok(Cost {
            trial: Trial::of(&mut job)?,
            interrupts: network_interrupts()? - before,
        })
    };
    (0..LONG_RUNS).map(once).collect()
}

fn in_guest() -> Result<serde_json::Value> {
    let inside = compress([1, 4], "--require=p2p")?;
    let moved = compress([5, 6], "--require=device")?;
    Ok(serde_json::to_value([inside, moved])?)
}

fn rows() -> Result<Vec<Row>> {
    let size = format!("--csd-disk-size={}M", BYTES >> 20);
    // Local memory cannot reach the second pair, so their data has to come to the host and back.
    let settings = "--csd=unreachable=5:6,sync=off";
    let options = ["--transport=tcp", "--csd-disks=4", &size, settings];
    let [inside, moved]: [Vec<Cost>; 2] = measure_in_guest(&BENCHMARK, &options)?;

    let mut rows = Vec::new();
    for (how, costs, goal) in [
        ("on the target", inside, Some(Goal::Under(1.0))),
        ("moving the data", moved, None),
    ] {
        let row = |what, value: fn(&Cost) -> f64, unit| {
            let what = format!("Compress a remote namespace, {how}: {what}");
            Row::new(what, Figure::of(&costs, value), unit)
        };
        let share = |cost: &Cost| 100.0 * cost.trial.counters.net_bytes as f64 / BYTES as f64;
        let share = row("bytes on the wire", share, Unit("%", 3));
        rows.extend([
            row("speed", |it| BYTES as f64 / 1e6 / it.trial.seconds, SPEED),
            goal.into_iter().fold(share, Row::goal),
            row("interrupts", |it| it.interrupts as f64, Unit("", 0)),
            row("guest CPU time", |it| it.trial.cpu.qemu, Unit(" s", 2)),
        ]);
    }
    Ok(rows)
}
