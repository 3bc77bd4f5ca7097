// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bare instructions, run once: the form that outside test suites take.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use nvme_csd_ebpf::{Image, Mode};

use super::ProgramProblem;
use super::program::{read, refused};
use crate::backend::{Backend, CpuBackend, Fault, Loadable, Needs, Region, Step};
use crate::io::Source;
use crate::job::{Endpoint, Error, ErrorKind, Options, Report};
use crate::pipeline::Pipeline;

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
    let source = Source::open(&src.into(), options)?;
    let (file, size) = (&source.file, source.fill(0, MAX_MEMORY_BYTES + 1)?);
    if size > MAX_MEMORY_BYTES {
        let problem = ProgramProblem::LargeMemory(MAX_MEMORY_BYTES);
        return Err(file.error(ErrorKind::Program(problem)));
    }

    let (memory, buffers) = ([Region::start_of(0, size as usize)], [size as usize]);
    let run = Step::Run(program, &memory, [0, 0], &[]);
    let chain = &[Step::Load(file, 0, memory[0]), run];
    let mut needs = Needs::new([file], &[]);
    needs.ebpf = true;
    let mut pipeline = Pipeline::open(file.name(), needs, options, None)?;
    let outcome = pipeline.run(&buffers, 1, 0, |backend, _| {
        let outcome = match backend.run(chain) {
            // A status does not say where the program stopped, nor prove that it was to blame.
            Err(Fault::Ebpf(fault)) if backend.node().is_some() => {
                let again = CpuBackend::with_buffers(&buffers).run(chain);
                let why = format!("it said that {}, and the CPU disagrees", fault.kind);
                again.and(Err(Fault::Backend(why)))
            }
            outcome => outcome,
        };
        match outcome {
            Ok(done) => Ok(ControlFlow::Break(done[1].result)),
            Err(Fault::Ebpf(fault)) => Err(Fault::File(blame(ProgramProblem::Stopped {
                fault,
                function: None,
                offset: None,
            }))),
            Err(other) => Err(other),
        }
    });
    let summary = pipeline.close();
    source.expect_unchanged()?;
    Ok((outcome?, Report::new(start, size, 0, summary)))
}
