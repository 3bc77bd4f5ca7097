// SPDX-License-Identifier: MIT OR Apache-2.0
//! Without the module, root's jobs drive the device through the inbox driver's passthrough.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nvme_csd::job::{self, BackendKind, DataPath, Endpoint, Memory, Options};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, expect_gunzip, expect_refusal, expect_within_budget,
    round_trip_between, run_on,
};
use crate::support::data::{MIB, expect_file, expect_same, random, text};
use crate::support::doctor::expect_true_verdict;
use crate::support::drive::Drive;
use crate::support::faults::{arm, clear};
use crate::support::machine::{Controller, without_module};
use crate::support::user::{self, ALICE};
use crate::support::workload::Kind::{Compress, Copy, Decode, Decompress, Encode, Hash};
use crate::support::workload::{Input, SEVERAL_UNITS};

tests! {
    every_job_works: [NO_MODULE, LTS, ODD_LIMITS, TCP],
    the_data_bypasses_host_memory: [NO_MODULE, LENDER],
    a_plain_device_needs_no_memory_fill: [PLAIN],
    a_kernel_without_peer_to_peer_is_named: [LTS],
    a_route_that_is_missing_or_false_is_named: [NO_ROUTE, FALSE_ROUTE],
    tails_holes_pipes_and_memory_work: [NO_MODULE, LTS],
    a_reset_at_any_command_is_survived: [NO_MODULE, LTS],
    a_lost_transfer_never_reaches_a_file: [NO_MODULE],
    each_member_of_a_raid_0_is_proven: [LENDER],
    list_doctor_and_device_know_the_generic_node: [NO_MODULE, LTS],
    another_user_gets_the_cpu_and_the_reason: [NO_MODULE],
}

const OUT: &str = "/mnt/dst";
const COPY: &str = "/mnt/dst/copy";

/// Peer-to-peer wherever the kernel has taken the device's CMB.
fn best_path() -> Result<&'static str> {
    let has_cmb = Controller::csd()?.sysfs().join("device/p2pmem").exists();
    Ok(if has_cmb { "p2p" } else { "host-memory" })
}

/// The report of a job that may have a note.
fn report(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_slice(
        &command.arg("--json").succeed()?.stdout,
    )?)
}

#[track_caller]
fn expect_passthrough(report: &Value, path: &str) {
    let is_right = report["backend"] == "passthrough" && report["path"] == path;
    assert!(is_right && report["retries"] == 0, "{report}");
}

fn every_job_works() -> Result<()> {
    without_module()?;
    let (input, path) = (Input::new(SEVERAL_UNITS)?, best_path()?);
    for kind in [Compress, Decompress, Encode, Decode, Hash, Copy] {
        let done = input.run(kind, OUT, &[])?.expect_done()?;
        assert_eq!(
            (&*done.backend, &*done.path, done.retries),
            ("passthrough", path, 0),
            "{kind:?}: {done:?}"
        );
    }
    expect_passthrough(
        &report(&mut cmd!("csdctl", "test", input.source(Decompress)))?,
        path,
    );

    fs::write(PLAIN, text(300_001)?)?;
    let mut filter = cmd!(
        "csdctl",
        "run",
        "--chunk-size=64K",
        "--json",
        "-o",
        COPY,
        "filter",
        PLAIN,
        "the"
    );
    expect_passthrough(&serde_json::from_slice(&filter.succeed()?.stdout)?, path);
    expect_file(
        COPY,
        &cmd!("grep", "-aF", "the", PLAIN)
            .env("LC_ALL", "C")
            .bytes()?,
    )
}

fn the_data_bypasses_host_memory() -> Result<()> {
    without_module()?;
    let data = text(20 * MIB + 3)?;
    fs::write(PLAIN, &data)?;
    // A drive and the device each count every byte.
    for (command, src, dst) in [
        ("compress", PLAIN, PACKED),
        ("decompress", PACKED, UNPACKED),
        ("copy", PLAIN, COPY),
    ] {
        let measured = counters::during(|| run_on("p2p", &[command, "--require=p2p"], src, dst))?;
        assert_eq!(measured.0.report.backend, "passthrough");
        expect_within_budget(measured, data.len(), 1.99);
    }
    expect_gunzip(PACKED, &data)?;
    expect_file(UNPACKED, &data)?;
    expect_file(COPY, &data)
}

/// Its local memory holds noise, and the source has a hole. It runs three programs with MAXACT 2.
fn a_plain_device_needs_no_memory_fill() -> Result<()> {
    without_module()?;
    File::create(PLAIN)?.write_all_at(&text(12 * MIB + 1)?, 3 * MIB as u64 + 5)?;
    let data = fs::read(PLAIN)?;
    let measured =
        counters::during(|| run_on("p2p", &["compress", "--require=p2p"], PLAIN, PACKED))?;
    assert_eq!(measured.0.report.backend, "passthrough");
    expect_within_budget(measured, data.len(), 1.5);
    expect_gunzip(PACKED, &data)
}

fn a_kernel_without_peer_to_peer_is_named() -> Result<()> {
    expect_staged("CONFIG_PCI_P2PDMA")
}

fn a_route_that_is_missing_or_false_is_named() -> Result<()> {
    without_module()?;
    let is_translated = Path::new("/sys/class/iommu/dmar0").exists();
    expect_staged(if is_translated {
        "test data did not get"
    } else {
        "does not route"
    })
}

fn expect_staged(words: &str) -> Result<()> {
    let data = text(MIB + 1)?;
    fs::write(PLAIN, &data)?;
    expect_refusal(
        cmd!("csdctl", "compress", "--require=p2p", PLAIN, PACKED),
        &[words],
    )?;
    let (job, moved) = counters::during(|| run_on("host-memory", &["compress"], PLAIN, PACKED))?;
    assert!(
        job.notes.contains(words) && job.report.backend == "passthrough",
        "{job:?}"
    );
    assert!(
        moved.host_bytes > MIB as u64 && moved.peer_bytes == 0 && moved.program_runs == 2,
        "{moved:?}"
    );
    expect_gunzip(PACKED, &data)
}

fn tails_holes_pipes_and_memory_work() -> Result<()> {
    without_module()?;
    let path = best_path()?;
    for length in [0, 1, 4097] {
        round_trip_between("/mnt/src", "/mnt/dst", path, &random(length))?;
    }
    let sparse = File::create(PLAIN)?;
    sparse.write_all_at(&random(70_001), MIB as u64 - 5)?;
    sparse.write_all_at(&random(9000), 4 * MIB as u64 - 4096)?;
    sparse.set_len(5 * MIB as u64 + 3)?;
    run_on(path, &["copy"], PLAIN, COPY)?;
    let data = fs::read(PLAIN)?;
    expect_file(COPY, &data)?;

    let mut piped = cmd!(
        "sh",
        "-c",
        "cat $0 | csdctl compress --require=device | gzip -d",
        PLAIN
    );
    expect_same("the pipe's output", &piped.succeed()?.stdout, &data)?;

    // One range starts within a block, and the other within a dword.
    for (start, path) in [(MIB + 516, path), (MIB + 517, "host-memory")] {
        let (range, memory) = (start..start + 50_001, Memory::default());
        let part = Endpoint::from(PLAIN).range(range.start as u64..range.end as u64);
        fs::remove_file(COPY)?;
        assert_eq!(
            job::copy(part.clone(), COPY, &Options::default())?
                .path()
                .to_string(),
            path
        );
        expect_file(COPY, &data[range.clone()])?;
        let done = job::copy(part, &memory, &Options::default())?;
        assert_eq!(
            (done.backend, done.path()),
            (BackendKind::Passthrough, DataPath::HostMemory)
        );
        expect_same("the memory", &memory.take(), &data[range])?;
    }
    Ok(())
}

/// Nothing verifies a copy, so only the checks for resets keep it right.
fn a_reset_at_any_command_is_survived() -> Result<()> {
    without_module()?;
    let (input, path) = (Input::new(300_001)?, best_path()?);
    for (kind, keeps_memory, commands) in [(Copy, false, 3..=6), (Compress, true, 5..=7)] {
        for after in commands {
            if keeps_memory {
                arm("keep-memory")?;
            }
            let reset = arm(&format!("reset --at command --after {after}"))?;
            let done = input.run(kind, OUT, &[])?.expect_done()?;
            let is_right = done.backend == "passthrough" && done.path == path;
            assert!(
                is_right && reset.has_struck()?,
                "{kind:?} after {after}: {done:?}"
            );
            clear()?;
        }
    }
    // The workers share a download, which one of them has to repeat.
    let reset = arm("reset --after 3")?;
    let plain = input.source(Copy);
    let found = cmd!(
        "csdctl",
        "run",
        "--require=device",
        "--chunk-size=64K",
        "filter",
        &plain,
        "the"
    )
    .succeed()?;
    assert!(reset.has_struck()?);
    expect_same(
        "the lines",
        &found.stdout,
        &cmd!("grep", "-aF", "the", &plain)
            .env("LC_ALL", "C")
            .bytes()?,
    )
}

fn a_lost_transfer_never_reaches_a_file() -> Result<()> {
    without_module()?;
    let input = Input::new(300_001)?;
    for (fault, words) in [
        ("drop --at read --min-bytes 65536", "did not arrive"),
        ("drop --at command --min-bytes 65536", "did not arrive"),
        ("drop --at write --every 1", "test data did not get"),
        ("fail --at read --peer --min-bytes 65536", "I/O error"),
        ("dead-cmb", "cannot move data"),
    ] {
        arm(fault)?;
        let done = input.run(Compress, OUT, &[])?.expect_done()?;
        let is_told = done.reason.as_ref().is_some_and(|it| it.contains(words));
        assert!(is_told && done.path == "host-memory", "{fault}: {done:?}");
        arm(fault)?;
        input
            .run(Compress, OUT, &["--require=p2p"])?
            .expect_failed(words)?;
        clear()?;
    }
    Ok(())
}

fn each_member_of_a_raid_0_is_proven() -> Result<()> {
    const STRIPED: &str = "/tmp/array/packed.gz";
    without_module()?;
    let _array = Drive::lender()?.stripe_with_head()?;

    let data = random(300_001);
    fs::write(PLAIN, &data)?;
    run_on("p2p", &["compress"], PLAIN, STRIPED)?;
    expect_gunzip(STRIPED, &data)?;
    for member in ["lender", "head"] {
        arm(&format!("drop --at write --on {member} --every 1"))?;
        run_on("host-memory", &["compress", "--force"], PLAIN, STRIPED)?;
        expect_gunzip(STRIPED, &data)?;
    }
    Ok(())
}

fn list_doctor_and_device_know_the_generic_node() -> Result<()> {
    without_module()?;
    let device: Value = cmd!("csdctl", "list", "--json").json()?;
    let node = device["node"].as_str().context("no node")?;
    let nsid = cmd!("nvme", "get-ns-id", node).text()?;
    assert!(
        nsid.trim().ends_with(":2") && device["compute_nsid"] == 2,
        "{nsid}"
    );
    assert!(
        device["backend"] == "passthrough" && device["serial"] == "CSD0",
        "{device}"
    );
    assert!(
        device["programs"].to_string().contains("\"deflate\"")
            && device["program_types"][0] == "eBPF",
        "{device}"
    );

    let path = best_path()?;
    fs::write(PLAIN, text(100_000)?)?;
    for name in ["CSD0", node] {
        expect_passthrough(
            &report(&mut cmd!("csdctl", "hash", "--device", name, PLAIN))?,
            path,
        );
    }
    let verdict = expect_true_verdict(PLAIN, PACKED)?;
    let changes = verdict["changes"].to_string();
    let is_right = match path {
        "p2p" => changes == "[]",
        _ => changes.contains("CONFIG_PCI_P2PDMA") && !changes.contains("module"),
    };
    assert!(is_right && verdict["path"] == path, "{verdict}");
    Ok(())
}

fn another_user_gets_the_cpu_and_the_reason() -> Result<()> {
    without_module()?;
    fs::write("/tmp/plain", "data")?;
    for job in ["compress", "copy"] {
        let done = report(user::command(ALICE, "csdctl").args([
            job,
            "/tmp/plain",
            &format!("/tmp/{job}"),
        ]))?;
        let is_told = done["reason"].to_string().contains("only root");
        assert!(
            is_told && done["backend"] == "cpu" && done["path"] == "cpu",
            "{done}"
        );
    }
    expect_gunzip("/tmp/compress", b"data")
}
