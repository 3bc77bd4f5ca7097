// SPDX-License-Identifier: MIT OR Apache-2.0
//! The main job's data stays out of host memory, with the emulator's counters as the witness.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::counters;

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, compress, decompress, expect_gunzip, expect_within_budget,
};
use crate::support::data::{MIB, expect_file, text};

tests! {
    compress_and_decompress_bypass_host_memory: [STANDARD, ODD_LIMITS],
    the_device_s_side_bypasses_host_memory: [QEMU_SSD],
    the_counters_see_a_copy_through_host_memory: [STANDARD],
}

fn compress_and_decompress_bypass_host_memory() -> Result<()> {
    main_job(64 * MIB, 1.9)
}

/// QEMU's SSDs count nothing, so each byte is counted once instead of twice.
fn the_device_s_side_bypasses_host_memory() -> Result<()> {
    main_job(16 * MIB, 0.95)
}

fn main_job(length: usize, peer_share: f64) -> Result<()> {
    let data = text(length)?;
    fs::write(PLAIN, &data)?;
    let within_budget = |measured| expect_within_budget(measured, length, peer_share);
    within_budget(counters::during(|| compress(PLAIN, PACKED))?);
    expect_gunzip(PACKED, &data)?;
    within_budget(counters::during(|| decompress(PACKED, UNPACKED))?);
    expect_file(UNPACKED, &data)
}

fn the_counters_see_a_copy_through_host_memory() -> Result<()> {
    fs::write(PLAIN, text(4 * MIB)?)?;
    let (_, moved) = counters::during(|| cmd!("cp", PLAIN, "/mnt/dst/copy").bytes())?;
    assert!(
        moved.host_bytes >= 8 * MIB as u64 && moved.peer_bytes == 0,
        "{moved:?}"
    );
    Ok(())
}
