// SPDX-License-Identifier: MIT OR Apache-2.0
//! Compressing a file: one member for each 4 MiB, or for each chunk if those are shorter.

mod single_member;
pub(super) mod small_files;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use nvme_csd_programs::member::{HEADER_BYTES, MAX_PAD_UNIT};
use nvme_csd_programs::{
    CRC32, DEFLATE, DEFLATE_CHECK, DEFLATE_JOIN, Failure, Format, Framing, LZ4, LZ4_CHECK, Members,
    Program, SKIP_INCOMPRESSIBLE, ZSTD, ZSTD_CHECK, first_zstd_header,
};
use parking_lot::Mutex;
use single_member::SingleMember;

use super::bare;
use super::pair::{Pair, Written};
use super::seek_table::{self, Frame};
use super::{Endpoint, Error, ErrorKind, Options, Report};
use crate::backend::{Backend, Fault, Region, Step};
use crate::io::{CHUNK_BYTES, Content, JobFile, Sink, Source};
use crate::pipeline::{Chunk, Cut, Job, LARGE, Pipeline, Ticket};

/// Above it, commands are a small part of a job's cost, and a queue of large chunks could time out.
const MAX_LARGE_CHUNK_LEVEL: u8 = 6;

/// Members are padded at least to this on every path, so that a file can later be read
/// peer-to-peer from any common drive.
const MIN_PAD_UNIT: usize = 4096;
/// A device may refuse to pad to more than this.
const PORTABLE_PAD_UNIT: usize = 32 << 10;

const SKIPPABLE_MAGIC: u32 = 0x184d_2a50;
const SKIPPABLE_HEADER_BYTES: u32 = 8;

const PLAIN: usize = 0;
pub(super) const PACKED: usize = 1;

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
    /// Write gzip as one member with no extra field, for readers that stop after the first. It is
    /// always verified. Decompressing it cannot work on several chunks at once.
    pub single_member: bool,
    /// Give a single member the name and the modification time of its source, as gzip does.
    pub name_and_time: bool,
    /// The most input in a member: a power of two within [`Self::MEMBER_BYTES`]. The default is the
    /// largest. Shorter members make a range cheaper to read, and the file larger.
    pub member_bytes: usize,
    /// End zstd with a seek table, as the Zstandard Seekable Format defines it.
    pub seekable: bool,
}

impl Compression {
    /// The least and the most of [`Self::member_bytes`].
    pub const MEMBER_BYTES: RangeInclusive<usize> = MIN_PAD_UNIT..=CHUNK_BYTES;

    /// To `format` at its default level, verified.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            level: format.default_level(),
            verify: true,
            skip_incompressible: false,
            single_member: false,
            name_and_time: false,
            member_bytes: CHUNK_BYTES,
            seekable: false,
        }
    }

    /// Why its settings do not go together, apart from the level.
    pub fn conflict(&self) -> Option<String> {
        let Self {
            format,
            member_bytes: bytes,
            ..
        } = *self;
        Some(if self.single_member && format != Format::Gzip {
            format!("only gzip can be written as a single member, not {format}")
        } else if self.seekable && format != Format::Zstd {
            format!("only zstd has a seek table, not {format}")
        } else if !bytes.is_power_of_two() || !Self::MEMBER_BYTES.contains(&bytes) {
            format!("a member cannot hold {bytes} bytes; choose a power of two from 4K to 4M")
        } else {
            return None;
        })
    }

    /// The program that compresses, the one that checks it if any, and their CPARAM1 but the level.
    pub(super) fn programs(&self) -> (&'static [&'static Program], u64) {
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
    let pair = Pair::open(&src.into(), Some(&dst.into()), Content::Compressed, options)?;
    write(pair, how)?.publish()
}

pub(super) fn write<'a>(pair: Pair<'a>, how: &Compression) -> Result<Written<'a>, Error> {
    if !how.format.levels().contains(&how.level) {
        let problem = ErrorKind::Level(how.format, how.level);
        return Err(pair.source.file.error(problem));
    }
    if let Some(why) = how.conflict() {
        return Err(pair.source.file.error(ErrorKind::Input(why)));
    }
    let programs = match how.single_member {
        true => &[&DEFLATE, &DEFLATE_JOIN, &CRC32],
        false => how.programs().0,
    };
    pair.snapshot().run(programs, |pipeline, source, sink| {
        let job = Compress::on(pipeline, how, sink.file());
        let cut = job.cut(pipeline, source, sink);
        if how.single_member {
            return SingleMember::new(job, source).write(pipeline, (source, sink), cut);
        }
        let end = pipeline.stream(&job, (source, sink), cut, 0, |_| Ok(()))?;
        let ending = ending(how, job.frames.into_inner(), |bytes| {
            sink.padding(end + bytes)
        });
        if !ending.is_empty() {
            sink.write(end, &ending)?;
        }
        Ok(end + ending.len() as u64)
    })
}

/// What follows the last member: the seek table, if any, and before that a skippable frame if the
/// destination would otherwise add zeros. zstd and lz4 refuse those, and a table must come last.
///
/// `padding` gives the number of those zeros after an ending of some length.
fn ending(how: &Compression, mut frames: Vec<Frame>, padding: impl Fn(u64) -> u64) -> Vec<u8> {
    let table = |frames: &[Frame]| match how.seekable {
        true => seek_table::to_bytes(frames),
        false => Vec::new(),
    };
    let unpadded = table(&frames);
    if how.format == Format::Gzip || padding(unpadded.len() as u64) == 0 {
        return unpadded;
    }
    let (packed, last) = (SKIPPABLE_HEADER_BYTES, frames.len());
    frames.push(Frame { packed, plain: 0 });
    let zeros = padding(u64::from(packed) + table(&frames).len() as u64) as u32;
    frames[last].packed += zeros;
    let header = [SKIPPABLE_MAGIC, zeros].map(u32::to_le_bytes);
    [
        header.as_flattened(),
        &vec![0; zeros as usize],
        &table(&frames),
    ]
    .concat()
}

pub(super) struct Compress<'a> {
    how: &'a Compression,
    pad_unit: usize,
    /// That of the job's first device, if it has a profile.
    profile_alignment: Option<usize>,
    /// Those that have been stored, for the seek table.
    frames: Mutex<Vec<Frame>>,
    /// What a chunk that is all hole compresses to, by its length.
    holes: Mutex<HashMap<usize, Arc<Hole>>>,
}

/// The members for a chunk of zeros. They are a few KiB, so the host writes them for each hole.
struct Hole {
    bytes: Vec<u8>,
    frames: Vec<Frame>,
}

impl Job for Compress<'_> {
    /// The position in the destination at which a chunk's members go.
    type Cursor = u64;

    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        vec![chunk_bytes, self.bound(chunk_bytes, self.pad_unit)]
    }

    fn process(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        ticket: &mut Ticket<'_, u64>,
    ) -> Result<(), Fault> {
        // The first and the last chunk are framed differently.
        if chunk.is_hole() && chunk.position > 0 && !chunk.is_last {
            let hole = self.hole(backend, chunk)?;
            let position = ticket.receive()?;
            chunk.write(&hole.bytes, position)?;
            self.list(&hole.frames)?;
            return ticket.pass(position + hole.bytes.len() as u64).map(drop);
        }
        let members = self.pack(backend, chunk)?;
        if self.how.format == Format::Zstd && chunk.position == 0 && !chunk.is_last {
            start_with_magic(backend, members)?;
        }
        let frames = self.frames_of(backend, members, chunk)?;
        let position = ticket.receive()?;
        chunk.store(backend, members, position)?;
        self.list(&frames)?;
        // Not sooner: if the store fails, another backend may make a longer member.
        ticket.pass(position + members.length as u64).map(drop)
    }

    fn output_bytes(&self, position: u64) -> u64 {
        position
    }
}

/// GNU tar knows zstd only by the magic number of a frame that is not skippable.
fn start_with_magic(backend: &mut dyn Backend, member: Region) -> Result<(), Fault> {
    let front = member.part(0..HEADER_BYTES.min(member.length));
    let header = first_zstd_header(&backend.fetch(front)?);
    let header = header.ok_or(Fault::Program(&ZSTD, Failure::Difference))?;
    backend.run(&[Step::Put(&header, front)]).map(drop)
}

impl<'a> Compress<'a> {
    /// For the device that `pipeline` has chosen.
    pub(super) fn on(pipeline: &Pipeline<'_>, how: &'a Compression, to: Option<&JobFile>) -> Self {
        Self::new(
            how,
            pipeline.store_alignment(to),
            pipeline.profile_alignment(),
        )
    }

    fn new(how: &'a Compression, store_alignment: usize, profile_alignment: Option<usize>) -> Self {
        Self {
            how,
            pad_unit: store_alignment.clamp(MIN_PAD_UNIT, MAX_PAD_UNIT),
            profile_alignment,
            frames: Mutex::default(),
            holes: Mutex::default(),
        }
    }

    fn cut(&self, pipeline: &Pipeline<'_>, source: &Source, sink: &Sink<'_>) -> Cut {
        let (usual, buffers) = (
            Cut::even(self.how.member_bytes),
            self.buffers(LARGE as usize * CHUNK_BYTES),
        );
        let suits_large = self.how.level <= MAX_LARGE_CHUNK_LEVEL
            && self.how.member_bytes == CHUNK_BYTES
            && !self.how.seekable
            && self.profile_alignment.is_none()
            && !(source.is_pipe() || sink.is_pipe())
            && pipeline.suits_large_chunks(usual.count(source.size()), &buffers);
        if suits_large {
            Cut::large(source.size())
        } else {
            usual
        }
    }

    fn hole(&self, backend: &mut dyn Backend, chunk: Chunk<'_>) -> Result<Arc<Hole>, Fault> {
        if let Some(known) = self.holes.lock().get(&chunk.length) {
            return Ok(known.clone());
        }
        let members = self.pack(backend, chunk)?;
        let hole = Arc::new(Hole {
            bytes: backend.fetch_all(members)?,
            frames: self.frames_of(backend, members, chunk)?,
        });
        self.holes.lock().insert(chunk.length, hole.clone());
        Ok(hole)
    }

    /// The frames of a chunk's one member, if there will be a seek table.
    fn frames_of(
        &self,
        backend: &mut dyn Backend,
        member: Region,
        chunk: Chunk<'_>,
    ) -> Result<Vec<Frame>, Fault> {
        if !self.how.seekable {
            return Ok(Vec::new());
        }
        let head = backend.fetch(member.part(0..HEADER_BYTES.min(member.length)))?;
        let frames = seek_table::frames_of(&head, member.length, chunk.length);
        frames.ok_or(Fault::Program(&ZSTD, Failure::Difference))
    }

    /// Adds frames that have been stored to the seek table.
    fn list(&self, frames: &[Frame]) -> Result<(), Fault> {
        let mut listed = self.frames.lock();
        listed.extend(frames);
        if listed.len() > seek_table::MAX_FRAMES {
            let why = "has more members than a seek table can list; choose larger ones";
            return Err(Fault::Input(why.into()));
        }
        Ok(())
    }

    fn pad_unit_of(&self, chunk: Chunk<'_>) -> usize {
        if chunk.is_last { 0 } else { self.pad_unit }
    }

    /// Makes the chunk's members, and checks them if asked to.
    pub(super) fn pack(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
    ) -> Result<Region, Fault> {
        let pad_unit = self.pad_unit_of(chunk);
        let framing = backend.profile().and_then(|it| it.framing(&DEFLATE));
        if let Some(framing) = framing.filter(|_| self.how.format == Format::Gzip) {
            let settings = bare::Settings {
                framing,
                level: self.how.level,
                verify: self.how.verify,
                pad_unit,
            };
            let plain = Region::start_of(PLAIN, chunk.length);
            let room = Region::start_of(PACKED, self.bound(chunk.length, pad_unit));
            backend.run(&[chunk.load(PLAIN)])?;
            return bare::compress(backend, plain, room, settings);
        }
        with_accepted_unit(pad_unit, |unit| self.pack_padded(backend, chunk, unit))
    }

    fn pack_padded(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        pad_unit: usize,
    ) -> Result<Region, Fault> {
        let room = Region::start_of(PACKED, self.bound(chunk.length, pad_unit));
        let operands = [Region::start_of(PLAIN, chunk.length), room];
        let (programs, cparam1) = self.how.programs();
        let cparams = self.cparams(chunk, pad_unit);
        let mut chain = vec![chunk.load(PLAIN)];
        for (program, cparams) in programs.iter().zip([cparams, [cparam1, cparams[1]]]) {
            chain.push(Step::Execute(program, &operands, cparams));
        }
        let runs = backend.run(&chain)?.split_off(1);

        let (name, written) = (programs[0].name, runs[0].result);
        let agreed = runs.iter().all(|run| run.result == written);
        if !agreed || !(1..=room.length as u64).contains(&written) {
            let why = format!("{name} gave a wrong length, {written}");
            return Err(Fault::Backend(why));
        }
        Ok(room.part(0..written as usize))
    }

    /// Those of the program that compresses.
    fn cparams(&self, chunk: Chunk<'_>, pad_unit: usize) -> [u64; 2] {
        let members = Members {
            pad_unit: pad_unit as u32,
            input_bytes: u32::from(chunk.length > CHUNK_BYTES) * CHUNK_BYTES as u32,
        };
        let skip = u64::from(self.how.skip_incompressible) * SKIP_INCOMPRESSIBLE;
        let cparam1 = self.how.programs().1 | u64::from(self.how.level) << 8 | skip;
        [cparam1, members.cparam2()]
    }

    /// The most that the members of this much input can take.
    fn bound(&self, bytes: usize, pad_unit: usize) -> usize {
        let each = self.how.format.bound(bytes.min(CHUNK_BYTES), pad_unit);
        let for_profile = |alignment| bare::room(bytes, pad_unit, alignment);
        let all = each * bytes.div_ceil(CHUNK_BYTES).max(1);
        all.max(self.profile_alignment.map_or(0, for_profile))
    }
}

/// Calls `pack` with `pad_unit`, and with a smaller one if the device refuses that.
fn with_accepted_unit<T>(
    pad_unit: usize,
    mut pack: impl FnMut(usize) -> Result<T, Fault>,
) -> Result<T, Fault> {
    match pack(pad_unit) {
        // Later chunks then start off a block and go through host memory, which beats the CPU.
        Err(Fault::Program(_, Failure::InvalidField)) if pad_unit > PORTABLE_PAD_UNIT => {
            pack(PORTABLE_PAD_UNIT)
        }
        packed => packed,
    }
}

#[cfg(test)]
mod tests;
