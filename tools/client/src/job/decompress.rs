// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decompressing a file. Each part of it is decoded in the first of three ways that suits it:
//!
//! - `members` that record their sizes, in parallel;
//! - `batches` of anyone's members that fit a buffer, on the device;
//! - one member of any size as a `stream`, on the CPU. This is also what finds and names damage.

mod batches;
mod members;
mod stream;
pub(super) mod unpack;

use nvme_csd_programs::member::MAX_PAD_UNIT;
use nvme_csd_programs::{CRC32, Format, INFLATE};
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
/// The device decodes each member or frame that holds at most 4 MiB and fits its local memory, and
/// the CPU any other.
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
    let format = stream::first_format(&pair.source)?;
    let mut programs = unpack::programs(format).to_vec();
    if format == Format::Gzip {
        programs.splice(..0, [&INFLATE, &CRC32]);
    }
    let (options, mut findings) = (pair.options, Findings::default());
    let mut written = pair.run(&programs, |pipeline, source, sink| {
        let stream = Stream::new(source, format, options);
        decode(pipeline, stream, sink, &mut findings)
    })?;
    written.report.trailing_bytes_at = findings.trailing_bytes_at;
    Ok(written)
}

/// What is wrong with a source that the options let the job decode all the same.
#[derive(Default)]
struct Findings {
    trailing_bytes_at: Option<u64>,
}

fn decode(
    pipeline: &mut Pipeline<'_>,
    mut stream: Stream<'_>,
    sink: &Sink<'_>,
    findings: &mut Findings,
) -> Result<u64, Error> {
    let (source, format, options) = (stream.source, stream.format, stream.options);
    let (mut at, mut next_batch) = (Boundary::START, 0);
    loop {
        let (start, sizes) = match stream.look(at) {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(at.plain),
            Err(Error {
                kind: ErrorKind::TrailingBytes { offset, .. },
                ..
            }) if options.ignore_trailing_bytes => {
                findings.trailing_bytes_at = Some(offset);
                return Ok(at.plain);
            }
            Err(error) => return Err(error),
        };
        let round = || Round::at(at, source, sink, format);
        let is_other_format = matches!(start, Start::Member(other) if other != format);
        let mut reached = at;
        if let Some(sizes) = sizes {
            reached = members::decode(pipeline, &round()?, at, sizes)?;
        } else if takes_batches(pipeline) && !is_other_format && at.packed >= next_batch {
            reached = round()?.batches(pipeline, at)?;
            if reached.packed == at.packed {
                next_batch = at.packed + BACK_OFF_BYTES;
            }
        }
        at = match start {
            _ if reached.packed > at.packed => reached,
            Start::Skippable(bytes) => Boundary {
                packed: stream.skip(bytes)?,
                plain: at.plain,
                member_due: sizes.is_some(),
            },
            Start::Member(format) => on_the_cpu(pipeline, &mut stream, format, sink, at)?,
        };
        sink.commit(at.plain)?;
    }
}

/// A profile's inflate does not say where a stream ends, which is where the next member starts.
fn takes_batches(pipeline: &Pipeline<'_>) -> bool {
    pipeline.has_device() && pipeline.profile_alignment().is_none()
}

/// Decodes the one member that `stream` is looking at.
fn on_the_cpu(
    pipeline: &mut Pipeline<'_>,
    stream: &mut Stream<'_>,
    format: Format,
    sink: &Sink<'_>,
    at: Boundary,
) -> Result<Boundary, Error> {
    let mut member = stream.member(format, at);
    let mut plain = at.plain;
    if let Err(ruled_out) = pipeline.settle_for(Reason::Foreign { offset: at.packed }) {
        // Damage is the truer cause, where there is any.
        while plain - at.plain <= MAX_PLAIN_BYTES as u64
            && let Some(bytes) = member.next_bytes()?
        {
            plain += bytes.len() as u64;
        }
        return Err(ruled_out);
    }
    while let Some(bytes) = member.next_bytes()? {
        sink.write(plain, bytes)?;
        plain += bytes.len() as u64;
        sink.commit(plain)?;
    }
    Ok(Boundary {
        packed: stream.position(),
        plain,
        member_due: false,
    })
}

#[cfg(test)]
mod tests;
