// SPDX-License-Identifier: MIT OR Apache-2.0
//! Streaming a file through a user's eBPF program, as `Documentation/ebpf.md` describes.
//!
//! A device runs only `csd_chunk`, inside a `stub` that finds the whole records of a `window`. The
//! other functions see nothing but the state, so the `ledger` runs them on the host.

mod ledger;
mod output;
mod problem;
mod program;
mod raw;
mod stub;
#[cfg(test)]
mod tests;
mod unit;
mod view;
mod window;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use ledger::Ledger;
use nvme_csd_ebpf::Mode;
use nvme_csd_programs::CRC32C;
use output::Output;
pub use problem::ProgramProblem;
pub use program::UserProgram;
pub use raw::run_raw;
use unit::{Job, Pass};
use view::View;
use window::Room;

use super::destination::Content;
use super::engine::{Loadable, Operands};
use super::lanes::Lanes;
use super::sink::Sink;
use super::source::{CHUNK_BYTES, ROUND_UNITS, Source};
use super::{Endpoint, Error, Options, Report, read_back};

/// With the exact lengths, they fit the least parameter block that the driver takes.
const MAX_PARAMETER_BYTES: usize = 4080;
/// A unit is long enough that its state is about this share of it, if it can be.
const INPUT_PER_STATE_BYTE: u64 = 8192;
const MAX_CHUNKS_IN_UNIT: u64 = 16;
/// Units are not made longer unless that leaves so many.
const ENOUGH_UNITS: u64 = 8;

/// How to run a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Invocation {
    /// What `csd_argument` gives the program.
    pub arguments: Vec<OsString>,
    /// How much of the source one run gets, apart from the end of its last record. It is a power of
    /// two within [`Self::CHUNK_BYTES`].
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
    pub const CHUNK_BYTES: RangeInclusive<usize> = 4 << 10..=16 << 20;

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
    let start = Instant::now();
    if !Invocation::CHUNK_BYTES.contains(&how.chunk_bytes) || !how.chunk_bytes.is_power_of_two() {
        return Err(program.error(ProgramProblem::ChunkSize(how.chunk_bytes)));
    }
    let parameters = how.parameters().map_err(|why| program.error(why))?;
    let source = Source::open_any(&src.into(), options)?;
    let open = |dst| Sink::open(&dst, &source, Content::Any, options);
    let sink = dst.map_or(Ok(Sink::Nowhere), open)?;
    let view = View::of(&source, how.snapshot);

    let stored_to = sink.file().filter(|_| !sink.is_pipe());
    let files: Vec<_> = [view.file()].into_iter().chain(stored_to).collect();
    let (name, programs) = (source.file.name(), [&CRC32C]);
    let mut lanes = Lanes::open_for(Operands::EBPF, name, &files, &programs, options)?;
    let output = Output::new(&sink, stored_to.map(|file| lanes.store_alignment(file)));
    let ledger = Ledger::start(program, &parameters, output)?;
    let job = Job {
        program,
        stub: Loadable::new(program.chunk.clone(), how.mode),
        parameters: &parameters,
        file: view.file(),
        meter: &source.meter,
        chunk_bytes: how.chunk_bytes as u64,
        store_unit: ledger.output.store_unit(),
        initial_state: ledger.state.clone(),
        ledger: Mutex::new(ledger),
    };
    let streamed = stream(&job, &mut lanes, &view, source.is_pipe());
    let course = lanes.close();
    view.expect_unchanged()?;
    let bytes_in = streamed?;

    let ledger = job.ledger.into_inner();
    let (bytes_out, output) = ledger.unwrap_or_else(PoisonError::into_inner).finish()?;
    match sink {
        // It is no copy of the source, so it does not take its times or its owner.
        Sink::File(destination) => {
            read_back::verify(&destination.file, 0..bytes_out)?;
            destination.publish()?;
        }
        _ => drop(sink.finish(bytes_out, &source)?),
    }
    Ok(Outcome {
        report: Report::new(start, bytes_in, bytes_out, course),
        output,
        snapshot: view.is_snapshot(),
    })
}

/// Runs the lanes over the whole source, and gives its size. They start again, with larger buffers,
/// at a chunk whose last record or whose output did not fit.
fn stream(
    job: &Job<'_>,
    lanes: &mut Lanes<'_>,
    view: &View<'_>,
    is_pipe: bool,
) -> Result<u64, Error> {
    let (mut room, mut start) = (Room::first(job.program.records, job.chunk_bytes), 0);
    loop {
        let round = ROUND_UNITS * job.chunk_bytes;
        // One more byte tells whether the round's last window ends the source.
        let size = view.fill(start, round + room.lookahead + 1)?;
        if start >= size {
            return Ok(size);
        }
        let end = if is_pipe {
            size.min(start + round)
        } else {
            size
        };
        let pass = Pass {
            job,
            part: start..end,
            size,
            unit_bytes: job.chunk_bytes * chunks_in_unit(job, end - start),
            room,
        };
        (start, room) = lanes
            .run(&pass.buffers(), pass.units(), None, |engine, turn| {
                pass.unit(engine, turn)
            })?
            .unwrap_or((end, room));
    }
}

/// The state stays on the device from one chunk of a unit to the next.
fn chunks_in_unit(job: &Job<'_>, bytes: u64) -> u64 {
    if job.program.is_serial() || job.program.chunk_emits {
        return 1;
    }
    let wanted = job.initial_state.len() as u64 * INPUT_PER_STATE_BYTE;
    (wanted.min(bytes / ENOUGH_UNITS) / job.chunk_bytes).clamp(1, MAX_CHUNKS_IN_UNIT)
}
