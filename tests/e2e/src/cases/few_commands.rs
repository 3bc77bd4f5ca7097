// SPDX-License-Identifier: MIT OR Apache-2.0
//! Operations that share a command or a window of the CMB end as they would one by one.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use nvme_csd_harness::{counters, job};
use nvme_csd_programs::{CRC32, INFLATE};
use nvme_csd_sys::bindings as sys;
use nvme_csd_sys::bindings::{NVME_CSD_CANCELED as CANCELED, NVME_CSD_DONE as DONE};

use crate::registry::tests;
use crate::support::csdctl::PLAIN;
use crate::support::data::{MIB, expect_file, random};
use crate::support::faults::{Slot, arm, clear};
use crate::support::machine::Controller;
use crate::support::raw::{Node, Op, part};

tests! {
    small_loads_travel_with_their_run: [STANDARD, ODD_LIMITS],
    a_load_is_done_even_if_its_run_fails: [STANDARD, DEBUG],
    a_discarded_load_passes_only_through_the_cmb: [STANDARD, ODD_LIMITS, DEBUG, SERVER],
    adjacent_stores_share_a_memory_read_and_keep_their_order: [STANDARD, DEBUG],
    a_store_that_is_canceled_gets_no_test_block: [SERVER],
    a_copy_through_the_cmb_outlives_a_lost_transfer_and_a_reset: [STANDARD],
}

const COPY: &str = "/mnt/dst/copy";
/// The CRC-32 of "123456789".
const CHECK_VALUE: u64 = 0xcbf4_3926;

fn commands_of(work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let before = counters::read()?.commands;
    work()?;
    Ok(counters::read()?.commands - before)
}

fn small_loads_travel_with_their_run() -> Result<()> {
    let node = Node::open()?;
    let buffer = node.buffer_of(&[7; 20])?;
    let chain = || {
        let completions = node.run(&[
            Op::load(buffer, 0, b"1234").link(),
            Op::fill(part(buffer, 16, 4)).link(),
            Op::load(buffer, 4, b"56789").link(),
            Op::execute(CRC32.id, 0, &[part(buffer, 0, 9)]),
        ])?;
        let results = Vec::from_iter(completions.iter().map(|it| it.result));
        assert_eq!(results, [4, 4, 5, CHECK_VALUE]);
        Ok(())
    };
    // One by one they would take 80. A chain may also read the canary.
    chain()?;
    assert!(commands_of(|| (0..20).try_for_each(|_| chain()))? <= 50);
    assert_eq!(
        node.read(buffer, 20)?,
        b"123456789\0\0\0\x07\x07\x07\x07\0\0\0\0"
    );
    Ok(())
}

fn a_load_is_done_even_if_its_run_fails() -> Result<()> {
    let node = Node::open()?;
    let (input, output) = (node.alloc(8)?, node.alloc(8)?);
    // The second fault refuses the command before the device has read its data.
    for (fault, bytes, status) in [
        (None, b"not gzip", 0x702),
        (Some("fail --at command"), b"nor this", 0x006),
    ] {
        fault.map(arm).transpose()?;
        let completions = node.run(&[
            Op::load(input, 0, bytes).link(),
            Op::execute(INFLATE.id, 2, &[part(input, 0, 8), part(output, 0, 8)]).link(),
            Op::fill(part(input, 0, 8)),
        ])?;
        let outcomes = Vec::from_iter(completions.iter().map(|it| (it.outcome, it.status)));
        assert_eq!(
            outcomes,
            [
                (DONE, 0),
                (sys::NVME_CSD_DEVICE_ERROR, status),
                (CANCELED, 0)
            ]
        );
        assert_eq!(node.read(input, 8)?, bytes);
    }
    Ok(())
}

fn a_discarded_load_passes_only_through_the_cmb() -> Result<()> {
    // Data, a hole, and data that ends within a block.
    let (node, mut data) = (Node::open()?, random(3 * MIB + 5));
    assert_ne!(
        node.info()?.features & u64::from(sys::NVME_CSD_FEATURE_DISCARD),
        0
    );
    data[2 * MIB..2 * MIB + 65_536].fill(0);
    let file = File::create(PLAIN)?;
    for range in [0..2 * MIB, 2 * MIB + 65_536..data.len()] {
        file.write_all_at(&data[range.clone()], range.start as u64)?;
    }
    file.sync_all()?;
    let (src, buffer) = (
        node.add_file(File::open(PLAIN)?)?.file,
        node.alloc(4 * MIB)?,
    );
    let copy = |start: usize, length: usize| {
        let (dst, all) = (
            node.add_file(File::create(COPY)?)?.file,
            part(buffer, 0, length),
        );
        let before = counters::read()?.peer_bytes;
        let completions = node.run(&[
            Op::load_file(all, src, start).link(),
            Op::store_file(all, dst, 0).flag(sys::NVME_CSD_F_DISCARD),
        ])?;
        let ended = [0, 1].map(|n| (completions[n].outcome, completions[n].result as usize));
        let is_p2p = |it: &sys::nvme_csd_completion| it.path == sys::NVME_CSD_PATH_P2P;
        assert!(
            completions
                .iter()
                .filter(|it| it.outcome == DONE)
                .all(is_p2p)
        );
        anyhow::Ok((ended, (counters::read()?.peer_bytes - before) as usize))
    };

    // Only the two SSDs count these bytes.
    let (ended, peer_bytes) = copy(0, 2 * MIB)?;
    assert_eq!((ended, peer_bytes / MIB), ([(DONE, 2 * MIB); 2], 4));
    expect_file(COPY, &data[..2 * MIB])?;
    for start in [0, 4, 3 * MIB - 4096] {
        let length = data.len() - start;
        assert_eq!(copy(start, length)?.0, [(DONE, length); 2]);
        expect_file(COPY, &data[start..])?;
    }
    let early_end = (sys::NVME_CSD_END_OF_FILE, data.len());
    assert_eq!(copy(0, 4 * MIB)?.0, [early_end, (CANCELED, 0)]);

    let load = Op::load_file(part(buffer, 0, 4), src, 0).flag(sys::NVME_CSD_F_DISCARD);
    assert!(node.submit(&[load]).is_err());
    Ok(())
}

fn adjacent_stores_share_a_memory_read_and_keep_their_order() -> Result<()> {
    const PART: usize = 32 << 10;
    let (node, data) = (Node::open()?, random(3 * PART));
    let buffer = node.buffer_of(&data)?;
    let names = ["/mnt/src/a", "/mnt/dst/b", "/mnt/src/c"];
    let store_all = || {
        let mut ops = Vec::new();
        for (n, name) in names.into_iter().enumerate() {
            let file = node.add_file(File::create(name)?)?.file;
            let store = Op::store_file(part(buffer, n * PART, PART), file, 0);
            ops.push(if n < 2 { store.link() } else { store });
        }
        node.outcomes(&ops)
    };

    // A lost transfer to the CMB shows which stores it was for.
    let whole = arm(&format!("drop --at command --min-bytes {}", 3 * PART))?;
    for _ in 0..2 {
        assert_eq!(store_all()?, [DONE; 3]);
        assert!(whole.has_struck()?);
        (names.iter().zip(data.chunks(PART)))
            .try_for_each(|(name, part)| expect_file(name, part))?;
    }

    arm(&format!(
        "fail --every 1 --at write --on dst --min-bytes {PART}"
    ))?;
    assert_eq!(store_all()?, [DONE, sys::NVME_CSD_FILE_ERROR, CANCELED]);
    clear()?;
    assert_eq!(fs::metadata(names[2])?.len(), 0);
    Ok(())
}

fn a_store_that_is_canceled_gets_no_test_block() -> Result<()> {
    const PART: usize = 32 << 10;
    let node = Node::open()?;
    let buffer = node.buffer_of(&random(2 * PART))?;
    let [first, second] = [COPY, "/mnt/old/second"].map(File::create);
    let (first, second) = (node.add_file(first?)?.file, node.add_file(second?)?.file);
    arm(&format!(
        "fail --every 1 --at write --on dst --min-bytes {PART}"
    ))?;
    let outcomes = node.outcomes(&[
        Op::store_file(part(buffer, 0, PART), first, 0).link(),
        Op::store_file(part(buffer, PART, PART), second, 0),
    ])?;
    assert_eq!(outcomes, [sys::NVME_CSD_FILE_ERROR, CANCELED]);
    expect_file("/mnt/old/second", b"")
}

fn a_copy_through_the_cmb_outlives_a_lost_transfer_and_a_reset() -> Result<()> {
    let data = random(12 * MIB);
    fs::write(PLAIN, &data)?;
    counters::drop_caches()?;
    let copy = || job::run(&["copy", "--force"], PLAIN, COPY);
    let lost = arm("drop --at read --on src --min-bytes 65536 --after 2")?;
    let job = copy()?;
    assert!(
        lost.has_struck()? && job.report.path == "host-memory",
        "{job:?}"
    );
    expect_file(COPY, &data)?;

    // The reset zeroes the CMB after one SSD has filled it, and before the other fetches it.
    let held = arm("hold --at write --on dst --min-bytes 65536")?;
    let job = std::thread::scope(|scope| {
        let job = scope.spawn(copy);
        held.wait()?;
        Slot::of(&Controller::csd()?)?.reset()?;
        clear()?;
        job.join().unwrap()
    })?;
    assert!(job.report.retries > 0, "{job:?}");
    expect_file(COPY, &data)
}
