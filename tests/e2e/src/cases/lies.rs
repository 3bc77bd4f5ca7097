// SPDX-License-Identifier: MIT OR Apache-2.0
//! The module refuses a device that says what cannot be true, and stays up.

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_programs::CRC32;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::csdctl::require_best;
use crate::support::faults::{Bench, arm, clear, unload_when_idle};
use crate::support::machine::{csd_nodes, load_module};
use crate::support::raw::{Node, Op, part};
use crate::support::workload::Input;
use crate::support::workload::Kind::Compress;

tests! {
    a_device_that_lies_about_itself_is_refused: [DEBUG],
    a_lie_after_a_reset_fails_only_the_calls_that_meet_it: [DEBUG],
    a_result_longer_than_the_buffer_stores_nothing: [DEBUG],
}

fn a_device_that_lies_about_itself_is_refused() -> Result<()> {
    let input = Input::new(300_001)?;
    for (lie, complaint) in [
        ("huge-unit", Some("refused: the range unit")),
        ("no-memory", Some("refused: the memory size")),
        ("huge-memory", Some("refused: the memory size")),
        ("more-memory", Some("refused: the memory is smaller")),
        ("huge-programs", Some("refused: the Program List")),
        ("more-programs", Some("cannot bind")),
        ("no-programs", None),
    ] {
        unload_when_idle()?;
        cmd!("dmesg", "--clear").succeed()?;
        let armed = arm(&format!("lie {lie}"))?;
        load_module()?;
        let log = cmd!("dmesg").text()?;
        ensure!(armed.has_struck()?, "{lie} was not told");
        ensure!(
            log.contains(complaint.unwrap_or("0 programs")),
            "{lie}: {log}"
        );
        assert_eq!(csd_nodes()?.is_empty(), complaint.is_some(), "{lie}");
        let job = input.run(Compress, "/mnt/dst", &[])?;
        assert_eq!(job.expect_done().context(lie)?.path, "cpu", "{lie}");
    }
    clear()?;
    unload_when_idle()?;
    load_module()?;
    let job = input.run(Compress, "/mnt/dst", &[require_best()])?;
    job.expect_done().map(drop)
}

fn a_lie_after_a_reset_fails_only_the_calls_that_meet_it() -> Result<()> {
    let (node, bench) = (Node::open()?, Bench::new()?);
    let armed = arm("lie huge-programs")?;
    bench.slot.reset()?;
    assert!(node.alloc(4).is_err() && armed.has_struck()?);
    clear()?;
    assert_eq!(node.read(node.buffer_of(b"data")?, 4)?, b"data");
    Ok(())
}

fn a_result_longer_than_the_buffer_stores_nothing() -> Result<()> {
    let node = Node::open()?;
    // The CRC of these bytes is 0, so only the lie makes it too long.
    let buffer = node.buffer_of(&[0x9d, 0x0a, 0xd9, 0x6d])?;
    let mut landing = [7; 4];
    let mut store = || {
        node.outcomes(&[
            Op::execute(CRC32.id, 0, &[part(buffer, 0, 4)]).link(),
            Op::store(buffer, 0, &mut landing).flag(sys::NVME_CSD_F_LENGTH_FROM_RESULT),
        ])
    };
    assert_eq!(store()?, [sys::NVME_CSD_DONE; 2]);
    arm("overlong")?;
    assert_eq!(store()?, [sys::NVME_CSD_DONE, sys::NVME_CSD_TOO_LONG]);
    assert_eq!(landing, [7; 4]);
    Ok(())
}
