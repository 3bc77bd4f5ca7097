// SPDX-License-Identifier: MIT OR Apache-2.0

//! Faults of the transfers to and from a CMB, armed with the words of `rigctl`.

use crate::direct_host::Device;
use crate::pcie_host::{CMB, DATA, PcieHost};
use crate::peers::pair;
use crate::wire::{Reply, block_io, memory_read, memory_write};

const WRITE: u8 = 0x01;
const READ: u8 = 0x02;
const COMPARE: u8 = 0x05;

/// An SSD whose first 8 KiB are ones, and a device whose CMB starts with 8 KiB of twos.
struct Bus {
    device: Device,
    owner: PcieHost,
    ssd: PcieHost,
}

impl Bus {
    fn new() -> Self {
        let device = Device::plain();
        let (mut owner, ssd) = pair(&device);
        owner.poke(DATA, &[2; 4096]);
        assert_eq!(owner.io(memory_write(0, 8192).prps(DATA, DATA)), Ok(0));
        assert_eq!(owner.io(memory_read(0, 8192).prps(CMB, CMB + 4096)), Ok(0));
        ssd.poke(DATA, &[1; 8192]);
        let mut bus = Self { device, owner, ssd };
        assert_eq!(bus.blocks(WRITE, 16, DATA), Ok(0));
        bus
    }

    fn arm(&self, words: &str) -> Result<(), String> {
        let words: Vec<_> = words.split(' ').collect();
        (self.device.faults).obey(words[0], &words[1..], &["TEST", "OTHER"])
    }

    fn blocks(&mut self, opcode: u8, count: u32, address: u64) -> Reply {
        let command = block_io(opcode, 0, count);
        self.ssd.io(command.prps(address, address + 4096))
    }

    fn first_in_cmb(&mut self) -> u8 {
        assert_eq!(self.owner.io(memory_write(8192, 4).prps(CMB, 0)), Ok(0));
        assert_eq!(self.owner.io(memory_read(8192, 4).prps(DATA, 0)), Ok(0));
        self.owner.peek(DATA, 1)[0]
    }

    fn dropped(&self) -> u64 {
        self.device.counters.dropped_transfers.get()
    }
}

#[test]
fn a_dropped_read_succeeds_and_leaves_the_cmb_as_it_was() {
    let mut bus = Bus::new();
    bus.arm("drop").unwrap();
    let before = bus.device.counters.peer_bytes.get();
    assert_eq!(bus.blocks(READ, 8, DATA), Ok(0));
    assert_eq!(bus.dropped(), 0, "a read into RAM does not count");
    assert_eq!(bus.blocks(READ, 8, CMB), Ok(0));
    assert_eq!(bus.device.counters.peer_bytes.get(), before);
    assert_eq!((bus.first_in_cmb(), bus.dropped()), (2, 1));
    assert_eq!(bus.blocks(READ, 8, CMB), Ok(0));
    assert_eq!((bus.first_in_cmb(), bus.dropped()), (1, 1));
}

#[test]
fn only_the_part_of_a_buffer_that_is_in_a_cmb_is_dropped() {
    let mut bus = Bus::new();
    bus.arm("drop").unwrap();
    let page = DATA + 8192;
    assert_eq!(bus.ssd.io(block_io(READ, 0, 16).prps(CMB, page)), Ok(0));
    assert_eq!(bus.first_in_cmb(), 2);
    assert_eq!(bus.ssd.peek(page, 4096), [1; 4096]);
}

#[test]
fn drop_counts_only_the_chosen_sizes_on_the_chosen_device() {
    let mut bus = Bus::new();
    bus.arm("drop --on OTHER").unwrap();
    assert_eq!((bus.blocks(READ, 16, CMB), bus.dropped()), (Ok(0), 0));
    bus.arm("drop --every 2 --min-bytes 8192 --on TEST")
        .unwrap();
    let totals = [16, 8, 16, 8, 16, 16].map(|count| {
        assert_eq!(bus.blocks(READ, count, CMB), Ok(0));
        bus.dropped()
    });
    assert_eq!(totals, [0, 0, 1, 1, 1, 2]);
}

#[test]
fn a_dropped_write_or_compare_gets_zeros() {
    let mut bus = Bus::new();
    assert_eq!(bus.blocks(READ, 8, CMB), Ok(0));
    bus.arm("drop --at write --every 1").unwrap();
    bus.arm("drop --every 1").unwrap();
    assert_eq!(bus.blocks(COMPARE, 8, CMB), Err(0x285));
    assert_eq!(bus.blocks(WRITE, 8, CMB), Ok(0));
    assert_eq!(bus.blocks(COMPARE, 8, CMB), Ok(0));
    assert_eq!(bus.blocks(READ, 8, DATA), Ok(0));
    assert_eq!(bus.ssd.peek(DATA, 4096), [0; 4096]);
    assert_eq!(bus.blocks(READ, 8, CMB), Ok(0));
    assert_eq!((bus.first_in_cmb(), bus.dropped()), (1, 4));
}

#[test]
fn drop_at_a_command_loses_only_a_memory_read_into_the_cmb() {
    let mut bus = Bus::new();
    bus.arm("drop --at command").unwrap();
    assert_eq!((bus.first_in_cmb(), bus.dropped()), (2, 0));
    let read_zeros = memory_read(1 << 20, 4096).prps(CMB, 0);
    assert_eq!(bus.owner.io(read_zeros), Ok(0));
    assert_eq!((bus.first_in_cmb(), bus.dropped()), (2, 1));
    assert_eq!(bus.owner.io(read_zeros), Ok(0));
    assert_eq!(bus.first_in_cmb(), 0);
}

#[test]
fn peer_spares_transfers_to_ram_and_no_media_error_strikes_compare() {
    let mut bus = Bus::new();
    bus.arm("fail --peer --at read --every 1").unwrap();
    assert_eq!(bus.blocks(READ, 8, DATA), Ok(0));
    assert_eq!(bus.blocks(READ, 8, CMB), Err(0x281));
    assert_eq!(bus.blocks(COMPARE, 8, CMB), Err(0x285));
    bus.arm("fail --at write --every 1 --peer").unwrap();
    assert_eq!(bus.blocks(WRITE, 8, DATA), Ok(0));
    assert_eq!(bus.blocks(WRITE, 8, CMB), Err(0x280));
    assert_eq!(bus.blocks(COMPARE, 8, CMB), Err(0x285));
}

#[test]
fn a_dead_cmb_fails_its_owner_s_commands_until_the_faults_are_cleared() {
    let mut bus = Bus::new();
    bus.arm("dead-cmb --on OTHER").unwrap();
    assert_eq!(bus.first_in_cmb(), 2);
    bus.arm("dead-cmb").unwrap();
    bus.owner.restart();
    assert_eq!(bus.owner.io(memory_write(0, 4).prps(CMB, 0)), Err(0x004));
    assert_eq!(bus.owner.io(memory_read(0, 4).prps(CMB, 0)), Err(0x004));
    assert_eq!(bus.owner.io(memory_read(0, 4).prps(DATA, 0)), Ok(0));
    assert_eq!(bus.blocks(READ, 8, CMB), Ok(0));
    bus.device.faults.clear();
    assert_eq!(bus.first_in_cmb(), 1);
}

#[test]
fn words_that_could_never_strike_are_refused() {
    let bus = Bus::new();
    for words in [
        "drop --at run",
        "fail --peer",
        "drop --path 3",
        "dead-cmb --after 2",
        "dead-cmb --on NOBODY",
    ] {
        assert!(bus.arm(words).is_err(), "{words}");
    }
}
