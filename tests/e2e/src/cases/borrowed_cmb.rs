// SPDX-License-Identifier: MIT OR Apache-2.0
//! A device with no CMB borrows another drive's, and survives whatever happens to that drive.

use std::fs::{self, File};

use anyhow::Result;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{cmd, counters};
use nvme_csd_sys::bindings as sys;
use serde_json::{Value, json};

use crate::registry::tests;
use crate::support::csdctl::{
    PACKED, PLAIN, UNPACKED, compress, decompress, expect_gunzip, expect_within_budget, run_on,
};
use crate::support::data::{MIB, expect_file, random, text};
use crate::support::drive::{Drive, Mishap};
use crate::support::raw::{Node, Op, part};

tests! {
    a_borrowed_cmb_keeps_data_out_of_host_memory: [LENDER],
    a_lender_must_reach_both_the_device_and_the_drive: [LENDER],
    an_idle_file_does_not_keep_a_lender_and_a_late_lender_is_found: [LENDER],
    a_lender_that_fails_in_mid_job_costs_only_the_path: [LENDER],
    list_and_doctor_name_the_lender: [LENDER],
}

fn a_borrowed_cmb_keeps_data_out_of_host_memory() -> Result<()> {
    let data = text(12 * MIB + 3)?;
    fs::write(PLAIN, &data)?;
    let within_budget = |measured| expect_within_budget(measured, 2 * data.len(), 1.9);
    within_budget(counters::during(|| compress(PLAIN, PACKED))?);
    within_budget(counters::during(|| decompress(PACKED, UNPACKED))?);
    expect_gunzip(PACKED, &data)?;
    expect_file(UNPACKED, &data)?;
    Drive::lender()?.wait_until_all_is_given_back()
}

/// The far drive reaches its own CMB, which the device does not, and no other.
fn a_lender_must_reach_both_the_device_and_the_drive() -> Result<()> {
    let far = File::open(Drive::with_serial("far")?.disk()?)?;
    let node = Node::open()?;
    assert_eq!(node.add_file(&far)?.reason, sys::NVME_CSD_REASON_NO_ROUTE);
    let lender = Drive::lender()?;
    lender.unbind()?;
    assert_eq!(node.add_file(&far)?.reason, sys::NVME_CSD_REASON_NO_CMB);
    assert_eq!(node.info()?.lender[0], 0);
    Ok(())
}

fn an_idle_file_does_not_keep_a_lender_and_a_late_lender_is_found() -> Result<()> {
    let data = random(MIB);
    fs::write(PLAIN, &data)?;
    let (node, lender) = (Node::open()?, Drive::lender()?);
    let add = || anyhow::Ok(node.add_file(File::open(PLAIN)?)?.file);
    let reason_for_load = |file| {
        let buffer = node.alloc(MIB)?;
        let done = node.done(Op::load_file(part(buffer, 0, MIB), file, 0))?;
        assert!(node.read(buffer, MIB)? == data);
        anyhow::Ok(done.reason)
    };

    let early = add()?;
    assert_eq!(reason_for_load(early)?, sys::NVME_CSD_REASON_NONE);
    lender.unbind()?;
    assert_eq!(reason_for_load(early)?, sys::NVME_CSD_REASON_CMB_LOST);
    assert_eq!(reason_for_load(add()?)?, sys::NVME_CSD_REASON_NO_CMB);
    lender.restore()?;
    assert_eq!(reason_for_load(add()?)?, sys::NVME_CSD_REASON_NONE);
    assert_eq!(node.info()?.resets, 0);
    Ok(())
}

fn a_lender_that_fails_in_mid_job_costs_only_the_path() -> Result<()> {
    const COPY: &str = "/mnt/dst/copy";
    let data = random(2 * MIB);
    fs::write(PLAIN, &data)?;
    let lender = Drive::lender()?;
    for mishap in Mishap::ALL {
        let output = lender.strike(mishap, &mut cmd!("csdctl", "copy", PLAIN, COPY))?;
        let notes = stderr(&output);
        let is_told = notes.contains("host-memory") && notes.contains("reset or removed");
        assert!(output.status.success() && is_told, "{mishap:?}: {notes}");
        expect_file(COPY, &data)?;
        fs::remove_file(COPY)?;
    }
    run_on("p2p", &["copy"], PLAIN, COPY)?;
    expect_file(COPY, &data)
}

fn list_and_doctor_name_the_lender() -> Result<()> {
    let address = Drive::lender()?.address();
    let listed: Value = cmd!("csdctl", "list", "--json").json()?;
    assert_eq!(listed["cmb_bytes"], 0);
    assert_eq!(listed["cmb_lender"], address);
    for command in [&["list"][..], &["doctor", "/mnt/src", "/mnt/dst"]] {
        let words = cmd!("csdctl").args(command).text()?;
        let expected = format!("borrows that of {address}");
        assert!(words.contains(&expected), "{words}");
    }
    let verdict: Value = cmd!("csdctl", "doctor", "--json", "/mnt/src", "/mnt/dst").json()?;
    assert_eq!(
        verdict,
        json!({"path": "p2p", "reason": null, "changes": []})
    );
    Ok(())
}
