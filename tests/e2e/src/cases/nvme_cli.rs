// SPDX-License-Identifier: MIT OR Apache-2.0
//! nvme-cli works beside the module. Its commands are spelled out here from the standard, so these tests also check
//! the emulator against something other than the driver.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::round_trip;
use crate::support::data::{MIB, expect_same, names, random, text};
use crate::support::loaded::{answering, count_in_device};
use crate::support::machine::{self, Controller};
use crate::support::nvme_cli::{
    CSI_COMPUTE, CSI_MEMORY, DATA_FILE, Namespace, memory_write, result, sending,
};

tests! {
    list_shows_the_ssds: [STANDARD],
    id_ctrl_and_smart_log_work_on_every_controller: [STANDARD],
    local_memory_can_be_written_filled_and_read: [STANDARD, NO_MODULE, LTS],
    the_lts_kernel_is_6_12_with_drivers_but_no_peer_memory: [LTS],
    a_program_runs_by_passthrough_and_the_module_works_on: [STANDARD, TCP],
    a_program_loads_by_passthrough_and_the_next_module_clears_it: [STANDARD],
}

const CRC32_PROGRAM: u64 = 0x0243_5344_0000_0004;

fn list_shows_the_ssds() -> Result<()> {
    let list: Value = cmd!("nvme", "list", "--output-format=json").json()?;
    let devices = list["Devices"]
        .as_array()
        .context("nvme list shows no devices")?;
    for disk in names("/dev/disk")? {
        assert!(
            devices.iter().any(|device| device["SerialNumber"] == disk),
            "{disk} is not in {list}"
        );
    }
    Ok(())
}

fn id_ctrl_and_smart_log_work_on_every_controller() -> Result<()> {
    for controller in Controller::all()? {
        let query = |what| {
            cmd!("nvme", what, controller.nvme_node(), "--output-format=json").json::<Value>()
        };
        let identity = query("id-ctrl")?;
        assert_eq!(
            identity["sn"].as_str().map(str::trim),
            Some(&*controller.serial)
        );
        assert!(identity["ver"].as_u64() >= Some(0x2_0000), "{identity}");
        assert_eq!(query("smart-log")?["critical_warning"], 0);
    }
    Ok(())
}

fn local_memory_can_be_written_filled_and_read() -> Result<()> {
    let memory = Namespace::with_command_set(CSI_MEMORY)?;
    let mut data = random(8192);
    memory_write(&memory, 4100, &data)?;
    result(memory.nvme(
        "io-passthru",
        &[("opcode", 0x04), ("cdw10", 4200), ("cdw12", 40)],
    ))?;
    data[100..140].fill(0);

    let mut read = memory.nvme(
        "io-passthru",
        &[
            ("opcode", 0x02),
            ("cdw10", 4100),
            ("cdw12", 8192),
            ("data-len", 8192),
        ],
    );
    expect_same(
        "local memory",
        &read.args(["--read", "--raw-binary"]).succeed()?.stdout,
        &data,
    )
}

fn the_lts_kernel_is_6_12_with_drivers_but_no_peer_memory() -> Result<()> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    assert!(release.starts_with("6.12."), "{release}");
    assert!(!Controller::csd()?.sysfs().join("device/p2pmem").exists());
    cmd!("modprobe", "loop").succeed()?;
    assert!(Path::new("/dev/loop-control").exists());
    Ok(())
}

fn a_program_runs_by_passthrough_and_the_module_works_on() -> Result<()> {
    let memory = Namespace::with_command_set(CSI_MEMORY)?;
    let compute = Namespace::with_command_set(CSI_COMPUTE)?;
    let (start, data) = (0x10_0000, random(4096));
    memory_write(&memory, start, &data)?;
    let gzip = cmd!("gzip", "-c", DATA_FILE).bytes()?;
    let crc = u32::from_le_bytes(gzip[gzip.len() - 8..][..4].try_into()?);

    let mut program_list = compute.nvme(
        "get-log",
        &[("log-id", 0x82), ("csi", 4), ("log-len", 4096)],
    );
    let program_list = program_list.arg("--raw-binary").bytes()?;
    let index = program_list[64..]
        .chunks(64)
        .position(|program| program[8..16] == CRC32_PROGRAM.to_le_bytes());
    let index = u32::try_from(index.context("the Program List has no CRC-32")?)?;
    result(compute.nvme(
        "admin-passthru",
        &[("opcode", 0x88), ("cdw10", 1 << 16 | index)],
    ))?;

    let range = [memory.id, 4096, start, 0, 0, 0, 0, 0]
        .map(u32::to_le_bytes)
        .concat();
    let set = result(sending(
        compute.nvme("admin-passthru", &[("opcode", 0x89), ("cdw11", 1)]),
        &range,
    )?)?;
    assert_eq!(
        result(compute.nvme(
            "io-passthru",
            &[("opcode", 0x01), ("cdw2", set << 16 | index)]
        ))?,
        crc
    );
    result(compute.nvme(
        "admin-passthru",
        &[("opcode", 0x89), ("cdw10", set << 16 | 1)],
    ))?;

    round_trip(&text(MIB)?).map(drop)
}

fn a_program_loads_by_passthrough_and_the_next_module_clears_it() -> Result<()> {
    machine::unload_module()?;
    let compute = Namespace::with_command_set(CSI_COMPUTE)?;
    let mut types = compute.nvme("get-log", &[("log-id", 0x83), ("csi", 4), ("log-len", 64)]);
    let types = types.arg("--raw-binary").bytes()?;
    assert_eq!((types[0], types[32]), (1, 0xc0));

    // An earlier test's program may still be there.
    let unload_all = [("opcode", 0x85), ("cdw10", 1 << 24 | 0xffff)];
    result(compute.nvme("admin-passthru", &unload_all))?;
    let image = answering(0x1234, 0);
    for (piece, offset) in [(&image[..40], 0), (&image[40..], 40)] {
        let load = [
            ("opcode", 0x85),
            ("cdw10", 0xc0 << 16 | 4),
            ("cdw11", image.len().try_into()?),
            ("cdw14", piece.len().try_into()?),
            ("cdw15", offset),
        ];
        result(sending(compute.nvme("admin-passthru", &load), piece)?)?;
    }
    result(compute.nvme(
        "admin-passthru",
        &[("opcode", 0x88), ("cdw10", 1 << 16 | 4)],
    ))?;
    let execute = compute.nvme("io-passthru", &[("opcode", 0x01), ("cdw2", 4)]);
    assert_eq!((result(execute)?, count_in_device()?), (0x1234, 1));

    machine::load_module()?;
    assert_eq!(count_in_device()?, 0);
    Ok(())
}
