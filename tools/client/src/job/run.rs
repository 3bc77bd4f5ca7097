// SPDX-License-Identifier: MIT OR Apache-2.0
//! Streaming files through a user's eBPF program, as `Documentation/ebpf.md` describes.
//!
//! A device runs only `csd_chunk`, inside a `stub` that finds the whole records of a `window`. The
//! other functions see no more than the state, the map and the start of each file, so the `merger`
//! runs them on the host. Each file has a pipeline of its own, and its bytes come through a `view`,
//! or are `decoded` on the backend if it is compressed.

mod chunk;
mod decoded;
mod hook;
mod map;
mod merger;
mod output;
mod program;
mod raw;
mod runner;
mod stub;
#[cfg(test)]
mod tests;
mod view;
mod window;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use chunk::Job;
use decoded::Decoded;
use merger::Merger;
use nvme_csd_ebpf::Mode;
use nvme_csd_programs::CRC32C;
use output::Output;
pub use program::UserProgram;
pub use raw::run_raw;
use runner::Runner;
use view::View;

use super::consumer::LongRecords;
use super::pair::Pair;
use super::{Endpoint, Error, ErrorKind, Options, Report, decompress};
use crate::backend::{Loadable, Needs};
pub use crate::error::program::ProgramProblem;
use crate::error::program::{CHUNK_SIZES, MAX_PARAMETER_BYTES};
use crate::io::{CHUNK_BYTES, Content, Destination, Sink, Source, is_compressed};
use crate::pipeline::{Pipeline, Pool};
use crate::report::Summary;

/// Which of a backend's buffers are the program's ranges.
#[derive(Clone, Copy)]
struct Buffers {
    input: usize,
    state: usize,
    output: usize,
}

impl From<usize> for Buffers {
    fn from(first: usize) -> Self {
        let [input, state, output] = [first, first + 1, first + 2];
        Self {
            input,
            state,
            output,
        }
    }
}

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
    /// Give the program the content of each source that is gzip, zstd or lz4. Others stay as they are.
    pub decompress: bool,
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
    /// The first source that looks compressed, if a program that reads delimited records got its
    /// bytes as they are.
    pub left_compressed: Option<PathBuf>,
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
            decompress: false,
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
        offset: 0,
        left_compressed: None,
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

    let Run {
        merger,
        report,
        left_compressed,
        ..
    } = { run };
    let finished = merger.expect("there was a first source").finish()?;
    let losses = Vec::from_iter(pair.sink.lost_length(finished.bytes));
    // The output is no copy of the source, so it does not take its times or its owner.
    let destination = pair.sink.finish(finished.bytes)?;
    destination.map_or(Ok(()), Destination::publish)?;
    Ok(Outcome {
        report: Report {
            bytes_out: finished.bytes,
            elapsed: pair.start.elapsed(),
            snapshot,
            losses,
            ..report
        },
        output: finished.output,
        snapshot,
        warnings: finished.warnings,
        left_compressed,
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
    /// How much input the program has had.
    offset: u64,
    left_compressed: Option<PathBuf>,
    /// Of the sources so far.
    report: Report,
}

impl Run<'_> {
    fn read(&mut self, source: &Source) -> Result<(), Error> {
        let (view, mut format) = (View::of(source), None);
        if self.how.decompress {
            format = decompress::format_of(source)?;
        } else if self.program.reads_delimited_records()
            && self.left_compressed.is_none()
            && is_compressed(&decompress::head_of(source)?)
        {
            self.left_compressed = Some(source.file.name().into());
        }
        let programs = [vec![&CRC32C], format.map_or(vec![], decompress::programs)].concat();
        let is_on_a_drive = !matches!(self.sink, Sink::Pipe(..) | Sink::Memory(..));
        let stored_to = self.sink.file().filter(|_| is_on_a_drive);
        let mut needs = Needs::new([&source.file].into_iter().chain(stored_to), &programs);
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
        let runner = Runner::new(merger, &self.stub, self.offset);
        let long_records = LongRecords::new(self.options);
        let input_bytes = match format {
            Some(format) => {
                let job = Decoded::new(merger, runner, (&source.file, &long_records), self.how);
                let fed = decompress::feed(&mut pipeline, source, format, self.options, &job);
                fed.and_then(|()| job.finish())
            }
            None => Job::new(merger, runner, &view, self.how)
                .and_then(|mut job| job.stream(&mut pipeline)),
        };
        let mut summary = pipeline.close().after(self.report.clone());
        long_records.record(&mut summary);
        view.expect_unchanged()?;
        self.offset += input_bytes?;
        let bytes_in = self.report.bytes_in + source.size();
        self.report = Report::new(Instant::now(), bytes_in, 0, summary);
        Ok(())
    }
}
