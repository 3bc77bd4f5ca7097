// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job that cannot go peer-to-peer takes the next best path and says why, unless `--require` forbids it.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, compress, decompress, expect_refusal, round_trip_between, run_on,
};
use crate::support::data::{MIB, expect_file, random, text};
use crate::support::machine;

tests! {
    tmpfs_on_either_side_goes_through_host_memory: [STANDARD, ODD_LIMITS, DEBUG],
    a_device_without_a_cmb_goes_through_host_memory: [NO_CMB],
    a_device_without_a_route_goes_through_host_memory: [NO_ROUTE],
    a_device_on_a_fabric_goes_through_host_memory: [TCP],
    the_cpu_does_the_job_without_a_device: [STANDARD],
    the_cpu_and_the_device_read_each_other_s_output: [STANDARD],
}

fn tmpfs_on_either_side_goes_through_host_memory() -> Result<()> {
    staged("/tmp", "/mnt/dst", "filesystem")?;
    staged("/mnt/src", "/tmp", "filesystem")
}

fn a_device_on_a_fabric_goes_through_host_memory() -> Result<()> {
    staged("/mnt/src", "/mnt/dst", "fabric")
}

fn a_device_without_a_cmb_goes_through_host_memory() -> Result<()> {
    staged("/mnt/src", "/mnt/dst", "CMB")?;
    no_peer_traffic()
}

fn a_device_without_a_route_goes_through_host_memory() -> Result<()> {
    staged("/mnt/src", "/mnt/dst", "route")?;
    no_peer_traffic()
}

/// Jobs between the two folders work on the device, for a reason that has `word`, and `--require` tells them apart.
fn staged(from: &str, to: &str, word: &str) -> Result<()> {
    for data in [random(4097), text(4 * MIB + 70_001)?] {
        let report = round_trip_between(from, to, "host-memory", &data)?.report;
        assert!(
            report
                .reason
                .as_ref()
                .is_some_and(|reason| reason.contains(word)),
            "{report:?}"
        );
    }
    let (src, dst) = (format!("{from}/required"), format!("{to}/required.gz"));
    fs::write(&src, text(MIB)?)?;
    expect_refusal(
        cmd!("csdctl", "compress", "--require", "p2p", &src, &dst),
        &[word],
    )?;
    run_on(
        "host-memory",
        &["compress", "--require", "device"],
        &src,
        &dst,
    )
    .map(drop)
}

/// The data is seen to go from the SSD to RAM, and from there to the device.
fn no_peer_traffic() -> Result<()> {
    fs::write(PLAIN, text(4 * MIB)?)?;
    let (_, moved) = counters::during(|| run_on("host-memory", &["compress"], PLAIN, PACKED))?;
    assert!(
        moved.host_bytes >= 8 * MIB as u64 && moved.peer_bytes == 0,
        "{moved:?}"
    );
    Ok(())
}

fn the_cpu_does_the_job_without_a_device() -> Result<()> {
    machine::hide_devices()?;
    for data in [Vec::new(), text(4 * MIB + 1)?] {
        let report = round_trip_between("/mnt/src", "/mnt/dst", "cpu", &data)?.report;
        assert!(
            report
                .reason
                .as_ref()
                .is_some_and(|reason| reason.contains("module")),
            "{report:?}"
        );
    }
    fs::write(PLAIN, "data")?;
    for path in ["p2p", "device"] {
        expect_refusal(
            cmd!("csdctl", "compress", "--require", path, PLAIN, PACKED),
            &["module"],
        )?;
    }
    Ok(())
}

fn the_cpu_and_the_device_read_each_other_s_output() -> Result<()> {
    let data = text(4 * MIB + 1)?;
    fs::write(PLAIN, &data)?;
    compress(PLAIN, PACKED)?;

    machine::hide_devices()?;
    run_on("cpu", &["decompress"], PACKED, UNPACKED)?;
    expect_file(UNPACKED, &data)?;
    run_on("cpu", &["compress"], PLAIN, "/mnt/dst/by-cpu.gz")?;

    machine::load_module()?;
    decompress("/mnt/dst/by-cpu.gz", "/mnt/src/by-device")?;
    expect_file("/mnt/src/by-device", &data)
}
