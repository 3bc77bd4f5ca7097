// SPDX-License-Identifier: MIT OR Apache-2.0
//! With no computational device, `csdctl copy` goes through an ordinary drive's CMB, or says why not.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::{self, Command, Stdio};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{checkout, cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{PLAIN, expect_refusal, expect_within_budget, run_on};
use crate::support::data::{MIB, expect_file, expect_same, names, random};
use crate::support::drive::{Drive, Mishap};
use crate::support::faults::{arm, clear};
use crate::support::machine::{hide_devices, is_guest, wait_until};
use crate::support::undo::{Undo, set};

tests! {
    qemu_s_own_drives_copy_through_their_cmb: [HOST],
    a_copy_without_a_device_bypasses_host_memory: [LENDER],
    any_length_and_any_holes_are_copied_without_a_device: [LENDER],
    a_copy_without_a_device_keeps_its_promises_about_destinations: [LENDER],
    a_copy_that_cannot_use_a_cmb_says_why: [LENDER],
    a_copy_whose_cmb_fails_is_done_again_by_the_cpu: [LENDER],
    a_lost_or_failed_transfer_sends_a_copy_to_the_cpu: [LENDER],
    the_route_is_proven_again_after_a_reset_of_the_destination: [LENDER],
    each_member_of_a_raid_0_is_proven: [LENDER],
}

const COPY: &str = "/mnt/dst/copy";
const REQUIRED: &[&str] = &["copy", "--force", "--require", "p2p"];
const PROOF_BYTES: usize = 4096;

/// The witness is QEMU's trace of each address that its drives found to be in their CMB.
fn qemu_s_own_drives_copy_through_their_cmb() -> Result<()> {
    const LENGTH: usize = 3 * MIB;
    if is_guest() {
        let data = random(LENGTH + 100);
        fs::write(PLAIN, &data)?;
        run_on("p2p", REQUIRED, PLAIN, COPY)?;
        run_on("p2p", REQUIRED, COPY, PLAIN)?;
        return expect_file(PLAIN, &data);
    }
    let log = checkout::path(&format!("target/cmb-trace.{}", process::id()));
    let trace = format!("--qemu-arg=pci_nvme_map_addr_cmb,file={}", log.display());
    let options = ["--ssd=qemu", "--devices=0", "--no-module", "--cpus=1"];
    let more = ["--disk=src,cmb=16M", "--qemu-arg=-trace", &trace];
    let mut boot = checkout::self_in_guest(options.iter().chain(&more))?;
    let outcome = boot.args(["--case", TESTS[0].name()]).succeed();
    let lines = fs::read_to_string(&log)?;
    fs::remove_file(log)?;
    outcome?;
    // Only the owner of the CMB says so: once as the source, and once as the destination.
    let length = |line: &str| line.rsplit_once(" len ")?.1.parse::<usize>().ok();
    let moved: usize = lines.lines().filter_map(length).sum();
    assert_eq!(moved, 2 * LENGTH + PROOF_BYTES);
    Ok(())
}

fn a_copy_without_a_device_bypasses_host_memory() -> Result<()> {
    hide_devices()?;
    let data = random(24 * MIB + 1);
    fs::write(PLAIN, &data)?;
    let measured = counters::during(|| run_on("p2p", REQUIRED, PLAIN, COPY))?;
    // No device is in between, so each byte is counted only by an SSD.
    expect_within_budget(measured, data.len(), 0.999);
    expect_file(COPY, &data)?;
    let words = cmd!("csdctl", "doctor").text()?;
    assert!(words.contains("which 'csdctl copy' uses"), "{words}");
    Drive::lender()?.wait_until_all_is_given_back()
}

fn any_length_and_any_holes_are_copied_without_a_device() -> Result<()> {
    hide_devices()?;
    for length in [0, 4095, 4096, 70_001] {
        let data = random(length);
        fs::write(COPY, &data)?;
        run_on("p2p", REQUIRED, COPY, PLAIN)?;
        expect_file(PLAIN, &data)?;
    }

    let file = File::create(PLAIN)?;
    file.write_all_at(&random(8192), MIB as u64)?;
    file.set_len(2 * MIB as u64 + 10)?;
    let data = fs::read(PLAIN)?;
    let (_, moved) = counters::during(|| run_on("p2p", REQUIRED, PLAIN, COPY))?;
    assert_eq!(moved.peer_bytes, 2 * 8192 + PROOF_BYTES as u64);
    expect_file(COPY, &data)?;
    assert_eq!(fs::metadata(COPY)?.blocks() * 512, 3 * 4096);

    // A block device, which is the lender too, has other bytes where the holes go.
    let disk = Drive::lender()?.disk()?;
    let mut expected = random(16 * MIB);
    fs::write(&disk, &expected)?;
    expected[..data.len()].copy_from_slice(&data);
    cmd!("csdctl").args(REQUIRED).args([PLAIN, &disk]).bytes()?;
    cmd!("csdctl").args(REQUIRED).args([&disk, COPY]).bytes()?;
    expect_same(&disk, &fs::read(&disk)?, &expected)?;
    expect_file(COPY, &expected)
}

fn a_copy_without_a_device_keeps_its_promises_about_destinations() -> Result<()> {
    hide_devices()?;
    fs::write(PLAIN, random(MIB + 1))?;
    fs::set_permissions(PLAIN, Permissions::from_mode(0o440))?;
    fs::write(COPY, "old")?;
    expect_refusal(cmd!("csdctl", "copy", PLAIN, COPY), &["--force"])?;
    arm("fail --at write --on dst --min-bytes 131072 --every 1")?;
    let failing = cmd!("csdctl", "copy", "--force", PLAIN, COPY);
    expect_refusal(failing, &[COPY, "cannot write"])?;
    clear()?;

    run_on("p2p", REQUIRED, PLAIN, COPY)?;
    let [ours, theirs] = [fs::metadata(PLAIN)?, fs::metadata(COPY)?];
    assert_eq!(ours.mode(), theirs.mode());
    assert_eq!(ours.modified()?, theirs.modified()?);
    Ok(())
}

/// `csdctl copy` of `src` takes the CPU for a reason that has `words`, unless it may not.
fn expect_excuse(csdctl: impl Fn() -> Command, src: &str, words: &str) -> Result<()> {
    let mut required = csdctl();
    required.args(REQUIRED).args([src, COPY]);
    expect_refusal(required, &[words])?;
    let output = csdctl().args(["copy", "--json", src, COPY]).succeed()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let is_told = report["reason"].to_string().contains(words) && stderr(&output).contains(words);
    assert!(report["path"] == "cpu" && is_told, "{report}");
    expect_file(COPY, &fs::read(src)?)?;
    Ok(fs::remove_file(COPY)?)
}

fn a_copy_that_cannot_use_a_cmb_says_why() -> Result<()> {
    hide_devices()?;
    let (root, lender) = (|| cmd!("csdctl"), Drive::lender()?);
    let data = random(300_000);
    fs::write("/tmp/plain", &data)?;
    expect_excuse(root, "/tmp/plain", "neither ext4 nor XFS")?;
    expect_excuse(root, &Drive::with_serial("far")?.disk()?, "does not route")?;

    // ext4 takes O_DIRECT for a file whose data it journals, and copies with the CPU.
    let script = "mkfs.ext4 -qF $0 && mount --mkdir -o data=journal $0 /tmp/journalled";
    cmd!("sh", "-c", script, lender.disk()?).succeed()?;
    let _unmount = Undo::new(|| cmd!("umount", "/tmp/journalled").succeed().map(drop));
    fs::write("/tmp/journalled/plain", &data)?;
    expect_excuse(root, "/tmp/journalled/plain", "journalled or realtime")?;

    fs::write(PLAIN, &data)?;
    let set_mode = |mode| {
        Ok(fs::set_permissions(
            "/mnt/dst",
            Permissions::from_mode(mode),
        )?)
    };
    let _undo = Undo::new(move || set_mode(0o755));
    set_mode(0o777)?;
    let user = || {
        cmd!(
            "setpriv",
            "--reuid=2001",
            "--regid=2001",
            "--clear-groups",
            "csdctl"
        )
    };
    expect_excuse(user, PLAIN, "Permission denied")?;

    let script = "import mmap, os, sys\n\
        all = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 16 << 20)\n\
        sys.stdin.read()";
    let mut hog = cmd!("python3", "-Sc", script, lender.memory("allocate"));
    let mut hog = hog.stdin(Stdio::piped()).spawn()?;
    wait_until("the CMB is taken", || {
        Ok(fs::read_to_string(lender.memory("available"))?.trim() == "0")
    })?;
    expect_excuse(root, PLAIN, "no free memory")?;
    hog.wait()?;
    Ok(())
}

fn a_copy_whose_cmb_fails_is_done_again_by_the_cpu() -> Result<()> {
    hide_devices()?;
    let data = random(2 * MIB);
    fs::write(PLAIN, &data)?;
    let lender = Drive::lender()?;
    for mishap in Mishap::ALL {
        let output = lender.strike(mishap, &mut cmd!("csdctl", "copy", PLAIN, COPY))?;
        let notes = stderr(&output);
        let is_told = notes.contains("cpu path") && notes.contains("reset or removed");
        assert!(output.status.success() && is_told, "{mishap:?}: {notes}");
        expect_file(COPY, &data)?;
        fs::remove_file(COPY)?;
    }
    let output = lender.strike(
        Mishap::Reset,
        cmd!("csdctl").args(REQUIRED).args([PLAIN, COPY]),
    )?;
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(names("/mnt/dst")?, [""; 0]);

    // The emulator still lets the processor reach such a CMB, so only the drives' errors tell.
    let unanswered = lender.pull()?;
    let job = run_on("cpu", &["copy"], PLAIN, COPY);
    lender.put_back(unanswered)?;
    job?;
    expect_file(COPY, &data)
}

/// With `fault` at every chance, a copy takes the CPU for a reason that has `words`, and is right.
fn expect_survival(fault: &str, src: &str, dst: &str, words: &str) -> Result<()> {
    arm(fault)?;
    let job = run_on("cpu", &["copy", "--force"], src, dst)?;
    clear()?;
    assert!(job.notes.contains(words), "{fault}: {job:?}");
    expect_file(dst, &fs::read(src)?)
}

fn a_lost_or_failed_transfer_sends_a_copy_to_the_cpu() -> Result<()> {
    hide_devices()?;
    fs::write(PLAIN, random(64 << 10))?;
    // Only one page in the middle of the read is then lost.
    let disk = fs::read_link("/dev/disk/src")?;
    let queue = Path::new("/sys/block").join(disk.strip_prefix("/dev")?);
    let _undo = set(queue.join("queue/max_sectors_kb"), 4)?;
    for (fault, words) in [
        ("drop --on src --after 7", "its data did not arrive"),
        ("drop --at write --on dst", "test data did not get"),
        ("fail --at read --peer --every 1", "cannot read"),
        ("fail --at write --peer --after 2", "cannot write"),
    ] {
        expect_survival(fault, PLAIN, COPY, words)?;
    }
    Ok(())
}

/// The route dies with the reset, which comes after the first proof and before the first store.
fn the_route_is_proven_again_after_a_reset_of_the_destination() -> Result<()> {
    hide_devices()?;
    let data = random(64 << 10);
    fs::write(PLAIN, &data)?;
    let held = arm("hold --at read --on src --peer")?;
    let mut job = cmd!("csdctl", "copy", PLAIN, COPY);
    let job = job.stderr(Stdio::piped()).spawn()?;
    held.wait()?;
    let process = Pid::from_raw(job.id().try_into()?);
    kill(process, Signal::SIGSTOP)?;
    clear()?;
    Drive::with_serial("dst")?.reset()?;
    arm("drop --at write --on dst --every 1")?;
    kill(process, Signal::SIGCONT)?;
    let notes = stderr(&job.wait_with_output()?);
    assert!(notes.contains("test data did not get"), "{notes}");
    expect_file(COPY, &data)
}

/// One member is a multipath head.
fn each_member_of_a_raid_0_is_proven() -> Result<()> {
    const STRIPED: &str = "/tmp/array/copy";
    hide_devices()?;
    let _array = Drive::lender()?.stripe_with_head()?;

    // The test data must not go where the source has a hole.
    let file = File::create(PLAIN)?;
    file.write_all_at(&random(256 << 10), 256 << 10)?;
    let (_, moved) = counters::during(|| {
        run_on("p2p", REQUIRED, PLAIN, STRIPED)?;
        run_on("p2p", REQUIRED, STRIPED, COPY)
    })?;
    assert!(moved.peer_bytes >= 4 * (256 << 10), "{moved:?}");
    expect_file(COPY, &fs::read(PLAIN)?)?;
    for member in ["lender", "head"] {
        let fault = format!("drop --at write --on {member} --every 1");
        expect_survival(&fault, PLAIN, STRIPED, "test data did not get")?;
    }
    Ok(())
}
