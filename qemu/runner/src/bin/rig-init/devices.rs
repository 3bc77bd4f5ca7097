// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finds devices, whose names depend on the order in which the kernel happened to probe them.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::kmod::{ModuleInitFlags, finit_module};
use nvme_csd_runner::plan::{Disk, MODULE_FILE, Plan, STAGE};

const PATIENCE: Duration = Duration::from_secs(60);

/// Has LVM make its own device nodes, and wait for neither udev nor its event daemon.
pub fn configure_lvm() -> Result<()> {
    const SETTINGS: &str = "\
        devices { obtain_device_list_from_udev = 0 }\n\
        activation { udev_sync = 0 udev_rules = 0 monitoring = 0 }\n";
    fs::create_dir_all("/etc/lvm")?;
    fs::write("/etc/lvm/lvmlocal.conf", SETTINGS).context("configuring LVM")
}

pub fn wait_for_port(name: &str) -> Result<PathBuf> {
    wait_for(&format!("the serial port {name}"), || {
        node("/sys/class/virtio-ports", "name", name)
    })
}

/// The SSD's block device, which is its multipath head if it has one, once every path leads to it.
pub fn wait_for_disk(disk: &Disk) -> Result<PathBuf> {
    let serial = &disk.name;
    wait_for(&format!("a path to the SSD {serial}"), || {
        let controllers = matching("/sys/class/nvme", "serial", serial);
        let paths = controllers.filter(|name| namespaces(name) > 0).count();
        (paths == usize::from(disk.paths)).then_some(())
    })?;
    let node = wait_for(&format!("the SSD {serial}"), || {
        node("/sys/block", "device/serial", serial)
    })?;
    // A disk has its node a little before it can be opened.
    wait_for(&format!("the SSD {serial}"), || File::open(&node).ok())?;
    Ok(node)
}

/// Waits for the computational devices and, if the plan says so, loads the module and waits for its nodes.
pub fn bring_up(plan: &Plan) -> Result<()> {
    let controllers = plan
        .devices
        .iter()
        .map(|serial| {
            wait_for(&format!("the computational device {serial}"), || {
                scanned_controller(serial, plan.block_nsids.len())
            })
        })
        .collect::<Result<Vec<_>>>()?;
    for serial in &plan.devices {
        for nsid in &plan.block_nsids {
            link_namespace(serial, *nsid)?;
        }
    }
    if !plan.load_module {
        return Ok(());
    }
    load_module(MODULE_FILE)?;
    for controller in controllers {
        let node = format!("/dev/{}", controller.replace("nvme", "nvme-csd"));
        wait_for(&node, || Path::new(&node).exists().then_some(()))?;
    }
    Ok(())
}

/// `file` is within the stage.
pub fn load_module(file: &str) -> Result<()> {
    let module = File::open(Path::new(STAGE).join(file)).context(format!("opening {file}"))?;
    finit_module(&module, c"", ModuleInitFlags::empty()).context(format!("loading {file}"))
}

/// Makes `/dev/disk/SERIAL-NSID` for a block namespace of a computational device.
fn link_namespace(serial: &str, nsid: u32) -> Result<()> {
    let name = format!("{serial}-{nsid}");
    let node = wait_for(&format!("the namespace {name}"), || {
        let of_device: Vec<_> = matching("/sys/block", "device/serial", serial).collect();
        matching("/sys/block", "nsid", &nsid.to_string())
            .filter(|disk| of_device.contains(disk))
            .map(|disk| Path::new("/dev").join(disk))
            .find(|node| File::open(node).is_ok())
    })?;
    fs::create_dir_all("/dev/disk")?;
    Ok(symlink(node, Path::new("/dev/disk").join(name))?)
}

/// The name of a controller, once it shows its compute, its memory and its block namespaces.
fn scanned_controller(serial: &str, disks: usize) -> Option<String> {
    let name = matching("/sys/class/nvme", "serial", serial).next()?;
    (namespaces(&name) >= 2 + disks).then_some(name)
}

fn namespaces(controller: &str) -> usize {
    entries(&format!("/sys/class/nvme/{controller}"))
        .filter(|entry| entry.starts_with("nvme"))
        .count()
}

fn node(class: &str, attribute: &str, value: &str) -> Option<PathBuf> {
    matching(class, attribute, value)
        .map(|name| Path::new("/dev").join(name))
        .find(|node| node.exists())
}

fn matching(class: &str, attribute: &str, value: &str) -> impl Iterator<Item = String> {
    entries(class).filter(move |name| {
        fs::read_to_string(format!("{class}/{name}/{attribute}"))
            .is_ok_and(|found| found.trim() == value)
    })
}

fn entries(folder: &str) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return Ok(found);
        }
        ensure!(
            start.elapsed() < PATIENCE,
            "{what} did not appear in the guest"
        );
        thread::sleep(Duration::from_millis(20));
    }
}
