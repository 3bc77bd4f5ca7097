// SPDX-License-Identifier: MIT OR Apache-2.0
//! Names for a device that outlast a boot: its serial number, and the link that udev makes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::{Run, stderr};

use crate::registry::tests;
use crate::support::csdctl::PLAIN;
use crate::support::data::names;
use crate::support::faults::{arm, unload_when_idle};
use crate::support::machine::{Controller, csd_nodes, load_module, wait_until};
use crate::support::undo::Undo;

tests! {
    a_serial_number_names_a_device: [QEMU_SSD],
    udev_links_each_node_by_model_and_serial_number: [QEMU_SSD],
}

const RULE: &str = include_str!("../../../../drivers/nvme-csd/60-nvme-csd.rules");
const BY_ID: &str = "/dev/nvme-csd/by-id";
const SERIALS: [&str; 2] = ["CSD0", "CSD1"];

/// A job with `--device NAME` runs its programs on the device with this serial number.
fn expect_chosen(name: &str, serial: &str) -> Result<()> {
    fs::write(PLAIN, "data")?;
    let armed = arm(&format!("fail --on {serial}"))?;
    cmd!("csdctl", "hash", "--device", name, PLAIN).succeed()?;
    assert!(armed.has_struck()?, "{name} is not {serial}");
    Ok(())
}

fn a_serial_number_names_a_device() -> Result<()> {
    for serial in SERIALS {
        expect_chosen(serial, serial)?;
    }
    // The second is that of an ordinary SSD.
    for unknown in ["CSD", "src"] {
        let output = cmd!("csdctl", "hash", "--device", unknown, PLAIN).attempt()?;
        assert_eq!(output.status.code(), Some(2));
        assert!(stderr(&output).contains("node or serial number"));
    }
    Ok(())
}

fn udev_links_each_node_by_model_and_serial_number() -> Result<()> {
    unload_when_idle()?;
    fs::create_dir_all("/run/udev/rules.d")?;
    fs::write("/run/udev/rules.d/60-nvme-csd.rules", RULE)?;
    let mut udevd = cmd!("/usr/lib/systemd/systemd-udevd").spawn()?;
    let _stop = Undo::new(move || {
        cmd!("udevadm", "control", "--exit").succeed()?;
        udevd.wait()?;
        Ok(fs::remove_dir_all("/run/udev")?)
    });
    wait_until("udev listens", || {
        let ping = cmd!("udevadm", "control", "--ping").attempt()?;
        Ok(ping.status.success())
    })?;
    load_module()?;
    wait_until("the nodes are back", || Ok(csd_nodes()?.len() == 2))?;
    cmd!("udevadm", "settle").succeed()?;

    let model = fs::read_to_string(Controller::csd()?.sysfs().join("model"))?;
    let links = SERIALS.map(|serial| format!("nvme-{}_{serial}", model.trim().replace(' ', "_")));
    assert_eq!(names(BY_ID)?, links);
    for (link, serial) in links.iter().zip(SERIALS) {
        let link = format!("{BY_ID}/{link}");
        assert_eq!(fs::metadata(&link)?.mode() & 0o777, 0o660);
        expect_chosen(&link, serial)?;
    }

    unload_when_idle()?;
    cmd!("udevadm", "settle").succeed()?;
    assert!(!Path::new(BY_ID).exists());
    Ok(())
}
