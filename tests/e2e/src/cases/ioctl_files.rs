// SPDX-License-Identifier: MIT OR Apache-2.0
//! Loads and stores move exactly the bytes that they name, by the path that they report.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::csdctl::best_path;
use crate::support::data::{MIB, expect_file, expect_same, random};
use crate::support::raw::{Node, Op, part};

tests! {
    a_load_takes_any_range_and_zeroes_the_rest_of_its_dword: [STANDARD, ODD_LIMITS, NO_CMB, DEBUG],
    a_store_changes_only_its_range: [STANDARD, ODD_LIMITS, NO_CMB, DEBUG],
    a_load_past_the_end_says_how_far_it_got: [STANDARD, NO_CMB],
    holes_load_as_zeros_and_the_file_position_stays: [STANDARD, DEBUG],
    large_staged_pieces_bypass_the_page_cache_and_agree_with_it: [NO_CMB],
    a_block_device_goes_peer_to_peer: [STANDARD, DEBUG],
    each_completion_reports_its_own_path: [STANDARD],
    a_file_whose_data_the_cpu_must_see_is_staged: [STANDARD],
}

/// Offsets and lengths around a dword, a block, a window of the CMB and a piece in host memory.
const RANGES: [(usize, usize); 10] = [
    (0, 0),
    (0, 1),
    (1, 4096),
    (4, 511),
    (508, 4102),
    (4096, 4096),
    (8192, 8195),
    (4100, 2 * MIB + 3),
    (4096, MIB + 70_001),
    (MIB, MIB + 4097),
];
const FILE_BYTES: usize = 2 * MIB + 8192;

fn read_write(path: &str) -> Result<File> {
    Ok(File::options().read(true).write(true).open(path)?)
}

fn a_load_takes_any_range_and_zeroes_the_rest_of_its_dword() -> Result<()> {
    let (node, data) = (Node::open()?, random(FILE_BYTES));
    for path in ["/mnt/src/file", "/mnt/dst/file"] {
        fs::write(path, &data)?;
        let file = node.add_file(File::open(path)?)?.file;
        for (position, length) in RANGES {
            let mut expected = vec![0xaa; length + 16];
            let buffer = node.buffer_of(&expected)?;
            let loaded = node.done(Op::load_file(part(buffer, 8, length), file, position))?;
            assert_eq!(loaded.result, length as u64);
            expected[8..8 + length.next_multiple_of(4)].fill(0);
            expected[8..8 + length].copy_from_slice(&data[position..][..length]);
            let what = format!("{length} bytes at {position} of {path}");
            expect_same(&what, &node.read(buffer, expected.len())?, &expected)?;
        }
    }
    Ok(())
}

fn a_store_changes_only_its_range() -> Result<()> {
    let (node, data) = (Node::open()?, random(FILE_BYTES));
    let buffer = node.buffer_of(&data)?;
    for path in ["/mnt/src/file", "/mnt/dst/file"] {
        let mut expected = vec![0xaa; FILE_BYTES];
        fs::write(path, &expected)?;
        let file = node.add_file(read_write(path)?)?.file;
        for (n, (position, length)) in RANGES.into_iter().rev().enumerate() {
            node.done(Op::store_file(part(buffer, 4 * n, length), file, position))?;
            expected[position..][..length].copy_from_slice(&data[4 * n..][..length]);
        }
        expect_file(path, &expected)?;
        counters::drop_caches()?;
        expect_file(path, &expected)?;
    }
    Ok(())
}

fn a_load_past_the_end_says_how_far_it_got() -> Result<()> {
    let node = Node::open()?;
    for size in [0, 4096, 5001] {
        fs::write("/mnt/src/file", random(size))?;
        let file = node.add_file(File::open("/mnt/src/file")?)?.file;
        let buffer = node.alloc(16384)?;
        for (position, result) in [(0, size), (1 << 40, 0)] {
            let load = node.run(&[Op::load_file(part(buffer, 0, 16384), file, position)])?[0];
            assert_eq!(
                (load.outcome, load.result),
                (sys::NVME_CSD_END_OF_FILE, result as u64)
            );
        }
        let expected = [random(size), vec![0; 16384 - size]].concat();
        expect_same("the buffer", &node.read(buffer, 16384)?, &expected)?;
    }
    Ok(())
}

fn holes_load_as_zeros_and_the_file_position_stays() -> Result<()> {
    let node = Node::open()?;
    for path in ["/mnt/src/file", "/mnt/dst/file"] {
        let mut file = File::create_new(path)?;
        file.set_len(MIB as u64 + 3)?;
        cmd!("fallocate", "--offset=512K", "--length=64K", path).succeed()?;
        for position in [70_000, 300_001] {
            file.write_all_at(&random(5000), position)?;
        }
        let buffer = node.buffer_of(&vec![0xaa; MIB + 3])?;
        let load = Op::load_file(part(buffer, 0, MIB + 3), node.add_file(&file)?.file, 0);
        let is_p2p = node.done(load)?.path == sys::NVME_CSD_PATH_P2P;
        assert_eq!(is_p2p, best_path() == "p2p");
        expect_file(path, &node.read(buffer, MIB + 3)?)?;
        assert_eq!(file.stream_position()?, 0);
    }
    Ok(())
}

fn large_staged_pieces_bypass_the_page_cache_and_agree_with_it() -> Result<()> {
    let (node, old, new) = (Node::open()?, random(MIB + 5001), random(MIB));
    for path in ["/mnt/src/file", "/mnt/dst/file"] {
        // It is still dirty in the cache, and ends within a block.
        fs::write(path, &old)?;
        let file = node.add_file(read_write(path)?)?.file;
        let buffer = node.alloc(2 * MIB)?;
        let load = node.run(&[Op::load_file(part(buffer, 0, 2 * MIB), file, 0)])?[0];
        assert_eq!(
            (load.outcome, load.result),
            (sys::NVME_CSD_END_OF_FILE, old.len() as u64)
        );
        let mut expected = old.clone();
        expected.resize(2 * MIB, 0);
        expect_same(path, &node.read(buffer, 2 * MIB)?, &expected)?;

        expect_file(path, &old)?;
        let (buffer, before) = (node.buffer_of(&new)?, counters::read()?.host_bytes);
        node.done(Op::store_file(part(buffer, 0, MIB), file, 0))?;
        // From the device, and at once to the SSD.
        assert!(counters::read()?.host_bytes - before >= 2 * MIB as u64);
        expect_file(path, &[&new, &old[MIB..]].concat())?;
    }
    Ok(())
}

fn a_block_device_goes_peer_to_peer() -> Result<()> {
    let (node, data) = (Node::open()?, random(MIB));
    let disk = read_write("/dev/disk/small")?;
    let file = node.add_file(&disk)?.file;
    let (from, to) = (node.buffer_of(&data)?, node.alloc(MIB)?);
    let (outcomes, moved) = counters::during(|| {
        node.outcomes(&[
            Op::store_file(part(from, 0, MIB), file, 8 * MIB).link(),
            Op::load_file(part(to, 0, MIB), file, 8 * MIB),
        ])
    })?;
    assert_eq!(outcomes, [sys::NVME_CSD_DONE; 2]);
    assert_eq!(moved.peer_bytes, 4 * MIB as u64);
    expect_same("the buffer", &node.read(to, MIB)?, &data)?;
    let mut on_disk = vec![0; MIB];
    disk.read_exact_at(&mut on_disk, 8 * MIB as u64)?;
    expect_same("the disk", &on_disk, &data)?;

    let past_the_end = node.run(&[Op::store_file(part(from, 0, MIB), file, 16 * MIB - 4096)])?[0];
    assert_eq!(past_the_end.outcome, sys::NVME_CSD_FILE_ERROR);
    assert_eq!(past_the_end.error, nix::libc::ENOSPC as u32);
    Ok(())
}

fn each_completion_reports_its_own_path() -> Result<()> {
    let node = Node::open()?;
    let file = node.add_file(File::create_new("/mnt/dst/file")?)?;
    assert_eq!(
        (file.path, file.load_alignment, file.store_alignment),
        (sys::NVME_CSD_PATH_P2P, 4, 4096)
    );
    let buffer = node.alloc(8192)?;
    let store = |position| Op::store_file(part(buffer, 0, 5000), file.file, position);
    let strict = |position| store(position).flag(sys::NVME_CSD_F_REQUIRE_P2P);
    let completions = node.run(&[strict(0).link(), store(512).link(), strict(MIB + 512)])?;
    let (staged, unaligned) = (
        sys::NVME_CSD_PATH_HOST_MEMORY,
        sys::NVME_CSD_REASON_UNALIGNED,
    );
    assert!(
        completions
            .iter()
            .map(|c| (c.outcome, c.path, c.reason))
            .eq([
                (
                    sys::NVME_CSD_DONE,
                    sys::NVME_CSD_PATH_P2P,
                    sys::NVME_CSD_REASON_NONE
                ),
                (sys::NVME_CSD_DONE, staged, unaligned),
                (sys::NVME_CSD_NOT_P2P, staged, unaligned),
            ])
    );
    assert_eq!(fs::metadata("/mnt/dst/file")?.len(), 5512);
    Ok(())
}

fn a_file_whose_data_the_cpu_must_see_is_staged() -> Result<()> {
    let node = Node::open()?;
    let file = File::create_new("/mnt/src/no-extents")?;
    cmd!("chattr", "-e", "/mnt/src/no-extents").succeed()?;
    assert_eq!(node.add_file(file)?.reason, sys::NVME_CSD_REASON_FILE);
    let tmpfs = node.add_file(File::create_new("/tmp/file")?)?;
    assert_eq!(tmpfs.reason, sys::NVME_CSD_REASON_FILESYSTEM);
    Ok(())
}
