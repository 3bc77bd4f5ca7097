// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compressing a file: one unit of work and one member for each chunk.

mod rehearsal;

use std::ops::ControlFlow;

use nvme_csd_programs::member::MAX_PAD_UNIT;
use nvme_csd_programs::{
    DEFLATE, DEFLATE_CHECK, Failure, Format, Framing, LZ4, LZ4_CHECK, Members, Program,
    SKIP_INCOMPRESSIBLE, ZSTD, ZSTD_CHECK,
};
pub(super) use rehearsal::rehearse;

use super::destination::Content;
use super::engine::{Engine, Fault, Region, Step};
use super::lanes::{Flow, Turns};
use super::pair::{Pair, Written};
use super::relay::Turn;
use super::sink::Sink;
use super::source::{CHUNK_BYTES, Chunk, Round, Source};
use super::{Endpoint, Error, ErrorKind, Options, Report};

/// Above it, a chunk can take seconds after one that took none, and a queue of wide turns would time out.
const MAX_WIDE_LEVEL: u8 = 9;

/// Members are padded at least to this on every path, so that a file can later be read
/// peer-to-peer from any common drive.
const MIN_PAD_UNIT: usize = 4096;
/// A device may refuse to pad to more than this.
const PORTABLE_PAD_UNIT: usize = 32 << 10;

const PLAIN: usize = 0;
const PACKED: usize = 1;

/// How to compress. The default is gzip at level 6, verified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compression {
    /// What to write.
    pub format: Format,
    /// One of the [`Format::levels`].
    pub level: u8,
    /// Check each compressed chunk by a separate run before it is stored.
    pub verify: bool,
    /// Store, without trying to compress it, each chunk whose bytes are as evenly spread as noise.
    pub skip_incompressible: bool,
}

impl Compression {
    /// To `format` at its default level, verified.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            level: format.default_level(),
            verify: true,
            skip_incompressible: false,
        }
    }

    /// The program that compresses, the one that checks it if any, and their CPARAM1 but the level.
    fn programs(&self) -> (&'static [&'static Program], u64) {
        let (both, cparam1): (&'static [_; 2], _) = match self.format {
            Format::Gzip => (&[&DEFLATE, &DEFLATE_CHECK], Framing::Gzip.cparam1()),
            Format::Zstd => (&[&ZSTD, &ZSTD_CHECK], 0),
            Format::Lz4 => (&[&LZ4, &LZ4_CHECK], 0),
        };
        (&both[..if self.verify { 2 } else { 1 }], cparam1)
    }
}

impl Default for Compression {
    fn default() -> Self {
        Self::new(Format::default())
    }
}

/// Compresses `src` to `dst`, in one of the formats of `Documentation/format.md`.
pub fn compress(
    src: impl Into<Endpoint>,
    dst: impl Into<Endpoint>,
    how: &Compression,
    options: &Options,
) -> Result<Report, Error> {
    write(&src.into(), &dst.into(), how, options)?.publish()
}

pub(super) fn write<'a>(
    src: &Endpoint,
    dst: &Endpoint,
    how: &Compression,
    options: &'a Options,
) -> Result<Written<'a>, Error> {
    let pair = Pair::open(src, Some(dst), Content::Compressed, options)?;
    if !how.format.levels().contains(&how.level) {
        return Err(pair
            .source
            .file
            .error(ErrorKind::Level(how.format, how.level)));
    }
    pair.run(how.programs().0, |lanes, source, sink| {
        let alignment = sink.file().map_or(1, |to| lanes.store_alignment(to));
        let pad_unit = pad_unit(alignment);
        let turns = match how.level {
            ..=MAX_WIDE_LEVEL => Turns::MayWiden,
            _ => Turns::Narrow,
        };
        let mut end = 0;
        source.in_rounds(sink.is_pipe(), |round| {
            let job = Job {
                source,
                round,
                sink,
                pad_unit,
                how,
            };
            let (buffers, units) = (job.buffers(), round.units());
            end = lanes.run_in(turns, &buffers, units, end, |engine, turn| {
                job.unit(engine, turn)
            })?;
            sink.commit(end)
        })?;
        Ok(end)
    })
}

fn pad_unit(store_alignment: usize) -> usize {
    store_alignment.clamp(MIN_PAD_UNIT, MAX_PAD_UNIT)
}

struct Job<'a> {
    source: &'a Source,
    round: &'a Round,
    sink: &'a Sink<'a>,
    pad_unit: usize,
    how: &'a Compression,
}

impl Job<'_> {
    fn buffers(&self) -> [usize; 2] {
        let chunk = self.round.chunk_bytes();
        [chunk, self.how.format.bound(chunk, self.pad_unit)]
    }

    /// The baton is the offset in the destination at which the turn's members go.
    fn unit(&self, engine: &mut dyn Engine, turn: &mut Turn<'_, u64>) -> Flow<u64> {
        let Some(chunk) = self.round.joined(turn.unit(), turn.width()) else {
            return Ok(ControlFlow::Break(turn.receive()?));
        };
        if chunk.last && turn.width() > 1 {
            // The last member alone has no padding.
            return Err(Fault::TooWide);
        }
        let member = self.pack(engine, chunk)?;
        let position = turn.receive()?;
        self.sink.store(engine, member, position)?;
        // Not sooner: were the store to fail, another engine might make a longer member.
        turn.pass(position + member.length as u64);
        self.source.meter.reach(chunk.end());
        Ok(ControlFlow::Continue(()))
    }

    /// Makes a member of each chunk in `chunk`, and checks them if asked to.
    fn pack(&self, engine: &mut dyn Engine, chunk: Chunk) -> Result<Region, Fault> {
        let pad_unit = if chunk.last { 0 } else { self.pad_unit };
        match self.pack_padded(engine, chunk, pad_unit) {
            // Later members then start off a block and go through host memory, which beats the CPU.
            Err(Fault::Program(_, Failure::InvalidField)) if pad_unit > PORTABLE_PAD_UNIT => {
                self.pack_padded(engine, chunk, PORTABLE_PAD_UNIT)
            }
            packed => packed,
        }
    }

    fn pack_padded(
        &self,
        engine: &mut dyn Engine,
        chunk: Chunk,
        pad_unit: usize,
    ) -> Result<Region, Fault> {
        let plain = Region::start_of(PLAIN, chunk.length);
        let count = chunk.length.div_ceil(CHUNK_BYTES).max(1);
        let each = self
            .how
            .format
            .bound(chunk.length.min(CHUNK_BYTES), pad_unit);
        let room = Region::start_of(PACKED, count * each);
        let members = Members {
            pad_unit: pad_unit as u32,
            input_bytes: if count > 1 { CHUNK_BYTES as u32 } else { 0 },
        };
        let operands = [plain, room];

        let mut chain = Vec::new();
        if chunk.length > 0 {
            chain.push(Step::Load {
                file: &self.source.file,
                position: chunk.position,
                to: plain,
            });
        }
        let first_run = chain.len();
        let (programs, cparam1) = self.how.programs();
        let skip = u64::from(self.how.skip_incompressible) * SKIP_INCOMPRESSIBLE;
        let with_level = cparam1 | u64::from(self.how.level) << 8 | skip;
        for (program, cparam1) in programs.iter().zip([with_level, cparam1]) {
            chain.push(Step::Execute {
                program,
                operands: &operands,
                cparams: [cparam1, members.cparam2()],
            });
        }
        let runs = engine.run(&chain)?.split_off(first_run);

        let written = runs[0].result;
        let agreed = runs.iter().all(|run| run.result == written);
        if !agreed || !(1..=room.length as u64).contains(&written) {
            let name = programs[0].name;
            return Err(Fault::Engine(format!(
                "{name} gave a wrong length, {written}"
            )));
        }
        Ok(Region::start_of(PACKED, written as usize))
    }
}

#[cfg(test)]
mod tests;
