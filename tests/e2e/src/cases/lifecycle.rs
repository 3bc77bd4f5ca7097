// SPDX-License-Identifier: MIT OR Apache-2.0
//! The module follows its devices as they, and it, come and go.

use std::fs::{self, File};

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use serde_json::Value;

use crate::registry::tests;
use crate::support::csdctl::{best_path, round_trip};
use crate::support::data::{MIB, text};
use crate::support::faults::Slot;
use crate::support::machine::{self, Controller, csd_nodes, wait_until};

tests! {
    only_computational_controllers_get_a_node: [STANDARD, QEMU_SSD],
    list_describes_each_device: [STANDARD, QEMU_SSD],
    the_module_unloads_and_loads_again: [STANDARD, QEMU_SSD, ODD_LIMITS, DEBUG],
    an_open_node_keeps_the_module_loaded: [STANDARD],
    a_device_that_is_removed_and_added_works_again: [STANDARD, DEBUG],
    a_job_works_after_a_controller_reset: [STANDARD, ODD_LIMITS, DEBUG],
}

fn a_job_works() -> Result<()> {
    round_trip(&text(MIB + 1)?).map(drop)
}

fn computational_controllers() -> Result<Vec<Controller>> {
    Ok(Controller::all()?
        .into_iter()
        .filter(|controller| controller.serial.starts_with("CSD"))
        .collect())
}

fn only_computational_controllers_get_a_node() -> Result<()> {
    let expected: Vec<String> = computational_controllers()?
        .iter()
        .map(Controller::csd_node)
        .collect();
    assert!(
        (1..Controller::all()?.len()).contains(&expected.len()),
        "the rig should have both kinds"
    );
    assert_eq!(csd_nodes()?, expected);
    Ok(())
}

fn list_describes_each_device() -> Result<()> {
    let table = cmd!("csdctl", "list").text()?;
    let lines = cmd!("csdctl", "list", "--json").text()?;
    let devices = lines
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    let controllers = computational_controllers()?;
    assert_eq!(devices.len(), controllers.len(), "{lines}");
    for (device, controller) in devices.iter().zip(controllers) {
        assert_eq!(device["node"], controller.csd_node());
        assert_eq!(device["serial"], controller.serial);
        assert_eq!(device["program_types"][0], "eBPF");
        let address = fs::read_to_string(controller.sysfs().join("address"))?;
        let function = (!controller.is_remote()).then_some(address.trim());
        assert_eq!(device["address"].as_str(), function);
        assert!(
            table.contains(&controller.csd_node()) && table.contains("deflate"),
            "{table}"
        );
    }
    Ok(())
}

fn the_module_unloads_and_loads_again() -> Result<()> {
    let nodes = csd_nodes()?;
    let pool = Controller::csd()?.sysfs().join("device/p2pmem");
    for _ in 0..2 {
        machine::unload_module()?;
        assert_eq!(csd_nodes()?, [""; 0]);
        if best_path() == "p2p" {
            assert_eq!(
                fs::read_to_string(pool.join("available"))?,
                fs::read_to_string(pool.join("size"))?
            );
        }
        machine::load_module()?;
        assert_eq!(csd_nodes()?, nodes);
        a_job_works()?;
    }
    Ok(())
}

fn an_open_node_keeps_the_module_loaded() -> Result<()> {
    let node = File::open(Controller::csd()?.csd_node())?;
    assert!(machine::unload_module().is_err());
    a_job_works()?;
    drop(node);
    machine::unload_module()
}

fn a_device_that_is_removed_and_added_works_again() -> Result<()> {
    a_job_works()?;
    let slot = Slot::of(&Controller::csd()?)?;
    slot.remove()?;
    wait_until("the node is gone", || Ok(csd_nodes()?.is_empty()))?;
    slot.rescan()?;
    assert_eq!(csd_nodes()?, [Controller::csd()?.csd_node()]);
    a_job_works()
}

fn a_job_works_after_a_controller_reset() -> Result<()> {
    a_job_works()?;
    cmd!("nvme", "reset", Controller::csd()?.nvme_node()).bytes()?;
    a_job_works()
}
