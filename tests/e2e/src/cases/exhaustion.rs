// SPDX-License-Identifier: MIT OR Apache-2.0
//! When the CMB or the local memory is full, callers take turns, go another way, or are told.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::thread;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::data::{MIB, expect_file, expect_same, random};
use crate::support::machine::{self, Controller, FROZEN_WRITE, wait_for_sleepers};
use crate::support::raw::{Node, Op, part};
use crate::support::undo::{Undo, freeze};

tests! {
    clients_take_turns_at_the_only_window: [STANDARD, DEBUG],
    without_room_in_the_pool_files_go_through_host_memory: [STANDARD],
    while_every_window_is_stuck_others_go_through_host_memory: [STANDARD],
    full_local_memory_is_an_error_that_passes: [STANDARD],
}

/// Loads the module after another user of the pool has taken all but `bytes` of the CMB.
fn leave_in_the_pool(bytes: usize) -> Result<Undo> {
    machine::unload_module()?;
    let pool = Controller::csd()?.sysfs().join("device/p2pmem");
    let size: usize = fs::read_to_string(pool.join("size"))?.trim().parse()?;
    let length = NonZeroUsize::try_from(size - bytes)?;
    let file = File::open(pool.join("allocate"))?;
    // SAFETY: It is a new mapping, which is never touched and ends with the process.
    unsafe {
        mmap(
            None,
            length,
            ProtFlags::PROT_READ,
            MapFlags::MAP_SHARED,
            file,
            0,
        )
    }?;
    machine::load_module()?;
    // The next test loads it again.
    Ok(Undo::new(machine::unload_module))
}

/// Copies a file in eight chains at once, and gives each operation's path and reason.
fn copy_in_parallel(client: usize) -> Result<Vec<(u32, u32)>> {
    const PIECE: usize = 192 << 10;
    let (node, data) = (Node::open()?, &random(8 * PIECE + client)[..8 * PIECE]);
    let [src, dst] = ["src", "dst"].map(|disk| format!("/mnt/{disk}/{client}"));
    fs::write(&src, data)?;
    let from = node.add_file(File::open(&src)?)?.file;
    let to = node.add_file(File::create_new(&dst)?)?.file;
    let buffer = node.alloc(data.len())?;
    let chain = |position| {
        let piece = part(buffer, position, PIECE);
        [
            Op::load_file(piece, from, position).link(),
            Op::store_file(piece, to, position),
        ]
    };
    let ops: Vec<_> = (0..data.len()).step_by(PIECE).flat_map(chain).collect();
    let completions = node.run(&ops)?;
    expect_file(&dst, data)?;
    Ok(completions.iter().map(|c| (c.path, c.reason)).collect())
}

fn clients_take_turns_at_the_only_window() -> Result<()> {
    let _taken = leave_in_the_pool(160 << 10)?;
    assert_eq!(Node::open()?.info()?.cmb_bytes, 128 << 10);
    thread::scope(|scope| {
        let clients = [0, 1, 2, 3].map(|client| scope.spawn(move || copy_in_parallel(client)));
        for client in clients {
            let p2p = (sys::NVME_CSD_PATH_P2P, sys::NVME_CSD_REASON_NONE);
            assert_eq!(client.join().unwrap()?, [p2p; 16]);
        }
        Ok(())
    })
}

fn without_room_in_the_pool_files_go_through_host_memory() -> Result<()> {
    let _taken = leave_in_the_pool(0)?;
    assert_eq!(Node::open()?.info()?.cmb_bytes, 0);
    let staged = (sys::NVME_CSD_PATH_HOST_MEMORY, sys::NVME_CSD_REASON_NO_CMB);
    assert_eq!(copy_in_parallel(0)?, [staged; 16]);
    Ok(())
}

fn while_every_window_is_stuck_others_go_through_host_memory() -> Result<()> {
    const BLOCK: usize = 4096;
    let (node, data) = (Node::open()?, random(BLOCK));
    fs::write("/mnt/src/file", &data)?;
    let source = node.add_file(File::open("/mnt/src/file")?)?.file;
    let load = |buffer| Op::load_file(part(buffer, 0, BLOCK), source, 0);
    let strict = |buffer| load(buffer).flag(sys::NVME_CSD_F_REQUIRE_P2P);

    let (holders, file) = (
        [Node::open()?, Node::open()?],
        File::create_new("/mnt/dst/file")?,
    );
    let frozen = freeze("/mnt/dst")?;
    for (holder, first) in holders.iter().zip([0, 8]) {
        let (from, to) = (
            part(holder.buffer_of(&data)?, 0, BLOCK),
            holder.add_file(&file)?.file,
        );
        let stores = (first..first + 8).map(|block| Op::store_file(from, to, block * BLOCK));
        holder.submit(&Vec::from_iter(stores)).unwrap();
    }
    wait_for_sleepers(FROZEN_WRITE, 16)?;

    let buffer = node.alloc(BLOCK)?;
    let completions = node.run(&[load(buffer), strict(node.alloc(BLOCK)?)])?;
    assert_eq!(
        Vec::from_iter(completions.iter().map(|c| (c.outcome, c.reason))),
        [sys::NVME_CSD_DONE, sys::NVME_CSD_NOT_P2P].map(|o| (o, sys::NVME_CSD_REASON_CMB_BUSY))
    );
    expect_same("the buffer", &node.read(buffer, BLOCK)?, &data)?;

    drop(frozen);
    for holder in holders {
        holder.reap(8, sys::NVME_CSD_WAIT_FOREVER)?;
    }
    expect_file("/mnt/dst/file", &data.repeat(16))?;
    node.done(strict(buffer)).map(drop)
}

fn full_local_memory_is_an_error_that_passes() -> Result<()> {
    let [node, first, second] = [Node::open()?, Node::open()?, Node::open()?];
    node.wait_until_memory_is_free()?;
    let kept = node.buffer_of(&random(MIB))?;
    first.alloc(first.info()?.max_memory_bytes as usize)?;
    let rest = second.alloc(second.info()?.memory_free as usize)?;
    assert_eq!(node.alloc(1), Err(Errno::ENOSPC));
    expect_same("a buffer", &node.read(kept, MIB)?, &random(MIB))?;
    second.free(rest)?;
    Ok(node.alloc(MIB).map(drop)?)
}
