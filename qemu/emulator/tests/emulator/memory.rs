// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Subsystem Local Memory command set.

use crate::direct_host::{DirectHost, MAX_TRANSFER, MEMORY_LEN};
use crate::wire::{COMPUTE, MEMORY, Reply, identify, memory_read, memory_write, noise, sqe};

fn enable_copy(host: &DirectHost) {
    let mut behavior = [0; 512];
    behavior[4] = 0x10;
    assert_eq!(host.admin(sqe(0x09, 0).dword(10, 0x16), &behavior), Ok(0));
    assert_eq!(host.fetch(0, sqe(0x0a, 0).dword(10, 0x16), 512), behavior);
}

fn copy(host: &DirectHost, to: u64, total: u64, sources: &[(u32, u64, u32)]) -> Reply {
    let mut descriptors = vec![0; 32 * sources.len()];
    for (descriptor, (nsid, start, len)) in descriptors.chunks_mut(32).zip(sources) {
        descriptor[0..4].copy_from_slice(&nsid.to_le_bytes());
        descriptor[8..16].copy_from_slice(&start.to_le_bytes());
        descriptor[16..20].copy_from_slice(&len.to_le_bytes());
    }
    let command = sqe(0x01, MEMORY).qword(2, total).qword(10, to);
    host.io(
        command.dword(12, 0x400 | (sources.len() as u32 - 1)),
        &descriptors,
    )
}

#[test]
fn identify_gives_the_size_and_the_copy_limits_at_their_unaligned_offsets() {
    let page = DirectHost::new().fetch(0, identify(0x05, 3, MEMORY), 4096);
    assert_eq!(page[..8], MEMORY_LEN.to_le_bytes());
    assert_eq!(
        page[8..26],
        [0, 0, 0, 0, 0, 0, 0, 0, 0x40, 0, 0, 0, 0, 0, 0, 0, 0x40, 127]
    );
    assert_eq!((page[512], page[527]), (0, 0x80));
}

#[test]
fn write_and_fill_change_only_their_bytes() {
    let host = DirectHost::new();
    host.load(4, b"abcdefghijkl");
    assert_eq!(
        host.io(sqe(0x04, MEMORY).qword(10, 8).dword(12, 4), &[]),
        Ok(0)
    );
    assert_eq!(host.peek(0, 20), b"\0\0\0\0abcd\0\0\0\0ijkl\0\0\0\0");
}

#[test]
fn the_transfer_limit_binds_read_and_write_but_not_fill() {
    let host = DirectHost::new();
    let data = noise(MAX_TRANSFER as usize);
    host.load(0, &data);
    assert_eq!(host.peek(0, MAX_TRANSFER), data);
    assert_eq!(host.io(memory_read(0, MAX_TRANSFER + 4), &[]), Err(0x002));
    assert_eq!(host.io(memory_write(0, MAX_TRANSFER + 4), &[]), Err(0x002));
    assert_eq!(
        host.io(sqe(0x04, MEMORY).dword(12, MAX_TRANSFER + 4), &[]),
        Ok(0)
    );
    assert_eq!(host.peek(4096, 8), [0; 8]);
}

#[test]
fn only_whole_dwords_inside_the_namespace_are_accepted() {
    let host = DirectHost::new();
    for opcode in [0x02, 0x04, 0x05] {
        let access = |start, len: u32| {
            let command = sqe(opcode, MEMORY).qword(10, start).dword(12, len);
            host.io(command, &vec![0; len as usize])
        };
        assert_eq!(access(MEMORY_LEN - 4, 4), Ok(0));
        assert_eq!(access(MEMORY_LEN, 0), Ok(0));
        for (start, len) in [(2, 4), (0, 6), (MEMORY_LEN - 4, 8), (u64::MAX - 3, 8)] {
            assert_eq!(access(start, len), Err(0x002), "{opcode} {start} {len}");
        }
    }
}

#[test]
fn copy_lays_its_sources_end_to_end() {
    let host = DirectHost::new();
    enable_copy(&host);
    host.load(0, b"abcdefgh");
    assert_eq!(host.io(memory_write(0, 4).dword(1, 5), b"wxyz"), Ok(0));
    let sources = [(MEMORY, 4, 4), (5, 0, 4), (MEMORY, 0, 8)];
    assert_eq!(copy(&host, 8, 16, &sources), Ok(0));
    assert_eq!(host.peek(0, 28), b"abcdefghefghwxyzabcdefgh\0\0\0\0");
}

#[test]
fn each_kind_of_bad_copy_has_its_status() {
    let host = DirectHost::new();
    assert_eq!(
        copy(&host, 64, 4, &[(MEMORY, 0, 4)]),
        Err(0x002),
        "not enabled"
    );
    enable_copy(&host);
    assert_eq!(copy(&host, 64, 4, &[(MEMORY, 0, 4)]), Ok(0));
    assert_eq!(
        copy(&host, 64, 8, &[(MEMORY, 0, 4)]),
        Err(0x002),
        "wrong total"
    );
    assert_eq!(copy(&host, 64, 4, &[(MEMORY, 2, 4)]), Err(0x002));
    assert_eq!(copy(&host, 64, 4, &[(0, 0, 4)]), Err(0x002));
    assert_eq!(copy(&host, 64, 4, &[(COMPUTE, 0, 4)]), Err(0x00b));
    assert_eq!(copy(&host, 4, 8, &[(MEMORY, 0, 8)]), Err(0x187));
    assert_eq!(copy(&host, 64, 4 * 129, &[(MEMORY, 0, 4); 129]), Err(0x183));
}
