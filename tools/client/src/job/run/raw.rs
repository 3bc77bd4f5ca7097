// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bare instructions, run once: the form that outside test suites take.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use nvme_csd_ebpf::{Image, Mode};

use super::ProgramProblem;
use super::program::{read, refused};
use crate::job::engine::{CpuEngine, Engine, Fault, Loadable, Operands, Region, Step};
use crate::job::lanes::Lanes;
use crate::job::source::Source;
use crate::job::{Endpoint, Error, ErrorKind, Options, Report};

const MAX_MEMORY_BYTES: u64 = 64 << 20;

/// Runs the instructions in the file `code` with r1 and r2 giving a writable copy of `src`, and
/// gives r0. The `mode` is that of the `cpu` path.
pub fn run_raw(
    code: impl AsRef<Path>,
    src: impl Into<Endpoint>,
    mode: Mode,
    options: &Options,
) -> Result<(u64, Report), Error> {
    let (start, code) = (Instant::now(), code.as_ref());
    let blame = |problem| ErrorKind::Program(problem).at(code);
    let image = Image::from_code(&read(code)?);
    let program = &Loadable::new(image.map_err(|why| blame(refused(why, None)))?, mode);
    let source = Source::open_any(&src.into(), options)?;
    let (file, size) = (&source.file, source.fill(0, MAX_MEMORY_BYTES + 1)?);
    if size > MAX_MEMORY_BYTES {
        let problem = ProgramProblem::LargeMemory(MAX_MEMORY_BYTES);
        return Err(file.error(ErrorKind::Program(problem)));
    }

    let (position, to) = (0, Region::start_of(0, size as usize));
    let run = Step::Run {
        program,
        operands: &[to],
        cparams: [0, 0],
        parameters: &[],
    };
    let chain = &[Step::Load { file, position, to }, run][usize::from(size == 0)..];
    let (files, buffers) = ([file], [to.length]);
    let mut lanes = Lanes::open_for(Operands::EBPF, file.name(), &files, &[], options)?;
    let outcome = lanes.run(&buffers, 1, 0, |engine, _| {
        let outcome = match engine.run(chain) {
            // A status does not say where the program stopped, nor prove that it was to blame.
            Err(Fault::Ebpf(fault)) if engine.node().is_some() => {
                let again = CpuEngine::with_buffers(&buffers).run(chain);
                let why = format!("it said that {}, and the CPU disagrees", fault.kind);
                again.and(Err(Fault::Engine(why)))
            }
            outcome => outcome,
        };
        match outcome {
            Ok(done) => Ok(ControlFlow::Break(done[chain.len() - 1].result)),
            Err(Fault::Ebpf(fault)) => Err(Fault::File(blame(ProgramProblem::Stopped {
                fault,
                function: None,
                offset: None,
            }))),
            Err(other) => Err(other),
        }
    });
    let course = lanes.close();
    source.expect_unchanged()?;
    Ok((outcome?, Report::new(start, size, 0, course)))
}
