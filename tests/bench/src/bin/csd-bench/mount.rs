// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl mount` against its backing filesystem, in one guest.

use std::fs;

use anyhow::{Context, Result};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters, sample};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;
use crate::table::{Goal, Row, SPEED, TIMES, Unit};
use crate::trial::{Trial, speed};
use crate::{Benchmark, LONG_RUNS, measure_in_guest};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "mount",
    rows,
    in_guest,
};

/// Making the files takes minutes.
pub const MEMORY: Benchmark = Benchmark {
    name: "mount-memory",
    rows: memory_rows,
    in_guest: memory_in_guest,
};

const INPUT: &str = "/tmp/input";
const BACKING: &str = "/mnt/dst/backing";
const MOUNT: &str = "/tmp/mounted";
const MODES: [(&str, &[&str]); 2] = [("Mount", &[]), ("Mount --no-programs", &["--no-programs"])];
const FILES: u32 = 100_000;

/// Each is a trial on the backing filesystem, and one on the mount.
#[derive(Serialize, Deserialize)]
struct Round {
    write: [Trial; 2],
    overwrite: [Trial; 2],
    read: [Trial; 2],
    flush_host_bytes: u64,
    stored_bytes: u64,
}

fn mount(options: &[&str]) -> Result<()> {
    [BACKING, MOUNT]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    cmd!("csdctl", "mount", "--idle=9999", BACKING, MOUNT)
        .args(options)
        .succeed()
        .map(drop)
}

fn round() -> Result<Round> {
    let files = ["/mnt/dst/file".into(), format!("{MOUNT}/file")];
    let both = |words: &dyn Fn(&str) -> String| {
        let dd = |file: &str| Trial::of(cmd!("dd", "bs=1M").args(words(file).split(' ')));
        anyhow::Ok([dd(&files[0])?, dd(&files[1])?])
    };
    let write = both(&|file| format!("if={INPUT} of={file} conv=fsync"))?;
    let overwrite = both(&|file| format!("if={INPUT} of={file} conv=fsync,notrunc"))?;
    let (_, moved) = counters::during(|| cmd!("csdctl", "mount", "--flush", MOUNT).succeed())?;
    let stored_bytes = fs::metadata(format!("{BACKING}/file"))?.len();
    // The daemon's cache holds a quarter of the file, and has none of this version of it.
    let read = both(&|file| format!("if={file} of=/dev/null"))?;
    files.iter().try_for_each(fs::remove_file)?;
    Ok(Round {
        write,
        overwrite,
        read,
        flush_host_bytes: moved.host_bytes,
        stored_bytes,
    })
}

fn in_guest() -> Result<serde_json::Value> {
    sample::copy_to(INPUT, sample::BYTES)?;
    cmd!(
        "csdctl",
        "compress",
        "--format=zstd",
        INPUT,
        "/mnt/dst/alone"
    )
    .succeed()?;
    let mut modes = Vec::new();
    for (_, options) in MODES {
        mount(options)?;
        // QEMU translates the guest's code during the first.
        let rounds = (0..=LONG_RUNS).map(|_| round()).collect::<Result<Vec<_>>>();
        modes.push(rounds?.split_off(1));
        cmd!("umount", MOUNT).succeed()?;
    }
    Ok(serde_json::to_value((
        fs::metadata("/mnt/dst/alone")?.len(),
        modes,
    ))?)
}

fn rows() -> Result<Vec<Row>> {
    let (alone, modes): (u64, Vec<Vec<Round>>) = measure_in_guest(&BENCHMARK, &[])?;
    let mut rows = Vec::new();
    for ((name, _), rounds) in MODES.into_iter().zip(&modes) {
        let mut compare = |what, trials: fn(&Round) -> &[Trial; 2], goal| {
            let [backing, mount] = [0, 1].map(|side| speed(rounds, |it| trials(it)[side].seconds));
            rows.push(Row::new(format!("{name}: {what}"), mount, SPEED));
            rows.push(
                Row::new("  against the backing filesystem", mount / backing, TIMES)
                    .goal(Goal::AtLeast(goal)),
            );
        };
        compare("writing a new file", |it| &it.write, 0.8);
        compare("writing over a plain file", |it| &it.overwrite, 0.8);
        compare("reading a compressed file", |it| &it.read, 0.5);
    }
    let percent = |value: fn(&Round) -> u64, whole: u64| {
        Figure::of(&modes[0], |it| 100.0 * value(it) as f64 / whole as f64)
    };
    rows.extend([
        Row::new(
            "Mount: stored size against `compress`",
            percent(|it| it.stored_bytes, alone),
            Unit("%", 2),
        )
        .goal(Goal::Under(103.0)),
        Row::new(
            "Mount: `host_bytes` of compression",
            percent(|it| it.flush_host_bytes, sample::BYTES),
            Unit("%", 3),
        )
        .goal(Goal::Under(1.0)),
    ]);
    Ok(rows)
}

/// The daemon's peak once the kernel knows every file, all of those wait to be compressed, and a large one has been read.
fn memory_in_guest() -> Result<serde_json::Value> {
    let large = format!("{MOUNT}/large");
    sample::copy_to(INPUT, sample::BYTES)?;
    mount(&[])?;
    fs::copy(INPUT, &large)?;
    cmd!("csdctl", "mount", "--flush", MOUNT).succeed()?;
    cmd!("umount", MOUNT).succeed()?;
    for n in 0..FILES {
        let folder = format!("{BACKING}/{}", n / 1000);
        if n % 1000 == 0 {
            fs::create_dir(&folder)?;
        }
        fs::write(format!("{folder}/file-{n}.log"), [b'a'; 5000])?;
    }
    mount(&[])?;
    let listed = cmd!("find", MOUNT, "-type", "f", "-size", "+1").text()?;
    anyhow::ensure!(listed.lines().count() == FILES as usize + 1);
    cmd!("cmp", INPUT, large).succeed()?;
    let daemon = cmd!("pgrep", "-nx", "csdctl").text()?;
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.trim()))?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let kibibytes: f64 = peak.context("no VmHWM")?.trim().parse()?;
    Ok((kibibytes / 1024.0).into())
}

fn memory_rows() -> Result<Vec<Row>> {
    let mebibytes: f64 = measure_in_guest(&MEMORY, &[])?;
    let row = Row::new(
        "Mount: the daemon's peak with 100,000 files",
        Figure::from(mebibytes),
        Unit(" MiB", 0),
    );
    Ok(vec![row.goal(Goal::Under(256.0))])
}
