// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Computational Programs command set.

use nvme_csd_emulator::namespace::{ComputeLimits, ProgramSet};

use crate::direct_host::{DirectHost, MAX_TRANSFER, MEMORY_LEN};
use crate::wire::{
    BLOCK, CHECK_VALUE, COMPUTE, CRC32, DEFLATE, INFLATE, MEMORY, activate, create_set, deactivate,
    delete_set, execute, get_log, identify, operands, range,
};

const TIGHT: ComputeLimits = ComputeLimits {
    active_programs: 1,
    range_sets: 2,
    granularity: 9,
    ranges: 3,
    program_mebibytes: 0x102,
    load_granularity: 12,
    ebpf: None,
    programs: ProgramSet::BuiltIn,
    list_entries: None,
    fixed_indexes: 0,
};

#[test]
fn identify_reports_the_limits() {
    let page = DirectHost::with_limits(TIGHT).fetch(0, identify(0x05, 4, COMPUTE), 4096);
    assert_eq!(page[..8], [1, 0, 2, 0, 9, 0, 3, 0]);
    assert_eq!(page[8..17], [2, 1, 0, 0, 0, 0, 0, 0, 12]);
}

#[test]
fn the_program_list_has_gaps_and_shows_activation() {
    let host = DirectHost::new();
    let index = host.index_of(CRC32);
    let flags = || host.log(0x82, 4096)[64 + 64 * usize::from(index)..][..2].to_vec();
    assert_eq!(flags(), [0b00_1010, 0]);
    host.activate(CRC32);
    assert_eq!(flags(), [0b00_1110, 0]);
    assert_eq!(host.admin(deactivate(0xffff), &[]), Ok(0));
    assert_eq!(flags(), [0b00_1010, 0]);

    let log = host.log(0x82, 128);
    assert!(u16::from(log[0]) > host.index_of(DEFLATE));
    assert_eq!(log[64..], [0; 64]);
}

#[test]
fn activation_keeps_to_its_limit() {
    let host = DirectHost::with_limits(TIGHT);
    let (crc, other) = (host.activate(CRC32), host.index_of(DEFLATE));
    assert_eq!(host.admin(activate(crc), &[]), Ok(0));
    assert_eq!(host.admin(activate(other), &[]), Err(0x193));
    assert_eq!(host.admin(deactivate(crc), &[]), Ok(0));
    assert_eq!(host.admin(activate(other), &[]), Ok(0));
    assert_eq!(host.admin(activate(0), &[]), Err(0x196));
    assert_eq!(host.admin(activate(0xffff), &[]), Err(0x18f));
    assert_eq!(host.admin(activate(0).dword(10, 2 << 16), &[]), Err(0x002));
    assert_eq!(host.admin(activate(crc).dword(1, MEMORY), &[]), Err(0x00b));
}

#[test]
fn inline_ranges_and_stored_sets_give_the_same_result() {
    let host = DirectHost::new();
    let crc = host.activate(CRC32);
    host.load(64, b"123456789...");
    assert_eq!(host.run(crc, 0, &[(64, 9)]), Ok(CHECK_VALUE));
    assert_eq!(host.admin(create_set(1), &range(MEMORY, 64, 12)), Ok(1));
    assert_eq!(
        host.io(execute(crc, 1, 0, 4), &[9, 0, 0, 0]),
        Ok(CHECK_VALUE)
    );
    assert_eq!(
        host.io(execute(crc, 1, 0, 0), &[]),
        host.run(crc, 0, &[(64, 12)])
    );
}

#[test]
fn inflate_undoes_deflate_and_returns_all_64_bits() {
    let host = DirectHost::new();
    let (deflate, inflate) = (host.activate(DEFLATE), host.activate(INFLATE));
    let text = b"computational storage ".repeat(200);
    host.load(0, &text);
    let packed = host
        .run(deflate, 0x601, &[(0, 4400), (8192, 4096)])
        .unwrap();
    let result = host.run(inflate, 0x01, &[(8192, 4096), (16384, 8192)]);
    assert_eq!(result, Ok((packed << 32) | 4400));
    assert_eq!(host.peek(16384, 4400), text);
    assert_eq!(
        host.run(deflate, 0x601, &[(0, 4400), (8192, 4)]),
        Err(0x701)
    );
}

#[test]
fn each_kind_of_bad_execute_has_its_status() {
    let host = DirectHost::with_limits(TIGHT);
    let crc = host.activate(CRC32);
    let page = operands(&[(0, 512)]);
    assert!(host.io(execute(crc, 0, 1, 36), &page).is_ok());
    assert_eq!(host.io(execute(crc, 1, 1, 36), &page), Err(0x002));
    assert_eq!(host.io(execute(crc, 0, 2, 36), &page), Err(0x002));
    assert_eq!(host.io(execute(crc, 0, 4, 128), &[0; 128]), Err(0x191));
    assert_eq!(host.io(execute(crc, 7, 0, 0), &[]), Err(0x18d));
    assert_eq!(
        host.io(execute(crc, 0, 0, MAX_TRANSFER as usize + 1), &[]),
        Err(0x002)
    );
    assert_eq!(
        host.io(execute(crc, 0, 1, 32), &range(BLOCK, 0, 512)),
        Err(0x18b)
    );
    assert_eq!(host.run(999, 0, &[(0, 512)]), Err(0x18f));
    assert_eq!(host.run(0, 0, &[(0, 512)]), Err(0x196));
    assert_eq!(host.run(host.index_of(DEFLATE), 0, &[(0, 512)]), Err(0x198));
    assert_eq!(host.run(crc, 0, &[(0, 1024), (512, 512)]), Err(0x197));
    for misplaced in [(0, 256), (256, 512), (MEMORY_LEN, 512)] {
        assert_eq!(host.run(crc, 0, &[misplaced]), Err(0x002));
    }
}

#[test]
fn each_kind_of_bad_range_set_has_its_status() {
    let host = DirectHost::with_limits(TIGHT);
    let page = range(MEMORY, 0, 512);
    assert_eq!(host.admin(create_set(0), &[]), Err(0x002));
    assert_eq!(
        host.admin(create_set(1).dword(10, 1 << 16), &page),
        Err(0x002)
    );
    assert_eq!(host.admin(create_set(4), &page.repeat(4)), Err(0x191));
    assert_eq!(host.admin(create_set(2), &page.repeat(2)), Err(0x197));
    assert_eq!(
        host.admin(create_set(1), &range(COMPUTE, 0, 512)),
        Err(0x18b)
    );
    assert_eq!(host.admin(create_set(1), &range(MEMORY, 0, 4)), Err(0x18c));
    assert_eq!(host.admin(create_set(1), &range(5, 4096, 512)), Err(0x18c));
    let created = [(); 3].map(|()| host.admin(create_set(1), &page));
    assert_eq!(created, [Ok(1), Ok(2), Err(0x192)]);
    assert_eq!(
        [1, 1].map(|id| host.admin(delete_set(id), &[])),
        [Ok(0), Err(0x18d)]
    );
    assert_eq!(host.admin(delete_set(0xffff), &[]), Ok(0));
    assert_eq!(host.admin(delete_set(2), &[]), Err(0x18d));
}

#[test]
fn the_range_set_log_starts_at_byte_4_with_set_0() {
    let host = DirectHost::new();
    let ranges = [range(MEMORY, 4096, 8), range(5, 0, 16)].concat();
    assert_eq!(host.admin(create_set(2), &ranges), Ok(1));
    let mut expected = vec![0; 68];
    (expected[0], expected[36], expected[38]) = (2, 1, 2);
    assert_eq!(host.log(0x84, 132), [&expected[..], &ranges].concat());

    expected[38] = 0;
    expected.resize(132, 0);
    assert_eq!(
        host.fetch(0, get_log(0x184, 4, COMPUTE, 132), 132),
        expected
    );
}
