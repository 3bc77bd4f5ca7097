// SPDX-License-Identifier: MIT OR Apache-2.0

//! The settings that take a command away, or reshape the Program List or local memory.

use nvme_csd_emulator::config::Device;
use nvme_csd_programs::PROGRAMS;
use tempfile::NamedTempFile;

use crate::direct_host::DirectHost;
use crate::loading::{adder, load};
use crate::wire::{
    BLOCK, CHECK_VALUE, COMPUTE, CRC32, DEFLATE, MEMORY, activate, get_log, identify, memory_read,
    program_index, sqe,
};

const INVALID_OPCODE: u16 = 0x001;

fn with_blocks(settings: &str) -> DirectHost {
    let image = NamedTempFile::new().unwrap();
    image.as_file().set_len(1 << 20).unwrap();
    DirectHost::configured(&format!("{settings},images={}", image.path().display()))
}

#[test]
fn the_effects_log_lists_exactly_the_commands_that_exist() {
    // Memory Fill, Memory Copy, NVM Copy and Load Program; then ONCS bit 8, and OCFS.
    for (settings, expected, copy) in [
        ("profile=full", [1, 1, 1, 1], [1, 0x14]),
        ("fill=off", [0, 1, 1, 1], [1, 0x14]),
        ("memory-copy=off", [1, 0, 1, 1], [1, 0x10]),
        ("nvm-copy=off", [1, 1, 0, 1], [0, 0x14]),
        ("profile=plain", [0, 0, 0, 0], [0, 0]),
        ("profile=plain,fill=on,ebpf=fastest", [1, 0, 0, 1], [0, 0]),
    ] {
        let host = with_blocks(settings);
        let log = |csi| host.fetch(0, get_log(0x05, csi, 0, 4096), 4096);
        let (blocks, memory, compute) = (log(0), log(3), log(4));
        let entry = |log: &[u8], table: usize, opcode: u8| log[table + 4 * usize::from(opcode)] & 1;
        let listed = [
            entry(&memory, 1024, 0x04),
            entry(&memory, 1024, 0x01),
            entry(&blocks, 1024, 0x19),
            entry(&compute, 0, 0x85),
        ];
        assert_eq!(listed, expected, "{settings}");
        let controller = host.fetch(0, identify(0x01, 0, 0), 4096);
        assert_eq!([controller[521], controller[534]], copy, "{settings}");

        // An Asynchronous Event Request, 0Ch, would not complete.
        for opcode in (0..=0xff).filter(|&opcode| opcode != 0x0c) {
            let exists = host.admin(sqe(opcode, COMPUTE), &[]) != Err(INVALID_OPCODE);
            assert_eq!(entry(&compute, 0, opcode), u8::from(exists), "{opcode:#x}");
            for (nsid, log) in [(BLOCK, &blocks), (MEMORY, &memory), (COMPUTE, &compute)] {
                let exists = host.io(sqe(opcode, nsid), &[]) != Err(INVALID_OPCODE);
                let listed = entry(log, 1024, opcode);
                assert_eq!(
                    listed,
                    u8::from(exists),
                    "{settings}: {opcode:#x} on {nsid}"
                );
            }
        }
    }
}

#[test]
fn the_longest_program_list_is_read_in_parts_and_has_its_programs_last() {
    const PART: u32 = 128 << 10;
    let host = DirectHost::configured("programs=65536,mdts=128K");
    let part = |offset| get_log(0x82, 4, COMPUTE, PART).qword(12, offset);
    let offsets = (0..64 + 64 * 65536).step_by(PART as usize);
    let parts = offsets.map(|offset| host.fetch(0, part(offset), PART as usize));
    let log = parts.collect::<Vec<_>>().concat();
    assert_eq!(log[..4], [0, 0, 1, 0]);
    assert_eq!(program_index(&log, DEFLATE), 0xfffe);

    let crc = program_index(&log, CRC32);
    assert_eq!(host.admin(activate(crc), &[]), Ok(0));
    host.load(0, b"123456789...");
    assert_eq!(host.run(crc, 0, &[(0, 9)]), Ok(CHECK_VALUE));
    assert_eq!(load(&host, 60_000, &adder(64)), Ok(0));
    assert_eq!(load(&host, 0xffff, &adder(64)), Err(0x19a));

    let shorter = DirectHost::configured("programs=40");
    assert_eq!(shorter.log(0x82, 4)[0], 40);
    assert_eq!(shorter.index_of(DEFLATE), 39);
}

#[test]
fn fixed_indexes_look_empty_and_refuse_a_download() {
    let host = DirectHost::configured("fixed-indexes=2");
    assert_eq!(host.log(0x82, 4096), DirectHost::new().log(0x82, 4096));
    let replies = [0, 2, 4].map(|index| load(&host, index, &adder(64)));
    assert_eq!(replies, [Err(0x19a), Err(0x19a), Ok(0)]);

    let host = DirectHost::configured("fixed-indexes=1000");
    let indexes = 2 * PROGRAMS.len() as u16;
    assert!((0..indexes).all(|index| load(&host, index, &adder(64)) == Err(0x19a)));
}

#[test]
fn only_shared_memory_sets_nmic() {
    for (settings, bit) in [
        ("shared-memory=on", 1),
        ("profile=full", 0),
        ("profile=plain", 0),
    ] {
        let host = DirectHost::configured(settings);
        let page = |cns, nsid| host.fetch(0, identify(cns, 0, nsid), 4096);
        assert_eq!([page(0x08, MEMORY)[1], page(0x08, COMPUTE)[1]], [bit, 0]);
        assert_eq!(page(0x01, 0)[76] >> 1, bit);
    }
}

#[test]
fn a_small_memory_ends_where_it_says() {
    let host = DirectHost::configured("memory=64K");
    let size = host.fetch(0, identify(0x05, 3, MEMORY), 4096);
    assert_eq!(size[..8], 65536u64.to_le_bytes());
    assert_eq!(host.peek(65532, 4), [0; 4]);
    assert_eq!(host.io(memory_read(65536, 4), &[0; 4]), Err(0x002));
}

#[test]
fn a_bad_value_is_refused_with_the_good_ones() {
    let too_few = format!("programs must be a number from {} to 65536", PROGRAMS.len());
    for (setting, message) in [
        ("profile=fancy", "profile must be full or plain"),
        ("programs=21", &too_few),
        (
            "profile=plain,programs=65537",
            "programs must be a number from 5 to 65536",
        ),
    ] {
        let error = Device::csd(&format!("socket=s,{setting}")).unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}
