// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decompressing a file. Each part of it is decoded in the first of four ways that suits it:
//!
//! - `members` that record their sizes, in parallel;
//! - `batches` of anyone's members that fit a buffer, on the device;
//! - one `long` gzip member, on the device;
//! - one member of any size as a `stream`, on the CPU. This is also what finds and names damage.
//!
//! After damage, `salvage` can find a member to go on from.

mod batches;
mod long;
mod members;
mod salvage;
mod stream;
pub(super) mod unpack;

use std::path::Path;

use nvme_csd_programs::member::MAX_PAD_UNIT;
use nvme_csd_programs::{CRC32, Format, INFLATE};
use salvage::Salvage;
use stream::{Start, Stream};

use super::pair::{Pair, Written};
use super::{Endpoint, Error, ErrorKind, Options, Reason, Report};
use crate::io::{CHUNK_BYTES, Content, ROUND_BYTES, ROUND_CHUNKS, Sink, Source};
use crate::pipeline::Pipeline;

/// The largest member that a backend gets. Whatever a header claims, no buffer is much larger.
const MAX_PLAIN_BYTES: usize = CHUNK_BYTES;
const MAX_PACKED_BYTES: usize = Format::Zstd.bound(MAX_PLAIN_BYTES, MAX_PAD_UNIT);
const _: () = assert!(Format::Gzip.bound(MAX_PLAIN_BYTES, MAX_PAD_UNIT) <= MAX_PACKED_BYTES);
/// Members that a small device writes are padded to this, unless the filesystem needs more.
const USUAL_PAD_UNIT: usize = 4096;
/// After a batch has come to nothing, the next is tried only this much further on.
const BACK_OFF_BYTES: u64 = 64 << 10;

pub(super) const PACKED: usize = 0;
pub(super) const PLAIN: usize = 1;

/// A point between two members.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Boundary {
    /// Its offset in the source.
    packed: u64,
    /// Its offset in the destination.
    plain: u64,
    /// Whether the source is cut off if no member starts here.
    member_due: bool,
}

impl Boundary {
    const START: Self = Self {
        packed: 0,
        plain: 0,
        member_due: true,
    };

    fn after(self, packed: u32, plain: u32, member_due: bool) -> Self {
        Self {
            packed: self.packed + u64::from(packed),
            plain: self.plain + u64::from(plain),
            member_due,
        }
    }
}

/// The most that a member of this much input can take. Below the usual size, memory is scarce, so
/// this leaves less room for padding.
fn most_packed(plain_bytes: usize) -> usize {
    match plain_bytes {
        MAX_PLAIN_BYTES.. => MAX_PACKED_BYTES,
        _ => Format::Zstd.bound(plain_bytes, USUAL_PAD_UNIT),
    }
}

/// What one run of the pipeline may work on.
struct Round<'a> {
    source: &'a Source,
    /// The end of what can be loaded.
    end: u64,
    sink: &'a Sink<'a>,
    format: Format,
}

impl<'a> Round<'a> {
    fn at(at: Boundary, source: &'a Source, sink: &'a Sink, format: Format) -> Result<Self, Error> {
        let end = source.fill(at.packed, ROUND_BYTES)?;
        Ok(Self {
            source,
            end,
            sink,
            format,
        })
    }

    fn max_chunks(&self) -> u64 {
        if self.sink.is_pipe() {
            ROUND_CHUNKS
        } else {
            u64::MAX
        }
    }
}

/// Decompresses `src` to `dst`. It is gzip, zstd or lz4 by its content, whoever made it.
///
/// The device decodes gzip members of any length, and each zstd or lz4 frame that holds at most 4 MiB
/// and fits its local memory. The CPU decodes any other.
pub fn decompress(
    src: impl Into<Endpoint>,
    dst: impl Into<Endpoint>,
    options: &Options,
) -> Result<Report, Error> {
    let pair = Pair::open(&src.into(), Some(&dst.into()), Content::Plain, options)?;
    write(pair)?.publish()
}

/// Does all that [`decompress`] does, and stores nothing.
pub fn test(src: impl Into<Endpoint>, options: &Options) -> Result<Report, Error> {
    write(Pair::open(&src.into(), None, Content::Plain, options)?)?.publish()
}

pub(super) fn write(pair: Pair<'_>) -> Result<Written<'_>, Error> {
    let (options, mut format) = (pair.options, stream::first_format(&pair.source)?);
    // Gzip is also the answer for a start that is damaged.
    if options.salvage && format == Format::Gzip {
        format = salvage::first_format(&Stream::new(&pair.source, format, options))?;
    }
    let mut programs = unpack::programs(format).to_vec();
    if format == Format::Gzip {
        programs.splice(..0, [&INFLATE, &CRC32]);
    }
    let (mut trailing_bytes_at, mut lost) = (None, Vec::new());
    let mut written = pair.run(&programs, |pipeline, source, sink| {
        let mut decoding = Decoding {
            pipeline,
            stream: Stream::new(source, format, options),
            sink,
            next_batch: 0,
            salvage: options.salvage.then(Salvage::default),
            trailing_bytes_at: None,
        };
        let bytes = decoding.run()?;
        trailing_bytes_at = decoding.trailing_bytes_at;
        lost = decoding.salvage.unwrap_or_default().lost;
        Ok(bytes)
    })?;
    (written.report.trailing_bytes_at, written.report.lost) = (trailing_bytes_at, lost);
    Ok(written)
}

/// A job on its way from one boundary to the next.
struct Decoding<'a, 'p> {
    pipeline: &'a mut Pipeline<'p>,
    stream: Stream<'a>,
    sink: &'a Sink<'a>,
    /// No batch is tried before this offset.
    next_batch: u64,
    salvage: Option<Salvage>,
    trailing_bytes_at: Option<u64>,
}

impl Decoding<'_, '_> {
    /// Gives the length of the output.
    fn run(&mut self) -> Result<u64, Error> {
        let mut at = Boundary::START;
        loop {
            at = match (self.step(at), &mut self.salvage) {
                (Ok(Some(next)), _) => next,
                (Ok(None), _) => return Ok(at.plain),
                (Err(error), Some(it)) => it.recover(&mut self.stream, self.sink, at, error)?,
                (Err(error), None) => match error.kind {
                    ErrorKind::TrailingBytes { offset, .. }
                        if self.stream.options.ignore_trailing_bytes =>
                    {
                        self.trailing_bytes_at = Some(offset);
                        return Ok(at.plain);
                    }
                    _ => return Err(error),
                },
            };
            self.sink.commit(at.plain)?;
        }
    }

    /// Decodes at least what starts at `at`; `None` at the end of the source.
    fn step(&mut self, at: Boundary) -> Result<Option<Boundary>, Error> {
        let Some((start, sizes)) = self.stream.look(at)? else {
            return Ok(None);
        };
        let (source, sink, format) = (self.stream.source, self.sink, self.stream.format);
        let round = || Round::at(at, source, sink, format);
        let is_other_format = matches!(start, Start::Member(other) if other != format);
        let mut reached = at;
        if let Some(sizes) = sizes {
            reached = members::decode(self.pipeline, &round()?, at, sizes)?;
            if let Some(salvage) = self.salvage.as_mut().filter(|_| reached != at) {
                salvage.observe(sizes);
            }
        } else if takes_batches(self.pipeline) && !is_other_format && at.packed >= self.next_batch {
            reached = round()?.batches(self.pipeline, at)?;
            if reached.packed == at.packed {
                self.next_batch = at.packed + BACK_OFF_BYTES;
            }
        }
        Ok(Some(match (start, &mut self.salvage) {
            _ if reached.packed > at.packed => reached,
            (Start::Skippable(bytes), _) => Boundary {
                packed: self.stream.skip(bytes)?,
                plain: at.plain,
                member_due: sizes.is_some(),
            },
            (Start::Member(format), Some(salvage)) => {
                let offset = at.packed;
                self.pipeline.settle_for(Reason::Salvage { offset })?;
                salvage.member(&mut self.stream, format, sink, at)?
            }
            (Start::Member(Format::Gzip), None) if long::suits(self.pipeline) => self.long(at)?,
            (Start::Member(format), None) => self.on_the_cpu(format, at)?,
        }))
    }

    /// Decodes the gzip member at `at`, on the device if that can.
    fn long(&mut self, at: Boundary) -> Result<Boundary, Error> {
        let node = self.pipeline.node().map(Path::to_owned).unwrap_or_default();
        let can_repeat = !self.stream.source.is_pipe() && !self.sink.is_pipe();
        match long::decode(self.pipeline, &self.stream, self.sink, at) {
            Ok(end) if end != at => return Ok(end),
            Ok(_) => {}
            // A load that went wrong long before would show only now, and look the same.
            Err(error) if can_repeat && matches!(error.kind, ErrorKind::Damaged { .. }) => {
                let why = format!("it found damage in the sound member at byte {}", at.packed);
                let settled = self.pipeline.settle_for(Reason::Failed { node, why });
                settled.or(Err(error))?;
            }
            Err(error) => return Err(error),
        }
        self.on_the_cpu(Format::Gzip, at)
    }

    /// Decodes the one member at `at`.
    fn on_the_cpu(&mut self, format: Format, at: Boundary) -> Result<Boundary, Error> {
        let mut member = self.stream.member(format, at);
        let (offset, mut plain) = (at.packed, at.plain);
        if let Err(ruled_out) = self.pipeline.settle_for(Reason::Foreign { offset }) {
            // Damage is the truer cause, where there is any.
            while plain - at.plain <= MAX_PLAIN_BYTES as u64
                && let Some(bytes) = member.next_bytes()?
            {
                plain += bytes.len() as u64;
            }
            return Err(ruled_out);
        }
        while let Some(bytes) = member.next_bytes()? {
            self.sink.write(plain, bytes)?;
            plain += bytes.len() as u64;
            self.sink.commit(plain)?;
        }
        Ok(Boundary {
            packed: self.stream.position(),
            plain,
            member_due: false,
        })
    }
}

/// A profile's inflate does not say where a stream ends, which is where the next member starts.
fn takes_batches(pipeline: &Pipeline<'_>) -> bool {
    pipeline.has_device() && pipeline.profile_alignment().is_none()
}

#[cfg(test)]
mod tests;
