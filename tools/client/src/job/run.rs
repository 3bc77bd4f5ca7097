// SPDX-License-Identifier: MIT OR Apache-2.0
//! Streaming files through a user's eBPF program, as `Documentation/ebpf.md` describes.
//!
//! A device runs only `csd_chunk`, inside a `stub` that finds the whole records of a `window`. The
//! other functions see no more than the state, the map and the start of each file, so the `merger`
//! runs them on the host. Each file has a pipeline of its own, and its bytes come through a `view`.

mod chunk;
mod hook;
mod map;
mod merger;
mod output;
mod program;
mod raw;
mod stub;
#[cfg(test)]
mod tests;
mod view;
mod window;

use std::ffi::OsString;
use std::ops::{Range, RangeInclusive};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use chunk::Job;
use merger::Merger;
use nvme_csd_ebpf::Mode;
use nvme_csd_programs::CRC32C;
use output::Output;
pub use program::UserProgram;
pub use raw::run_raw;
use view::View;

use super::pair::Pair;
use super::{Endpoint, Error, ErrorKind, Options, Report};
use crate::backend::{Loadable, Needs};
pub use crate::error::program::ProgramProblem;
use crate::error::program::{CHUNK_SIZES, MAX_PARAMETER_BYTES};
use crate::io::{CHUNK_BYTES, Content, Destination, Sink, Source};
use crate::pipeline::{Pipeline, Pool};
use crate::report::Summary;

/// The buffers, in the order of the program's ranges.
const INPUT: usize = 0;
const STATE: usize = 1;
const OUTPUT: usize = 2;

/// The driver limits what an open node may have on its way to or from host memory.
const TRANSFER_BYTES: usize = 4 << 20;

/// How to run a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Invocation {
    /// What `csd_argument` gives the program.
    pub arguments: Vec<OsString>,
    /// How much of the source one run gets, apart from the end of its last record. It is a power of
    /// two within [`Self::CHUNK_BYTES`]. A device with little local memory gets less.
    pub chunk_bytes: usize,
    /// Read a reflink of the source, where one can be made. This is the default.
    pub snapshot: bool,
    /// How the `cpu` path runs the program.
    pub mode: Mode,
}

/// A finished [`run`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What every job says.
    pub report: Report,
    /// The program's output, if it was given no destination.
    pub output: Vec<u8>,
    /// Whether the program saw a snapshot, so that the source was free to change meanwhile. With
    /// several sources, whether it saw one of each.
    pub snapshot: bool,
    /// What the program gave to `csd_warn`.
    pub warnings: Vec<String>,
}

impl Invocation {
    /// The least and the most of [`Self::chunk_bytes`].
    pub const CHUNK_BYTES: RangeInclusive<usize> = CHUNK_SIZES;

    /// The count of the arguments, the offset and length of each, and then each with a NUL.
    fn parameters(&self) -> Result<Vec<u8>, ProgramProblem> {
        let table_bytes = 4 + 8 * self.arguments.len();
        let (mut table, mut strings) = (vec![self.arguments.len()], Vec::new());
        for argument in &self.arguments {
            table.extend([table_bytes + strings.len(), argument.len()]);
            strings.extend(argument.as_bytes().iter().chain([&0]));
        }
        let length = (table_bytes + strings.len()).next_multiple_of(4);
        if length > MAX_PARAMETER_BYTES {
            return Err(ProgramProblem::Arguments(length));
        }
        let table = table.iter().flat_map(|&word| (word as u32).to_le_bytes());
        let mut parameters: Vec<_> = table.chain(strings).collect();
        parameters.resize(length, 0);
        Ok(parameters)
    }
}

impl Default for Invocation {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            chunk_bytes: CHUNK_BYTES,
            snapshot: true,
            mode: Mode::default(),
        }
    }
}

/// Runs `program` over `src`. Its output goes to `dst`, or else into [`Outcome::output`].
///
/// Output that goes to standard output or to memory does not make the path a lesser one.
pub fn run(
    program: &UserProgram,
    src: impl Into<Endpoint>,
    dst: Option<Endpoint>,
    how: &Invocation,
    options: &Options,
) -> Result<Outcome, Error> {
    run_all(program, &[src.into()], dst, how, options)
}

/// [`run`] over several sources, as one input in their order. A record ends where its source does.
///
/// Each is opened when its turn comes, and the job fails at the first that cannot be read.
pub fn run_all(
    program: &UserProgram,
    sources: &[Endpoint],
    dst: Option<Endpoint>,
    how: &Invocation,
    options: &Options,
) -> Result<Outcome, Error> {
    if !Invocation::CHUNK_BYTES.contains(&how.chunk_bytes) || !how.chunk_bytes.is_power_of_two() {
        return Err(program.error(ProgramProblem::ChunkSize(how.chunk_bytes)));
    }
    let parameters = how.parameters().map_err(|why| program.error(why))?;
    let Some((first, others)) = sources.split_first() else {
        return Err(program.error(ProgramProblem::NoSource));
    };
    let mut options = options.clone();
    for source in others {
        if let Endpoint::Path(name) = source {
            options.protect(name);
        }
    }
    let pair = Pair::open(first, dst.as_ref(), Content::Any, &options)?;
    let mut run = Run {
        program,
        parameters: &parameters,
        stub: Loadable::new(program.chunk.clone(), how.mode),
        how,
        options: &options,
        sink: &pair.sink,
        pool: Pool::default(),
        merger: None,
        report: Report::new(pair.start, 0, 0, Summary::default()),
    };
    let others = others.iter().map(|source| Source::open(source, &options));
    let mut snapshot = true;
    for source in [Ok(pair.source)].into_iter().chain(others) {
        let source = source?.snapshot_if(how.snapshot);
        snapshot &= source.is_snapshot();
        run.read(&source).map_err(|error| match error.kind {
            // An offset or a header means little without the name of its file.
            kind @ ErrorKind::Program(ProgramProblem::Stopped { .. })
                if sources.len() > 1 && run.merger.is_some() =>
            {
                source.file.error(kind)
            }
            _ => error,
        })?;
    }

    let Run { merger, report, .. } = { run };
    let finished = merger.expect("there was a first source").finish()?;
    // The output is no copy of the source, so it does not take its times or its owner.
    let destination = pair.sink.finish(finished.bytes)?;
    destination.map_or(Ok(()), Destination::publish)?;
    Ok(Outcome {
        report: Report {
            bytes_out: finished.bytes,
            elapsed: pair.start.elapsed(),
            snapshot,
            ..report
        },
        output: finished.output,
        snapshot,
        warnings: finished.warnings,
    })
}

/// What lasts from one source of a job to the next.
struct Run<'a> {
    program: &'a UserProgram,
    parameters: &'a [u8],
    stub: Loadable,
    how: &'a Invocation,
    options: &'a Options,
    sink: &'a Sink<'a>,
    pool: Pool,
    /// It starts with the first pipeline, which says how the output has to be aligned.
    merger: Option<Merger<'a>>,
    /// Of the sources so far.
    report: Report,
}

impl Run<'_> {
    fn read(&mut self, source: &Source) -> Result<(), Error> {
        let view = View::of(source, self.report.bytes_in);
        let is_on_a_drive = !matches!(self.sink, Sink::Pipe(..) | Sink::Memory(..));
        let stored_to = self.sink.file().filter(|_| is_on_a_drive);
        let mut needs = Needs::new([&source.file].into_iter().chain(stored_to), &[&CRC32C]);
        needs.ebpf = true;
        let (name, pool) = (source.file.name(), Some(&self.pool));
        let mut pipeline = Pipeline::open(name, needs, self.options, pool)?;
        let merger = match &mut self.merger {
            Some(merger) => merger,
            none => {
                let alignment = stored_to.map(|_| pipeline.store_alignment(stored_to));
                let (output, mode) = (Output::new(self.sink, alignment), self.how.mode);
                none.insert(Merger::start(self.program, self.parameters, mode, output)?)
            }
        };
        let job = Job::new(merger, &self.stub, &view, self.how);
        let streamed = job.and_then(|mut job| job.stream(&mut pipeline));
        let summary = pipeline.close().after(self.report.clone());
        view.expect_unchanged()?;
        self.report = Report::new(Instant::now(), view.offset + streamed?, 0, summary);
        Ok(())
    }
}

/// Cuts a length into the parts that one step may move to or from host memory.
fn parts(length: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..length).step_by(TRANSFER_BYTES);
    starts.map(move |start| start..length.min(start + TRANSFER_BYTES))
}
