// SPDX-License-Identifier: MIT OR Apache-2.0
//! A route counts only once it has carried data, and a transfer that is lost later is noticed.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use nvme_csd_harness::counters;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::data::{MIB, random};
use crate::support::drive::Drive;
use crate::support::faults::{Slot, arm, clear};
use crate::support::machine::Controller;
use crate::support::raw::{Node, Op, part};
use crate::support::route::{BYTES, Route};
use crate::support::undo;
use crate::support::workload::Input;
use crate::support::workload::Kind::{Compress, Copy, Decode, Decompress, Encode, Hash};

tests! {
    a_lost_transfer_is_noticed_and_made_again: [DEBUG, LENDER],
    one_lost_command_of_many_is_noticed: [STANDARD],
    a_route_that_fails_its_proof_is_not_used: [STANDARD, LENDER],
    a_proof_writes_nothing_and_blank_blocks_do_not_fool_it: [SERVER],
    a_reset_of_either_end_calls_for_a_new_proof: [STANDARD],
    an_io_error_blames_the_file_only_if_host_memory_meets_it_too: [STANDARD],
    a_dead_cmb_costs_only_the_path: [STANDARD],
    a_drive_without_compare_is_proven_by_its_first_store: [SERVER],
    jobs_are_right_where_the_iommu_drops_every_transfer: [FALSE_ROUTE],
}

const FILE: &str = "/mnt/dst/file";
const P2P: u32 = sys::NVME_CSD_REASON_NONE;
const UNPROVEN: u32 = sys::NVME_CSD_REASON_UNPROVEN;
const DROPPED: u32 = sys::NVME_CSD_REASON_DROPPED;
const IO_ERROR: u32 = sys::NVME_CSD_REASON_IO_ERROR;

fn a_lost_transfer_is_noticed_and_made_again() -> Result<()> {
    let route = Route::to(FILE)?;
    assert_eq!((route.store()?, route.load()?), (P2P, P2P));
    arm("drop --on dst")?;
    assert_eq!((route.load()?, route.load()?), (DROPPED, P2P));
    arm("drop --at command")?;
    assert_eq!((route.store()?, route.store()?), (DROPPED, P2P));

    arm("drop --on dst")?;
    let buffer = route.node.buffer_of(&vec![0; BYTES])?;
    let load = Op::load_file(part(buffer, 0, BYTES), route.added.file, 0);
    let ended = route.node.run(&[load.flag(sys::NVME_CSD_F_REQUIRE_P2P)])?[0];
    assert_eq!(ended.outcome, sys::NVME_CSD_NOT_P2P);
    assert_eq!(ended.reason, DROPPED);
    assert!(route.node.read(buffer, BYTES)? == vec![0; BYTES]);
    Ok(())
}

fn one_lost_command_of_many_is_noticed() -> Result<()> {
    let route = Route::to(FILE)?;
    let disk = fs::canonicalize("/dev/disk/dst")?;
    let queue = format!("/sys/block/{}/queue", disk.strip_prefix("/dev")?.display());
    let _small = undo::set(format!("{queue}/max_sectors_kb"), 32)?;
    for nth in 1..=BYTES / (32 << 10) {
        arm(&format!("drop --on dst --min-bytes 32768 --after {nth}"))?;
        assert_eq!(route.load()?, DROPPED, "command {nth}");
    }
    Ok(())
}

fn a_route_that_fails_its_proof_is_not_used() -> Result<()> {
    for (fault, loads) in [("read", UNPROVEN), ("write", P2P)] {
        fs::write(FILE, random(BYTES))?;
        arm(&format!("drop --at {fault} --on dst --every 1"))?;
        let node = Node::open()?;
        let writable = File::options().write(true).open(FILE)?;
        assert_eq!(node.prove_file(&writable)?.reason, UNPROVEN, "{fault}");
        assert_eq!(node.prove_file(File::open(FILE)?)?.reason, loads, "{fault}");

        let route = Route::to(FILE)?;
        assert_eq!((route.added.reason, route.store()?), (UNPROVEN, UNPROVEN));
        clear()?;
        assert_eq!(Route::to(FILE)?.store()?, P2P);
    }
    Ok(())
}

/// A drive that fetches zeros in place of the CMB's data finds them equal to blank blocks.
fn a_proof_writes_nothing_and_blank_blocks_do_not_fool_it() -> Result<()> {
    let disk = File::options()
        .read(true)
        .write(true)
        .open("/dev/disk/m0")?;
    let node = Node::open()?;
    for start in [random(BYTES), vec![0; BYTES]] {
        disk.write_all_at(&start, 0)?;
        disk.sync_all()?;
        assert_eq!(node.prove_file(&disk)?.reason, P2P);
        arm("drop --at write --on m0 --every 1")?;
        assert_eq!(node.prove_file(&disk)?.reason, UNPROVEN);
        clear()?;
        counters::drop_caches()?;
        let mut found = vec![1; BYTES];
        disk.read_exact_at(&mut found, 0)?;
        assert!(found == start);
    }
    Ok(())
}

/// Nothing but a proof can notice that a drive writes zeros.
fn a_reset_of_either_end_calls_for_a_new_proof() -> Result<()> {
    let (drive, device) = (Drive::with_serial("dst")?, Slot::of(&Controller::csd()?)?);
    let resets: [&dyn Fn() -> Result<()>; 2] = [&|| drive.reset(), &|| device.reset()];
    for reset in resets {
        let route = Route::to(FILE)?;
        assert_eq!(route.store()?, P2P);
        reset()?;
        arm("drop --at write --on dst --every 1")?;
        route.meet_reset();
        assert_eq!(route.store()?, UNPROVEN);
        clear()?;
        route.wait_for_p2p()?;
    }
    Ok(())
}

fn an_io_error_blames_the_file_only_if_host_memory_meets_it_too() -> Result<()> {
    let route = Route::to(FILE)?;
    let buffer = route.node.alloc(BYTES)?;
    for (at, op) in [
        ("read", Op::load_file as fn(_, _, _) -> _),
        ("write", Op::store_file),
    ] {
        let fault = format!("fail --at {at} --on dst --every 1 --min-bytes 65536");
        let outcome = |flags| -> Result<u32> {
            let op = op(part(buffer, 0, BYTES), route.added.file, 0).flag(flags);
            Ok(route.node.outcomes(&[op])?[0])
        };
        arm(&format!("{fault} --peer"))?;
        let reason = match at {
            "read" => route.load()?,
            _ => route.store()?,
        };
        assert_eq!(reason, IO_ERROR, "{at}");
        assert_eq!(outcome(sys::NVME_CSD_F_REQUIRE_P2P)?, sys::NVME_CSD_NOT_P2P);
        arm(&fault)?;
        for flags in [0, sys::NVME_CSD_F_REQUIRE_P2P] {
            assert_eq!(outcome(flags)?, sys::NVME_CSD_FILE_ERROR, "{at}");
        }
        clear()?;
    }
    assert_eq!(route.store()?, P2P);
    Ok(())
}

fn a_dead_cmb_costs_only_the_path() -> Result<()> {
    let (input, route) = (Input::new(700_001)?, Route::to(FILE)?);
    arm("dead-cmb")?;
    let dead = sys::NVME_CSD_REASON_CMB_DEAD;
    assert_eq!((route.load()?, route.store()?), (dead, dead));
    fs::remove_file(FILE)?;
    let report = input.run(Compress, "/mnt/dst", &[])?.expect_done()?;
    ensure!(
        report.path == "host-memory" && report.retries == 0,
        "{report:?}"
    );
    clear()?;
    let report = input.run(Compress, "/mnt/dst", &[])?.expect_done()?;
    ensure!(report.path == "p2p", "{report:?}");
    Ok(())
}

fn a_drive_without_compare_is_proven_by_its_first_store() -> Result<()> {
    const OLD: &str = "/mnt/old/file";
    let drive = Drive::with_serial("old")?;
    drive.reset()?;
    arm("drop --at write --on old --every 1")?;
    let route = Route::to(OLD)?;
    assert_eq!((route.added.reason, route.store()?), (P2P, UNPROVEN));
    clear()?;
    route.wait_for_p2p()?;

    // The test block goes where the store does, even on a file that cannot be read.
    drive.reset()?;
    let mut expected = fs::read(OLD)?;
    let (node, data) = (Node::open()?, random(8192));
    let file = node.add_file(File::options().write(true).open(OLD)?)?.file;
    let store = Op::store_file(part(node.buffer_of(&data)?, 0, 8192), file, 4096);
    assert_eq!(node.done(store)?.reason, P2P);
    expected[4096..][..8192].copy_from_slice(&data);
    assert!(fs::read(OLD)? == expected);
    Ok(())
}

fn jobs_are_right_where_the_iommu_drops_every_transfer() -> Result<()> {
    let input = Input::new(MIB + 1)?;
    for kind in [Copy, Hash, Compress, Decompress, Encode, Decode] {
        let report = input.run(kind, "/mnt/dst", &[])?.expect_done()?;
        ensure!(report.path != "p2p" && report.retries == 0, "{report:?}");
    }
    assert_eq!(Route::to(FILE)?.added.reason, UNPROVEN);
    Ok(())
}
