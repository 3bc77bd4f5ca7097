// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl mount`: the tests of `tests/mount/` in a guest, and those that need the emulator.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{self, Stdio};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{checkout, cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::data::{MIB, expect_file, expect_same, names, text};
use crate::support::faults::{arm, clear};
use crate::support::machine::is_guest;
use crate::support::mount::{BACKING, MOUNT, flush, mount};

tests! {
    applications_cannot_tell_on_xfs: [STANDARD],
    it_mounts_in_every_way_and_outlasts_a_full_disk: [STANDARD],
    programs_run_through_read_and_write: [STANDARD],
    compression_and_programs_bypass_host_memory: [STANDARD],
    no_fault_of_the_device_reaches_an_application: [STANDARD],
    slow_applications_cannot_tell_on_ext4_or_without_programs: [STANDARD],
    slow_crashes_at_every_step_lose_nothing: [STANDARD],
    slow_a_power_cut_amid_swaps_loses_nothing_that_was_synced: [HOST],
}

const READY: &str = "synced";
const FOLDERS: [&str; 2] = ["/mnt/src/store", "/mnt/dst/store"];

/// Runs these classes of tests, with their folders on that filesystem.
fn python(filesystem: &str, classes: &[&str]) -> Result<()> {
    macro_rules! files {
        ($($folder:literal $name:literal),+) => {
            [$(($name, include_str!(concat!("../../../../", $folder, $name)))),+]
        };
    }
    fs::create_dir_all("/tmp/mount")?;
    for (name, text) in files!(
        "tests/mount/" "support.py",
        "tests/mount/" "compression.py",
        "tests/mount/" "crashes.py",
        "tests/mount/" "mounting.py",
        "tests/mount/" "programs.py",
        "Documentation/" "mount.md"
    ) {
        fs::write(Path::new("/tmp/mount").join(name), text)?;
    }
    let mut python = cmd!("python3", "-m", "unittest");
    python
        .args(classes)
        .current_dir("/tmp/mount")
        .env("TMPDIR", filesystem);
    let settings = [
        ("CSD_MANUAL", "/tmp/mount"),
        ("CSD_SMALL_FILESYSTEM", "/mnt/small"),
    ];
    python.envs(settings).succeed().map(drop)
}

fn applications_cannot_tell_on_xfs() -> Result<()> {
    python("/mnt/dst", &["compression.Files"])
}

fn it_mounts_in_every_way_and_outlasts_a_full_disk() -> Result<()> {
    python("/mnt/src", &["mounting", "crashes.FullDisk"])
}

fn programs_run_through_read_and_write() -> Result<()> {
    python("/mnt/dst", &["programs"])
}

fn slow_applications_cannot_tell_on_ext4_or_without_programs() -> Result<()> {
    python("/mnt/src", &["compression", "programs"])
}

fn slow_crashes_at_every_step_lose_nothing() -> Result<()> {
    python("/mnt/src", &["crashes.EveryStep"])
}

fn compression_and_programs_bypass_host_memory() -> Result<()> {
    let (_mounted, data) = (mount(BACKING, &["--idle=999"])?, text(32 * MIB)?);
    let (file, size) = (format!("{MOUNT}/file"), data.len() as u64);
    fs::write(&file, &data)?;
    let ((), moved) = counters::during(flush)?;
    let stored = fs::metadata(format!("{BACKING}/file"))?.len();
    println!("{moved:?} to store {stored} bytes");
    ensure!(moved.host_bytes < size / 100 && moved.peer_bytes > (size + stored) * 19 / 10);
    let status = cmd!("csdctl", "mount", "--json", "--status", MOUNT).text()?;
    let first: Value = serde_json::from_str(status.lines().next().context("no status")?)?;
    ensure!(
        first["path"] == "p2p" && first["stored_bytes"] == stored,
        "{status}"
    );
    fs::write("/mnt/src/file", &data)?;
    let alone = cmd!(
        "csdctl",
        "compress",
        "--format=zstd",
        "-qc",
        "/mnt/src/file"
    )
    .bytes()?;
    ensure!(stored == alone.len() as u64);

    let (found, moved) = counters::during(|| Ok(fs::read(&file)?))?;
    expect_same("the file", &found, &data)?;
    ensure!(
        moved.peer_bytes > stored * 19 / 10 && moved.program_runs >= 16,
        "{moved:?}"
    );

    cmd!("csdctl", "generate", "programs", "--out", MOUNT).succeed()?;
    let word = "MODULE_AUTHOR";
    let (found, moved) = counters::during(|| {
        let value = format!("filter.o\0{word}");
        rustix::fs::setxattr(
            &file,
            "user.process.csd_read_stream",
            value.as_bytes(),
            rustix::fs::XattrFlags::empty(),
        )?;
        Ok(fs::read(&file)?)
    })?;
    expect_same(
        "the lines",
        &found,
        &cmd!("grep", "-aF", word, "/mnt/src/file").bytes()?,
    )?;
    ensure!(
        moved.host_bytes < size / 50 && moved.peer_bytes > stored * 19 / 10,
        "{moved:?}"
    );
    Ok(())
}

fn no_fault_of_the_device_reaches_an_application() -> Result<()> {
    let (_mounted, data) = (
        mount(BACKING, &["--idle=999", "--member-size=1M"])?,
        text(5 * MIB)?,
    );
    let file = format!("{MOUNT}/file");
    for fault in [
        "corrupt --every 5",
        "no-result --every 5",
        "reset --after 3",
    ] {
        fs::write(&file, &data)?;
        let expand = || {
            Ok(File::options()
                .read(true)
                .write(true)
                .open(&file)
                .map(drop)?)
        };
        let steps: [&dyn Fn() -> Result<()>; 3] = [&flush, &|| expect_file(&file, &data), &expand];
        for step in steps {
            let armed = arm(fault)?;
            let outcome = step();
            clear()?;
            outcome.context(fault)?;
            ensure!(armed.has_struck()?, "{fault}");
        }
        expect_file(&format!("{BACKING}/file"), &data)?;
    }
    Ok(())
}

/// The test runs on the host, and twice in a guest with the same SSDs.
fn slow_a_power_cut_amid_swaps_loses_nothing_that_was_synced() -> Result<()> {
    if is_guest() {
        return match fs::read_to_string("/mnt/share/round") {
            Ok(round) => after_the_cut(round.parse()?),
            Err(_) => before_the_cut(),
        };
    }
    for rounds in [4, 7, 9] {
        let images = checkout::path(&format!("target/mount-cut.{}", process::id()));
        fs::create_dir(&images)?;
        let outcome = cut_after(rounds, &images);
        fs::remove_dir_all(images)?;
        outcome?;
    }
    Ok(())
}

fn cut_after(rounds: usize, images: &Path) -> Result<()> {
    let options = ["images", "share"].map(|option| format!("--{option}={}", images.display()));
    let mut boot = checkout::self_in_guest(options)?;
    boot.args([
        "--case",
        "mount::slow_a_power_cut_amid_swaps_loses_nothing_that_was_synced",
    ]);
    let mut runner = boot.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let lines = BufReader::new(runner.stdout.as_mut().context("no output")?).lines();
    let seen = lines
        .map_while(Result::ok)
        .filter(|line| line.trim() == READY)
        .take(rounds)
        .count();
    runner.kill()?;
    let first = runner.wait_with_output()?;
    ensure!(seen == rounds, "{}", stderr(&first));
    fs::write(images.join("round"), rounds.to_string())?;
    boot.succeed().map(drop)
}

/// What each round adds to each file.
fn record(round: usize) -> Vec<u8> {
    format!("round {round:09}\n").repeat(20_000).into_bytes()
}

/// One file is appended to, one is extended in place, which expands it, and one is new each round.
fn before_the_cut() -> Result<()> {
    FOLDERS
        .into_iter()
        .try_for_each(|folder| mount_over(folder, "--idle=0"))?;
    for round in 0.. {
        for folder in FOLDERS {
            let open = |name: String, appends| {
                File::options()
                    .create(true)
                    .write(true)
                    .truncate(false)
                    .append(appends)
                    .open(format!("{folder}/{name}"))
            };
            let files = [
                open("log".into(), true)?,
                open("table".into(), false)?,
                open(round.to_string(), true)?,
            ];
            let bytes = record(round);
            (&files[0]).write_all(&bytes)?;
            files[1].write_all_at(&bytes, (round * bytes.len()) as u64)?;
            (&files[2]).write_all(&bytes)?;
            files
                .iter()
                .chain([&File::open(folder)?])
                .try_for_each(File::sync_all)?;
        }
        if round % 2 == 0 {
            cmd!("csdctl", "mount", "--flush", FOLDERS[0]).succeed()?;
            cmd!("csdctl", "mount", "--flush", FOLDERS[1]).succeed()?;
        }
        println!("{READY}");
    }
    Ok(())
}

fn mount_over(folder: &str, option: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    cmd!("sync").succeed()?;
    cmd!("csdctl", "mount", option, folder, folder)
        .succeed()
        .map(drop)
}

fn after_the_cut(rounds: usize) -> Result<()> {
    let synced = Vec::from_iter((0..rounds).flat_map(record));
    for folder in FOLDERS {
        ensure!(fs::metadata(format!("{folder}/0"))?.len() < record(0).len() as u64 / 2);
        mount_over(folder, "--idle=999")?;
        for name in ["log", "table"] {
            ensure!(
                fs::read(format!("{folder}/{name}"))?.starts_with(&synced),
                "{folder}/{name}"
            );
        }
        (0..rounds)
            .try_for_each(|round| expect_file(&format!("{folder}/{round}"), &record(round)))?;
        let shown = names(folder)?;
        cmd!("umount", folder).succeed()?;
        cmd!("csdctl", "mount", "--expand", folder).succeed()?;
        ensure!(names(folder)? == shown && fs::read(format!("{folder}/log"))?.starts_with(&synced));
    }
    Ok(())
}
