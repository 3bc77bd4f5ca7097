// SPDX-License-Identifier: MIT OR Apache-2.0
//! The emulator's plain device, as nvme-cli sees it.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::{Run, stderr};
use serde_json::Value;

use crate::registry::tests;
use crate::support::data::{expect_same, text};
use crate::support::machine::{self, Controller};
use crate::support::nvme_cli::{
    CSI_COMPUTE, CSI_MEMORY, DATA_FILE, Namespace, memory_write, result, sending,
};

tests! {
    nvme_cli_finds_its_limits_and_makes_a_gzip_member_with_it: [PLAIN],
}

const DEFLATE: u32 = 2;
const LENGTH: u32 = 60_000;
const RANGE: u32 = 64 << 10;

fn nvme_cli_finds_its_limits_and_makes_a_gzip_member_with_it() -> Result<()> {
    machine::unload_module()?;
    let controller = Controller::csd()?;
    let identity: Value = cmd!(
        "nvme",
        "id-ctrl",
        controller.nvme_node(),
        "--output-format=json"
    )
    .json()?;
    assert_eq!(identity["mn"].as_str().map(str::trim), Some("Plain CSD"));
    let fields = ["mdts", "sgls", "ocfs"].map(|name| identity[name].as_u64());
    assert_eq!(fields, [Some(5), Some(0), Some(0)]);
    assert!(controller.sysfs().join("device/p2pmem").exists());

    let memory = Namespace::with_command_set(CSI_MEMORY)?;
    let compute = Namespace::with_command_set(CSI_COMPUTE)?;
    let mut fill = memory.nvme("io-passthru", &[("opcode", 0x04), ("cdw12", 4)]);
    let refusal = stderr(&fill.attempt()?);
    assert!(refusal.contains("Invalid Command Opcode"), "{refusal}");

    let data = text(LENGTH as usize)?;
    memory_write(&memory, 0, &data)?;
    let member = cmd!("gzip", "-nc", DATA_FILE).bytes()?;
    // An earlier test's programs may still be active.
    for activation in [0xffff, 1 << 16 | DEFLATE] {
        result(compute.nvme("admin-passthru", &[("opcode", 0x88), ("cdw10", activation)]))?;
    }
    let ranges = [0, RANGE].map(|start| [memory.id, RANGE, start, 0, 0, 0, 0, 0]);
    let ranges: Vec<_> = ranges
        .into_iter()
        .flatten()
        .flat_map(u32::to_le_bytes)
        .collect();
    let create = compute.nvme("admin-passthru", &[("opcode", 0x89), ("cdw11", 2)]);
    let set = result(sending(create, &ranges)?)?;
    let execute = [
        ("opcode", 0x01),
        ("cdw2", set << 16 | DEFLATE),
        ("cdw10", LENGTH),
        ("cdw12", 6),
    ];
    let written = result(compute.nvme("io-passthru", &execute))?;
    result(compute.nvme(
        "admin-passthru",
        &[("opcode", 0x89), ("cdw10", set << 16 | 1)],
    ))?;
    assert!(written < LENGTH / 2, "{written}");

    let read = [
        ("opcode", 0x02),
        ("cdw10", RANGE),
        ("cdw12", RANGE),
        ("data-len", RANGE),
    ];
    let mut read = memory.nvme("io-passthru", &read);
    let output = read.args(["--read", "--raw-binary"]).succeed()?.stdout;
    // The device's stream goes between the header and the trailer that gzip wrote.
    let (header, trailer) = (&member[..10], &member[member.len() - 8..]);
    fs::write(
        "/tmp/out.gz",
        [header, &output[..written as usize], trailer].concat(),
    )?;
    expect_same(
        "gzip's output",
        &cmd!("gzip", "-dc", "/tmp/out.gz").bytes()?,
        &data,
    )
}
