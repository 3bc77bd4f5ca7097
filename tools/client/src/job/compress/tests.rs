// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compression on a backend that misbehaves.

use std::fs;
use std::ops::ControlFlow;

use nvme_csd_programs::member::{Header, MAX_PAD_UNIT};
use nvme_csd_programs::{DEFLATE, Failure};

use super::{Compress, Compression, PACKED};
use crate::backend::{Backend, CpuBackend, Done, Fault, Faulty, Region, Step};
use crate::io::{CHUNK_BYTES, Scratch, Sink, Source};
use crate::pipeline::{Chunk, Job, run_serially};

/// Compresses three chunks, with at most so many retries. Gives the fault that ended the job, if
/// any, and what was stored.
fn compress_with(
    verify: bool,
    retries: u32,
    hook: impl FnMut(&mut CpuBackend, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
) -> (Option<Fault>, Vec<u8>) {
    let (scratch, size) = (Scratch::new(), 2 * CHUNK_BYTES as u64 + 5);
    let input: Vec<_> = (0..size).map(|i| (i / 1000) as u8).collect();
    let source = Source::of(scratch.file("src", &input)).unwrap();
    let sink = Sink::InPlace(scratch.file("dst", b""));
    let mut how = Compression::default();
    (how.level, how.verify) = (1, verify);
    let job = Compress::new(&how, MAX_PAD_UNIT, None);
    let plan = (&*job.buffers(CHUNK_BYTES), 0, retries);
    let (outcome, _) = run_serially(&mut Faulty::new(&[], hook), plan, |backend, ticket| {
        let [start, end] = [0, 1].map(|n| size.min((ticket.index() + n) * CHUNK_BYTES as u64));
        if start == end {
            return Ok(ControlFlow::Break(0));
        }
        let chunk = Chunk::new(&source, &sink, start..end, size);
        job.process(backend, chunk, ticket)
            .map(ControlFlow::Continue)
    });
    (outcome.err(), fs::read(scratch.path("dst")).unwrap())
}

fn is_deflate(step: Step<'_>) -> bool {
    matches!(step, Step::Execute(program, ..) if program.id == DEFLATE.id)
}

#[test]
fn a_damaged_chunk_is_stored_only_without_verification() {
    let damage = |backend: &mut CpuBackend, step: Step<'_>, done: &mut Done| {
        if is_deflate(step) {
            let end = done.result as usize;
            let to = Region::start_of(PACKED, end).part(end - 12..end - 8);
            backend.run(&[Step::Put(b"oops", to)])?;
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
        assert!(matches!(fault, Some(Fault::Backend(_))) && stored.is_empty());
    }
}

#[test]
fn a_device_that_refuses_the_largest_unit_pads_to_half_of_it() {
    let (fault, stored) = compress_with(true, 0, |_, step, _| match step {
        Step::Execute(program, _, cparams) if cparams[1] > 32 << 10 => {
            Err(Fault::Program(program, Failure::InvalidField))
        }
        _ => Ok(()),
    });
    assert!(fault.is_none(), "{fault:?}");
    assert_eq!(Header::parse(&stored).unwrap().member_bytes, 32 << 10);
}

#[test]
fn a_chunk_that_is_retried_after_any_step_gives_the_same_file() {
    let (_, expected) = compress_with(true, 0, |_, _, _| Ok(()));
    for failing in 1..=12 {
        let mut steps = 0;
        let (fault, stored) = compress_with(true, 1, |_, _, _| {
            steps += 1;
            if steps == failing {
                return Err(Fault::Backend("reset".into()));
            }
            Ok(())
        });
        assert!(
            fault.is_none() && steps > 12 && stored == expected,
            "step {failing}"
        );
    }
}
