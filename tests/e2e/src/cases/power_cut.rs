// SPDX-License-Identifier: MIT OR Apache-2.0
//! After a power cut, a finished destination is whole and an unfinished one absent.
//!
//! The test runs three times: on the host, and in two guests that have the same SSDs.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{self, Stdio};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{checkout, cmd, sample};

use crate::registry::tests;
use crate::support::csdctl::expect_gunzip;
use crate::support::data::{expect_file, names, text};
use crate::support::faults::{Bench, arm};
use crate::support::machine::is_guest;
use crate::support::workload::Kind::{Compress, Decode, Decompress, Encode};
use crate::support::workload::{Input, SEVERAL_UNITS};

tests! {
    a_power_cut_leaves_destinations_whole_or_absent: [HOST],
}

const READY: &str = "cut the power";
/// On XFS and on ext4.
const UNFINISHED: [&str; 2] = ["/mnt/dst/unfinished", "/mnt/src/unfinished"];
const REPLACED: &str = "/mnt/dst/replaced";
const FINISHED: [&str; 2] = ["/mnt/dst/finished", "/mnt/src/finished"];

fn a_power_cut_leaves_destinations_whole_or_absent() -> Result<()> {
    if Path::new(REPLACED).exists() {
        return after_the_cut();
    } else if is_guest() {
        return before_the_cut();
    }
    let images = checkout::path(&format!("target/power-cut.{}", process::id()));
    fs::create_dir(&images)?;
    let outcome = boot_twice(&images);
    fs::remove_dir_all(images)?;
    outcome
}

fn boot_twice(images: &Path) -> Result<()> {
    let options = [
        format!("--images={}", images.display()),
        sample::rig_option()?,
    ];
    let mut boot = checkout::self_in_guest(options)?;
    boot.args(["--case", TESTS[0].name()]);
    let mut runner = boot.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(runner.stdout.as_mut().context("no output")?).read_line(&mut line)?;
    if line.trim() == READY {
        runner.kill()?;
    }
    // QEMU and the emulator share the runner's standard error, so this waits for them as well.
    let first = runner.wait_with_output()?;
    ensure!(line.trim() == READY, "{}", stderr(&first));
    boot.succeed().map(drop)
}

fn before_the_cut() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    let _bench = Bench::with_timeout(600_000)?;
    let folders = UNFINISHED.into_iter().chain(FINISHED).chain([REPLACED]);
    folders.into_iter().try_for_each(fs::create_dir)?;
    fs::write(format!("{REPLACED}/plain"), "old")?;

    let kinds = [Compress, Decompress, Encode, Decode];
    let unfinished = UNFINISHED
        .into_iter()
        .flat_map(|out| kinds.map(|kind| (kind, out)));
    let mut jobs = Vec::new();
    for (kind, out) in unfinished.chain([(Decompress, REPLACED)]) {
        let armed = arm("hold --after 3")?;
        jobs.push(input.start(kind, out, &["--force"])?);
        armed.wait()?;
    }
    // All that those have done is on the SSDs. What follows is there only if its job has synced it.
    nix::unistd::sync();
    for out in FINISHED {
        for kind in [Compress, Decompress] {
            let job = input.run(kind, out, &[])?;
            ensure!(job.output.status.success(), "{}", job.describe());
        }
    }
    for job in &mut jobs {
        ensure!(job.child.try_wait()?.is_none(), "a held job has ended");
    }
    println!("{READY}");
    loop {
        thread::park();
    }
}

fn after_the_cut() -> Result<()> {
    let data = text(SEVERAL_UNITS)?;
    expect_file(&format!("/mnt/src/{SEVERAL_UNITS}/plain"), &data)?;
    for out in UNFINISHED {
        assert_eq!(names(out)?, [""; 0]);
    }
    assert_eq!(names(REPLACED)?, ["plain"]);
    expect_file(&format!("{REPLACED}/plain"), b"old")?;
    for out in FINISHED {
        assert_eq!(names(out)?, ["packed.gz", "plain"]);
        expect_gunzip(&format!("{out}/packed.gz"), &data)?;
        expect_file(&format!("{out}/plain"), &data)?;
    }
    // They would find the space of a nameless file that the mount had not freed.
    cmd!("umount", "/mnt/src", "/mnt/dst").succeed()?;
    cmd!("e2fsck", "-fn", "/dev/disk/src").succeed()?;
    cmd!("xfs_repair", "-n", "/dev/disk/dst")
        .succeed()
        .map(drop)
}
