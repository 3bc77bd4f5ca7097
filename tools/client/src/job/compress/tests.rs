// SPDX-License-Identifier: MIT OR Apache-2.0
//! Units of compression on an engine that misbehaves.

use std::fs;
use std::ops::ControlFlow;

use nvme_csd_programs::member::{Header, MAX_PAD_UNIT};
use nvme_csd_programs::{DEFLATE, Failure};

use super::{Compression, Job, PACKED};
use crate::job::destination::Content;
use crate::job::engine::{CpuEngine, Done, Engine, Fault, Faulty, Region, Step};
use crate::job::relay::Relay;
use crate::job::scratch::Scratch;
use crate::job::sink::Sink;
use crate::job::source::{CHUNK_BYTES, Round, Source};

/// Compresses three chunks, and redoes a unit in new buffers after each of its first `redos`
/// faults. Gives the fault that ended the job, if any, and what was stored.
fn compress_with(
    verify: bool,
    mut redos: u32,
    hook: impl FnMut(&mut CpuEngine, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
) -> (Option<Fault>, Vec<u8>) {
    let scratch = Scratch::new();
    let input: Vec<_> = (0..2 * CHUNK_BYTES + 5).map(|i| (i / 1000) as u8).collect();
    let job = Job {
        source: &Source::open(scratch.file("src", &input).name()).unwrap(),
        round: &Round::whole(input.len() as u64),
        sink: &Sink::Device {
            head: Default::default(),
            file: scratch.file("dst", b""),
            size: u64::MAX,
            writes: Content::Any,
        },
        pad_unit: MAX_PAD_UNIT,
        how: &Compression {
            level: 1,
            verify,
            ..Compression::default()
        },
    };
    let mut engine = Faulty(CpuEngine::default(), hook);
    let relay = Relay::new(0, 0);
    let mut turn = relay.take_turn(1).unwrap();
    let fault = loop {
        engine.allocate(&job.buffers()).unwrap();
        match job.unit(&mut engine, &mut turn) {
            Ok(ControlFlow::Continue(())) => turn = relay.take_turn(1).unwrap(),
            Ok(ControlFlow::Break(_)) => break None,
            Err(_) if redos > 0 => redos -= 1,
            Err(fault) => break Some(fault),
        }
    };
    (fault, fs::read(scratch.path("dst")).unwrap())
}

fn is_deflate(step: Step<'_>) -> bool {
    matches!(step, Step::Execute { program, .. } if program.id == DEFLATE.id)
}

#[test]
fn a_damaged_chunk_is_stored_only_without_verification() {
    let scratch = Scratch::new();
    let file = &scratch.file("damage", b"oops");
    let damage = |engine: &mut CpuEngine, step: Step<'_>, done: &mut Done| {
        if is_deflate(step) {
            let to = Region {
                buffer: PACKED,
                offset: done.result as usize - 12,
                length: 4,
            };
            let position = 0;
            engine.run(&[Step::Load { file, position, to }])?;
        }
        Ok(())
    };
    let (fault, stored) = compress_with(true, 0, damage);
    assert!(matches!(
        fault,
        Some(Fault::Program(_, Failure::Difference))
    ));
    assert!(stored.is_empty());
    let (fault, stored) = compress_with(false, 0, damage);
    assert!(fault.is_none() && stored.windows(4).any(|bytes| bytes == b"oops"));
}

#[test]
fn a_wrong_length_from_deflate_stores_nothing() {
    for (verify, length) in [(true, 4096), (false, 0), (false, u64::MAX)] {
        let (fault, stored) = compress_with(verify, 0, |_, step, done| {
            if is_deflate(step) {
                done.result = length;
            }
            Ok(())
        });
        assert!(matches!(fault, Some(Fault::Engine(_))) && stored.is_empty());
    }
}

#[test]
fn a_device_that_refuses_the_largest_unit_pads_to_half_of_it() {
    let (fault, stored) = compress_with(true, 0, |_, step, _| match step {
        Step::Execute {
            program, cparams, ..
        } if cparams[1] > 32 << 10 => Err(Fault::Program(program, Failure::InvalidField)),
        _ => Ok(()),
    });
    assert!(fault.is_none(), "{fault:?}");
    assert_eq!(Header::parse(&stored).unwrap().member_bytes, 32 << 10);
}

#[test]
fn a_unit_that_is_redone_after_any_step_gives_the_same_file() {
    let (_, expected) = compress_with(true, 0, |_, _, _| Ok(()));
    for failing in 1..=12 {
        let mut steps = 0;
        let (fault, stored) = compress_with(true, 1, |_, _, _| {
            steps += 1;
            if steps == failing {
                return Err(Fault::Engine("reset".into()));
            }
            Ok(())
        });
        assert!(
            fault.is_none() && steps > 12 && stored == expected,
            "step {failing}"
        );
    }
}
