// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a reset destroys, and what it keeps.

use std::sync::Arc;

use crate::direct_host::{Device, DirectHost};
use crate::pcie_host::{CMB, DATA, PcieHost, wait_until};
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
