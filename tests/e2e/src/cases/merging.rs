// SPDX-License-Identifier: MIT OR Apache-2.0
//! The block layer maps a whole request as it does the first page. So I/O to the CMB must never
//! merge with a neighbour's I/O to host memory.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use nix::libc;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::cgroup::Cgroup;
use crate::support::data::{expect_same, random};
use crate::support::machine::wait_for_sleepers;
use crate::support::raw::{Node, Op, part};
use crate::support::undo::freeze;

tests! {
    io_to_the_cmb_never_merges_where_io_to_host_memory_does: [STANDARD],
}

const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug)]
enum Memory {
    Host,
    Cmb,
}

#[repr(align(4096))]
struct Block([u8; BLOCK]);

/// Moves one block of the file by direct I/O. A write puts back what is there.
fn transfer(file: &File, memory: Memory, write: bool, at: usize, data: &[u8]) -> Result<()> {
    let mut block = Block([0; BLOCK]);
    if write {
        block.0.copy_from_slice(data);
    }
    match memory {
        Memory::Host if write => file.write_all_at(&block.0, at as u64)?,
        Memory::Host => file.read_exact_at(&mut block.0, at as u64)?,
        Memory::Cmb => {
            let node = Node::open()?;
            let buffer = node.buffer_of(&block.0)?;
            let op = if write { Op::store_file } else { Op::load_file };
            let op = op(part(buffer, 0, BLOCK), node.add_file(file)?.file, at);
            node.done(op.flag(sys::NVME_CSD_F_REQUIRE_P2P))?;
            block.0.copy_from_slice(&node.read(buffer, BLOCK)?);
        }
    }
    expect_same("a block", &block.0, data)
}

/// Holds the I/O for two adjacent blocks in a cgroup's throttle, which lets go of both under one
/// plug. Gives the number of merges.
fn merges(group: &Cgroup, path: &str, pair: [Memory; 2], write: bool) -> Result<u64> {
    let mut options = File::options();
    let options = options.read(true).write(true).custom_flags(libc::O_DIRECT);
    let (file, data) = (&options.open(path)?, random(2 * BLOCK));
    let device = file.metadata()?.dev();
    let device = format!("{}:{}", libc::major(device), libc::minor(device));
    let (limit, column) = if write { ("wbps", 5) } else { ("rbps", 1) };
    let count = || -> Result<u64> {
        let stat = fs::read_to_string(Path::new("/sys/dev/block").join(&device).join("stat"))?;
        Ok(stat
            .split_whitespace()
            .nth(column)
            .context("no count")?
            .parse()?)
    };

    let before = count()?;
    group.set("io.max", &format!("{device} {limit}=2"))?;
    thread::scope(|scope| {
        let mut threads = Vec::new();
        let held = data.chunks(BLOCK).enumerate().try_for_each(|(n, block)| {
            threads.push(scope.spawn(move || transfer(file, pair[n], write, n * BLOCK, block)));
            wait_for_sleepers("iomap_dio", n + 1)
        });
        group.set("io.max", &format!("{device} {limit}=max"))?;
        threads
            .into_iter()
            .try_for_each(|t| t.join().unwrap())
            .and(held)
    })?;
    Ok(count()? - before)
}

fn io_to_the_cmb_never_merges_where_io_to_host_memory_does() -> Result<()> {
    use Memory::{Cmb, Host};
    let path = "/mnt/dst/file";
    fs::write(path, random(2 * BLOCK))?;
    // Writes out all metadata, whose own merges would otherwise be counted.
    drop(freeze("/mnt/dst")?);
    let group = Cgroup::enter()?;
    for write in [false, true] {
        let pairs = [[Host, Host], [Host, Cmb], [Cmb, Host]];
        let found = pairs.map(|pair| merges(&group, path, pair, write).unwrap());
        assert_eq!(found, [1, 0, 0], "merges of {pairs:?}; writing: {write}");
    }
    expect_same(path, &fs::read(path)?, &random(2 * BLOCK))
}
