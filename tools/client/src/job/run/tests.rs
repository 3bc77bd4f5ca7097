// SPDX-License-Identifier: MIT OR Apache-2.0
//! The shipped programs on a backend that misbehaves.

use std::fs;

use nvme_csd_ebpf::{Mode, shipped};

use super::chunk::Job;
use super::merger::Merger;
use super::output::Output;
use super::view::View;
use super::{Decoded, Invocation, Runner, UserProgram};
use crate::backend::{Backend, CpuBackend, Done, Fault, Faulty, Loadable, Region, Step};
use crate::io::{Scratch, Sink, Source};
use crate::job::Options;
use crate::job::consumer::{self, Consumer, LongRecords};
use crate::pipeline::run_serially;

const CHUNK_BYTES: u64 = 8192;
const STATE: usize = 1;
const OUTPUT: usize = 2;

/// Runs a program over a few chunks, and retries a batch in new buffers after each fault. Gives the
/// output and the count of faults.
fn run_with(
    (name, arguments): (&str, &str),
    alignment: Option<usize>,
    hook: impl FnMut(&mut CpuBackend, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
) -> (Vec<u8>, u32) {
    let scratch = Scratch::new();
    let input: String = (0..5000).map(|n| format!("{n} 1\n")).collect();
    let program = &UserProgram::parse(name, shipped::find(name).unwrap().object).unwrap();
    let how = Invocation {
        arguments: arguments.split(' ').map(Into::into).collect(),
        chunk_bytes: CHUNK_BYTES as usize,
        mode: Mode::Interpreted,
        ..Invocation::default()
    };
    let parameters = &how.parameters().unwrap();
    let sink = Sink::InPlace(scratch.file("dst", b""));
    let output = Output::new(&sink, alignment);
    let mut merger = Merger::start(program, parameters, how.mode, output).unwrap();
    let source = Source::of(scratch.file("src", input.as_bytes())).unwrap();
    let view = View::of(&source);
    let stub = Loadable::new(program.chunk.clone(), how.mode);
    let runner = Runner::new(&merger, &stub, 0);
    let mut job = Job::new(&mut merger, runner, &view, &how).unwrap();
    (job.part, job.size) = (0..source.size(), source.size());
    job.batch_bytes *= if program.chunk_emits { 1 } else { 3 };
    let (backend, plan) = (&mut Faulty::new(&[], hook), (&job.buffers()[..], None, 9));
    let (end, faults) = run_serially(backend, plan, |backend, ticket| {
        job.process(backend, ticket)
    });
    end.unwrap();
    merger.finish().unwrap();
    (fs::read(scratch.path("dst")).unwrap(), faults)
}

/// Lets `harm` strike after each step that `applies` in turn. Each blow has to be noticed, and to
/// leave the output as it was.
fn survives(
    applies: fn(Step<'_>) -> bool,
    harm: fn(&mut CpuBackend, usize, &mut Done) -> Result<(), Fault>,
) {
    for (program, buffer, alignment) in [
        (("filter", "1"), OUTPUT, Some(512)),
        (("filter", "1"), OUTPUT, None),
        (("filter", "777"), OUTPUT, Some(512)),
        (("column", "1"), STATE, None),
        (("group", "2 1"), OUTPUT, Some(512)),
    ] {
        let mut steps = 0;
        let (expected, _) = run_with(program, alignment, |_, step, _| {
            steps += u32::from(applies(step));
            Ok(())
        });
        assert!(steps >= 4 && !expected.is_empty());
        for victim in 0..steps {
            let mut seen = 0;
            let outcome = run_with(program, alignment, |cpu, step, done| {
                seen += u32::from(applies(step));
                if applies(step) && seen == victim + 1 {
                    return harm(cpu, buffer, done);
                }
                Ok(())
            });
            assert!(outcome == (expected.clone(), 1), "{program:?}, {victim}");
        }
    }
}

/// A fault strikes after each step in turn, and the retry cuts the content elsewhere.
#[test]
fn decoded_input_may_fail_after_any_step() {
    let input: String = (0..5000).map(|n| format!("{n} 1\n")).collect();
    for (name, argument) in [("filter", "1"), ("column", "1")] {
        let expected = run_with((name, argument), None, |_, _, _| Ok(())).0;
        let program = &UserProgram::parse(name, shipped::find(name).unwrap().object).unwrap();
        let how = Invocation {
            arguments: vec![argument.into()],
            chunk_bytes: CHUNK_BYTES as usize,
            ..Invocation::default()
        };
        let (parameters, options) = (&how.parameters().unwrap(), &Options::default());
        let stub = Loadable::new(program.chunk.clone(), Mode::Interpreted);
        for victim in 1.. {
            let (scratch, long_records) = (Scratch::new(), LongRecords::new(options));
            let sink = Sink::InPlace(scratch.file("dst", b""));
            let output = Output::new(&sink, Some(512));
            let mut merger = Merger::start(program, parameters, Mode::Interpreted, output).unwrap();
            let (runner, source) = (Runner::new(&merger, &stub, 0), scratch.file("src", b""));
            let job = Decoded::new(&mut merger, runner, (&source, &long_records), &how);
            let mut steps = 0;
            let buffers = [vec![0, 20_000], job.buffers(20_000)].concat();
            let backend = &mut Faulty::new(&buffers, |_, _, _| {
                steps += 1;
                (steps != victim)
                    .then_some(())
                    .ok_or(Fault::Backend("reset".into()))
            });
            let (mut start, mut has_failed) = (0, false);
            while start < input.len() {
                let length = (input.len() - start).min(if has_failed { 7001 } else { 20_000 });
                let bytes = Region::start_of(consumer::PLAIN, length);
                let put = backend.run(&[Step::Put(&input.as_bytes()[start..][..length], bytes)]);
                match put
                    .and_then(|_| consumer::give(&job, backend, (bytes, start as u64), || Ok(())))
                {
                    Ok(()) => start += length,
                    Err(_) => assert!(!std::mem::replace(&mut has_failed, true)),
                }
            }
            assert_eq!(job.finish().unwrap(), input.len() as u64);
            merger.finish().unwrap();
            assert!(
                fs::read(scratch.path("dst")).unwrap() == expected,
                "{name}, {victim}"
            );
            if !has_failed {
                assert!(victim > 10);
                break;
            }
        }
    }
}

fn runs_a_chunk(step: Step<'_>) -> bool {
    matches!(step, Step::Run(.., parameters) if !parameters.is_empty())
}

#[test]
fn a_backend_may_fail_after_any_step() {
    survives(|_| true, |_, _, _| Err(Fault::Backend("reset".into())));
}

#[test]
fn a_wrong_checksum_or_length_is_noticed() {
    survives(runs_a_chunk, |_, _, done| {
        done.result ^= 1;
        Ok(())
    });
    survives(runs_a_chunk, |_, _, done| {
        done.result ^= 1 << 62;
        Ok(())
    });
}

#[test]
fn a_flipped_bit_in_a_state_or_an_output_is_noticed() {
    let has_made_something = |step: Step<'_>| match step {
        // Of the chunks, only the last has no line with 777.
        Step::Run(_, _, cparams, _) => cparams[0] < 4 * CHUNK_BYTES,
        _ => false,
    };
    survives(has_made_something, |cpu, buffer, _| {
        let region = Region::start_of(buffer, 1);
        let bytes = &[cpu.run(&[Step::Fetch(region)])?[0].data[0] ^ 2];
        cpu.run(&[Step::Put(bytes, region)]).map(drop)
    });
}
