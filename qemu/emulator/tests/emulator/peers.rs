// SPDX-License-Identifier: MIT OR Apache-2.0

//! The CMB, from its own controller and from another.

use std::sync::Arc;

use nvme_csd_emulator::pcie::{Cmb, Function};

use crate::direct_host::Device;
use crate::pcie_host::{CMB, CMB_LEN, DATA, PcieHost};
use crate::wire::{block_io, memory_read, memory_write, noise};

/// A function with a CMB, and one that can reach it.
pub fn pair(device: &Device) -> (PcieHost, PcieHost) {
    let cmb = Arc::new(Cmb::new(CMB_LEN).unwrap());
    let host = |own, peers| PcieHost::on(Function::new(device.subsystem.clone(), true, own, peers));
    (host(Some(Arc::clone(&cmb)), vec![]), host(None, vec![cmb]))
}

#[test]
fn the_registers_offer_the_cmb_for_data_only() {
    let (owner, peer) = pair(&Device::plain());
    assert_eq!(owner.get(0x38) & 0b111, 2);
    assert_eq!(owner.get(0x3c), 0x2218);
    assert_eq!((owner.get(0x04) >> 25) & 1, 1);
    assert_eq!(((peer.get(0x04) >> 25) & 1, peer.get(0x3c)), (0, 0));

    let mut bar = [0xff; 8];
    owner.function.write_config(0x18, &bar);
    owner.function.read_config(0x18, &mut bar);
    assert_eq!(u64::from_le_bytes(bar), 0xffff_ffff_ffe0_000c);
}

#[test]
fn data_crosses_from_a_peer_and_is_counted_by_where_it_went() {
    let device = Device::plain();
    let (mut owner, mut peer) = pair(&device);
    let totals = || {
        (
            device.counters.host_bytes.get(),
            device.counters.peer_bytes.get(),
        )
    };
    let data = noise(4096);
    peer.poke(DATA, &data);
    assert_eq!(peer.io(block_io(0x01, 0, 8).prps(DATA, 0)), Ok(0));
    assert_eq!(totals(), (4096, 0));
    assert_eq!(peer.io(block_io(0x02, 0, 8).prps(CMB + 8192, 0)), Ok(0));
    assert_eq!(owner.io(memory_write(0, 4096).prps(CMB + 8192, 0)), Ok(0));
    assert_eq!(totals(), (4096, 8192));
    assert_eq!(owner.io(memory_read(0, 4100).prps(DATA, CMB)), Ok(0));
    assert_eq!(totals(), (8192, 8196));
    assert_eq!(owner.peek(DATA, 4096), data);
}

#[test]
fn a_peer_follows_the_bar_and_the_owner_follows_cmbmsc() {
    let (mut owner, mut peer) = pair(&Device::plain());
    let read = |address| block_io(0x02, 0, 1).prps(address, 0);
    assert_eq!(peer.io(read(CMB + CMB_LEN)), Err(0x004));
    owner.function.write_config(0x18, &(2 * CMB).to_le_bytes());
    assert_eq!(
        (peer.io(read(CMB)), peer.io(read(2 * CMB))),
        (Err(0x004), Ok(0))
    );
    owner.function.write_config(0x04, &[0b100]);
    assert_eq!(peer.io(read(2 * CMB)), Err(0x004));

    assert_eq!(owner.io(read(CMB)), Ok(0));
    owner.set(0x50, 0b01);
    assert_eq!(owner.io(read(CMB)), Err(0x004));
}

#[test]
fn compare_reads_a_peer_s_cmb_and_adds_no_peer_bytes() {
    let device = Device::plain();
    let (_owner, mut peer) = pair(&device);
    peer.poke(DATA, &noise(4096));
    assert_eq!(peer.io(block_io(0x01, 0, 8).prps(DATA, 0)), Ok(0));
    let compare = block_io(0x05, 0, 16).prps(CMB, CMB + 4096);
    assert_eq!(peer.io(compare), Err(0x285));
    assert_eq!(peer.io(block_io(0x02, 0, 16).prps(CMB, CMB + 4096)), Ok(0));
    assert_eq!(peer.io(compare), Ok(0));
    assert_eq!(device.counters.peer_bytes.get(), 8192);
    assert_eq!(device.counters.compared_bytes.get(), 16384);
}
