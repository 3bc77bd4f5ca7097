// SPDX-License-Identifier: MIT OR Apache-2.0
//! Units of the shipped programs on an engine that misbehaves.

use std::fs;
use std::ops::ControlFlow;
use std::sync::Mutex;

use nvme_csd_ebpf::{Mode, shipped};

use super::ledger::Ledger;
use super::output::Output;
use super::unit::{Job, OUTPUT, Pass, STATE};
use super::window::Room;
use super::{Invocation, UserProgram};
use crate::job::destination::Content;
use crate::job::engine::{CpuEngine, Done, Engine, Fault, Faulty, Loadable, Region, Step};
use crate::job::progress::Meter;
use crate::job::relay::Relay;
use crate::job::scratch::Scratch;
use crate::job::sink::Sink;

const CHUNK_BYTES: u64 = 8192;

/// Runs a program over a few chunks, and redoes a unit in new buffers after each fault. Gives the
/// output and the count of faults.
fn run_with(
    (name, argument): (&str, &str),
    alignment: Option<usize>,
    hook: impl FnMut(&mut CpuEngine, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
) -> (Vec<u8>, u32) {
    let scratch = Scratch::new();
    let input: String = (0..5000).map(|n| format!("{n} 1\n")).collect();
    let program = &UserProgram::parse(name, shipped::find(name).unwrap().object).unwrap();
    let how = Invocation {
        arguments: vec![argument.into()],
        ..Invocation::default()
    };
    let parameters = &how.parameters().unwrap();
    let sink = Sink::Device {
        head: Mutex::default(),
        file: scratch.file("dst", b""),
        size: u64::MAX,
        writes: Content::Any,
    };
    let ledger = Ledger::start(program, parameters, Output::new(&sink, alignment)).unwrap();
    let job = Job {
        program,
        stub: Loadable::new(program.chunk.clone(), Mode::Interpreted),
        parameters,
        file: &scratch.file("src", input.as_bytes()),
        meter: &Meter::default(),
        chunk_bytes: CHUNK_BYTES,
        store_unit: ledger.output.store_unit(),
        initial_state: ledger.state.clone(),
        ledger: Mutex::new(ledger),
    };
    let pass = Pass {
        job: &job,
        part: 0..input.len() as u64,
        size: input.len() as u64,
        unit_bytes: CHUNK_BYTES * if program.chunk_emits { 1 } else { 3 },
        room: Room::first(program.records, CHUNK_BYTES),
    };
    let (mut engine, mut faults) = (Faulty(CpuEngine::default(), hook), 0);
    let relay = Relay::new(None, 0);
    let mut turn = relay.take_turn(1).unwrap();
    loop {
        engine.allocate(&pass.buffers()).unwrap();
        match pass.unit(&mut engine, &mut turn) {
            Ok(ControlFlow::Continue(())) => turn = relay.take_turn(1).unwrap(),
            Ok(ControlFlow::Break(_)) => break,
            Err(fault) => {
                assert!(matches!(fault, Fault::Engine(_)) && faults < 9, "{fault:?}");
                faults += 1;
            }
        }
    }
    job.ledger.into_inner().unwrap().finish().unwrap();
    (fs::read(scratch.path("dst")).unwrap(), faults)
}

/// Lets `harm` strike after each step that `applies` in turn. Each blow has to be noticed, and to
/// leave the output as it was.
fn survives(
    applies: fn(Step<'_>) -> bool,
    harm: fn(&mut CpuEngine, usize, &mut Done) -> Result<(), Fault>,
) {
    for (program, buffer, alignment) in [
        (("filter", "1"), OUTPUT, Some(512)),
        (("filter", "1"), OUTPUT, None),
        (("filter", "777"), OUTPUT, Some(512)),
        (("column", "1"), STATE, None),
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

fn runs_a_chunk(step: Step<'_>) -> bool {
    matches!(step, Step::Run { parameters, .. } if !parameters.is_empty())
}

#[test]
fn an_engine_may_fail_after_any_step() {
    survives(|_| true, |_, _, _| Err(Fault::Engine("reset".into())));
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
        Step::Run { cparams, .. } => cparams[0] < 4 * CHUNK_BYTES,
        _ => false,
    };
    survives(has_made_something, |cpu, buffer, _| {
        let region = Region::start_of(buffer, 1);
        let bytes = &[cpu.run(&[Step::Fetch { from: region }])?[0].data[0] ^ 2];
        cpu.run(&[Step::Put { bytes, to: region }]).map(drop)
    });
}
