// SPDX-License-Identifier: MIT OR Apache-2.0

//! Identify, logs and features.

use nvme_csd_emulator::controller::Selection;

use crate::direct_host::{Device, DirectHost};
use crate::wire::{BLOCK, COMPUTE, MEMORY, get_log, identify, memory_read, sqe};

fn page(host: &DirectHost, cns: u32, csi: u32, nsid: u32) -> Vec<u8> {
    host.fetch(0, identify(cns, csi, nsid), 4096)
}

#[test]
fn the_controller_reports_its_identity_and_limits() {
    let host = DirectHost::new();
    let data = page(&host, 0x01, 0, 0);
    assert_eq!(&data[4..24], b"TEST                ");
    assert_eq!(data[77], 10);
    assert_eq!(data[80..84], [0, 1, 2, 0]);
    assert_eq!(data[516..520], [5, 0, 0, 0]);
    assert_eq!(data[534..536], [0x14, 0]);
    assert!(data[768..].starts_with(b"nqn.2026-01.invalid.nvme-csd:TEST\0"));
    assert_eq!(page(&host, 0x1c, 0, 0)[0], 0b1_1001);
    assert_eq!(page(&host, 0x06, 3, 0)[..4], [0, 2, 1, 0]);
    assert_eq!(page(&host, 0x06, 4, 0)[..4], [0, 2, 1, 0]);
}

#[test]
fn namespace_lists_ascend_and_filter_by_command_set() {
    let host = DirectHost::new();
    let list = |cns, csi, after| -> Vec<u8> {
        page(&host, cns, csi, after)
            .into_iter()
            .step_by(4)
            .take(5)
            .collect()
    };
    assert_eq!(list(0x02, 0, 0), [1, 2, 3, 5, 0]);
    assert_eq!(list(0x02, 0, 2), [3, 5, 0, 0, 0]);
    assert_eq!(list(0x07, 3, 0), [3, 5, 0, 0, 0]);
    assert_eq!(list(0x07, 4, 0), [2, 0, 0, 0, 0]);
}

#[test]
fn each_namespace_is_ready_with_its_command_set_and_its_own_uuid() {
    let host = DirectHost::new();
    let uuids = [(BLOCK, 0), (COMPUTE, 4), (MEMORY, 3)].map(|(nsid, csi)| {
        assert_eq!(page(&host, 0x08, 0, nsid)[14], 1);
        let data = page(&host, 0x03, 0, nsid);
        assert_eq!(data[..4], [3, 16, 0, 0]);
        assert_eq!(data[20..26], [4, 1, 0, 0, csi, 0]);
        data[4..20].to_vec()
    });
    assert!(uuids[0] != uuids[1] && uuids[1] != uuids[2] && uuids[0] != uuids[2]);
}

#[test]
fn inactive_and_invalid_namespaces_are_told_apart() {
    let host = DirectHost::new();
    assert_eq!(page(&host, 0x08, 0, 4), [0; 4096]);
    assert_eq!(host.io(sqe(0x00, 4), &[]), Err(0x002));
    assert_eq!(host.io(sqe(0x00, 6), &[]), Err(0x00b));
    assert_eq!(host.io(sqe(0x00, 0), &[]), Err(0x00b));
    assert_eq!(
        host.admin(identify(0x05, 4, MEMORY), &[0; 4096]),
        Err(0x002)
    );
    assert_eq!(
        host.admin(identify(0x00, 0, MEMORY), &[0; 4096]),
        Err(0x12c)
    );
}

#[test]
fn a_host_that_selects_only_nvm_sees_only_block_namespaces() {
    let host = DirectHost::on(Device::plain(), Selection::BlockOnly);
    assert_eq!(page(&host, 0x02, 0, 0)[..8], [1, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(host.io(memory_read(0, 0), &[]), Err(0x002));
}

#[test]
fn the_effects_log_lists_exactly_the_opcodes_that_exist() {
    let host = DirectHost::new();
    for (csi, nsid) in [(0, BLOCK), (3, MEMORY), (4, COMPUTE)] {
        let log = host.fetch(0, get_log(0x05, csi, 0, 4096), 4096);
        for opcode in 0..=255 {
            let entry = log[1024 + 4 * usize::from(opcode)];
            let exists = host.io(sqe(opcode, nsid), &[]) != Err(0x001);
            assert_eq!(entry & 1 == 1, exists, "CSI {csi}, opcode {opcode:#x}");
            assert!(entry <= 0b11);
        }
    }
    assert_eq!(
        host.admin(get_log(0x05, 2, 0, 4096), &[0; 4096]),
        Err(0x002)
    );
}

#[test]
fn logs_can_be_read_from_an_offset() {
    let host = DirectHost::new();
    let from = |offset| get_log(0x82, 4, COMPUTE, 64).qword(12, offset);
    assert_eq!(host.fetch(0, from(128), 64), host.log(0x82, 192)[128..]);
    assert_eq!(host.admin(from(2), &[0; 64]), Err(0x002));
    assert_eq!(host.admin(from(1 << 40), &[0; 64]), Err(0x002));
    assert_eq!(
        host.admin(get_log(0x82, 0, COMPUTE, 64), &[0; 64]),
        Err(0x109)
    );
}

#[test]
fn failures_reach_the_error_log_newest_first() {
    let host = DirectHost::new();
    assert_eq!(host.admin(sqe(0x7e, 0), &[]), Err(0x001));
    assert_eq!(
        host.io(memory_read(1, 4).bytes(2, &[9, 0]), &[0; 4]),
        Err(0x002)
    );
    let log = host.fetch(0, get_log(0x01, 0, 0, 128), 128);
    assert_eq!(log[..14], [2, 0, 0, 0, 0, 0, 0, 0, 1, 0, 9, 0, 0x04, 0x80]);
    assert_eq!((log[24], log[64]), (3, 1));
    assert_eq!(host.fetch(0, get_log(0x02, 0, u32::MAX, 512), 512)[176], 2);
}

#[test]
fn features_keep_their_values_and_cannot_be_saved() {
    let host = DirectHost::new();
    let set = |cdw10, value| host.admin(sqe(0x09, 0).dword(10, cdw10).dword(11, value), &[]);
    let get = |cdw10| host.admin(sqe(0x0a, 0).dword(10, cdw10), &[]);
    assert_eq!(set(0x04, 350), Ok(0));
    assert_eq!((get(0x04), get(0x104)), (Ok(350), Ok(343)));
    assert_eq!(set(0x07, 0x0040_0040), Ok(0x0003_0003));
    assert_eq!(set(0x8000_0004, 350), Err(0x10d));
    assert_eq!(get(0x7f), Err(0x002));
}

#[test]
fn fused_commands_and_a_fifth_event_request_are_refused() {
    let host = DirectHost::new();
    assert_eq!(host.io(sqe(0x00, BLOCK).bytes(1, &[1]), &[]), Err(0x002));
    let held = [(); 4].map(|()| host.start(0, sqe(0x0c, 0), &[]));
    assert_eq!(host.admin(sqe(0x0c, 0), &[]), Err(0x105));
    assert!(held.iter().all(|request| request.is_outstanding()));
}
