// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ioctls and the kernel API on a device that has few commands and none of our programs.

use std::fs::File;

use anyhow::Result;
use nix::errno::Errno::EINVAL;
use nvme_csd::device::{self, Device, Failure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::data::{MIB, expect_same};
use crate::support::faults::{Bench, arm};
use crate::support::loaded::{answering, count_in_device};
use crate::support::machine::Controller;
use crate::support::raidz::Raidz;
use crate::support::raw::{Node, Op, part};

tests! {
    programs_without_identifiers_are_listed_and_run_by_index: [PLAIN],
    no_index_reaches_a_loaded_program: [STANDARD],
    without_memory_fill_a_new_buffer_holds_no_noise_and_no_secret: [PLAIN],
    zeroes_come_from_the_cmb_or_else_from_host_memory: [PLAIN],
    the_kernel_api_is_not_available_and_sends_nothing: [PLAIN],
}

const COPY: u16 = 0;
const FNV: u16 = 1;
const DEFLATE: u16 = 2;
const INFLATE: u16 = 3;
const CRC32: u16 = 4;
const INVALID_FIELD: u16 = 0x002;

fn by_index(index: u64) -> Op<'static> {
    Op::execute(index, 0, &[]).flag(sys::NVME_CSD_F_PROGRAM_INDEX)
}

fn programs_without_identifiers_are_listed_and_run_by_index() -> Result<()> {
    let mut device = Device::open(Controller::csd()?.csd_node())?;
    let list = device.program_list()?;
    let list = Vec::from_iter(list.iter().map(|it| (it.index, it.id, it.kind)));
    assert_eq!(list, [0, 1, 2, 3, 4].map(|index| (index, None, 0)));
    assert!(device.programs()?.is_empty() && device.program_types()?.is_empty());

    let (first, second) = (device.alloc(512)?, device.alloc(512)?);
    let (a, b) = (first.part(0, 512), second.part(0, 512));
    let mut run = |op| -> Result<_> {
        device.submit(&[op])?;
        Ok(device.reap(1, None)?.remove(0).result)
    };
    let execute =
        |index, ranges: &[_], cparams| device::Op::execute_index(index, ranges, cparams, &[]);
    // Five programs take turns, though only two can be active.
    for _ in 0..2 {
        run(device::Op::load_memory(b"123456789", first.part(0, 9)))??;
        let packed = run(execute(DEFLATE, &[a, b], [9, 6]))??;
        run(device::Op::fill(a))??;
        assert_eq!(run(execute(INFLATE, &[b, a], [packed, 0]))?, Ok(9));
        assert_eq!(run(execute(COPY, &[a, b], [9, 0]))?, Ok(9));
        // The published check values of the two algorithms.
        assert_eq!(run(execute(CRC32, &[b], [9, 0]))?, Ok(0xcbf4_3926));
        assert_eq!(run(execute(FNV, &[b], [9, 0]))?, Ok(0x06d5_5739_23c6_cdfc));
    }
    let too_long = run(execute(CRC32, &[a], [513, 0]))?;
    assert_eq!(too_long, Err(Failure::Device(INVALID_FIELD)));
    assert_eq!(run(execute(5, &[a], [9, 0]))?, Err(Failure::NoProgram));
    Ok(())
}

fn no_index_reaches_a_loaded_program() -> Result<()> {
    let (owner, other) = (Node::open()?, Node::open()?);
    let program = owner.load_program(&answering(7, 0))?;
    assert_eq!((owner.answer_of(program)?, count_in_device()?), (7, 1));
    let listed = Device::open(Controller::csd()?.csd_node())?.program_list()?;
    assert!(listed.iter().all(|it| it.id.is_some()), "{listed:?}");
    let unlisted = (0..64).filter(|&index| listed.iter().all(|it| u64::from(it.index) != index));
    let outcomes = other.outcomes(&Vec::from_iter(unlisted.map(by_index)))?;
    assert_eq!(outcomes, vec![sys::NVME_CSD_NO_PROGRAM; 64 - listed.len()]);

    assert_eq!(other.submit(&[by_index(1 << 16)]), Err((EINVAL, 0)));
    let both = by_index(program.into()).flag(sys::NVME_CSD_F_LOADED_PROGRAM);
    assert_eq!(owner.submit(&[both]), Err((EINVAL, 0)));
    Ok(())
}

/// Allocates all local memory, which must be zeroed, and leaves other bytes in it.
fn expect_zeroes_everywhere() -> Result<()> {
    let nodes = [Node::open()?, Node::open()?];
    nodes[0].wait_until_memory_is_free()?;
    for node in &nodes {
        let info = node.info()?;
        let size = info.max_memory_bytes.min(info.memory_free) as usize;
        let buffer = node.alloc(size)?;
        expect_same("a new buffer", &node.read(buffer, size)?, &vec![0; size])?;
        node.done(Op::load(buffer, 0, &vec![0xa7; size]))?;
    }
    assert_eq!(nodes[0].info()?.memory_free, 0);
    Ok(())
}

fn without_memory_fill_a_new_buffer_holds_no_noise_and_no_secret() -> Result<()> {
    Bench::new()?.slot.reset()?;
    expect_zeroes_everywhere()?;
    expect_zeroes_everywhere()
}

fn zeroes_come_from_the_cmb_or_else_from_host_memory() -> Result<()> {
    let node = Node::open()?;
    File::create("/mnt/src/hole")?.set_len(MIB as u64)?;
    let hole = node.add_file(File::open("/mnt/src/hole")?)?.file;
    let soiled = node.buffer_of(&vec![0xa7; MIB])?;
    let zero_both = || {
        node.done(Op::load_file(part(soiled, 0, MIB), hole, 0))?;
        Ok(node.alloc(MIB)?)
    };
    let (_, moved) = counters::during(zero_both)?;
    assert!(moved.peer_bytes >= 2 * MIB as u64, "{moved:?}");
    // The rest is the metadata of the filesystems.
    assert!(moved.host_bytes < MIB as u64 / 4, "{moved:?}");
    expect_same("the hole", &node.read(soiled, MIB)?, &vec![0; MIB])?;

    node.done(Op::load(soiled, 0, &vec![0xa7; MIB]))?;
    drop(node);
    let armed = arm("dead-cmb")?;
    expect_zeroes_everywhere()?;
    assert!(armed.has_struck()?);
    Ok(())
}

fn the_kernel_api_is_not_available_and_sends_nothing() -> Result<()> {
    let (raidz, node) = (Raidz::load()?, Node::open()?);
    let operations = || -> Result<_> {
        let mut counters = sys::nvme_csd_counters::default();
        node.call(nvme_csd_sys::ioctl::counters, &mut counters)?;
        Ok(counters.operations)
    };
    let before = operations()?;
    assert!(raidz.run("compress device").is_err() && raidz.run("write device").is_err());
    // The sample has written the records in software instead.
    raidz.run("read software")?;
    assert_eq!(operations()?, before);
    let stats = cmd!("csdctl", "stats").text()?;
    assert!(stats.contains("unsupported"), "{stats}");
    Ok(())
}
