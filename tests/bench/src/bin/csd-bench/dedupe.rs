// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl dedupe` and duperemove, on two nights of a database.

use std::fs;
use std::process::Command;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::table::{Goal, Row, TIMES, Unit};
use crate::trial::Trial;
use crate::{Benchmark, LONG_RUNS, measure_in_guest, ssds};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "dedupe",
    rows,
    in_guest,
};

const PAGE_BYTES: usize = 8192;
const NIGHTS: [&str; 2] = ["/mnt/dst/monday", "/mnt/dst/tuesday"];
/// Without it, duperemove 0.11 compares only whole extents, and frees nothing here. With it, its
/// time grows faster than the files do.
const BY_BLOCKS: &str = "--lookup-extents=no";

/// A table of 32 MiB with eight rows on each page, and then one row in 400 changed at random.
const DATABASE: &str = "
    sqlite3 /tmp/monday 'pragma page_size = 8192; create table t (id integer primary key, v);
        insert into t select value, randomblob(1000) from generate_series(1, 32768)'
    cp /tmp/monday /tmp/tuesday
    sqlite3 /tmp/tuesday 'update t set v = randomblob(1000)
        where id in (select id from t order by random() limit 82)'";

#[derive(Serialize, Deserialize)]
struct Round {
    trial: Trial,
    freed_bytes: f64,
}

#[derive(Serialize, Deserialize)]
struct Measured {
    bytes: f64,
    changed_share: f64,
    scan: Trial,
    /// Those of csdctl, of duperemove by blocks, and of duperemove by extents.
    rounds: [Vec<Round>; 3],
}

/// Runs a tool on new copies of both nights.
fn round(tool: &mut Command) -> Result<Round> {
    let script = "rm -f /mnt/dst/*; cp /tmp/monday /tmp/tuesday /mnt/dst; sync";
    cmd!("sh", "-ec", script).succeed()?;
    // XFS frees a removed file's blocks in the background, and finishes that for a freeze.
    let free_bytes = || {
        cmd!("sh", "-ec", "fsfreeze -f /mnt/dst; fsfreeze -u /mnt/dst").succeed()?;
        ssds::free_bytes("/mnt/dst").map(|bytes| bytes as f64)
    };
    let before = free_bytes()?;
    let trial = Trial::of(tool)?;
    let freed_bytes = free_bytes()? - before;
    Ok(Round { trial, freed_bytes })
}

fn in_guest() -> Result<serde_json::Value> {
    counters::pin("duperemove")?;
    cmd!("sh", "-ec", DATABASE).succeed()?;
    let (monday, tuesday) = (fs::read("/tmp/monday")?, fs::read("/tmp/tuesday")?);
    let pages = monday.chunks(PAGE_BYTES).zip(tuesday.chunks(PAGE_BYTES));
    let changed = pages.filter(|(before, after)| before != after).count();

    let block = format!("-b{PAGE_BYTES}");
    let csdctl = || {
        cmd!(
            "csdctl",
            "dedupe",
            "--require=p2p",
            &block,
            NIGHTS[0],
            NIGHTS[1]
        )
    };
    let duperemove = || cmd!("duperemove", "-dq", &block, NIGHTS[0], NIGHTS[1]);
    let own = (0..LONG_RUNS).map(|_| round(&mut csdctl()));
    let rounds = [
        own.collect::<Result<_>>()?,
        vec![round(duperemove().arg(BY_BLOCKS))?],
        vec![round(&mut duperemove())?],
    ];
    let scan = round(csdctl().arg("--dry-run"))?.trial;
    Ok(serde_json::to_value(Measured {
        bytes: (monday.len() + tuesday.len()) as f64,
        changed_share: (changed * PAGE_BYTES) as f64 / monday.len() as f64,
        scan,
        rounds,
    })?)
}

fn rows() -> Result<Vec<Row>> {
    let measured: Measured = measure_in_guest(&BENCHMARK, &[])?;
    let each =
        |value: fn(&Round) -> f64| measured.rounds.each_ref().map(|it| Figure::of(it, value));
    let freed = each(|round| round.freed_bytes / f64::from(1 << 20));
    let cpu = each(|round| round.trial.cpu.qemu);
    let scan_share = measured.scan.counters.host_bytes as f64 / measured.bytes;
    let row = |what, figure, unit| Row::new(format!("Dedupe two nights: {what}"), figure, unit);
    let (percent, mebibytes, seconds) = (Unit("%", 2), Unit(" MiB", 1), Unit(" s", 2));
    Ok(vec![
        row(
            "pages that differ",
            Figure::from(measured.changed_share) * 100.0,
            percent,
        ),
        row(
            "`host_bytes` of the scan",
            Figure::from(scan_share) * 100.0,
            percent,
        )
        .goal(Goal::Under(1.0)),
        row("freed by csdctl", freed[0], mebibytes),
        row("freed by duperemove", freed[1], mebibytes),
        row("freed, against duperemove", freed[0] / freed[1], TIMES).goal(Goal::AtLeast(0.9)),
        row(
            "QEMU's CPU time for the scan alone",
            measured.scan.cpu.qemu.into(),
            seconds,
        ),
        row("QEMU's CPU time for csdctl", cpu[0], seconds),
        row("QEMU's CPU time for duperemove", cpu[1], seconds),
        row(
            "QEMU's CPU time, against duperemove",
            cpu[0] / cpu[1],
            TIMES,
        )
        .goal(Goal::Under(0.5)),
        row(
            "freed by duperemove by extents, its default",
            freed[2],
            mebibytes,
        ),
        row("QEMU's CPU time for that", cpu[2], seconds),
    ])
}
