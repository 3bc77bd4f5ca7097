// SPDX-License-Identifier: MIT OR Apache-2.0
//! No caller gets at another's data.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use nix::errno::Errno;
use nix::libc;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_programs::{DEFLATE, Framing, IS_ZERO};
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::csdctl::best_path;
use crate::support::data::{MIB, expect_file, expect_same, random};
use crate::support::raw::{Node, Op, part};

tests! {
    a_handle_means_nothing_to_another_open_file: [STANDARD],
    no_operand_reaches_the_next_buffer: [STANDARD, ODD_LIMITS],
    a_fresh_buffer_holds_nothing_of_its_last_owner: [STANDARD, ODD_LIMITS],
    a_short_read_brings_nothing_from_the_cmb: [STANDARD, ODD_LIMITS, PLAIN],
    a_short_store_takes_nothing_from_the_cmb: [STANDARD],
    a_program_that_writes_less_uncovers_nothing: [STANDARD, ODD_LIMITS],
    a_store_to_memory_writes_nothing_in_another_process: [STANDARD],
}

const SECRET: u8 = 0xa7;
const BYTES: usize = 64 << 10;

/// Has another client leave [`SECRET`] in the local memory and the window that are given out next.
fn after_another_client() -> Result<Node> {
    let (node, other) = (Node::open()?, Node::open()?);
    node.wait_until_memory_is_free()?;
    fs::write("/mnt/src/secret", [SECRET; MIB])?;
    let file = other.add_file(File::open("/mnt/src/secret")?)?.file;
    let load = Op::load_file(part(other.alloc(MIB)?, 0, MIB), file, 0);
    let is_p2p = other.done(load)?.path == sys::NVME_CSD_PATH_P2P;
    assert_eq!(is_p2p, best_path() == "p2p");
    drop(other);
    node.wait_until_memory_is_free()?;
    Ok(node)
}

fn a_handle_means_nothing_to_another_open_file() -> Result<()> {
    let (owner, other) = (Node::open()?, Node::open()?);
    let buffer = owner.buffer_of(&random(BYTES))?;
    let mut file = owner.add_file(File::create_new("/tmp/file")?)?.file;
    let refusal = Err((Errno::ENOENT, 0));
    assert_eq!(other.submit(&[Op::fill(part(buffer, 0, BYTES))]), refusal);
    assert_eq!(other.free(buffer), Err(Errno::ENOENT));

    // The same number, for a buffer of its own.
    assert_eq!(other.alloc(BYTES)?, buffer);
    expect_same("its buffer", &other.read(buffer, BYTES)?, &[0; BYTES])?;
    let store = Op::store_file(part(buffer, 0, BYTES), file, 0);
    assert_eq!(other.submit(&[store]), refusal);
    let removed = other.call(nvme_csd_sys::ioctl::remove_file, &mut file);
    assert_eq!(removed, Err(Errno::ENOENT));
    expect_same("the owner's", &owner.read(buffer, BYTES)?, &random(BYTES))
}

fn no_operand_reaches_the_next_buffer() -> Result<()> {
    let (node, other) = (Node::open()?, Node::open()?);
    node.wait_until_memory_is_free()?;
    let (buffer, next) = (node.alloc(BYTES)?, other.buffer_of(&[SECRET; BYTES])?);
    for (offset, length) in [(0, BYTES + 4), (BYTES, 4), (BYTES, usize::MAX - 3)] {
        let fill = Op::fill(part(buffer, offset, length));
        assert_eq!(node.submit(&[fill]), Err((Errno::ERANGE, 0)));
    }
    // A program is told a length of the caller's choosing, but the device keeps it to its range.
    let too_long = (2 * BYTES as u32).to_le_bytes();
    let peek = Op::execute(IS_ZERO.id, 0, &[part(buffer, 0, BYTES)])
        .with(|op| (op.params, op.params_len) = (too_long.as_ptr() as u64, 4));
    assert_eq!(node.outcomes(&[peek])?, [sys::NVME_CSD_DEVICE_ERROR]);
    expect_same(
        "the next buffer",
        &other.read(next, BYTES)?,
        &[SECRET; BYTES],
    )
}

fn a_fresh_buffer_holds_nothing_of_its_last_owner() -> Result<()> {
    let node = after_another_client()?;
    let unit = node.info()?.alignment;
    for size in [1, 4097, BYTES] {
        let buffer = node.alloc(size)?;
        expect_same("a new buffer", &node.read(buffer, size)?, &vec![0; size])?;
        // A program also sees the rest of the last unit.
        let whole = (size as u32).next_multiple_of(unit).to_le_bytes();
        let is_zero = Op::execute(IS_ZERO.id, 0, &[part(buffer, 0, size)])
            .with(|op| (op.params, op.params_len) = (whole.as_ptr() as u64, 4));
        assert_eq!(node.done(is_zero)?.result, 1, "{size}");
    }
    Ok(())
}

fn a_short_read_brings_nothing_from_the_cmb() -> Result<()> {
    for path in ["/mnt/src/file", "/mnt/dst/file"] {
        let node = after_another_client()?;
        let file = File::create_new(path)?;
        // Unwritten blocks, a hole, and then data whose last block once went on.
        cmd!("fallocate", "--length=8K", path).succeed()?;
        file.write_all_at(&[1; 8192], 16384)?;
        file.sync_all()?;
        file.set_len(16384 + 1001)?;
        let buffer = node.alloc(BYTES)?;
        let load = Op::load_file(part(buffer, 0, BYTES), node.add_file(&file)?.file, 0);
        let loaded = node.run(&[load.flag(sys::NVME_CSD_F_REQUIRE_P2P)])?[0];
        assert_eq!(loaded.outcome, sys::NVME_CSD_END_OF_FILE);
        let mut expected = vec![0; BYTES];
        expected[16384..][..1001].fill(1);
        expect_same(path, &node.read(buffer, BYTES)?, &expected)?;
    }
    Ok(())
}

fn a_short_store_takes_nothing_from_the_cmb() -> Result<()> {
    for path in ["/mnt/src/file", "/mnt/dst/file"] {
        let node = after_another_client()?;
        let file = File::create_new(path)?;
        let operand = part(node.buffer_of(&[1; 5001])?, 0, 5001);
        node.done(Op::store_file(operand, node.add_file(&file)?.file, 0))?;
        file.set_len(BYTES as u64)?;
        expect_file(path, &[&[1; 5001][..], &[0; BYTES - 5001]].concat())?;
    }
    Ok(())
}

fn a_program_that_writes_less_uncovers_nothing() -> Result<()> {
    let node = after_another_client()?;
    let (input, output) = (node.buffer_of(&[1; 1001])?, node.alloc(BYTES)?);
    let operands = [part(input, 0, 1001), part(output, 0, BYTES)];
    let deflate = Op::execute(DEFLATE.id, Framing::Raw.cparam1_with_level(6), &operands);
    let written = node.done(deflate)?.result as usize;
    assert!(written < 100);
    assert!(!node.read(output, BYTES)?[written..].contains(&SECRET));
    Ok(())
}

fn a_store_to_memory_writes_nothing_in_another_process() -> Result<()> {
    let node = Node::open()?;
    let (buffer, mut memory) = (node.buffer_of(&[SECRET; BYTES])?, vec![0; BYTES]);
    node.submit(&[Op::store(buffer, 0, &mut memory)]).unwrap();
    // SAFETY: This process has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        // The child has the same address mapped.
        let stored = node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?[0];
        assert_eq!(
            (stored.outcome, stored.error),
            (sys::NVME_CSD_HOST_ERROR, libc::EFAULT as u32)
        );
        return expect_same("the child's memory", &memory, &[0; BYTES]);
    };
    assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
    expect_same("the parent's memory", &memory, &[0; BYTES])
}
