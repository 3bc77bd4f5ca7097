// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job whose device fails redoes the work, and ends with the right bytes and a note.

use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nvme_csd_sys::bindings::NVME_CSD_RESET;

use crate::registry::tests;
use crate::support::csdctl::{best_path, require_best};
use crate::support::faults::{Bench, arm, clear};
use crate::support::machine::wait_until;
use crate::support::raw::{Node, Op};
use crate::support::workload::Kind::{Compress, Decode, Decompress, Encode, Hash};
use crate::support::workload::{Input, Kind, SEVERAL_UNITS};

tests! {
    a_wrong_answer_or_a_reset_is_redone_on_the_device: [DEBUG],
    a_flipped_bit_in_any_run_is_caught: [STANDARD],
    a_stalled_command_is_redone_after_the_reset: [STANDARD, DEBUG],
    a_job_outlives_nvme_reset: [STANDARD, DEBUG],
    a_job_returns_to_a_device_that_was_pulled_removed_or_detached: [STANDARD, DEBUG],
    a_device_that_keeps_failing_is_left_unless_it_is_required: [STANDARD],
    a_device_that_stays_away_leaves_the_job_to_the_cpu: [STANDARD],
    another_device_takes_over: [QEMU_SSD],
    a_reset_after_any_command_gives_no_result_from_lost_memory: [STANDARD],
    a_reset_that_ends_while_an_ssd_has_the_data_is_noticed: [STANDARD],
    buffers_die_in_a_reset_that_spares_the_memory: [STANDARD, DEBUG],
    a_job_waits_for_full_memory_and_then_takes_the_cpu: [STANDARD],
}

const KINDS: [Kind; 4] = [Compress, Decompress, Encode, Decode];
const OUT: &str = "/mnt/dst";
const SMALL: usize = 300_001;
/// A busy host may well exceed it. That costs a job one more retry, and nothing else.
const SHORT_TIMEOUT_MS: u32 = 500;

/// Runs a job that has to stay peer-to-peer, and calls `meanwhile` once `fault` has struck.
fn redone(
    input: &Input,
    kind: Kind,
    fault: &str,
    meanwhile: impl Fn() -> Result<()>,
) -> Result<()> {
    let check = || {
        let armed = arm(fault)?;
        let job = input.start(kind, OUT, &[require_best()])?;
        armed.wait()?;
        meanwhile()?;
        let report = job.wait()?.expect_done()?;
        ensure!(
            report.path == best_path() && report.retries > 0,
            "{report:?}"
        );
        Ok(())
    };
    check().with_context(|| format!("{kind:?} with '{fault}'"))
}

fn a_wrong_answer_or_a_reset_is_redone_on_the_device() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    for fault in ["corrupt --after 2", "fail --after 2", "reset --after 2"] {
        for kind in KINDS {
            redone(&input, kind, fault, || Ok(()))?;
        }
    }
    for kind in [Compress, Decompress] {
        redone(&input, kind, "overlong", || Ok(()))?;
    }
    Ok(())
}

fn a_flipped_bit_in_any_run_is_caught() -> Result<()> {
    let input = Input::new(SMALL)?;
    for (kind, runs) in [
        (Compress, 2),
        (Decompress, 3),
        (Encode, 4),
        (Decode, 3),
        (Hash, 2),
    ] {
        for run in 1..=runs {
            let fault = format!("corrupt --after {run}");
            if (kind, run) == (Encode, 3) {
                // The fourth run writes the same checksums again, over the flipped bit.
                arm(&fault)?;
                input.run(kind, OUT, &[])?.expect_done()?;
            } else {
                redone(&input, kind, &fault, || Ok(()))?;
            }
        }
        let beyond = arm(&format!("corrupt --after {}", runs + 1))?;
        input.run(kind, OUT, &[])?.expect_done()?;
        ensure!(!beyond.has_struck()?, "{kind:?} has more runs than that");
    }
    Ok(())
}

fn a_stalled_command_is_redone_after_the_reset() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    let _bench = Bench::with_timeout(SHORT_TIMEOUT_MS)?;
    let stall = |kind| redone(&input, kind, "stall --after 2", || Ok(()));
    KINDS.into_iter().try_for_each(stall)
}

fn a_job_outlives_nvme_reset() -> Result<()> {
    let (input, bench) = (Input::new(SEVERAL_UNITS)?, Bench::new()?);
    for kind in KINDS {
        redone(&input, kind, "hold --after 2", || bench.slot.reset())?;
        clear()?;
    }
    Ok(())
}

fn a_job_returns_to_a_device_that_was_pulled_removed_or_detached() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    let bench = Bench::with_timeout(SHORT_TIMEOUT_MS)?;
    let slot = &bench.slot;
    for kind in KINDS {
        redone(&input, kind, "pull --after 2", || {
            slot.wait_for_node(false)?;
            slot.replug()
        })?;
        redone(&input, kind, "detach --after 2", || {
            slot.wait_for_node(false)?;
            clear()
        })?;
        // An SSD holds the job up, so that no time-out gets in ahead of the removal.
        redone(
            &input,
            kind,
            "hold --at write --on dst --min-bytes 65536",
            || {
                thread::scope(|scope| {
                    let removal = scope.spawn(|| slot.remove());
                    slot.wait_for_node(false).and(clear())?;
                    removal.join().expect("it does not panic")
                })?;
                slot.rescan()
            },
        )?;
    }
    Ok(())
}

fn a_device_that_keeps_failing_is_left_unless_it_is_required() -> Result<()> {
    let input = Input::new(SMALL)?;
    for fault in ["corrupt --every 1", "fail --every 1"] {
        arm(fault)?;
        for kind in KINDS {
            let report = input.run(kind, OUT, &[])?.expect_done()?;
            ensure!(report.path == "cpu" && report.retries == 8, "{report:?}");
            let required = input.run(kind, OUT, &["--require=device"])?;
            required.expect_failed("only cpu: /dev/nvme-csd")?;
        }
    }
    Ok(())
}

fn a_device_that_stays_away_leaves_the_job_to_the_cpu() -> Result<()> {
    let input = Input::new(SEVERAL_UNITS)?;
    let _bench = Bench::with_timeout(SHORT_TIMEOUT_MS)?;
    arm("pull --after 2")?;
    let report = input.run(Compress, OUT, &[])?.expect_done()?;
    ensure!(report.path == "cpu" && report.retries > 0, "{report:?}");
    Ok(())
}

fn another_device_takes_over() -> Result<()> {
    let (input, bench) = (Input::new(SMALL)?, Bench::new()?);
    // Whichever has the lower number gets the job, so both are tried.
    for kind in KINDS {
        let mut retries = 0;
        for serial in ["CSD0", "CSD1"] {
            arm(&format!("corrupt --every 1 --on {serial}"))?;
            let job = input.run(kind, OUT, &[require_best()])?;
            retries += job.expect_done()?.retries;
        }
        assert_eq!(retries, 8, "{kind:?}");
    }
    clear()?;
    redone(&input, Compress, "detach", || Ok(()))?;
    clear()?;
    bench.slot.wait_for_node(true)
}

fn a_reset_after_any_command_gives_no_result_from_lost_memory() -> Result<()> {
    let input = Input::new(SMALL)?;
    for kind in [Compress, Decompress] {
        for command in 1.. {
            let armed = arm(&format!("reset --at command --after {command}"))?;
            let done = input.run(kind, OUT, &[require_best()])?.expect_done();
            done.with_context(|| format!("with a reset after command {command}"))?;
            if !armed.has_struck()? {
                ensure!(command > 8, "{kind:?} has only {command} commands");
                break;
            }
        }
    }
    Ok(())
}

/// No command of the module is in flight, so none is cancelled: the next simply succeeds.
fn a_reset_that_ends_while_an_ssd_has_the_data_is_noticed() -> Result<()> {
    let (input, bench) = (Input::new(SMALL)?, Bench::new()?);
    for spare_memory in [false, true] {
        for transfer in ["read --on src", "write --on dst"] {
            for kind in KINDS {
                if spare_memory {
                    arm("keep-memory")?;
                }
                let fault = format!("hold --at {transfer} --min-bytes 40000");
                redone(&input, kind, &fault, || bench.slot.reset().and(clear()))?;
            }
        }
    }
    Ok(())
}

fn buffers_die_in_a_reset_that_spares_the_memory() -> Result<()> {
    let (node, bench) = (Node::open()?, Bench::new()?);
    let buffer = node.buffer_of(b"data")?;
    arm("keep-memory")?;
    bench.slot.reset()?;
    let outcomes = node.outcomes(&[Op::store(buffer, 0, &mut [0; 4])])?;
    assert_eq!(outcomes, [NVME_CSD_RESET]);
    assert_eq!(node.read(node.buffer_of(b"anew")?, 4)?, b"anew");
    Ok(())
}

fn a_job_waits_for_full_memory_and_then_takes_the_cpu() -> Result<()> {
    let input = Input::new(SMALL)?;
    let mut hogs = Vec::new();
    wait_until("the memory is full", || {
        let node = Node::open()?;
        let info = node.info()?;
        let _ = node.alloc(info.memory_free.min(info.max_memory_bytes) as usize);
        hogs.push(node);
        Ok(info.memory_free == 0)
    })?;
    let report = input.run(Compress, OUT, &[])?.expect_done()?;
    let reason = report.reason.unwrap_or_default();
    ensure!(
        report.path == "cpu" && reason.contains("stayed full"),
        "{reason}"
    );

    let job = input.start(Compress, OUT, &[require_best()])?;
    wait_until("the job is in the line", || {
        Ok(fs::read_to_string("/proc/locks")?.contains("OFDLCK"))
    })?;
    drop(hogs);
    job.wait()?.expect_done().map(drop)
}
