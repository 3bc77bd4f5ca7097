// SPDX-License-Identifier: MIT OR Apache-2.0
//! Holding a device's programs to their contracts.

use nvme_csd_programs::{Failure, Program};

use super::cases::Case;
use super::sample::{compare, noise};
use super::{Miss, Outcome};
use crate::backend::{Backend, Fault, Region, Step};
use crate::device::Status;
use crate::report::Reason;

/// The bytes after each range's exact length, which a program may neither use nor change.
const GUARD_BYTES: usize = 16;
const BEYOND: &str = "more ranges or local memory than the device allows";

/// Runs those of `cases` that are for `program`, up to the first that fails.
pub(super) fn check(backend: &mut dyn Backend, program: &Program, cases: &[Case]) -> Outcome {
    let most_ranges = backend
        .info()
        .map_or(usize::MAX, |it| it.max_operands as usize);
    let (mut passed, mut left_out) = (0, 0);
    for case in cases.iter().filter(|case| case.program.id == program.id) {
        let buffers = Vec::from_iter(case.ranges.iter().map(|range| guarded(range)));
        match backend.allocate(&Vec::from_iter(buffers.iter().map(Vec::len))) {
            Ok(()) if buffers.len() <= most_ranges => {
                run(backend, case, &buffers).map_err(|why| format!("{}: {why}", case.what))?;
                passed += 1;
            }
            // Without the first case, only misuse might be left.
            Ok(()) | Err(Reason::MemoryTooSmall { .. }) if passed == 0 => {
                return Err(Miss::Skipped(format!("its runs need {BEYOND}")));
            }
            Ok(()) | Err(Reason::MemoryTooSmall { .. }) => left_out += 1,
            Err(reason) => return Err(reason.into()),
        }
    }
    Ok(match left_out {
        0 => format!("{passed} runs"),
        _ => format!("{passed} runs; {left_out} more need {BEYOND}"),
    })
}

fn guarded(range: &[u8]) -> Vec<u8> {
    let guard_bytes = range.len().next_multiple_of(4) + GUARD_BYTES - range.len();
    [range, &noise(99, guard_bytes)].concat()
}

fn run(backend: &mut dyn Backend, case: &Case, buffers: &[Vec<u8>]) -> Result<(), String> {
    let regions = |all: &[Vec<u8>]| {
        let lengths = all.iter().map(Vec::len).enumerate();
        Vec::from_iter(lengths.map(|(buffer, length)| Region::start_of(buffer, length)))
    };
    let (whole, operands) = (regions(buffers), regions(&case.ranges));
    let puts = buffers.iter().zip(&whole);
    let puts = Vec::from_iter(puts.map(|(bytes, &to)| Step::Put(bytes, to)));
    let run = Step::ExecuteWith(case.program, &operands, case.cparams, &case.parameters);
    let mut chain = vec![run];
    chain.extend(whole.iter().map(|&from| Step::Fetch(from)));

    let (expected, mut reference) = case.on_the_cpu();
    // In one chain, the module would run the puts and the program as a sequence.
    let (got, found) = match backend.run(&puts).and_then(|_| backend.run(&chain)) {
        Ok(mut done) => {
            let fetched = done.split_off(1).into_iter();
            let found = Vec::from_iter(fetched.map(|it| it.data));
            (Ok(done[0].result), found)
        }
        Err(Fault::Program(_, failure)) => (Err(failure), Vec::new()),
        Err(fault) => {
            return Err(format!(
                "expected {}, got: {}",
                show(expected),
                fault.describe()
            ));
        }
    };
    let is_free_to_differ = case.check.is_some() && expected.is_ok() && got.is_ok();
    if got != expected && !is_free_to_differ {
        return Err(format!("expected {}, got {}", show(expected), show(got)));
    }
    let Ok(result) = got else {
        return Ok(());
    };

    let output = case.call(&mut reference, |call| case.program.output(&call, result));
    for (index, (reference, found)) in reference.iter().zip(&found).enumerate() {
        let (range, exact) = (format!("range {}", index + 1), reference.len());
        let defined = match output.filter(|output| output.range == index) {
            _ if index == 1 && case.check.is_some() => case.header_bytes(),
            Some(output) => output.bytes,
            None => exact,
        };
        compare(&range, &reference[..defined], &found[..defined])?;
        let guard = format!("what follows the exact length of {range}");
        compare(&guard, &buffers[index][exact..], &found[exact..])?;
    }
    match case.check {
        Some(check) => decode(case, check, &found[1][..case.ranges[1].len()], result),
        None => Ok(()),
    }
}

/// Has the CPU decode what a compressor wrote, and compare that and its framing.
fn decode(
    case: &Case,
    (program, cparams): (&'static Program, [u64; 2]),
    output: &[u8],
    result: u64,
) -> Result<(), String> {
    let Some(packed) = output.get(..result as usize) else {
        let room = output.len();
        return Err(format!("expected a result of at most {room}, got {result}"));
    };
    let check = Case {
        program,
        cparams,
        ranges: vec![case.ranges[0].clone(), packed.to_vec()],
        ..case.clone()
    };
    match check.on_the_cpu().0 {
        Ok(length) if length == result => Ok(()),
        Ok(length) => Err(format!(
            "expected the result {length}, where the output ends, got {result}"
        )),
        Err(_) => Err(format!(
            "expected output that {} accepts on the CPU, got {result} bytes that do not decode to \
             the input or are framed wrongly",
            program.name
        )),
    }
}

fn show(outcome: Result<u64, Failure>) -> String {
    match outcome {
        Ok(result) => format!("the result {result:#x}"),
        Err(Failure::InvalidField) => Status(Failure::InvalidField.status()).to_string(),
        Err(failure) => format!("\"{failure}\" (status {:#05x})", failure.status()),
    }
}

/// Downloads a program that adds its parameters, its range's exact length and its first 8 bytes.
#[cfg(feature = "ebpf")]
pub(super) fn ebpf(backend: &mut dyn Backend) -> Outcome {
    use nvme_csd_ebpf::{Image, Instruction, Mode};

    use crate::backend::{Loadable, Needs};

    let needs = Needs {
        ebpf: true,
        ..Needs::default()
    };
    if crate::backend::attach(backend, &needs).is_err() {
        return Err(Miss::Absent("it takes no eBPF programs".into()));
    }
    let code = [
        Instruction::new(0x79, 0, 1, 0, 0), // r0 = *(u64 *)r1
        Instruction::new(0x0f, 0, 2, 0, 0), // r0 += r2
        Instruction::new(0x0f, 0, 3, 0, 0), // r0 += r3
        Instruction::new(0x0f, 0, 4, 0, 0), // r0 += r4
        Instruction::new(0x95, 0, 0, 0, 0), // exit
    ];
    let image = Image::from_code(code.map(Instruction::to_bytes).as_flattened());
    let program = Loadable::new(image.map_err(|why| why.to_string())?, Mode::Interpreted);
    backend.allocate(&[12])?;
    let (bytes, cparams) = ((1_u64 << 60).to_le_bytes(), [1 << 40, 1 << 20]);
    let chain = [
        Step::Put(&bytes, Region::start_of(0, 8)),
        Step::Run(&program, &[Region::start_of(0, 9)], cparams, &[]),
    ];
    let got = backend.run(&chain).map_err(Fault::describe)?[1].result;
    match (1 << 60) + (1 << 40) + (1 << 20) + 9 {
        expected if got == expected => Ok("downloaded and ran a program".into()),
        expected => Err(format!("expected the result {expected:#x}, got {got:#x}").into()),
    }
}

#[cfg(test)]
mod tests {
    use nvme_csd_programs::{Failure, PROGRAMS};

    use super::super::{Miss, cases};
    use super::check;
    use crate::backend::{Backend, CpuBackend, Done, Fault, Faulty, Region, Step};

    /// The programs that fail when `defect` follows each run that succeeds.
    fn failures(
        defect: impl Fn(&mut CpuBackend, &[Region], &mut Done) -> Result<(), Fault> + Send,
    ) -> Vec<&'static str> {
        let mut backend = Faulty::new(&[], move |cpu, step, done| match step {
            Step::ExecuteWith(_, operands, ..) => defect(cpu, operands, done),
            _ => Ok(()),
        });
        let cases = cases::all();
        let failed = PROGRAMS
            .iter()
            .filter(|program| match check(&mut backend, program, &cases) {
                Ok(_) => false,
                Err(Miss::Fail(why)) => why.contains("expected") && why.contains("got"),
                Err(_) => panic!("{} was not run", program.name),
            });
        failed.map(|program| program.name).collect()
    }

    fn flip(cpu: &mut CpuBackend, byte: Region) -> Result<(), Fault> {
        let flipped = [cpu.run(&[Step::Fetch(byte)])?[0].data[0] ^ 0x10];
        cpu.run(&[Step::Put(&flipped, byte)]).map(drop)
    }

    #[test]
    fn every_program_has_cases_that_succeed_and_cases_that_are_refused() {
        let cases = cases::all();
        for program in PROGRAMS {
            let own = cases.iter().filter(|case| case.program.id == program.id);
            let outcomes = Vec::from_iter(own.map(|case| case.on_the_cpu().0));
            let [Ok(_), .., reserved_bit, no_range] = outcomes[..] else {
                panic!("{}: {outcomes:?}", program.name);
            };
            assert_eq!([reserved_bit, no_range], [Err(Failure::InvalidField); 2]);
        }
        for case in cases.iter().filter(|case| case.check.is_some()) {
            assert!(case.on_the_cpu().0.is_ok(), "{}", case.what);
        }
    }

    #[test]
    fn each_defect_fails_every_program_and_none_fails_none() {
        assert_eq!(failures(|_, _, _| Ok(())), [""; 0]);
        let all = Vec::from_iter(PROGRAMS.iter().map(|program| program.name));
        let wrong_result = failures(|_, _, done| {
            done.result += 1;
            Ok(())
        });
        assert_eq!(wrong_result, all);
        let last = |operands: &[Region]| operands[operands.len() - 1];
        let wrong_byte = failures(|cpu, operands, _| flip(cpu, last(operands).part(0..1)));
        assert_eq!(wrong_byte, all);
        let overrun = failures(|cpu, operands, _| {
            let end = last(operands).length;
            flip(cpu, last(operands).part(end..end + 1))
        });
        assert_eq!(overrun, all);
        let error = failures(|_, _, _| Err(Fault::Backend("Internal Error".into())));
        assert_eq!(error, all);
    }
}
