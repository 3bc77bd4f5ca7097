// SPDX-License-Identifier: MIT OR Apache-2.0
//! The patched OpenZFS, with offload on and off in one guest.

use std::time::Instant;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::zfs::{WORKS, disks, kstat, offline, offload_only, set, zfs, zpool};
use nvme_csd_harness::{MIB, cmd, sample};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::guest::cost_of;
use crate::table::{Goal, Row, TIMES, Unit};
use crate::{Benchmark, LONG_RUNS, measure_in_guest};

/// `fio` on RAID-Z2 with gzip-6 and with zstd, with the patch's defaults.
pub const BENCHMARK: Benchmark = Benchmark {
    name: "zfs",
    rows: fio_rows,
    in_guest: fio_in_guest,
};

/// What each kind of work costs the host with and without offload. The defaults come from this.
pub const COSTS: Benchmark = Benchmark {
    name: "zfs-costs",
    rows: cost_rows,
    in_guest: costs_in_guest,
};

const DISKS: usize = 6;
const INPUT: &str = "/tmp/input";
const FILE: &str = "/tank/file";
const KIB: u64 = 1 << 10;

/// Runs of one thing, which took turns: first in software, then with offload.
#[derive(Serialize, Deserialize)]
struct Comparison {
    what: String,
    record_size: u64,
    megabytes_per_second: [Figure; 2],
    qemu_seconds_per_gib: [Figure; 2],
}

/// The pool's ARC holds no data, so that every read comes from the disks.
fn create_pool() -> Result<()> {
    let options = "-f -o ashift=12 -O atime=off -O primarycache=metadata";
    zpool(&format!("create {options} tank raidz2 {}", disks(0..DISKS))).map(drop)
}

/// `work` moves `bytes`, and `prepare` comes before each run of it.
fn compare(
    (what, record_size, bytes): (&str, u64, u64),
    prepare: impl Fn() -> Result<()>,
    work: impl Fn() -> Result<()>,
) -> Result<Comparison> {
    let mut runs = [Vec::new(), Vec::new()];
    for offload in [0, 1].repeat(LONG_RUNS) {
        set("zfs_csd_disable", 1 - offload)?;
        prepare()?;
        let before = kstat("csd")?;
        let (seconds, cpu) = cost_of(|| {
            let start = Instant::now();
            work()?;
            Ok(start.elapsed().as_secs_f64())
        })?;
        let after = kstat("csd")?;
        let fallbacks = WORKS.map(|work| format!("{work}_fallbacks"));
        ensure!(
            fallbacks.iter().all(|name| after[name] == before[name]),
            "{after:?}"
        );
        runs[offload].push((seconds, cpu.qemu));
    }
    let gib = bytes as f64 / f64::from(1 << 30);
    Ok(Comparison {
        what: what.into(),
        record_size,
        megabytes_per_second: (runs.each_ref())
            .map(|runs| Figure::of(runs, |(seconds, _)| bytes as f64 / 1e6 / seconds)),
        qemu_seconds_per_gib: (runs.each_ref()).map(|runs| Figure::of(runs, |(_, cpu)| cpu / gib)),
    })
}

fn remove_file() -> Result<()> {
    cmd!("rm", "-f", FILE).succeed()?;
    zpool("sync tank").map(drop)
}

fn fio_in_guest() -> Result<serde_json::Value> {
    const BYTES: u64 = 128 * MIB;
    sample::copy_to(INPUT, BYTES)?;
    create_pool()?;
    // fio repeats the start of a pattern in every block, so it writes the sample as one block.
    let fio = |direction: &str| {
        let mut fio = cmd!("fio", "--name=zfs", "--ioengine=psync", "--fallocate=none");
        fio.arg(format!("--filename={FILE}"));
        fio.args([format!("--size={BYTES}"), format!("--rw={direction}")]);
        fio
    };
    let write = || {
        let mut fio = fio("write");
        fio.args([
            format!("--bs={BYTES}"),
            format!("--buffer_pattern='{INPUT}'"),
        ]);
        fio.succeed()?;
        zpool("sync tank").map(drop)
    };
    let read = || fio("read").arg("--bs=1M").succeed().map(drop);
    // This reads fio and its libraries into memory.
    cmd!("fio", "--version").succeed()?;

    let mut comparisons = Vec::new();
    for size in [128 * KIB, MIB] {
        zfs(&format!(
            "set compression=gzip-6 recordsize={size} primarycache=all tank"
        ))?;
        comparisons.push(compare(("write", size, BYTES), remove_file, write)?);
        cmd!("cmp", INPUT, FILE).succeed()?;
        let empty_the_arc = || {
            zpool("export tank")
                .and(zpool("import -d /dev/disk tank"))
                .map(drop)
        };
        comparisons.push(compare(("read", size, BYTES), empty_the_arc, read)?);
        zfs("set compression=zstd tank")?;
        comparisons.push(compare(("zstd write", size, BYTES), remove_file, write)?);
    }
    Ok(serde_json::to_value(comparisons)?)
}

fn costs_in_guest() -> Result<serde_json::Value> {
    const BYTES: u64 = 32 * MIB;
    sample::copy_to(INPUT, BYTES)?;
    create_pool()?;
    // ZFS would choose by timing each for a millisecond, which is a matter of luck without KVM.
    set("zfs_vdev_raidz_impl", "scalar")?;
    let mut comparisons = Vec::new();
    for work in WORKS {
        let (compression, checksum) = match work {
            "gzip" | "gunzip" => ("gzip-6", "fletcher4"),
            "zstd" => ("zstd", "fletcher4"),
            "sha256" => ("off", "sha256"),
            _ => ("off", "fletcher4"),
        };
        let sizes = match work {
            "gzip" => [8 * KIB, 16 * KIB, 32 * KIB, 128 * KIB],
            "zstd" => [32 * KIB, 64 * KIB, 128 * KIB, MIB],
            "gunzip" | "sha256" => [128 * KIB, 256 * KIB, 512 * KIB, MIB],
            _ => [128 * KIB, MIB, 4 * MIB, 16 * MIB],
        };
        if work == "raidz_rec" {
            // Records of one size start on the same disk, and two neighbours may hold only parity.
            offline([0, 3])?;
        }
        for size in sizes {
            let properties = format!("compression={compression} checksum={checksum}");
            zfs(&format!("set {properties} recordsize={size} tank"))?;
            offload_only(&[work], size as usize / 2)?;
            let bytes = BYTES.min(size * 256);
            let dd = |from, to| {
                let mut dd = cmd!("dd", format!("if={from}"), format!("of={to}"));
                dd.args([format!("bs={}", size.max(MIB)), format!("count={bytes}B")]);
                dd.succeed().map(drop)
            };
            let write = || dd(INPUT, FILE).and(zpool("sync tank")).map(drop);
            let offloaded = || anyhow::Ok(kstat("csd")?[&format!("{work}_offloaded")]);
            let (case, before) = ((work, size, bytes), offloaded()?);
            comparisons.push(if matches!(work, "gzip" | "zstd" | "raidz_gen") {
                compare(case, remove_file, write)?
            } else {
                remove_file().and_then(|()| write())?;
                compare(case, || Ok(()), || dd(FILE, "/dev/null"))?
            });
            ensure!(offloaded()? > before, "nothing was offloaded: {case:?}");
        }
    }
    Ok(serde_json::to_value(comparisons)?)
}

fn measure(benchmark: &Benchmark) -> Result<Vec<Comparison>> {
    let mut options = vec!["--zfs".to_owned()];
    options.extend((0..DISKS).map(|n| format!("--disk=z{n},fs=none,size=1G")));
    let options: Vec<&str> = options.iter().map(String::as_str).collect();
    measure_in_guest(benchmark, &options)
}

fn fio_rows() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for it in measure(&BENCHMARK)? {
        let what = format!("ZFS {}, {} KiB", it.what, it.record_size / KIB);
        let (speeds, costs) = (it.megabytes_per_second, it.qemu_seconds_per_gib);
        for (n, path) in ["software (emulated guest code)", "offload"]
            .iter()
            .enumerate()
        {
            rows.push(Row::new(
                format!("{what}, {path}"),
                speeds[n],
                Unit(" MB/s", 1),
            ));
            rows.push(Row::new(
                "  QEMU's CPU time for each GiB",
                costs[n],
                Unit(" s", 1),
            ));
        }
        let speed = Row::new(
            format!("{what}: speed with offload"),
            speeds[1] / speeds[0],
            TIMES,
        );
        let cost = Row::new(
            format!("{what}: CPU time with offload"),
            costs[1] / costs[0],
            TIMES,
        );
        rows.extend(match (&*it.what, it.record_size) {
            ("write", MIB) => [speed.goal(Goal::AtLeast(5.0)), cost.goal(Goal::Under(0.25))],
            ("read", _) => [speed.goal(Goal::AtLeast(1.0)), cost],
            _ => [speed, cost],
        });
    }
    Ok(rows)
}

fn cost_rows() -> Result<Vec<Row>> {
    let row = |it: Comparison| {
        let [software, offload] = it.qemu_seconds_per_gib;
        let what = format!("ZFS {}, {} KiB", it.what, it.record_size / KIB);
        Row::new(
            what + ": QEMU's CPU time with offload",
            offload / software,
            TIMES,
        )
    };
    Ok(measure(&COSTS)?.into_iter().map(row).collect())
}
