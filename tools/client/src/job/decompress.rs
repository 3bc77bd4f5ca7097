// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decompressing a file. Each part of it is decoded in the first of four ways that suits it:
//!
//! - `members` that record their sizes, in parallel;
//! - `batches` of anyone's members that fit a buffer, on the device;
//! - one `long` gzip member, on the device;
//! - one member of any size as a `stream`, on the CPU. This is also what finds and names damage.
//!
//! After damage, `salvage` can find a member to go on from. For a `range` of the content, the `index`
//! finds the member to start at.

mod batches;
mod index;
mod long;
mod members;
mod output;
mod range;
mod reader;
mod salvage;
mod stream;
pub(super) mod unpack;

use std::path::Path;
use std::time::SystemTime;

use nvme_csd_programs::member::{HEADER_BYTES, MAX_PAD_UNIT};
use nvme_csd_programs::{CRC32, Format, INFLATE, Program, skippable_bytes};
use output::{Output, Pending};
pub use range::decompress_range;
pub use reader::{Decoders, Member, MemberReader};
use salvage::Salvage;
use stream::{Start, Stream};

use super::consumer::{Consumer, PACKED, PLAIN};
use super::pair::{Pair, Written};
use super::{Endpoint, Error, ErrorKind, Options, Reason, Report};
use crate::io::{CHUNK_BYTES, Content, ROUND_BYTES, ROUND_CHUNKS, Source, is_compressed};
use crate::pipeline::Pipeline;

/// The largest member that a backend gets. Whatever a header claims, no buffer is much larger.
const MAX_PLAIN_BYTES: usize = CHUNK_BYTES;
const MAX_PACKED_BYTES: usize = Format::Zstd.bound(MAX_PLAIN_BYTES, MAX_PAD_UNIT);
const _: () = assert!(Format::Gzip.bound(MAX_PLAIN_BYTES, MAX_PAD_UNIT) <= MAX_PACKED_BYTES);
/// Members that a small device writes are padded to this, unless the filesystem needs more.
const USUAL_PAD_UNIT: usize = 4096;
/// After a batch has come to nothing, the next is tried only this much further on.
const BACK_OFF_BYTES: u64 = 64 << 10;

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
    output: Output<'a>,
    format: Format,
}

impl<'a> Round<'a> {
    fn at(
        at: Boundary,
        source: &'a Source,
        output: Output<'a>,
        format: Format,
    ) -> Result<Self, Error> {
        let end = source.fill(at.packed, ROUND_BYTES)?;
        Ok(Self {
            source,
            end,
            output,
            format,
        })
    }

    fn max_chunks(&self) -> u64 {
        if self.output.is_spooled() {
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
    let (mut trailing_bytes_at, mut lost) = (None, Vec::new());
    let mut written = pair.run(&programs(format), |pipeline, source, sink| {
        let mut decoding = Decoding::new(pipeline, source, format, options, Output::Sink(sink));
        decoding.salvage = options.salvage.then(Salvage::default);
        let bytes = decoding.run(Boundary::START)?.plain;
        trailing_bytes_at = decoding.trailing_bytes_at;
        lost = decoding.salvage.unwrap_or_default().lost;
        Ok(bytes)
    })?;
    // With its source's time, `update` would take it for sound and current.
    if let Some(it) = written.destination.as_ref().filter(|_| !lost.is_empty()) {
        let dated = it.file.inner().set_modified(SystemTime::now());
        dated.map_err(|cause| it.file.io_error("set its time", cause))?;
    }
    (written.report.trailing_bytes_at, written.report.lost) = (trailing_bytes_at, lost);
    Ok(written)
}

/// The format of a source that may also be plain.
pub(super) fn format_of(source: &Source) -> Result<Option<Format>, Error> {
    let head = &head_of(source)?;
    if !is_compressed(head) {
        Ok(None)
    } else if Format::of(head).is_some() || skippable_bytes(head).is_some() {
        stream::first_format(source).map(Some)
    } else {
        let why = "is compressed with xz or bzip2; pipe it through xzcat or bzcat";
        Err(source.file.error(ErrorKind::Input(why.into())))
    }
}

/// Enough of a source's start to tell whether it is compressed.
pub(super) fn head_of(source: &Source) -> Result<Vec<u8>, Error> {
    let most = HEADER_BYTES as u64;
    let mut head = vec![0; source.fill(0, most)?.min(most) as usize];
    source.file.read(0, &mut head).map(|()| head)
}

/// What a device needs to decode `format`.
pub(super) fn programs(format: Format) -> Vec<&'static Program> {
    let for_gzip = [&INFLATE, &CRC32]
        .into_iter()
        .filter(|_| format == Format::Gzip);
    for_gzip.chain(unpack::programs(format)).collect()
}

/// Gives the content of `source` to `consumer`. If there is damage, it first gives all that decodes.
pub(super) fn feed(
    pipeline: &mut Pipeline<'_>,
    source: &Source,
    format: Format,
    options: &Options,
    consumer: &dyn Consumer,
) -> Result<(), Error> {
    let output = Output::Consumer(consumer);
    let mut decoding = Decoding::new(pipeline, source, format, options, output);
    decoding.run(Boundary::START).map(drop)
}

/// A job on its way from one boundary to the next.
struct Decoding<'a, 'p> {
    pipeline: &'a mut Pipeline<'p>,
    stream: Stream<'a>,
    output: Output<'a>,
    pending: Pending,
    /// No chunk of several members goes past this offset.
    end: u64,
    /// No batch is tried before this offset.
    next_batch: u64,
    salvage: Option<Salvage>,
    trailing_bytes_at: Option<u64>,
}

impl<'a, 'p> Decoding<'a, 'p> {
    fn new(
        pipeline: &'a mut Pipeline<'p>,
        source: &'a Source,
        format: Format,
        options: &'a Options,
        output: Output<'a>,
    ) -> Self {
        Self {
            pipeline,
            stream: Stream::new(source, format, options),
            output,
            pending: Pending::default(),
            end: u64::MAX,
            next_batch: 0,
            salvage: None,
            trailing_bytes_at: None,
        }
    }

    /// Decodes from `at` for as long as the output wants more, and says how far it got.
    fn run(&mut self, at: Boundary) -> Result<Boundary, Error> {
        let reached = self.steps(at);
        self.flush().and(reached)
    }

    fn steps(&mut self, mut at: Boundary) -> Result<Boundary, Error> {
        while self.output.wants(at.plain) {
            at = match (self.step(at), &mut self.salvage, self.output) {
                (Ok(Some(next)), ..) => next,
                (Ok(None), ..) => break,
                (Err(error), Some(salvage), Output::Sink(sink)) => {
                    salvage.recover(&mut self.stream, sink, at, error)?
                }
                (Err(error), ..) => match error.kind {
                    ErrorKind::TrailingBytes { offset, .. }
                        if self.stream.options.ignore_trailing_bytes =>
                    {
                        self.trailing_bytes_at = Some(offset);
                        break;
                    }
                    _ => return Err(error),
                },
            };
            self.output.commit(at.plain)?;
        }
        Ok(at)
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.pending.flush((&self.stream.source.file, self.output))
    }

    /// Prepares for a run of the pipeline from `at`.
    fn round(&mut self, at: Boundary) -> Result<Round<'a>, Error> {
        self.flush()?;
        let round = Round::at(at, self.stream.source, self.output, self.stream.format)?;
        let end = round.end.min(self.end.max(at.packed));
        Ok(Round { end, ..round })
    }

    /// Decodes at least what starts at `at`; `None` at the end of the source.
    fn step(&mut self, at: Boundary) -> Result<Option<Boundary>, Error> {
        let Some((start, sizes)) = self.stream.look(at)? else {
            return Ok(None);
        };
        let is_other_format = matches!(start, Start::Member(other) if other != self.stream.format);
        let mut reached = at;
        if let Some(sizes) = sizes {
            let round = self.round(at)?;
            reached = members::decode(self.pipeline, &round, at, sizes)?;
            if let Some(salvage) = self.salvage.as_mut().filter(|_| reached != at) {
                salvage.observe(sizes);
            }
        } else if takes_batches(self.pipeline) && !is_other_format && at.packed >= self.next_batch {
            reached = self.round(at)?.batches(self.pipeline, at)?;
            if reached.packed == at.packed {
                self.next_batch = at.packed + BACK_OFF_BYTES;
            }
        }
        Ok(Some(match (start, &mut self.salvage, self.output) {
            _ if reached.packed > at.packed || !self.output.wants(at.plain) => reached,
            (Start::Skippable(bytes), ..) => Boundary {
                packed: self.stream.skip(bytes)?,
                plain: at.plain,
                member_due: sizes.is_some(),
            },
            (Start::Member(format), Some(salvage), Output::Sink(sink)) => {
                let offset = at.packed;
                self.pipeline.settle_for(Reason::Salvage { offset })?;
                salvage.member(&mut self.stream, format, sink, at)?
            }
            (Start::Member(Format::Gzip), ..) if long::suits(self.pipeline) => self.long(at)?,
            (Start::Member(format), ..) => self.on_the_cpu(format, at)?,
        }))
    }

    /// Decodes the gzip member at `at`, on the device if that can.
    fn long(&mut self, at: Boundary) -> Result<Boundary, Error> {
        self.flush()?;
        let node = self.pipeline.node().map(Path::to_owned).unwrap_or_default();
        let can_repeat = !self.stream.source.is_pipe() && self.output.is_rewritable();
        match long::decode(self.pipeline, &self.stream, self.output, at) {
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
        let to = (&self.stream.source.file, self.output);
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
        while self.output.wants(at.plain)
            && let Some(bytes) = member.next_bytes()?
        {
            self.pending.write(to, plain, bytes)?;
            plain += bytes.len() as u64;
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
