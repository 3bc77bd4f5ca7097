// SPDX-License-Identifier: MIT OR Apache-2.0
//! Some resets turn a CMB off, and Linux does not turn it on again. The next job must not care.

use std::fs;

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};

use crate::registry::tests;
use crate::support::csdctl::{PACKED, PLAIN, expect_gunzip};
use crate::support::data::{MIB, text};
use crate::support::doctor::expect_true_verdict;
use crate::support::drive::Drive;
use crate::support::faults::{Bench, Slot};
use crate::support::machine::Controller;
use crate::support::workload::{Input, Kind};

tests! {
    a_job_is_peer_to_peer_after_a_function_or_bus_reset: [STANDARD, SERVER],
    a_job_is_peer_to_peer_after_a_subsystem_reset: [STANDARD],
    a_job_is_peer_to_peer_after_a_bus_reset_of_the_lender: [LENDER],
    a_job_is_peer_to_peer_after_a_suspend: [CASCADE],
    the_doctor_is_right_after_a_bus_reset: [STANDARD],
}

const LENGTH: usize = 2 * MIB;

fn expect_p2p_after(input: &Input, reset: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = counters::read()?.resets;
    reset()?;
    // A copy has both SSDs use the CMB, and a hash has one SSD and the device.
    for kind in [Kind::Copy, Kind::Hash] {
        let (job, moved) = counters::during(|| input.run(kind, "/mnt/dst", &[]))?;
        let report = job.expect_done()?;
        let kept_out = moved.peer_bytes >= 2 * LENGTH as u64 && moved.host_bytes < LENGTH as u64;
        ensure!(report.path == "p2p" && kept_out, "{moved:?} for {report:?}");
    }
    ensure!(counters::read()?.resets > before, "nothing was reset");
    Ok(())
}

fn a_job_is_peer_to_peer_after_a_function_or_bus_reset() -> Result<()> {
    let (input, device) = (Input::new(LENGTH)?, Slot::of(&Controller::csd()?)?);
    for method in ["flr", "bus"] {
        expect_p2p_after(&input, || device.reset_by(method)).context(method)?;
    }
    expect_p2p_after(&input, || Drive::with_serial("src")?.reset_bus())
}

/// Linux sets the controller up again only once a command has timed out.
fn a_job_is_peer_to_peer_after_a_subsystem_reset() -> Result<()> {
    let _bench = Bench::with_timeout(1500)?;
    let mut reset = cmd!("nvme", "subsystem-reset", Controller::csd()?.nvme_node());
    expect_p2p_after(&Input::new(LENGTH)?, || reset.succeed().map(drop))
}

fn a_job_is_peer_to_peer_after_a_bus_reset_of_the_lender() -> Result<()> {
    expect_p2p_after(&Input::new(LENGTH)?, || Drive::lender()?.reset_bus())
}

fn a_job_is_peer_to_peer_after_a_suspend() -> Result<()> {
    expect_p2p_after(&Input::new(LENGTH)?, || {
        fs::write("/sys/power/mem_sleep", "deep")?;
        fs::write("/sys/class/rtc/rtc0/wakealarm", "+5")?;
        Ok(fs::write("/sys/power/state", "mem")?)
    })
}

fn the_doctor_is_right_after_a_bus_reset() -> Result<()> {
    let data = text(100_000)?;
    fs::write(PLAIN, &data)?;
    Slot::of(&Controller::csd()?)?.reset_by("bus")?;
    assert_eq!(expect_true_verdict(PLAIN, PACKED)?["path"], "p2p");
    expect_gunzip(PACKED, &data)
}
