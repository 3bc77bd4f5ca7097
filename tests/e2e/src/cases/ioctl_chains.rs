// SPDX-License-Identifier: MIT OR Apache-2.0
//! Batches, chains, completions and `poll`.

use std::fs::{self, File};
use std::os::fd::AsFd;

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_programs::{CRC32, DEFLATE, INFLATE};
use nvme_csd_sys::bindings as sys;
use nvme_csd_sys::bindings::{NVME_CSD_CANCELED as CANCELED, NVME_CSD_DONE as DONE};

use crate::registry::tests;
use crate::support::data::{MIB, expect_same, random, text};
use crate::support::faults::Slot;
use crate::support::machine::{Controller, csd_nodes, wait_until};
use crate::support::raw::{Node, Op, part};

tests! {
    one_chain_compresses_a_file_with_the_length_from_the_result: [STANDARD, ODD_LIMITS, DEBUG, TCP],
    a_failed_link_cancels_only_the_rest_of_its_chain: [STANDARD, DEBUG],
    fill_and_copy_change_only_their_operands: [STANDARD, ODD_LIMITS, PLAIN],
    a_full_batch_of_chains_completes_once_each: [STANDARD, ODD_LIMITS],
    poll_reports_completions_until_they_are_reaped: [STANDARD, DEBUG],
    a_bad_address_loses_no_completion: [STANDARD],
    a_reset_kills_buffers_but_not_the_open_node: [STANDARD, NO_CMB, DEBUG, TCP],
    removal_hangs_up_and_waits_for_no_open_node: [STANDARD, DEBUG, TCP],
    closing_with_work_in_flight_returns_all_memory: [STANDARD, DEBUG],
}

const GZIP: u64 = 2;
const LEVEL_6: u64 = 6 << 8;
/// The CRC-32 of "123456789".
const CHECK_VALUE: u64 = 0xcbf4_3926;

fn events(node: &Node, timeout: PollTimeout) -> Result<PollFlags> {
    let mut polled = [PollFd::new(node.as_fd(), PollFlags::POLLIN)];
    poll(&mut polled, timeout)?;
    Ok(polled[0].revents().unwrap())
}

fn one_chain_compresses_a_file_with_the_length_from_the_result() -> Result<()> {
    let (node, data) = (Node::open()?, text(300_001)?);
    fs::write("/mnt/src/file", &data)?;
    let src = node.add_file(File::open("/mnt/src/file")?)?.file;
    let dst = node.add_file(File::create("/mnt/dst/file.gz")?)?.file;
    let [plain, packed] =
        [node.alloc(data.len())?, node.alloc(data.len())?].map(|b| part(b, 0, data.len()));
    let completions = node.run(&[
        Op::load_file(plain, src, 0).link(),
        Op::execute(DEFLATE.id, GZIP | LEVEL_6, &[plain, packed]).link(),
        Op::store_file(packed, dst, 0).flag(sys::NVME_CSD_F_LENGTH_FROM_RESULT),
    ])?;
    let size = fs::metadata("/mnt/dst/file.gz")?.len();
    assert_eq!([completions[1].result, completions[2].result], [size; 2]);
    expect_same(
        "gzip's output",
        &cmd!("gzip", "-dc", "/mnt/dst/file.gz").bytes()?,
        &data,
    )
}

fn a_failed_link_cancels_only_the_rest_of_its_chain() -> Result<()> {
    let node = Node::open()?;
    let (digits, spare) = (node.buffer_of(b"123456789")?, node.alloc(16)?);
    let crc = || Op::execute(CRC32.id, 0, &[part(digits, 0, 9)]);
    let wipe = || Op::fill(part(digits, 0, 8));
    let mut untouched = [7; 9];
    let completions = node.run(&[
        Op::execute(INFLATE.id, GZIP, &[part(digits, 0, 9), part(spare, 0, 16)]).link(),
        wipe(),
        Op::execute(0x1234, 0, &[]).link(),
        wipe(),
        crc().link(),
        Op::store(digits, 0, &mut untouched)
            .flag(sys::NVME_CSD_F_LENGTH_FROM_RESULT)
            .link(),
        wipe(),
        crc(),
    ])?;
    let outcomes: Vec<_> = completions.iter().map(|c| c.outcome).collect();
    let (refused, unknown, long) = (
        sys::NVME_CSD_DEVICE_ERROR,
        sys::NVME_CSD_NO_PROGRAM,
        sys::NVME_CSD_TOO_LONG,
    );
    assert_eq!(
        outcomes,
        [
            refused, CANCELED, unknown, CANCELED, DONE, long, CANCELED, DONE
        ]
    );
    assert_eq!(
        (completions[0].status, completions[7].result),
        (0x702, CHECK_VALUE)
    );
    assert_eq!(untouched, [7; 9]);
    assert_eq!(node.read(digits, 9)?, b"123456789");
    Ok(())
}

fn fill_and_copy_change_only_their_operands() -> Result<()> {
    let (node, mut expected) = (Node::open()?, random(MIB));
    let buffer = node.buffer_of(&expected)?;
    node.done(Op::copy(
        part(buffer, 4, 300_000),
        part(buffer, 500_004, 300_000),
    ))?;
    node.done(Op::fill(part(buffer, 12, 200_000)))?;
    expected.copy_within(4..300_004, 500_004);
    expected[12..200_012].fill(0);
    expect_same("the buffer", &node.read(buffer, MIB)?, &expected)
}

fn a_full_batch_of_chains_completes_once_each() -> Result<()> {
    let node = Node::open()?;
    let digits = part(node.buffer_of(b"123456789")?, 0, 9);
    let ops: Vec<_> = (0..node.info()?.max_ops)
        .map(|_| Op::execute(CRC32.id, 0, &[digits]))
        .collect();
    assert!(
        node.run(&ops)?
            .iter()
            .all(|c| (c.outcome, c.result) == (DONE, CHECK_VALUE))
    );
    assert!(node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?.is_empty());
    Ok(())
}

fn poll_reports_completions_until_they_are_reaped() -> Result<()> {
    let node = Node::open()?;
    let fill = || Op::fill(part(node.alloc(4).unwrap(), 0, 4));
    assert_eq!(events(&node, PollTimeout::ZERO)?, PollFlags::empty());
    node.submit(&[fill().link(), fill()]).unwrap();
    for _ in 0..2 {
        assert_eq!(events(&node, PollTimeout::NONE)?, PollFlags::POLLIN);
        assert_eq!(node.reap(1, 0)?.len(), 1);
    }
    assert_eq!(events(&node, PollTimeout::ZERO)?, PollFlags::empty());
    Ok(())
}

fn a_bad_address_loses_no_completion() -> Result<()> {
    let node = Node::open()?;
    let from = part(node.alloc(8)?, 0, 8);
    let to_nowhere = Op::new(sys::NVME_CSD_OP_STORE_MEMORY, &[from]).with(|op| op.position = 8);
    node.submit(&[to_nowhere]).unwrap();
    let mut into_nowhere = sys::nvme_csd_reap {
        completions: 8,
        capacity: 1,
        min: 1,
        timeout_ms: sys::NVME_CSD_WAIT_FOREVER,
        flags: 0,
    };
    assert_eq!(
        node.call(nvme_csd_sys::ioctl::reap, &mut into_nowhere),
        Err(Errno::EFAULT)
    );
    let store = node.reap(1, 0)?[0];
    assert_eq!(
        (store.outcome, store.error),
        (sys::NVME_CSD_HOST_ERROR, Errno::EFAULT as u32)
    );
    Ok(())
}

fn a_reset_kills_buffers_but_not_the_open_node() -> Result<()> {
    let node = Node::open()?;
    let file = node.add_file(File::create("/mnt/dst/file")?)?.file;
    let (old, resets) = (node.buffer_of(b"123456789")?, node.info()?.resets);
    cmd!("nvme", "reset", Controller::csd()?.nvme_node()).bytes()?;

    let chain = |buffer| {
        let digits = part(buffer, 0, 9);
        [
            Op::execute(CRC32.id, 0, &[digits]).link(),
            Op::store_file(digits, file, 0),
        ]
    };
    // The first time the canary tells, and the second time the driver knows.
    for _ in 0..2 {
        assert_eq!(node.outcomes(&chain(old))?, [sys::NVME_CSD_RESET; 2]);
    }
    assert_eq!(
        node.run(&chain(node.buffer_of(b"123456789")?))?[0].result,
        CHECK_VALUE
    );
    assert_eq!(fs::read("/mnt/dst/file")?, b"123456789");
    assert_eq!(node.info()?.resets, resets + 1);
    Ok(())
}

fn removal_hangs_up_and_waits_for_no_open_node() -> Result<()> {
    let node = Node::open()?;
    let buffer = node.alloc(MIB)?;
    let slot = Slot::of(&Controller::csd()?)?;
    slot.remove()?;
    let hangup = events(&node, PollTimeout::NONE);
    let refusals = (node.alloc(4), node.submit(&[Op::fill(part(buffer, 0, 4))]));
    wait_until("the node is gone", || Ok(csd_nodes()?.is_empty()))?;
    slot.rescan()?;

    assert_eq!(hangup?, PollFlags::POLLHUP);
    assert_eq!(refusals, (Err(Errno::ENODEV), Err((Errno::ENODEV, 1))));
    assert_eq!(node.info().err(), Some(Errno::ENODEV));
    Ok(node.free(buffer)?)
}

fn closing_with_work_in_flight_returns_all_memory() -> Result<()> {
    let (node, observer) = (Node::open()?, Node::open()?);
    let [plain, packed] = [node.buffer_of(&text(MIB)?)?, node.alloc(MIB)?].map(|b| part(b, 0, MIB));
    let ops: Vec<_> = (0..200)
        .map(|_| Op::execute(DEFLATE.id, LEVEL_6, &[plain, packed]))
        .collect();
    node.submit(&ops).unwrap();
    drop(node);
    observer.wait_until_memory_is_free()
}
