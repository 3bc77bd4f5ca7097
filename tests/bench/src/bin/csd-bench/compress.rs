// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compress, decompress and copy in the guest: their speed beside peers, and their cost beside `dd`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::job::{self, Job};
use nvme_csd_harness::{MIB, checkout, cmd, sample};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::native::{Input, Peer};
use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{Trial, speed_on};
use crate::{Benchmark, RUNS, guest, measure_in_guest, ssds};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "compress",
    rows,
    in_guest: || in_guest(Input::Whole),
};

/// A job of a second or so, in which its start and its end count.
pub const SHORT: Benchmark = Benchmark {
    name: "short-job",
    rows: short_rows,
    in_guest: || in_guest(Input::Sample),
};

const SRC: &str = "/mnt/src/linux.tar";
/// It is on the source's SSD, so that decompress too goes from ext4 to XFS.
const PACKED: &str = "/mnt/src/linux.tar.gz";
const DST: &str = "/mnt/dst/out";

const PIGZ_6: &str = "pigz -6 -p2";
const BGZIP: &str = "bgzip -l6 -@2";
const PROGRAMS: &str = "deflate and its check alone, two threads";
const PIGZ_1: &str = "pigz -1 -p2";
const IGZIP: &str = "igzip -1 -T2";
const ZSTD: &str = "zstd -3 -T2";
const PIGZ_D: &str = "pigz -d";

/// One run of everything, so that a change in the machine's speed falls on both sides of a ratio.
#[derive(Serialize, Deserialize)]
struct Round {
    level_6: Trial,
    level_1: Trial,
    zstd: Trial,
    decompress: Trial,
    copy: Trial,
    dd: Trial,
    synced_dd: Trial,
    /// Seconds, by peer.
    native: BTreeMap<String, f64>,
}

fn in_guest(input: Input) -> Result<serde_json::Value> {
    input.copy_in_guest(SRC)?;
    ssds::precondition("/mnt/dst")?;
    let first = job::run(&["compress", "-l6", "--require=p2p"], SRC, PACKED)?;
    let rounds = (0..RUNS)
        .map(|_| round(input))
        .collect::<Result<Vec<_>>>()?;
    Ok(serde_json::to_value((first, rounds))?)
}

fn round(input: Input) -> Result<Round> {
    let trial = |command: &mut _| {
        let trial = Trial::of(command)?;
        fs::remove_file(DST)?;
        anyhow::Ok(trial)
    };
    let csdctl = |words: &[&str]| trial(cmd!("csdctl").args(words).args([DST, "--require=p2p"]));
    let mut native = BTreeMap::new();
    let mut time = |name: &str, peer: Peer| {
        native.insert(name.to_owned(), guest::time_natively(peer, input)?);
        anyhow::Ok(())
    };
    let packer = |name: &str| Peer::Packer(name.into());
    let direct_dd = |options: &[&str]| {
        let mut dd = cmd!("dd", format!("if={SRC}"), format!("of={DST}"));
        trial(dd.args(["iflag=direct", "oflag=direct"]).args(options))
    };

    // Each job runs next to the peers that it has a goal against.
    time(BGZIP, packer(BGZIP))?;
    time(PIGZ_6, packer(PIGZ_6))?;
    let level_6 = csdctl(&["compress", "-l6", SRC])?;
    time(PROGRAMS, Peer::Programs(6))?;
    let dd = direct_dd(&["bs=1M"])?;
    time(IGZIP, packer(IGZIP))?;
    time(PIGZ_1, packer(PIGZ_1))?;
    let level_1 = csdctl(&["compress", "-l1", SRC])?;
    time(ZSTD, packer(ZSTD))?;
    let zstd = csdctl(&["compress", "--format=zstd", "-l3", SRC])?;
    time(PIGZ_D, Peer::Unpacker(PIGZ_D.into()))?;
    let decompress = csdctl(&["decompress", PACKED])?;
    Ok(Round {
        level_6,
        level_1,
        zstd,
        decompress,
        copy: csdctl(&["copy", SRC])?,
        dd,
        synced_dd: direct_dd(&["bs=4M", "conv=fsync"])?,
        native,
    })
}

fn short_rows() -> Result<Vec<Row>> {
    let (_, rounds): (Job, Vec<Round>) = measure_in_guest(&SHORT, &["--disk=dst,size=1G"])?;
    let ratio = |what: &str, ours: fn(&Round) -> &Trial, peer: &str| {
        let speeds = speed_on(sample::BYTES, &rounds, |round| ours(round).seconds)
            / speed_on(sample::BYTES, &rounds, |round| round.native[peer]);
        Row::new(
            format!("{what} on 256 MiB against native {peer}"),
            speeds,
            TIMES,
        )
    };
    Ok(vec![
        ratio("Compress -l 6", |round| &round.level_6, PIGZ_6),
        ratio("Compress -l 6", |round| &round.level_6, PROGRAMS),
        ratio("Compress -l 1", |round| &round.level_1, PIGZ_1),
        ratio("Decompress", |round| &round.decompress, PIGZ_D),
    ])
}

fn rows() -> Result<Vec<Row>> {
    let plain = Input::Whole.on_host()?;
    let (first, rounds): (Job, Vec<Round>) = measure_in_guest(&BENCHMARK, &["--disk=dst,size=4G"])?;
    let bytes = first.report.bytes_in;
    let mut rows = speeds(bytes, &rounds);
    rows.extend(costs(bytes, &rounds));

    let size = first.report.bytes_out as f64;
    let mut gzip = checkout::native("gzip");
    let growth = size / gzip.arg("-6nc").arg(plain).bytes()?.len() as f64 - 1.0;
    let resident = first.resident_bytes as f64 / MIB as f64;
    rows.extend([
        Row::new("Compression ratio", bytes as f64 / size, Unit("", 2)),
        Row::new("Size over that of gzip -6", 100.0 * growth, Unit("%", 2)).goal(Goal::Under(3.0)),
        Row::new("Peak resident size of csdctl", resident, Unit(" MiB", 1)).goal(Goal::Under(32.0)),
    ]);
    Ok(rows)
}

fn speeds(bytes: u64, rounds: &[Round]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut compare = |what, ours: Figure, peers: &[(&str, Option<f64>)]| {
        rows.push(Row::new(format!("{what}, in the guest"), ours, SPEED));
        for &(peer, goal) in peers {
            let theirs = speed_on(bytes, rounds, |round| round.native[peer]);
            rows.push(Row::new(format!("Native {peer}"), theirs, SPEED));
            rows.extend(goal.map(|least| {
                let ratio = Row::new(
                    format!("{what} against native {peer}"),
                    ours / theirs,
                    TIMES,
                );
                ratio.goal(Goal::AtLeast(least))
            }));
        }
    };
    compare(
        "Compress -l 6",
        speed_on(bytes, rounds, |round| round.level_6.seconds),
        &[(PIGZ_6, Some(2.0)), (BGZIP, None), (PROGRAMS, Some(0.92))],
    );
    compare(
        "Compress -l 1",
        speed_on(bytes, rounds, |round| round.level_1.seconds),
        &[(PIGZ_1, Some(1.7)), (IGZIP, None)],
    );
    compare(
        "Compress to zstd -l 3",
        speed_on(bytes, rounds, |round| round.zstd.seconds),
        &[(ZSTD, Some(0.75))],
    );
    compare(
        "Decompress",
        speed_on(bytes, rounds, |round| round.decompress.seconds),
        &[(PIGZ_D, Some(1.5))],
    );
    let copy = speed_on(bytes, rounds, |round| round.copy.seconds);
    let dd = speed_on(bytes, rounds, |round| round.synced_dd.seconds);
    rows.extend([
        Row::new("Copy, in the guest", copy, SPEED),
        Row::new("dd bs=4M, direct and synced, in the guest", dd, SPEED),
        Row::new("Copy against that dd", copy / dd, TIMES).goal(Goal::AtLeast(1.2)),
    ]);
    rows
}

fn costs(bytes: u64, rounds: &[Round]) -> Vec<Row> {
    type Side = (&'static str, fn(&Round) -> &Trial);
    type Cost = (&'static str, fn(&Trial) -> f64, Unit);
    const SIDES: [Side; 6] = [
        ("compress -l 6", |round| &round.level_6),
        ("compress -l 1", |round| &round.level_1),
        ("compress to zstd", |round| &round.zstd),
        ("decompress", |round| &round.decompress),
        ("copy", |round| &round.copy),
        ("dd bs=1M, direct", |round| &round.dd),
    ];
    const COSTS: [Cost; 4] = [
        ("QEMU's CPU time", |trial| trial.cpu.qemu, Unit(" s", 2)),
        (
            "The emulator's CPU time",
            |trial| trial.cpu.emulator,
            Unit(" s", 2),
        ),
        (
            "Device interrupts",
            |trial| trial.counters.interrupts as f64,
            Unit("", 0),
        ),
        (
            "Context switches",
            |trial| trial.context_switches as f64,
            Unit("", 0),
        ),
    ];
    let for_a_gibibyte = |(_, trial): Side, (_, cost, _): Cost| {
        Figure::of(rounds, |round| cost(trial(round))) * ((1024 * MIB) as f64 / bytes as f64)
    };
    let mut rows = Vec::new();
    for cost in COSTS {
        rows.extend(SIDES.map(|side| {
            let what = format!("{} for a GiB: {}", cost.0, side.0);
            Row::new(what, for_a_gibibyte(side, cost), cost.2)
        }));
    }
    let ([compress, .., dd], [qemu, ..]) = (SIDES, COSTS);
    let host_cost = for_a_gibibyte(compress, qemu) / for_a_gibibyte(dd, qemu);
    let host_bytes = Figure::of(rounds, |round| round.level_6.counters.host_bytes as f64);
    let share = host_bytes * (100.0 / bytes as f64);
    rows.extend([
        Row::new(
            "QEMU's CPU time for compress -l 6 against dd",
            host_cost,
            TIMES,
        )
        .goal(Goal::Under(0.25)),
        Row::new(
            "host_bytes of compress -l 6, as a share of the input",
            share,
            Unit("%", 3),
        )
        .goal(Goal::Under(0.1)),
    ]);
    rows
}
