// SPDX-License-Identifier: MIT OR Apache-2.0
//! A lost connection is a reset: work resumes when the host has reconnected.

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_sys::bindings::NVME_CSD_RESET;

use crate::registry::tests;
use crate::support::csdctl::round_trip;
use crate::support::data::random;
use crate::support::faults::{Bench, arm, clear, unload_when_idle};
use crate::support::machine::{csd_nodes, load_module, wait_until};
use crate::support::raidz::Raidz;
use crate::support::raw::{Node, Op};
use crate::support::workload::Kind::{Compress, Decode, Decompress, Encode};
use crate::support::workload::{Input, SEVERAL_UNITS};

tests! {
    a_job_resumes_after_its_connection_is_cut: [TCP],
    buffers_die_with_the_connection_even_if_the_memory_lives: [TCP],
    a_device_that_is_away_when_the_module_loads_is_bound_on_its_return: [TCP],
    the_kernel_api_works_before_and_after_a_cut: [TCP],
}

fn a_job_resumes_after_its_connection_is_cut() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    for (kind, fault) in [
        (Compress, "cut --after 2"),
        (Decompress, "cut --at command --after 5"),
        (Encode, "cut --after 2"),
        (Decode, "reset --after 2"),
    ] {
        let armed = arm(fault)?;
        let job = input.run(kind, "/mnt/dst", &["--require=device"])?;
        let report = job.expect_done().context(fault)?;
        ensure!(armed.has_struck()?, "'{fault}' missed {kind:?}");
        // A cut while the job is still setting up costs no retry.
        let is_midway = !fault.contains("command");
        ensure!(report.retries > 0 || !is_midway, "{kind:?}: {report:?}");
    }
    Ok(())
}

fn buffers_die_with_the_connection_even_if_the_memory_lives() -> Result<()> {
    let (node, other) = (Node::open()?, Node::open()?);
    let buffer = node.buffer_of(b"data")?;
    arm("keep-memory")?;
    let armed = arm("cut --at command")?;
    let _ = other.alloc(4);
    armed.wait()?;
    wait_until("the device works again", || Ok(other.alloc(4).is_ok()))?;
    let outcomes = node.outcomes(&[Op::store(buffer, 0, &mut [0; 4])])?;
    assert_eq!(outcomes, [NVME_CSD_RESET]);
    Ok(())
}

fn a_device_that_is_away_when_the_module_loads_is_bound_on_its_return() -> Result<()> {
    let bench = Bench::with_timeout(500)?;
    let armed = arm("pull --at command")?;
    wait_until("the device is pulled", || {
        let _ = Node::open()?.alloc(4);
        armed.has_struck()
    })?;
    bench.slot.wait_for_node(false)?;
    let table = cmd!("csdctl", "list").text()?;
    assert!(table.contains(", connecting"), "{table}");

    unload_when_idle()?;
    load_module()?;
    assert_eq!(csd_nodes()?, [""; 0]);
    clear()?;
    bench.slot.wait_for_node(true)?;
    round_trip(&random(4097)).map(drop)
}

/// The benchmark's module fails a run in which the device left any work to software, and the
/// sample's software reads only what has the right checksum.
fn the_kernel_api_works_before_and_after_a_cut() -> Result<()> {
    let raidz = Raidz::load()?;
    let run = |what: &str| raidz.run(what);
    // A busy host can make a call time out, which leaves it to software.
    let run_on_device = |work: &str| {
        let request = format!("{work} device");
        wait_until(&request, || Ok(run(&request).is_ok()))
    };

    ["compress", "write", "read"]
        .into_iter()
        .try_for_each(run_on_device)?;
    run("read software")?;
    let armed = arm("cut --after 3")?;
    wait_until("a write is cut short", || {
        Ok(run("write device").is_err() && armed.has_struck()?)
    })?;
    run("read software")?;
    run_on_device("read")
}
