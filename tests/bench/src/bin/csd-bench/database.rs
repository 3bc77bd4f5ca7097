// SPDX-License-Identifier: MIT OR Apache-2.0
//! What PostgreSQL in the guest keeps of its throughput beside a compress job.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{MIB, cmd, sample};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::table::{Row, Unit};
use crate::{Benchmark, LONG_RUNS, background, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "database",
    rows,
    in_guest,
};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/linux.tar.gz";
/// Short, since pigz is slow in the guest and its last run has to end.
const INPUT_BYTES: u64 = 32 * MIB;
const DATA: &str = "/mnt/db/data";
const NOBODY: u32 = 65534;

#[derive(Serialize, Deserialize)]
struct Round {
    /// Transactions a second.
    idle: f64,
    /// The same beside csdctl and beside pigz, and the seconds of their runs.
    beside: [(f64, Vec<f64>); 2],
}

/// One of PostgreSQL's programs, which refuse to run as root.
fn postgres(program: &str) -> Command {
    let mut command = cmd!(format!("/usr/lib/postgresql/17/bin/{program}"));
    command.uid(NOBODY).gid(NOBODY).current_dir("/tmp");
    command.envs([
        ("PGDATA", DATA),
        ("PGHOST", "/tmp"),
        ("PGDATABASE", "postgres"),
    ]);
    command
}

fn pgbench() -> Result<f64> {
    let output = postgres("pgbench")
        .args(["-n", "-c4", "-j2", "-T5", "-Mprepared"])
        .text()?;
    let rest = output.lines().find_map(|line| line.strip_prefix("tps = "));
    let rate = rest.and_then(|rest| rest.split(' ').next()?.parse().ok());
    rate.with_context(|| format!("no rate in: {output}"))
}

fn in_guest() -> Result<serde_json::Value> {
    sample::copy_to(SRC, INPUT_BYTES)?;
    fs::create_dir(DATA)?;
    chown(DATA, Some(NOBODY), Some(NOBODY))?;
    postgres("initdb")
        .args(["--no-sync", "--no-locale", "--auth=trust"])
        .succeed()?;
    let settings = "-c listen_addresses= -k /tmp";
    postgres("pg_ctl")
        .args(["start", "-l", "/tmp/log", "-o", settings])
        .succeed()?;
    postgres("pgbench")
        .args(["-i", "-s4", "-IdtGvp"])
        .succeed()?;
    pgbench()?;

    let mut csdctl = cmd!("csdctl", "compress", "-l6", "--require=p2p", SRC, DST);
    let mut pigz = cmd!("sh", "-c", format!("pigz -6 -p2 <{SRC} >{DST}"));
    let round = |_| {
        let beside = |job| background::beside(job, DST, pgbench);
        Ok(Round {
            idle: pgbench()?,
            beside: [beside(&mut csdctl)?, beside(&mut pigz)?],
        })
    };
    let rounds = (0..LONG_RUNS).map(round).collect::<Result<Vec<_>>>()?;
    postgres("pg_ctl")
        .args(["stop", "-m", "immediate"])
        .succeed()?;
    Ok(serde_json::to_value(rounds)?)
}

fn rows() -> Result<Vec<Row>> {
    // Engines at full speed would take the host's cores from the guest, as no real device does.
    let options = ["--disk=db", "--csd=engines=1,engine-rate=40M"];
    let rounds: Vec<Round> = measure_in_guest(&BENCHMARK, &options)?;
    let idle = Figure::of(&rounds, |round| round.idle);
    let mut rows = vec![Row::new(
        "pgbench in the guest, alone",
        idle,
        Unit(" tps", 0),
    )];
    let jobs = [
        "csdctl, device capped at 20 MiB/s",
        "pigz -6 -p2 in the guest",
    ];
    for (side, job) in jobs.into_iter().enumerate() {
        let kept = Figure::of(&rounds, |round| 100.0 * round.beside[side].0 / round.idle);
        let runs = rounds.iter().flat_map(|round| &round.beside[side].1);
        let speed = Figure::of(runs, |seconds| INPUT_BYTES as f64 / 1e6 / seconds);
        rows.extend([
            Row::new(format!("What it keeps beside {job}"), kept, Unit("%", 0)),
            Row::new(
                format!("Speed beside pgbench of {job}"),
                speed,
                Unit(" MB/s", 1),
            ),
        ]);
    }
    Ok(rows)
}
