// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compressing a file: one unit of work and one gzip member for each chunk.

use std::ops::ControlFlow;
use std::path::Path;

use nvme_csd_programs::member::{self, MAX_PAD_UNIT};
use nvme_csd_programs::{DEFLATE, DEFLATE_CHECK, Framing};

use super::destination::Content;
use super::engine::{Engine, Fault, Region, Step};
use super::file::JobFile;
use super::lanes::Flow;
use super::relay::Turn;
use super::{Error, ErrorKind, Options, Report, pair};

/// The input of every member but the last.
pub(super) const CHUNK_BYTES: usize = 4 << 20;
/// Members are padded at least to this on every path, so that a file can later be read
/// peer-to-peer from any common drive.
const MIN_PAD_UNIT: usize = 4096;

const PLAIN: usize = 0;
const PACKED: usize = 1;

/// How to compress. The default is level 6, verified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compression {
    /// From 1, the fastest, to 9, the smallest.
    pub level: u8,
    /// Check each compressed chunk by a separate run before it is stored.
    pub verify: bool,
}

impl Default for Compression {
    fn default() -> Self {
        Self {
            level: 6,
            verify: true,
        }
    }
}

/// Compresses the regular file `src` to `dst`, as the gzip of `Documentation/format.md`.
pub fn compress(
    src: impl AsRef<Path>,
    dst: impl AsRef<Path>,
    how: &Compression,
    options: &Options,
) -> Result<Report, Error> {
    let names = [src.as_ref(), dst.as_ref()];
    if !(1..=9).contains(&how.level) {
        return Err(ErrorKind::Level(how.level).at(src.as_ref()));
    }
    let programs = [&DEFLATE, &DEFLATE_CHECK];
    let programs = &programs[..if how.verify { 2 } else { 1 }];
    let writes = Content::Compressed;
    pair::run(names, writes, programs, options, |lanes, source, to| {
        let job = Job {
            from: &source.file,
            size: source.size(),
            to,
            pad_unit: lanes.store_alignment(to).clamp(MIN_PAD_UNIT, MAX_PAD_UNIT),
            how,
        };
        lanes.run(&job.buffers(), job.chunks(), 0, |engine, turn| {
            job.unit(engine, turn)
        })
    })
}

struct Job<'a> {
    from: &'a JobFile,
    size: u64,
    to: &'a JobFile,
    pad_unit: usize,
    how: &'a Compression,
}

impl Job<'_> {
    /// An empty file still gets a member, as it does from gzip.
    fn chunks(&self) -> u64 {
        self.size.div_ceil(CHUNK_BYTES as u64).max(1)
    }

    fn buffers(&self) -> [usize; 2] {
        let chunk = self.size.min(CHUNK_BYTES as u64) as usize;
        [chunk, member::bound(chunk, self.pad_unit)]
    }

    /// The baton is the offset in the destination at which the unit's member goes.
    fn unit(&self, engine: &mut dyn Engine, turn: &mut Turn<'_, u64>) -> Flow<u64> {
        if turn.unit() >= self.chunks() {
            return Ok(ControlFlow::Break(turn.receive()?));
        }
        let member = self.pack(engine, turn.unit())?;
        let position = turn.receive()?;
        engine.run(&[Step::Store {
            from: member,
            file: self.to,
            position,
        }])?;
        // Not sooner: were the store to fail, another engine might make a longer member.
        turn.pass(position + member.length as u64);
        Ok(ControlFlow::Continue(()))
    }

    /// Makes a chunk's member, and checks it if asked to.
    fn pack(&self, engine: &mut dyn Engine, chunk: u64) -> Result<Region, Fault> {
        let position = chunk * CHUNK_BYTES as u64;
        let length = (self.size - position).min(CHUNK_BYTES as u64) as usize;
        let last = chunk + 1 == self.chunks();
        let pad_unit = if last { 0 } else { self.pad_unit };
        let plain = Region::start_of(PLAIN, length);
        let room = Region::start_of(PACKED, member::bound(length, pad_unit));
        let operands = [plain, room];
        let execute = |program, cparam1| Step::Execute {
            program,
            operands: &operands,
            cparams: [cparam1, pad_unit as u64],
        };

        let mut chain = Vec::new();
        if length > 0 {
            chain.push(Step::Load {
                file: self.from,
                position,
                to: plain,
            });
        }
        let first_run = chain.len();
        let level = self.how.level;
        chain.push(execute(&DEFLATE, Framing::Gzip.cparam1_with_level(level)));
        if self.how.verify {
            chain.push(execute(&DEFLATE_CHECK, Framing::Gzip.cparam1()));
        }
        let runs = engine.run(&chain)?.split_off(first_run);

        let written = runs[0].result;
        let agreed = runs.iter().all(|run| run.result == written);
        if !agreed || !(1..=room.length as u64).contains(&written) {
            return Err(Fault::Engine(format!(
                "deflate gave a wrong length, {written}"
            )));
        }
        Ok(Region::start_of(PACKED, written as usize))
    }
}

#[cfg(test)]
mod tests;
