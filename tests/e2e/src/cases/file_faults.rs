// SPDX-License-Identifier: MIT OR Apache-2.0
//! Whatever ends a job, the source is intact, and the destination is whole or absent.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use nix::sys::statvfs::statvfs;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use crate::registry::tests;
use crate::support::csdctl::require_best;
use crate::support::data::{MIB, names};
use crate::support::faults::{arm, clear};
use crate::support::workload::Kind::{Compress, Decode, Decompress, Encode, Hash};
use crate::support::workload::{Input, Kind, SEVERAL_UNITS};

tests! {
    a_media_error_or_a_full_drive_fails_the_job_and_leaves_nothing: [STANDARD, DEBUG],
    a_signal_leaves_nothing: [STANDARD, DEBUG],
    a_signal_removes_a_temporary_name: [STANDARD],
    a_source_that_changes_is_reported: [STANDARD],
}

const KINDS: [Kind; 4] = [Compress, Decompress, Encode, Decode];
const OUT: &str = "/mnt/dst";

fn a_media_error_or_a_full_drive_fails_the_job_and_leaves_nothing() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    let room = statvfs("/mnt/small")?;
    let room = (room.blocks_free() * room.fragment_size()) as usize;
    let mut ballast = File::create("/mnt/small/ballast")?;
    // It may well not all fit.
    let _ = ballast.write_all(&vec![1; room]);
    ballast.sync_all()?;
    ballast.set_len(ballast.metadata()?.len() - MIB as u64 / 2)?;
    fs::create_dir("/mnt/small/out")?;

    for kind in KINDS {
        // Nothing smaller fails, so the filesystems keep their journals.
        for (transfer, words) in [
            (
                "read --on src",
                "cannot read: the drive reports a media error",
            ),
            (
                "write --on dst",
                "cannot write: the drive reports a media error",
            ),
        ] {
            let armed = arm(&format!("fail --every 1 --at {transfer} --min-bytes 65536"))?;
            let job = input.run(kind, OUT, &[])?;
            // To decoding, an unreadable block is one more lost block.
            let is_loss = kind == Decode && transfer.starts_with("read");
            job.expect_failed(if is_loss { "too little is left" } else { words })?;
            ensure!(armed.has_struck()?);
            clear()?;
        }
        let job = input.run(kind, "/mnt/small/out", &[])?;
        job.expect_failed("No space left on device")?;
    }
    input.expect_intact()
}

/// Sends a signal to a job that has a run in the device, and checks that it dies of it at once.
fn interrupt(input: &Input, kind: Kind, out: &str, signal: Signal, named: bool) -> Result<()> {
    let armed = arm("hold --after 2")?;
    let job = input.start(kind, out, &[])?;
    armed.wait()?;
    assert_eq!(!names(out)?.is_empty(), named);
    job.signal(signal)?;
    let job = job.wait()?;
    clear()?;
    let died_of_it = job.output.status.signal() == Some(signal as i32);
    ensure!(died_of_it, "{signal}: {}", job.describe());
    job.expect_absent()
}

fn a_signal_leaves_nothing() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    for kind in KINDS {
        for signal in [Signal::SIGINT, Signal::SIGKILL] {
            interrupt(&input, kind, OUT, signal, false)?;
        }
    }
    input.run(Compress, OUT, &[require_best()])?.expect_done()?;
    input.expect_intact()
}

/// FAT has no `O_TMPFILE`.
fn a_signal_removes_a_temporary_name() -> Result<()> {
    let input = Input::new(300_001)?;
    File::create("/tmp/image")?.set_len(16 << 20)?;
    fs::create_dir("/tmp/fat")?;
    cmd!("modprobe", "-a", "loop", "vfat").succeed()?;
    cmd!("busybox", "mkdosfs", "/tmp/image").succeed()?;
    cmd!("mount", "-o", "loop", "/tmp/image", "/tmp/fat").succeed()?;
    let signals = [
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGINT,
    ];
    let mut cases = KINDS.into_iter().zip(signals);
    let outcome =
        cases.try_for_each(|(kind, signal)| interrupt(&input, kind, "/tmp/fat", signal, true));
    cmd!("umount", "--lazy", "/tmp/fat").succeed()?;
    outcome
}

fn a_source_that_changes_is_reported() -> Result<()> {
    type Change = fn(&File, u64) -> std::io::Result<()>;
    let changes: [Change; 3] = [
        |file, length| file.write_all_at(b"other", length / 2),
        |file, length| file.write_all_at(b"more", length),
        |file, length| file.set_len(length / 2),
    ];
    let input = Input::new(SEVERAL_UNITS)?;
    for kind in [Compress, Decompress, Encode, Hash] {
        let source = input.source(kind);
        let original = fs::read(&source)?;
        for change in changes {
            let armed = arm("hold")?;
            let job = input.start(kind, OUT, &[])?;
            armed.wait()?;
            let file = File::options().write(true).open(&source)?;
            change(&file, original.len() as u64)?;
            clear()?;
            job.wait()?
                .expect_failed("changed while it was being read")?;
            let half = original.len() / 2;
            file.set_len(half as u64)?;
            file.write_all_at(&original[half..], half as u64)?;
        }
    }
    input.expect_intact()
}
