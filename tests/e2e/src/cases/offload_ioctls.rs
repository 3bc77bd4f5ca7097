// SPDX-License-Identifier: MIT OR Apache-2.0
//! Loads and stores inside a device keep every rule of ordinary I/O on a block device.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{cmd, counters};
use nvme_csd_sys::bindings::{
    self as sys, NVME_CSD_DONE as DONE, NVME_CSD_FILE_ERROR as FILE_ERROR,
    NVME_CSD_PATH_HOST_MEMORY as HOST_MEMORY, NVME_CSD_PATH_P2P as P2P,
    NVME_CSD_REASON_UNREACHABLE, nvme_csd_completion,
};
use serde_json::Value;

use crate::registry::tests;
use crate::support::data::{MIB, expect_same, random};
use crate::support::faults::{arm, clear};
use crate::support::machine::Controller;
use crate::support::namespace::{self, FIRST, UNREACHABLE, open, traffic};
use crate::support::partition::Partition;
use crate::support::raw::{Node, Op, part};
use crate::support::undo::Undo;

tests! {
    loads_and_stores_take_any_range_of_a_partition_and_no_more: [TCP, ODD_LIMITS],
    the_page_cache_and_the_device_never_disagree: [TCP, ODD_LIMITS],
    a_store_is_durable_after_fsync_or_with_o_dsync: [TCP],
    read_only_state_access_modes_and_media_errors_hold: [TCP],
    copying_is_enabled_again_after_a_reset: [TCP, ODD_LIMITS],
    only_what_the_device_reaches_is_copied_inside_it: [TCP, ODD_LIMITS],
}

const PAGE: usize = 4096;

/// An open node, with one file and one buffer of 1 MiB.
struct Client {
    node: Node,
    file: u32,
    buffer: u32,
}

impl Client {
    fn new(file: &File) -> Result<Self> {
        let node = Node::open()?;
        Ok(Self {
            file: node.add_file(file)?.file,
            buffer: node.alloc(MIB)?,
            node,
        })
    }

    fn load(&self, position: usize, length: usize) -> Result<nvme_csd_completion> {
        let to = part(self.buffer, 0, length);
        Ok(self.node.run(&[Op::load_file(to, self.file, position)])?[0])
    }

    fn store(&self, position: usize, data: &[u8]) -> Result<nvme_csd_completion> {
        self.node.done(Op::load(self.buffer, 0, data))?;
        self.store_buffer(position, data.len())
    }

    fn store_buffer(&self, position: usize, length: usize) -> Result<nvme_csd_completion> {
        let from = part(self.buffer, 0, length);
        Ok(self
            .node
            .run(&[Op::store_file(from, self.file, position)])?[0])
    }

    /// Loads from `position` by `path`, and must find `expected`.
    fn expect(&self, path: u32, position: usize, expected: &[u8]) -> Result<()> {
        let what = format!("{} bytes at {position}", expected.len());
        assert_eq!(
            end(self.load(position, expected.len())?),
            (DONE, path),
            "{what}"
        );
        expect_same(
            &what,
            &self.node.read(self.buffer, expected.len())?,
            expected,
        )
    }
}

fn end(completion: nvme_csd_completion) -> (u32, u32) {
    (completion.outcome, completion.path)
}

fn error(completion: nvme_csd_completion) -> (u32, Errno) {
    (completion.outcome, Errno::from_raw(completion.error as i32))
}

fn loads_and_stores_take_any_range_of_a_partition_and_no_more() -> Result<()> {
    const START: usize = 3 * PAGE;
    const SIZE: usize = 100 * PAGE;
    let mut whole = random(START + SIZE + PAGE);
    namespace::write(FIRST, &whole)?;
    let partition = Partition::add(FIRST, 1, START..START + SIZE)?;
    let file = open(&partition.path)?;
    let client = Client::new(&file)?;

    for (position, length) in [(0, SIZE), (4, 1), (508, 9), (4092, 300_001), (SIZE - 4, 4)] {
        client
            .node
            .done(Op::load(client.buffer, 0, &vec![0xff; length + 8]))?;
        let mut expected = whole[START + position..][..length].to_vec();
        assert_eq!(end(client.load(position, length)?), (DONE, P2P));
        expected.resize(length.next_multiple_of(4), 0);
        expected.extend([0xff; 4]);
        let found = client.node.read(client.buffer, expected.len())?;
        expect_same(&format!("{length} at {position}"), &found, &expected)?;
    }
    client.expect(HOST_MEMORY, 2, &whole[START + 2..][..PAGE])?;
    for (position, read) in [(SIZE - 5000, 5000), (SIZE, 0), (1 << 62, 0)] {
        let past = client.load(position, 2 * PAGE)?;
        assert_eq!(
            (past.outcome, past.result),
            (sys::NVME_CSD_END_OF_FILE, read)
        );
    }

    for (position, length, path) in [(PAGE, 300_001, P2P), (0, 9, P2P), (516, 9000, HOST_MEMORY)] {
        assert_eq!(end(client.store(position, &random(length))?), (DONE, path));
        whole[START + position..][..length].copy_from_slice(&random(length));
    }
    for position in [SIZE - PAGE, SIZE, 1 << 62] {
        let past = client.store(position, &[7; 2 * PAGE])?;
        assert_eq!(error(past), (FILE_ERROR, Errno::ENOSPC));
    }
    whole[START + SIZE - PAGE..][..PAGE].fill(7);
    file.sync_all()?;
    expect_same(FIRST, &namespace::read(FIRST, whole.len())?, &whole)
}

fn the_page_cache_and_the_device_never_disagree() -> Result<()> {
    let mut data = random(16 * PAGE);
    namespace::write(FIRST, &data)?;
    let file = open(FIRST)?;
    let client = Client::new(&file)?;

    file.write_all_at(b"dirty", 5000)?;
    data[5000..5005].copy_from_slice(b"dirty");
    client.expect(P2P, 0, &data)?;

    // Some of the store's pages are cached and clean, and one is dirty, as is one beside them.
    let mut cached = vec![0; data.len()];
    file.read_exact_at(&mut cached, 0)?;
    file.write_all_at(b"overwritten", 3 * PAGE as u64)?;
    file.write_all_at(b"kept", 100)?;
    data[100..104].copy_from_slice(b"kept");
    let new = random(8 * PAGE + 7);
    assert_eq!(end(client.store(2 * PAGE, &new)?), (DONE, P2P));
    data[2 * PAGE..][..new.len()].copy_from_slice(&new);
    file.read_exact_at(&mut cached, 0)?;
    expect_same("the page cache", &cached, &data)?;

    // A read while the device is at work caches what is about to be replaced.
    file.sync_all()?;
    let armed = arm("hold --at write --on CSD0")?;
    data.reverse();
    client.node.done(Op::load(client.buffer, 0, &data))?;
    let store = Op::store_file(part(client.buffer, 0, data.len()), client.file, 0);
    assert_eq!(client.node.submit(&[store]), Ok(()));
    armed.wait()?;
    file.read_exact_at(&mut cached, 0)?;
    clear()?;
    assert_eq!(
        end(client.node.reap(1, sys::NVME_CSD_WAIT_FOREVER)?[0]),
        (DONE, P2P)
    );
    file.read_exact_at(&mut cached, 0)?;
    expect_same("the page cache", &cached, &data)?;
    expect_same(FIRST, &namespace::read(FIRST, data.len())?, &data)
}

fn a_store_is_durable_after_fsync_or_with_o_dsync() -> Result<()> {
    let syncs = || {
        let counters: Value = cmd!("rigctl", "counters").json()?;
        counters["syncs"].as_u64().context("no count of syncs")
    };
    let (plain, synchronous) = (open(FIRST)?, namespace::open_with(FIRST, libc::O_DSYNC)?);
    let before = syncs()?;
    assert_eq!(end(Client::new(&plain)?.store(0, &[1; PAGE])?), (DONE, P2P));
    assert_eq!(syncs()?, before);
    plain.sync_all()?;
    assert_eq!(syncs()?, before + 1);
    assert_eq!(
        end(Client::new(&synchronous)?.store(0, &[2; PAGE])?),
        (DONE, P2P)
    );
    assert_eq!(syncs()?, before + 2);
    Ok(())
}

fn read_only_state_access_modes_and_media_errors_hold() -> Result<()> {
    let data = random(PAGE);
    namespace::write(FIRST, &data)?;
    let reader = Client::new(&File::open(FIRST)?)?;
    let store = Op::store_file(part(reader.buffer, 0, PAGE), reader.file, 0);
    assert_eq!(reader.node.submit(&[store]), Err((Errno::EBADF, 0)));
    let written = File::options().write(true).open(FIRST)?;
    let writer = Client::new(&written)?;
    let load = Op::load_file(part(writer.buffer, 0, PAGE), writer.file, 0);
    assert_eq!(writer.node.submit(&[load]), Err((Errno::EBADF, 0)));

    // The file is blamed only if host memory fails too.
    arm("fail --at read --on CSD0")?;
    reader.expect(HOST_MEMORY, 0, &data)?;
    arm("fail --at write --on CSD0")?;
    assert_eq!(end(writer.store(0, &data)?), (DONE, HOST_MEMORY));
    counters::drop_caches()?;
    arm("fail --at read --on CSD0 --every 1")?;
    assert_eq!(error(reader.load(0, PAGE)?), (FILE_ERROR, Errno::EIO));
    clear()?;
    arm("fail --at write --on CSD0 --every 1")?;
    assert_eq!(
        error(writer.store(0, &[0; PAGE])?),
        (FILE_ERROR, Errno::EIO)
    );
    clear()?;
    // As after any failed writeback, the next sync reports it too.
    assert_eq!(
        written.sync_all().unwrap_err().raw_os_error(),
        Some(libc::EIO)
    );
    namespace::write(FIRST, &data)?;

    let set = |mode| cmd!("blockdev", mode, FIRST).succeed().map(drop);
    let _writable = Undo::new(move || set("--setrw"));
    set("--setro")?;
    assert_eq!(
        error(writer.store(0, &[0; PAGE])?),
        (FILE_ERROR, Errno::EPERM)
    );
    reader.expect(P2P, 0, &data)
}

fn copying_is_enabled_again_after_a_reset() -> Result<()> {
    let (data, controller) = (random(MIB), Controller::csd()?);
    let mut client = Client::new(&open(FIRST)?)?;
    namespace::write(FIRST, &[7; PAGE])?;
    fs::write(controller.sysfs().join("reset_controller"), "1")?;
    assert_eq!(client.store_buffer(0, PAGE)?.outcome, sys::NVME_CSD_RESET);
    expect_same(FIRST, &namespace::read(FIRST, PAGE)?, &[7; PAGE])?;
    client.buffer = client.node.buffer_of(&data)?;
    let (stored, moved) = counters::during(|| client.store_buffer(0, MIB))?;
    assert!(
        end(stored) == (DONE, P2P) && traffic(moved) < MIB / 2,
        "{moved:?}"
    );
    client.node.done(Op::fill(part(client.buffer, 0, MIB)))?;
    client.expect(P2P, 0, &data)
}

fn only_what_the_device_reaches_is_copied_inside_it() -> Result<()> {
    let data = random(16 * PAGE);
    namespace::write(UNREACHABLE, &data)?;
    let client = Client::new(&open(UNREACHABLE)?)?;
    let added = client.node.add_file(open(UNREACHABLE)?)?;
    let expected = match client.node.info()?.transport {
        sys::NVME_CSD_TRANSPORT_PCIE => (P2P, sys::NVME_CSD_REASON_NONE),
        _ => (HOST_MEMORY, NVME_CSD_REASON_UNREACHABLE),
    };
    assert_eq!((added.path, added.reason), expected);
    let (loaded, moved) = counters::during(|| client.load(0, data.len()))?;
    assert!(
        end(loaded) == (DONE, added.path) && traffic(moved) >= 2 * data.len(),
        "{moved:?}"
    );
    expect_same(
        UNREACHABLE,
        &client.node.read(client.buffer, data.len())?,
        &data,
    )?;

    // A device that promises and then refuses.
    arm("lie all-reachable")?;
    let misled = Client::new(&open(UNREACHABLE)?)?;
    let stored = misled.store(PAGE, &data[..2 * PAGE])?;
    assert_eq!(
        (end(stored), stored.reason),
        ((DONE, HOST_MEMORY), NVME_CSD_REASON_UNREACHABLE)
    );
    misled.expect(HOST_MEMORY, PAGE, &data[..2 * PAGE])?;
    let load = Op::load_file(part(misled.buffer, 0, PAGE), misled.file, 0);
    let outcomes = misled
        .node
        .outcomes(&[load.flag(sys::NVME_CSD_F_REQUIRE_P2P)])?;
    assert_eq!(outcomes, [sys::NVME_CSD_NOT_P2P]);

    clear()?;
    let again = misled.node.add_file(open(UNREACHABLE)?)?;
    assert_eq!((again.path, again.reason), expected);

    // An SSD's namespace has the same NSID as the first of the device's.
    namespace::write(FIRST, &data)?;
    let boot_block = namespace::read("/dev/disk/src", 1024)?;
    Client::new(&File::open("/dev/disk/src")?)?.expect(added.path, 0, &boot_block)
}
