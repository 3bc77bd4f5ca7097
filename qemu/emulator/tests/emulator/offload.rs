// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies between blocks and local memory, reachability, and making blocks durable.

use nvme_csd_emulator::controller::Selection;
use nvme_csd_emulator::namespace::{Disk, Traits};
use nvme_csd_emulator::sys::memory_file;

use crate::direct_host::{DISK_LEN, Device, DirectHost, MAX_TRANSFER, MEMORY_LEN, general};
use crate::wire::{BLOCK, COMPUTE, MEMORY, Reply, Sqe, block_io, get_log, identify, noise, sqe};

const LAST: u64 = DISK_LEN / 512 - 1;

fn enable(host: &DirectHost, formats: u8) {
    let mut behavior = [0; 512];
    behavior[4] = formats;
    assert_eq!(host.admin(sqe(0x09, 0).dword(10, 0x16), &behavior), Ok(0));
}

fn host_with(traits: Traits) -> DirectHost {
    let disk = Disk::with_traits(memory_file(DISK_LEN).unwrap(), 512, traits).unwrap();
    let device = Device::with_disk(disk, Default::default(), general(1), Default::default());
    let host = DirectHost::on(device, Selection::All);
    enable(&host, 0x14);
    host
}

/// Formats 2h and 4h both have a namespace, a start and a length at these places.
fn descriptors(sources: &[(u32, u64, u32)]) -> Vec<u8> {
    let one = |&(nsid, start, len): &(u32, u64, u32)| {
        [nsid.into(), start, len.into(), 0].map(u64::to_le_bytes)
    };
    sources.iter().flat_map(one).flatten().collect()
}

/// The lengths are zero-based counts of blocks.
fn to_memory(host: &DirectHost, to: u64, total: u64, sources: &[(u32, u64, u32)]) -> Reply {
    let command = sqe(0x01, MEMORY).qword(2, total).qword(10, to);
    let command = command.dword(12, 0x200 | (sources.len() as u32 - 1));
    host.io(command, &descriptors(sources))
}

fn nvm_copy(first: u64, sources: u32) -> Sqe {
    let command = sqe(0x19, BLOCK).qword(10, first);
    command.dword(12, 0x400 | (sources - 1))
}

fn to_blocks(host: &DirectHost, first: u64, sources: &[(u32, u64, u32)]) -> Reply {
    host.io(nvm_copy(first, sources.len() as u32), &descriptors(sources))
}

fn dwords(bytes: &[u8]) -> Vec<u32> {
    let dwords = bytes.as_chunks().0.iter();
    dwords.copied().map(u32::from_le_bytes).collect()
}

#[test]
fn identify_offers_copy_with_its_limits_and_gives_each_namespace_its_group() {
    let host = DirectHost::new();
    let page = |cns, nsid| host.fetch(0, identify(cns, 0, nsid), 4096);
    let controller = page(0x01, 0);
    assert_eq!(
        (controller[134], controller[521], controller[525]),
        (3, 1, 6)
    );
    assert_eq!(page(0x00, BLOCK)[74..81], [0, 0x20, 0, 0x20, 0, 0, 127]);
    let groups = [BLOCK, COMPUTE, MEMORY].map(|nsid| page(0x08, nsid)[20]);
    assert_eq!(groups, [3, 1, 2]);
}

#[test]
fn the_reachability_logs_list_members_unless_asked_not_to() {
    let host = DirectHost::new();
    let log = |id, len| dwords(&host.fetch(0, get_log(id, 0, 0, len), len as usize));
    let entry = |id, kind, members: &[u32]| {
        [&[id, members.len() as u32, 0, 0, kind, 0, 0, 0], members].concat()
    };
    let header = vec![0, 0, 3, 0];
    let groups = [
        header.clone(),
        entry(1, 0, &[2]),
        entry(2, 0, &[3, 5]),
        entry(3, 0, &[1]),
    ];
    assert_eq!(log(0x1a, 128), groups.concat());
    let associations = [
        header.clone(),
        entry(1, 1, &[1, 2]),
        entry(2, 1, &[2]),
        entry(3, 1, &[2, 3]),
    ];
    assert_eq!(log(0x1b, 132), associations.concat());
    let bare = [header, entry(1, 1, &[]), entry(2, 1, &[]), entry(3, 1, &[])];
    assert_eq!(log(0x11b, 112), bare.concat());
}

#[test]
fn blocks_are_laid_end_to_end_in_memory_and_back() {
    let host = host_with(Traits::default());
    let data = noise(2048);
    assert_eq!(host.io(block_io(0x01, 10, 4), &data), Ok(0));
    assert_eq!(
        to_memory(&host, 4, 1536, &[(BLOCK, 12, 1), (BLOCK, 10, 0)]),
        Ok(0)
    );
    let expected = [&[0; 4], &data[1024..], &data[..512], &[0; 4]].concat();
    assert_eq!(host.peek(0, 1544), expected);

    assert_eq!(
        to_blocks(&host, 21, &[(MEMORY, 1028, 12), (MEMORY, 4, 1012)]),
        Ok(0)
    );
    let expected = [&[0; 512], &data[..12], &data[1024..2036], &[0; 512]].concat();
    assert_eq!(host.fetch(1, block_io(0x02, 20, 4), 2048), expected);
}

#[test]
fn each_format_works_only_while_it_is_enabled() {
    let host = DirectHost::new();
    for (formats, expected) in [
        (0x00, [Err(0x002), Err(0x002)]),
        (0x04, [Ok(0), Err(0x002)]),
        (0x10, [Err(0x002), Ok(0)]),
    ] {
        enable(&host, formats);
        let load = to_memory(&host, 0, 512, &[(BLOCK, 0, 0)]);
        assert_eq!([load, to_blocks(&host, 0, &[(MEMORY, 0, 512)])], expected);
    }
}

#[test]
fn each_kind_of_bad_copy_of_blocks_has_its_status() {
    let host = host_with(Traits::default());
    for (to, total, source, status) in [
        (0, 1024, (BLOCK, 0, 0), 0x002),
        (2, 512, (BLOCK, 0, 0), 0x002),
        (MEMORY_LEN - 4, 512, (BLOCK, 0, 0), 0x002),
        (0, 512, (4, 0, 0), 0x002),
        (0, 512, (5, 0, 0), 0x00b),
        (0, 512, (MEMORY, 0, 0), 0x185),
        (0, 1024, (BLOCK, LAST, 1), 0x080),
        (0, 1024, (BLOCK, u64::MAX, 1), 0x080),
    ] {
        assert_eq!(to_memory(&host, to, total, &[source]), Err(status));
    }
    for (first, source, status) in [
        (0, (MEMORY, 0, 516), 0x002),
        (0, (MEMORY, 0, 0), 0x002),
        (0, (MEMORY, MEMORY_LEN - 4, 512), 0x002),
        (0, (0, 0, 512), 0x00b),
        (0, (BLOCK, 0, 512), 0x00b),
        (0, (MEMORY, 0, MAX_TRANSFER + 512), 0x183),
        (LAST, (MEMORY, 0, 1024), 0x080),
    ] {
        assert_eq!(to_blocks(&host, first, &[source]), Err(status));
    }
    let from_blocks = nvm_copy(0, 1).dword(12, 0x200);
    assert_eq!(
        host.io(from_blocks, &descriptors(&[(BLOCK, 8, 0)])),
        Err(0x002)
    );
}

#[test]
fn an_unreachable_namespace_is_in_no_association_and_refuses_both_copies() {
    let host = host_with(Traits {
        unreachable: true,
        ..Traits::default()
    });
    assert_eq!(host.fetch(0, identify(0x08, 0, BLOCK), 4096)[20], 4);
    assert_eq!(to_memory(&host, 0, 512, &[(BLOCK, 0, 0)]), Err(0x188));
    assert_eq!(to_blocks(&host, 0, &[(MEMORY, 0, 512)]), Err(0x188));
    assert_eq!(host.io(block_io(0x01, 0, 1), &[0; 512]), Ok(0));
}

#[test]
fn only_flush_and_forced_access_sync_an_image_and_only_one_that_has_a_cache() {
    for syncs in [false, true] {
        let host = host_with(Traits {
            syncs,
            ..Traits::default()
        });
        let cache = host.fetch(0, identify(0x01, 0, 0), 4096)[525] & 1;
        assert_eq!(cache, u8::from(syncs));
        let source = descriptors(&[(MEMORY, 0, 512)]);
        for (command, data, expected) in [
            (block_io(0x01, 0, 1), &[0; 512][..], false),
            (nvm_copy(0, 1), &source, false),
            (sqe(0x00, MEMORY), &[], false),
            (block_io(0x01, 0, 1).dword(12, 1 << 30), &[0; 512], syncs),
            (nvm_copy(0, 1).dword(12, (1 << 30) | 0x400), &source, syncs),
            (sqe(0x00, BLOCK), &[], syncs),
            (sqe(0x00, u32::MAX), &[], syncs),
        ] {
            let before = host.device.counters.syncs.get();
            assert_eq!(host.io(command, data), Ok(0));
            assert_eq!(
                host.device.counters.syncs.get() - before,
                u64::from(expected)
            );
        }
    }
}
