// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a reset destroys, and what it keeps.

use std::sync::Arc;

use crate::direct_host::{Device, DirectHost};
use crate::multipath::ssd;
use crate::pcie_host::{CC, CMB, CSTS, DATA, PcieHost, wait_until};
use crate::wire::{block_io, delete_set, memory_read, memory_write, sqe};

#[test]
fn a_reset_loses_everything_but_blocks_and_the_address_of_the_cmb() {
    let mut host = PcieHost::new(&Device::plain());
    let run = host.prepare_crc();
    host.poke(DATA, &[0x10; 512]);
    assert_eq!(
        host.admin(sqe(0x09, 0).dword(10, 0x16).prps(DATA, 0)),
        Ok(0)
    );
    assert_eq!(host.io(block_io(0x01, 0, 1).prps(DATA, 0)), Ok(0));
    assert_eq!(host.io(memory_write(0, 512).prps(DATA, 0)), Ok(0));
    assert_eq!(host.io(memory_read(0, 512).prps(CMB, 0)), Ok(0));

    host.restart();
    assert_eq!(host.io(run), Err(0x198));
    assert_eq!(host.admin(delete_set(1)), Err(0x18d));
    host.poke(DATA, &[0xff; 2048]);
    assert_eq!(host.io(memory_write(512, 512).prps(CMB, 0)), Ok(0));
    assert_eq!(host.io(memory_read(0, 1024).prps(DATA, 0)), Ok(0));
    assert_eq!(
        host.admin(sqe(0x0a, 0).dword(10, 0x16).prps(DATA + 1024, 0)),
        Ok(0)
    );
    assert_eq!(host.io(block_io(0x02, 0, 1).prps(DATA + 1536, 0)), Ok(0));
    assert_eq!(host.peek(DATA, 1536), [0; 1536]);
    assert_eq!(host.peek(DATA + 1536, 512), [0x10; 512]);
}

/// Leaves a program and a Memory Read in flight across `abandon`.
fn assert_abandons(abandon: impl FnOnce(&mut PcieHost)) {
    let other = DirectHost::new();
    let mut host = PcieHost::new(&other.device);
    let run = host.prepare_crc();
    host.poke(DATA, &[7; 4096]);
    let busy = other.occupy_engine();
    host.submit(1, run);
    host.submit(1, memory_read(0, 4096).prps(DATA, 0));

    abandon(&mut host);
    drop(busy);
    // Every command in flight holds a reference to its function.
    wait_until(|| Arc::strong_count(&host.function) == 1);
    assert!(!host.has_completion(1));
    assert_eq!(host.peek(DATA, 4096), [7; 4096]);
    assert_eq!(other.device.counters.program_runs.get(), 1);
}

#[test]
fn commands_from_before_a_reset_neither_write_nor_complete() {
    assert_abandons(PcieHost::restart);
}

fn reset_function(host: &mut PcieHost) {
    host.function.write_config(0x58, &[0x10, 0xa8]);
}

fn reset_subsystem(host: &mut PcieHost) {
    host.set(0x20, 0x4e56_4d65);
}

#[test]
fn function_subsystem_and_bus_resets_disable_the_cmb_until_cmbmsc_is_written_again() {
    let reset_bus = |host: &mut PcieHost| host.function.reset();
    for reset in [reset_function, reset_subsystem, reset_bus] {
        assert_abandons(reset);
        let mut host = PcieHost::new(&Device::plain());
        reset(&mut host);
        assert_eq!([CC, 0x50, 0x54].map(|offset| host.get(offset)), [0; 3]);
        host.set(CSTS, 0x10);
        host.function.write_config(0x04, &[0b110]);
        host.restart();
        assert_eq!(host.io(memory_write(0, 4).prps(CMB, 0)), Err(0x004));
        (host.function).write_registers(0x50, &(CMB | 0b11).to_le_bytes());
        assert_eq!(host.io(memory_write(0, 4).prps(CMB, 0)), Ok(0));
    }
}

#[test]
fn only_a_subsystem_reset_reaches_the_other_path() {
    let mut hosts = ssd("multipath=on,second-socket=b", &Arc::default());
    let statuses = |hosts: &[PcieHost]| [0, 1].map(|path| hosts[path].get(CSTS));
    hosts[1].set(0x20, 1);
    hosts[1].function.write_config(0x58, &[0x10, 0x28]);
    assert_eq!(statuses(&hosts), [1, 1]);
    reset_function(&mut hosts[1]);
    assert_eq!(statuses(&hosts), [1, 0]);
    reset_subsystem(&mut hosts[1]);
    assert_eq!(statuses(&hosts), [0x10, 0x10]);
}

#[test]
fn commands_of_a_deleted_queue_neither_write_nor_complete() {
    assert_abandons(|host| assert_eq!(host.admin(sqe(0x00, 0).dword(10, 1)), Ok(0)));
}

#[test]
fn two_controllers_of_one_subsystem_share_no_local_memory() {
    let first = DirectHost::new();
    let mut second = PcieHost::new(&first.device);
    first.load(0, b"mine");
    second.poke(DATA, b"????");
    assert_eq!(second.io(memory_read(0, 4).prps(DATA, 0)), Ok(0));
    assert_eq!(second.peek(DATA, 4), [0; 4]);
}
