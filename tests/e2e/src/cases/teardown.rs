// SPDX-License-Identifier: MIT OR Apache-2.0
//! Unbinding and unloading finish, and leave nothing behind.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use nvme_csd_harness::cmd;
use nvme_csd_programs::CRC32;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::data::{MIB, random};
use crate::support::kmemleak;
use crate::support::machine::{
    self, Controller, FROZEN_WRITE, csd_nodes, wait_for_sleepers, wait_until,
};
use crate::support::raw::{Node, Op, part};
use crate::support::undo::{Undo, freeze};

tests! {
    unbinding_does_not_wait_for_a_stopped_process: [STANDARD, DEBUG],
    unbinding_waits_for_a_frozen_store_and_no_longer: [STANDARD],
    fifty_rounds_of_loading_and_unloading_leak_nothing: [LEAKS],
}

const DRIVER: &str = "/sys/bus/pci/drivers/nvme";

/// The device's address, and what binds it again.
fn bound_again() -> Result<(String, Undo)> {
    let address = fs::read_to_string(Controller::csd()?.sysfs().join("address"))?;
    Ok((
        address.clone(),
        Undo::new(move || {
            fs::write(Path::new(DRIVER).join("bind"), &address)?;
            wait_until("the node is back", || Ok(!csd_nodes()?.is_empty()))
        }),
    ))
}

fn unbind(address: &str) -> Result<()> {
    fs::write(Path::new(DRIVER).join("unbind"), address)?;
    wait_until("the node is gone", || Ok(csd_nodes()?.is_empty()))
}

fn unbinding_does_not_wait_for_a_stopped_process() -> Result<()> {
    let node = Node::open()?;
    fs::write("/mnt/src/file", random(MIB))?;
    let file = node.add_file(File::open("/mnt/src/file")?)?.file;
    let buffer = node.alloc(MIB)?;
    let mut sleep = cmd!("sleep", "infinity");
    let mut holder = sleep.stdin(node.as_fd().try_clone_to_owned()?).spawn()?;
    let pid = Pid::from_raw(holder.id().cast_signed());
    let _killed = Undo::new(move || Ok(holder.kill().and_then(|()| holder.wait()).map(drop)?));
    kill(pid, Signal::SIGSTOP)?;
    let stopped = WaitStatus::Stopped(pid, Signal::SIGSTOP);
    assert_eq!(waitpid(pid, Some(WaitPidFlag::WUNTRACED))?, stopped);

    let (address, _bound) = bound_again()?;
    let loads = (0..256).map(|_| Op::load_file(part(buffer, 0, MIB), file, 0));
    node.submit(&Vec::from_iter(loads)).unwrap();
    drop((node, sleep));
    unbind(&address)
}

fn unbinding_waits_for_a_frozen_store_and_no_longer() -> Result<()> {
    let node = Node::open()?;
    let file = node.add_file(File::create_new("/mnt/dst/file")?)?.file;
    let store = Op::store_file(part(node.alloc(4096)?, 0, 4096), file, 0);
    let (address, _bound) = bound_again()?;
    thread::scope(|scope| {
        let frozen = freeze("/mnt/dst")?;
        node.submit(&[store]).unwrap();
        wait_for_sleepers(FROZEN_WRITE, 1)?;
        let unbinding = scope.spawn(|| unbind(&address));
        wait_for_sleepers("memunmap_pages", 1)?;
        drop(frozen);
        unbinding.join().unwrap()
    })?;
    let stored = node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?[0];
    assert_eq!(stored.outcome, sys::NVME_CSD_GONE);
    Ok(())
}

fn fifty_rounds_of_loading_and_unloading_leak_nothing() -> Result<()> {
    let controller = Controller::csd()?;
    let pool = |file| fs::read_to_string(controller.sysfs().join("device/p2pmem").join(file));
    fs::write("/mnt/src/file", random(4096))?;
    for round in 0..50 {
        if round > 0 {
            machine::load_module()?;
        }
        assert_ne!(pool("available")?, pool("size")?);
        let node = Node::open()?;
        let file = node.add_file(File::open("/mnt/src/file")?)?.file;
        let operand = part(node.alloc(4096)?, 0, 4096);
        let ops = [
            Op::load_file(operand, file, 0).link(),
            Op::execute(CRC32.id, 0, &[operand]),
        ];
        // The handles and one completion are left for closing to free.
        node.submit(&ops).unwrap();
        node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?;
        drop(node);
        machine::unload_module()?;
        assert_eq!(pool("available")?, pool("size")?, "round {round}");
    }
    kmemleak::expect_no_leak()
}
