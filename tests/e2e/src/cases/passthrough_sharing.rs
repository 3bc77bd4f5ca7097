// SPDX-License-Identifier: MIT OR Apache-2.0
//! Processes that use passthrough share a device with each other, and keep the module off it.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nvme_csd::device::passthrough::{
    self, Command, Data, Device, MemoryRange, Occupant, range_descriptors,
};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, expect_gunzip, expect_refusal};
use crate::support::data::{MIB, expect_same, random, text};
use crate::support::faults::{arm, clear};
use crate::support::loaded::answering;
use crate::support::machine::{csd_nodes, load_module, wait_until, without_module};
use crate::support::workload::Kind::{Compress, Copy, Decompress, Encode, Hash};
use crate::support::workload::{Input, SEVERAL_UNITS};

tests! {
    jobs_run_side_by_side: [NO_MODULE, LTS, ODD_LIMITS],
    a_job_waits_for_memory_and_never_touches_another_s: [NO_MODULE],
    a_job_stays_in_the_part_that_the_administrator_names: [NO_MODULE],
    shared_memory_is_used_only_if_a_part_is_named: [SHARED_MEMORY],
    what_a_killed_job_leaves_is_taken_back: [NO_MODULE],
    a_module_that_is_loaded_meanwhile_waits: [NO_MODULE],
}

const OUT: &str = "/mnt/dst";
/// Any device moves this much at once.
const SAMPLE_BYTES: usize = 4096;

fn device() -> Result<Arc<Device>> {
    Ok(Device::open(
        passthrough::nodes().first().context("no node")?,
    )?)
}

/// Writes noise to both ends of `range`, does `work`, and checks that the noise is still there.
fn expect_untouched(
    device: &Device,
    range: Range<u64>,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (memory, noise, bytes) = (device.memory(), random(SAMPLE_BYTES), SAMPLE_BYTES as u32);
    let places = [range.start, range.end - u64::from(bytes)];
    for place in places {
        memory.send(
            &Command::memory_write(memory.nsid(), place, bytes),
            Data::Out(&noise),
        )?;
    }
    work()?;
    for place in places {
        let mut found = vec![0; SAMPLE_BYTES];
        memory.send(
            &Command::memory_read(memory.nsid(), place, bytes),
            Data::In(&mut found),
        )?;
        expect_same(&format!("local memory at {place}"), &found, &noise)?;
    }
    Ok(())
}

/// On one rig they have room for a single active program, and little CMB.
fn jobs_run_side_by_side() -> Result<()> {
    without_module()?;
    let input = Input::new(SEVERAL_UNITS)?;
    let jobs =
        [Compress, Decompress, Encode, Hash, Copy].map(|kind| (kind, format!("{OUT}/{kind:?}")));
    let mut running = Vec::new();
    for (kind, out) in &jobs {
        fs::create_dir(out)?;
        running.push(input.start(*kind, out, &[])?);
    }
    for job in running {
        let done = job.wait()?.expect_done()?;
        assert!(
            done.backend == "passthrough" && done.retries == 0,
            "{done:?}"
        );
    }
    Ok(())
}

fn a_job_waits_for_memory_and_never_touches_another_s() -> Result<()> {
    without_module()?;
    let (input, device) = (Input::new(300_001)?, device()?);
    let first = device.lease(64 << 10)?.context("no room")?;
    let rest = device
        .lease(device.info()?.memory_free)?
        .context("no room")?;
    expect_untouched(&device, first.range(), || {
        let before = fs::read_to_string("/proc/locks")?.matches("OFDLCK").count();
        let job = input.start(Compress, OUT, &["--require=p2p"])?;
        wait_until("the job joins the queue", || {
            Ok(fs::read_to_string("/proc/locks")?.matches("OFDLCK").count() > before)
        })?;
        drop(rest);
        job.wait()?.expect_done().map(drop)
    })
}

fn a_job_stays_in_the_part_that_the_administrator_names() -> Result<()> {
    without_module()?;
    let (data, device) = (text(MIB + 1)?, device()?);
    fs::write(PLAIN, &data)?;
    let compress = |part| {
        let mut command = cmd!(
            "csdctl",
            "compress",
            "--require=p2p",
            "--force",
            PLAIN,
            PACKED
        );
        command.env("NVME_CSD_SHARED_MEMORY", part);
        command
    };
    expect_untouched(&device, 0..MIB as u64, || {
        compress("OTHER:0:1M,CSD0:1M:16M").bytes().map(drop)
    })?;
    expect_gunzip(PACKED, &data)?;
    expect_refusal(
        compress("CSD0:1G:16M"),
        &["NVME_CSD_SHARED_MEMORY", "its local memory has"],
    )?;
    expect_refusal(compress("CSD0:16M"), &["SERIAL:OFFSET:LENGTH"])
}

/// The device also has multipath heads, no Memory Fill, and indexes that take no download.
fn shared_memory_is_used_only_if_a_part_is_named() -> Result<()> {
    const PART: [(&str, &str); 1] = [("NVME_CSD_SHARED_MEMORY", "CSD0:1M:2M")];
    without_module()?;
    let data = text(3 * MIB + 1)?;
    fs::write(PLAIN, &data)?;
    let compress = || cmd!("csdctl", "compress", "--require=p2p", PLAIN, PACKED);
    expect_refusal(compress(), &["other hosts", "NVME_CSD_SHARED_MEMORY=CSD0:"])?;
    compress().envs(PART).bytes()?;
    expect_gunzip(PACKED, &data)?;
    let mut filter = cmd!("csdctl", "run", "--require=device", "filter", PLAIN, "the");
    let expected = cmd!("grep", "-aF", "the", PLAIN)
        .env("LC_ALL", "C")
        .bytes()?;
    expect_same("the lines", &filter.envs(PART).succeed()?.stdout, &expected)
}

fn what_a_killed_job_leaves_is_taken_back() -> Result<()> {
    without_module()?;
    let (input, device) = (Input::new(300_001)?, device()?);
    let held = arm("hold")?;
    let job = input.start(Compress, OUT, &[])?;
    held.wait()?;
    job.signal(Signal::SIGKILL)?;
    // The device may still write to the job's buffers, so they stay taken until its command ends.
    let info = device.info()?;
    assert!(info.memory_free < info.memory_bytes);
    clear()?;
    job.wait()?.expect_absent()?;
    assert_eq!(device.info()?.memory_free, info.memory_bytes);

    // Leak every other range set, and a program at every empty index.
    let (compute, nsid) = (device.compute(), device.compute().nsid());
    assert_eq!(compute.range_sets()?.len(), 1);
    let range = range_descriptors(&[MemoryRange {
        nsid: device.memory().nsid(),
        start: 0,
        bytes: 4096,
    }]);
    while compute
        .send(&Command::create_range_set(nsid, 1), Data::Out(&range))
        .is_ok()
    {}
    assert_eq!(
        input
            .run(Compress, OUT, &["--require=p2p"])?
            .expect_done()?
            .retries,
        0
    );
    assert_eq!(compute.range_sets()?, []);

    let image = answering(7, 0);
    let size = image.len() as u32;
    for slot in compute
        .program_list()?
        .iter()
        .filter(|slot| slot.occupant == Occupant::Empty)
    {
        compute.send(
            &Command::load_program(nsid, slot.entry.index, 0xc0, size, 0, size),
            Data::Out(&image),
        )?;
    }
    cmd!(
        "csdctl",
        "run",
        "--require=p2p",
        "entropy",
        input.source(Hash)
    )
    .bytes()?;
    assert!(
        compute
            .program_list()?
            .iter()
            .all(|slot| slot.occupant != Occupant::Downloaded)
    );
    Ok(())
}

fn a_module_that_is_loaded_meanwhile_waits() -> Result<()> {
    without_module()?;
    let input = Input::new(SEVERAL_UNITS)?;
    let held = arm("hold")?;
    let first = input.start(Compress, OUT, &["--require=p2p"])?;
    held.wait()?;
    load_module()?;
    assert_eq!(csd_nodes()?, [""; 0]);
    let second = cmd!("csdctl", "hash", "--require=device", input.source(Hash));
    expect_refusal(
        second,
        &[
            "the nvme_csd module is loaded",
            "jobs that began without it",
        ],
    )?;

    clear()?;
    let done = first.wait()?.expect_done()?;
    assert!(
        done.backend == "passthrough" && done.retries == 0,
        "{done:?}"
    );
    wait_until(
        "the module takes the device",
        || Ok(csd_nodes()?.len() == 1),
    )?;
    assert_eq!(input.run(Hash, OUT, &[])?.expect_done()?.backend, "module");
    Ok(())
}
