// SPDX-License-Identifier: MIT OR Apache-2.0

//! PRPs and SGLs.

use std::sync::Arc;

use nvme_csd_emulator::pcie::Function;

use crate::direct_host::Device;
use crate::pcie_host::{CMB, DATA, PcieHost, RAM_LEN};
use crate::wire::{Sqe, block_io, identify, memory_read, memory_write, noise, sgl_descriptor};

const LIST: u64 = 0x8_0000;
const BACK: u64 = 12 << 20;

fn entries(addresses: &[u64]) -> Vec<u8> {
    addresses
        .iter()
        .flat_map(|address| address.to_le_bytes())
        .collect()
}

fn block(address: u64, len: u32) -> Vec<u8> {
    sgl_descriptor(0x00, address, len)
}

/// A host whose RAM holds noise, so that no two places look alike.
fn noisy_host() -> PcieHost {
    let host = PcieHost::new(&Device::plain());
    host.poke(DATA, &noise(10 << 20));
    host
}

/// Checks that `write` takes its data from `extents`, in order.
fn assert_gathers(host: &mut PcieHost, write: impl Fn(Sqe) -> Sqe, extents: &[(u64, usize)]) {
    let expected: Vec<u8> = extents
        .iter()
        .flat_map(|&(at, len)| host.peek(at, len))
        .collect();
    let len = expected.len() as u32;
    assert_eq!(host.io(write(memory_write(0, len))), Ok(0));
    assert_eq!(host.io(memory_read(0, len).sgl(&block(BACK, len))), Ok(0));
    assert!(host.peek(BACK, expected.len()) == expected);
}

#[test]
fn the_second_prp_is_unused_then_a_page_then_a_list() {
    let mut host = noisy_host();
    let (first, far, near) = (DATA + 4000, DATA + 0x9000, DATA + 0x3000);
    assert_gathers(&mut host, |sqe| sqe.prps(first, 1), &[(first, 96)]);
    assert_gathers(
        &mut host,
        |sqe| sqe.prps(first, far),
        &[(first, 96), (far, 4096)],
    );
    host.poke(LIST, &entries(&[far, near]));
    let three = [(first, 96), (far, 4096), (near, 4)];
    assert_gathers(&mut host, |sqe| sqe.prps(first, LIST), &three);
}

#[test]
fn the_last_entry_of_a_page_chains_only_if_more_than_one_is_needed() {
    let mut host = noisy_host();
    let pages = [0, 7, 5, 3].map(|page| (DATA + 4096 * page, 4096));
    let list = LIST + 4096 - 16;
    host.poke(list, &entries(&[pages[1].0, pages[2].0]));
    assert_gathers(&mut host, |sqe| sqe.prps(DATA, list), &pages[..3]);
    host.poke(list, &entries(&[pages[1].0, LIST + 0x4000]));
    host.poke(LIST + 0x4000, &entries(&[pages[2].0, pages[3].0]));
    assert_gathers(&mut host, |sqe| sqe.prps(DATA, list), &pages);
}

#[test]
fn segments_chain_and_may_hold_odd_and_empty_blocks() {
    let mut host = noisy_host();
    let first = [
        block(DATA + 1, 7),
        block(0, 0),
        sgl_descriptor(0x30, LIST + 256, 32),
    ];
    host.poke(LIST, &first.concat());
    host.poke(
        LIST + 256,
        &[block(DATA + 9000, 5000), block(DATA + 99, 1)].concat(),
    );
    let extents = [(DATA + 1, 7), (DATA + 9000, 5000), (DATA + 99, 1)];
    assert_gathers(
        &mut host,
        |sqe| sqe.sgl(&sgl_descriptor(0x20, LIST, 48)),
        &extents,
    );
}

#[test]
fn a_disk_takes_more_pieces_than_one_system_call_does() {
    let mut host = noisy_host();
    let addresses = (0..1536).map(|piece| DATA + 100 * piece);
    host.poke(
        LIST,
        &addresses
            .clone()
            .flat_map(|at| block(at, 32))
            .collect::<Vec<_>>(),
    );
    let expected: Vec<u8> = addresses.flat_map(|at| host.peek(at, 32)).collect();
    let scattered = sgl_descriptor(0x30, LIST, 16 * 1536);
    assert_eq!(host.io(block_io(0x01, 0, 96).sgl(&scattered)), Ok(0));
    assert_eq!(
        host.io(block_io(0x02, 0, 96).sgl(&block(BACK, 96 * 512))),
        Ok(0)
    );
    assert!(host.peek(BACK, 96 * 512) == expected);
}

#[test]
fn malformed_prps_are_refused_before_any_data_moves() {
    let mut host = PcieHost::new(&Device::plain());
    host.poke(DATA, &[7; 4096]);
    host.poke(LIST, &entries(&[DATA, DATA + 8]));
    host.poke(LIST + 16, &entries(&[DATA, RAM_LEN]));
    for (len, first, second, status) in [
        (4, DATA + 2, 0, 0x013),
        (8192, DATA, DATA + 4, 0x013),
        (12288, DATA, LIST + 4, 0x013),
        (12288, DATA, LIST, 0x013),
        (12288, DATA, LIST + 16, 0x004),
        (12288, DATA, RAM_LEN, 0x004),
        (12288, DATA, CMB, 0x012),
        (8192, DATA, u64::MAX - 4095, 0x004),
    ] {
        let reply = host.io(memory_read(0, len).prps(first, second));
        assert_eq!(reply, Err(status), "{len} {first:#x} {second:#x}");
    }
    assert_eq!(host.peek(DATA, 4096), [7; 4096]);
}

#[test]
fn malformed_sgls_are_refused() {
    let mut host = PcieHost::new(&Device::plain());
    let segment = |len| sgl_descriptor(0x20, LIST, len);
    let last = |len| sgl_descriptor(0x30, LIST, len);
    let cases = [
        (block(DATA, 60), vec![], 0x00f),
        (block(DATA, 68), vec![], 0x00f),
        (block(RAM_LEN - 32, 64), vec![], 0x004),
        (block(u64::MAX - 8, 64), vec![], 0x004),
        (sgl_descriptor(0x10, 0, 64), vec![], 0x011),
        (sgl_descriptor(0x01, DATA, 64), vec![], 0x011),
        (last(0), vec![], 0x00d),
        (last(24), vec![], 0x00d),
        (last(0xffff_fff0), vec![], 0x00e),
        (last(32), vec![block(DATA, 64), last(16)], 0x00d),
        (segment(16), vec![block(DATA, 64)], 0x00d),
        (segment(32), vec![last(16), block(DATA, 64)], 0x00e),
        (segment(16), vec![segment(16)], 0x00e),
    ];
    for (case, (descriptor, list, status)) in cases.into_iter().enumerate() {
        host.poke(LIST, &list.concat());
        assert_eq!(
            host.io(memory_read(0, 64).sgl(&descriptor)),
            Err(status),
            "case {case}"
        );
    }
}

#[test]
fn sgls_are_refused_on_the_admin_queue_and_when_turned_off() {
    let device = Device::plain();
    let data = block(DATA, 4096);
    assert_eq!(
        PcieHost::new(&device).admin(identify(1, 0, 0).sgl(&data)),
        Err(0x002)
    );

    let function = Function::new(Arc::clone(&device.subsystem), false, None, Vec::new());
    let mut host = PcieHost::on(function);
    assert_eq!(host.io(memory_read(0, 4096).sgl(&data)), Err(0x002));
    assert_eq!(host.admin(identify(1, 0, 0).prps(DATA, 0)), Ok(0));
    assert_eq!(host.peek(DATA + 536, 4), [0; 4]);
}

#[test]
fn transfers_follow_the_mappings_and_their_permissions() {
    const HIGH: u64 = 1 << 32;
    let mut host = noisy_host();
    host.function
        .map_ram(HIGH, &host.ram, DATA + 0x8000, 4096, true)
        .unwrap();
    host.function
        .map_ram(HIGH + 4096, &host.ram, DATA, 4096, false)
        .unwrap();
    let both = block(HIGH, 8192);
    assert_gathers(
        &mut host,
        |sqe| sqe.sgl(&both),
        &[(DATA + 0x8000, 4096), (DATA, 4096)],
    );
    assert_eq!(host.io(memory_read(0, 8192).sgl(&both)), Err(0x004));
    host.function.unmap(HIGH, 4096);
    assert_eq!(host.io(memory_write(0, 4).prps(HIGH, 0)), Err(0x004));
    assert_eq!(host.io(memory_write(0, 4).prps(HIGH + 4096, 0)), Ok(0));
    assert!(
        host.function
            .map_ram(HIGH, &host.ram, RAM_LEN, 4096, true)
            .is_err()
    );
}
