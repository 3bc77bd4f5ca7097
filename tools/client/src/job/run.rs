// SPDX-License-Identifier: MIT OR Apache-2.0
//! Streaming a file through a user's eBPF program, as `Documentation/ebpf.md` describes.
//!
//! A device runs only `csd_chunk`, inside a `stub` that finds the whole records of a `window`. The
//! other functions see nothing but the state, so the `merger` runs them on the host.

mod chunk;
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
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;

use chunk::Job;
use merger::Merger;
use nvme_csd_ebpf::Mode;
use nvme_csd_programs::CRC32C;
use output::Output;
pub use program::UserProgram;
pub use raw::run_raw;
use view::View;

use super::pair::Pair;
use super::{Endpoint, Error, Options, Report};
use crate::backend::Needs;
pub use crate::error::program::ProgramProblem;
use crate::error::program::{CHUNK_SIZES, MAX_PARAMETER_BYTES};
use crate::io::{CHUNK_BYTES, Content, Destination, Sink};
use crate::pipeline::Pipeline;

/// The buffers, in the order of the program's ranges.
const INPUT: usize = 0;
const STATE: usize = 1;
const OUTPUT: usize = 2;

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
    /// Whether the program saw a snapshot, so that the source was free to change meanwhile.
    pub snapshot: bool,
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
    if !Invocation::CHUNK_BYTES.contains(&how.chunk_bytes) || !how.chunk_bytes.is_power_of_two() {
        return Err(program.error(ProgramProblem::ChunkSize(how.chunk_bytes)));
    }
    let parameters = how.parameters().map_err(|why| program.error(why))?;
    let pair = Pair::open(&src.into(), dst.as_ref(), Content::Any, options)?;
    let (source, sink) = (&pair.source.snapshot_if(how.snapshot), pair.sink);
    let view = View::of(source);

    let is_on_a_drive = !matches!(sink, Sink::Pipe(..) | Sink::Memory(..));
    let stored_to = sink.file().filter(|_| is_on_a_drive);
    let mut needs = Needs::new([&source.file].into_iter().chain(stored_to), &[&CRC32C]);
    needs.ebpf = true;
    let mut pipeline = Pipeline::open(source.file.name(), needs, options, None)?;
    let alignment = stored_to.map(|_| pipeline.store_alignment(stored_to));
    let merger = Merger::start(program, &parameters, Output::new(&sink, alignment))?;
    let mut job = Job::new(merger, &view, how);
    let streamed = job.stream(&mut pipeline);
    let summary = pipeline.close();
    view.expect_unchanged()?;
    let bytes_in = streamed?;

    let (bytes_out, output) = job.merger.into_inner().finish()?;
    // The output is no copy of the source, so it does not take its times or its owner.
    let destination = sink.finish(bytes_out)?;
    destination.map_or(Ok(()), Destination::publish)?;
    let mut report = Report::new(pair.start, bytes_in, bytes_out, summary);
    report.snapshot = source.is_snapshot();
    Ok(Outcome {
        report,
        output,
        snapshot: source.is_snapshot(),
    })
}
