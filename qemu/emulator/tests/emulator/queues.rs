// SPDX-License-Identifier: MIT OR Apache-2.0

//! Queues, doorbells and the enabling of a controller.

use crate::direct_host::Device;
use crate::pcie_host::{CC, CMB, CSTS, DATA, ENABLE, ENTRIES, PcieHost, RAM_LEN};
use crate::wire::{BLOCK, get_log, sqe};

#[test]
fn a_completion_names_its_command_and_says_not_to_retry() {
    let mut host = PcieHost::new(&Device::plain());
    assert_eq!(host.io(sqe(0x00, BLOCK)), Ok(0));
    host.submit(1, sqe(0x7e, BLOCK));
    assert_eq!(host.reap_entry(1)[8..], [2, 0, 1, 0, 1, 0, 0x03, 0x80]);
}

#[test]
fn completions_wait_for_room_and_none_is_lost() {
    let mut host = PcieHost::new(&Device::plain());
    // These fill the completion ring, then the controller, then part of the submission ring.
    let count = 2 * ENTRIES as u8 + 4;
    for _ in 0..count {
        host.submit(1, sqe(0x00, BLOCK));
    }
    for id in 0..count {
        assert_eq!(host.reap_entry(1)[12], id);
    }
    assert!(!host.has_completion(1));
}

#[test]
fn each_kind_of_bad_queue_management_has_its_status() {
    let mut host = PcieHost::new(&Device::plain());
    for (opcode, base, cdw10, cdw11, status) in [
        (0x05, DATA, 0x0007_0000, 1, 0x101),
        (0x05, DATA, 0x0007_0001, 1, 0x101),
        (0x05, DATA, 0x0007_0011, 1, 0x101),
        (0x05, DATA, 0x0000_0002, 1, 0x102),
        (0x05, DATA, 0x0400_0002, 1, 0x102),
        (0x05, DATA, 0x0007_0002, 0, 0x002),
        (0x05, DATA, 0x0007_0002, 0x0011_0003, 0x108),
        (0x05, DATA + 64, 0x0007_0002, 1, 0x013),
        (0x01, CMB, 0x0007_0002, 0x0001_0001, 0x012),
        (0x01, DATA, 0x0007_0002, 0x0002_0001, 0x100),
        (0x04, 0, 1, 0, 0x10c),
        (0x00, 0, 0, 0, 0x101),
        (0x09, 0, 7, 0, 0x00c),
    ] {
        let command = sqe(opcode, 0)
            .prps(base, 0)
            .dword(10, cdw10)
            .dword(11, cdw11);
        assert_eq!(
            host.admin(command),
            Err(status),
            "{opcode} {cdw10:#x} {cdw11:#x}"
        );
    }
    assert_eq!(host.admin(sqe(0x00, 0).dword(10, 1)), Ok(0));
    assert_eq!(host.admin(sqe(0x04, 0).dword(10, 1)), Ok(0));
}

#[test]
fn a_bad_doorbell_raises_one_event_until_the_error_log_is_read() {
    let mut host = PcieHost::new(&Device::plain());
    host.submit(0, sqe(0x0c, 0));
    host.submit(0, sqe(0x0c, 0));
    host.set(0x1010, 1);
    assert_eq!(host.reap(0), Ok(0x01_00_00));
    host.set(0x1008, ENTRIES as u32);
    assert!(!host.has_completion(0));
    assert_eq!(host.admin(get_log(0x01, 0, 0, 64).prps(DATA, 0)), Ok(0));
    host.set(0x100c, 3);
    assert_eq!(host.reap(0), Ok(0x01_01_00));
    assert_eq!(host.io(sqe(0x00, BLOCK)), Ok(0));
}

#[test]
fn a_queue_outside_memory_is_fatal() {
    for register in [0x28, 0x30] {
        let mut host = PcieHost::new(&Device::plain());
        host.set(CC, 0);
        host.set(register, RAM_LEN as u32);
        host.set(CC, ENABLE);
        host.set(0x1000, 1);
        assert_eq!(host.get(CSTS), 0b11);
        host.restart();
    }
}

#[test]
fn a_function_that_is_not_bus_master_leaves_memory_alone() {
    let mut host = PcieHost::new(&Device::plain());
    host.function.write_config(0x04, &[0b010]);
    host.submit(1, sqe(0x00, BLOCK));
    assert!(!host.has_completion(1));
}

#[test]
fn settings_that_are_not_offered_are_fatal_and_shutdown_completes() {
    let mut host = PcieHost::new(&Device::plain());
    for unsupported in [1 << 4, 1 << 7, 1 << 11] {
        host.set(CC, 0);
        host.set(CC, ENABLE | unsupported);
        assert_eq!(host.get(CSTS), 0b10);
    }
    host.restart();
    host.set(CC, ENABLE | (1 << 14));
    assert_eq!(host.get(CSTS), 0b1001);
}
