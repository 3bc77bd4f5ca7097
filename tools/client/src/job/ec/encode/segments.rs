// SPDX-License-Identifier: MIT OR Apache-2.0
//! Encoding in version 2: a chunk is one segment, which is compressed, cut into columns where it
//! lies, and stored with its parity.

use std::iter::once;
use std::ops::{ControlFlow, Range};

use nvme_csd_programs::PARITY_GENERATE;
use parking_lot::Mutex;

use super::PROGRAMS;
use crate::backend::{Backend, Fault, Needs, Region, Step};
use crate::io::{ROUND_CHUNKS, Sink, Source};
use crate::job::compress::{Compress, PACKED};
use crate::job::ec::geometry::{Cursor, Geometry, MAX_SEGMENT_BYTES, Segment};
use crate::job::ec::layout::{BLOCK_BYTES, Layout, PAGE_BYTES, Segmenting};
use crate::job::ec::span::Span;
use crate::job::ec::writer::Writer;
use crate::job::ec::{CHUNKS_AT_ONCE, Problem};
use crate::job::{Compression, Error, Options};
use crate::pipeline::{Chunk, Job, Pipeline, Ticket};
use crate::report::Summary;

/// A shorter hole is encoded as zeros, which costs less than the padding of another segment.
const MIN_HOLE_BYTES: u64 = 32 << 10;

/// The parts of a file that are encoded, in order. What is between them are whole `unit`s of holes.
pub(super) fn extents(source: &Source, unit: usize, options: &Options) -> Vec<Range<u64>> {
    let (mut extents, size) = (Vec::<Range<u64>>::new(), source.size());
    let data = source.holes().data(0..size, unit as u64);
    // The empty ones stand for the file's ends, so that a short hole there is filled too.
    for data in once(0..0).chain(data).chain(once(size..size)) {
        match extents.last_mut() {
            Some(last) if options.no_sparse || data.start - last.end < MIN_HOLE_BYTES => {
                last.end = data.end;
            }
            _ => extents.push(data),
        }
    }
    extents.retain(|extent| !extent.is_empty());
    extents
}

/// Stores all segments of `source` in a set of this `shape`.
pub(super) fn store(
    source: &Source,
    shape: Layout,
    how: Option<&Compression>,
    writer: &Writer<'_>,
    options: &Options,
) -> Result<(Geometry, Summary), Error> {
    let subject = source.file.name();
    let programs = [PROGRAMS, how.map_or(&[], |how| how.programs().0)].concat();
    let mut needs = Needs::new([&source.file].into_iter().chain(writer.files()), &programs);
    (needs.operands, needs.alignment) = (shape.shards() + 1, Some(BLOCK_BYTES as u64));
    let mut pipeline = Pipeline::open(subject, needs, options, None)?;

    // Each column has to suit the device as an operand, and every drive as a store.
    let alignments = writer.files().map(|to| pipeline.store_alignment(Some(to)));
    let unit = alignments.fold(pipeline.range_alignment(), usize::max);
    let unit = unit.next_power_of_two().clamp(PAGE_BYTES, BLOCK_BYTES);
    let segmenting = Segmenting::new(how.map(|how| how.format), unit);
    let layout_of = |length, segmenting| {
        let layout = shape.segmented(length, segmenting);
        layout.ok_or_else(|| Problem::Shape.at(subject))
    };
    let encoder = Encoder {
        source,
        writer,
        layout: layout_of(0, segmenting)?,
        compress: how.map(|how| Compress::on(&pipeline, how, None)),
        segments: Mutex::default(),
    };
    let chunk_bytes = encoder.chunk_bytes(&pipeline);
    let cut = |Range { start, end }| {
        let starts = (start..end).step_by(chunk_bytes as usize);
        starts.map(move |start: u64| start..end.min(start + chunk_bytes))
    };

    let mut cursor = Cursor::START;
    if source.is_pipe() {
        let round = ROUND_CHUNKS * chunk_bytes;
        for start in (0..).step_by(round as usize) {
            let end = source.fill(start, round)?.min(start + round);
            if end == start {
                break;
            }
            cursor = encoder.run(&mut pipeline, &Vec::from_iter(cut(start..end)), cursor)?;
            if end < start + round {
                break;
            }
        }
    } else {
        let mut chunks = extents(source, unit, options).into_iter().flat_map(cut);
        while let some @ [_, ..] = &Vec::from_iter(chunks.by_ref().take(CHUNKS_AT_ONCE))[..] {
            cursor = encoder.run(&mut pipeline, some, cursor)?;
        }
    }
    let segments = encoder.segments.into_inner();
    let segmenting = Segmenting {
        segments: segments.len() as u64,
        end: cursor.end,
        ..segmenting
    };
    let geometry = Geometry::new(layout_of(source.size(), segmenting)?, segments);
    Ok((geometry, pipeline.close()))
}

struct Encoder<'a> {
    source: &'a Source,
    writer: &'a Writer<'a>,
    /// As if the original were empty.
    layout: Layout,
    compress: Option<Compress<'a>>,
    /// All that have been placed.
    segments: Mutex<Vec<Segment>>,
}

impl Encoder<'_> {
    /// The most of the original that a segment can hold, within the format and on this device.
    fn chunk_bytes(&self, pipeline: &Pipeline<'_>) -> u64 {
        let mut most = MAX_SEGMENT_BYTES;
        while self.largest(most).blocks() > self.layout.max_stripes() {
            most /= 2;
        }
        let bytes = pipeline.chunk_bytes(most, |bytes| self.buffers(bytes));
        // Whole stripes need no padding.
        let stripe = self.layout.k() * BLOCK_BYTES;
        let is_exact = self.compress.is_none() && bytes >= stripe;
        (bytes - if is_exact { bytes % stripe } else { 0 }) as u64
    }

    /// The segment for a chunk of this length that does not shrink.
    fn largest(&self, plain: usize) -> Segment {
        let bound = |compress: &Compress<'_>| compress.buffers(plain)[PACKED];
        self.unplaced(plain, self.compress.as_ref().map_or(plain, bound))
    }

    /// A segment whose place is not known yet, which is enough to compute on.
    fn unplaced(&self, plain: usize, packed: usize) -> Segment {
        let lengths = [plain as u32, packed as u32];
        Cursor::START.place(self.layout, 0, lengths).0
    }

    fn span(&self, segment: &Segment) -> Span {
        Span::of(self.layout, segment).joined_in(PACKED)
    }

    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        let plain_bytes = self.compress.as_ref().map_or(0, |_| chunk_bytes);
        let span = self.span(&self.largest(chunk_bytes));
        span.joined_buffers(plain_bytes)
    }

    /// Stores a segment for each of these ranges of the source.
    fn run(
        &self,
        pipeline: &mut Pipeline<'_>,
        chunks: &[Range<u64>],
        cursor: Cursor,
    ) -> Result<Cursor, Error> {
        let longest = chunks.iter().map(|it| it.end - it.start).max();
        let buffers = self.buffers(longest.unwrap_or(0) as usize);
        pipeline.run(&buffers, chunks.len() as u64, cursor, |backend, ticket| {
            match chunks.get(ticket.index() as usize) {
                Some(range) => self.encode(backend, range.clone(), ticket),
                None => return Ok(ControlFlow::Break(ticket.receive()?)),
            }
            .map(ControlFlow::Continue)
        })
    }

    fn encode(
        &self,
        backend: &mut dyn Backend,
        range: Range<u64>,
        ticket: &mut Ticket<'_, Cursor>,
    ) -> Result<(), Fault> {
        let unit = self.layout.unit();
        if backend
            .info()
            .is_some_and(|it| it.alignment as usize > unit)
        {
            let why = format!("its ranges cannot start at multiples of {unit} bytes");
            return Err(Fault::Unsuitable(why));
        }
        // No chunk counts as the last, so that each member is padded and a fill can start at its end.
        let chunk = Chunk::new(self.source, &Sink::Nowhere, range, u64::MAX);
        let packed = match &self.compress {
            Some(compress) => compress.pack(backend, chunk)?.length,
            None => chunk.length,
        };
        if self.compress.is_some() && !packed.is_multiple_of(4) {
            return Err(Fault::Backend("it did not pad a member".into()));
        }
        let span = self.span(&self.unplaced(chunk.length, packed));
        let columns = span.columns();
        let data = Region::start_of(PACKED, columns[self.layout.k()].offset);
        let mut chain = Vec::new();
        if packed < data.length {
            // A fill starts on a dword, so it goes first and a load overlaps it.
            chain.push(Step::Fill(data.part(packed & !3..data.length)));
        }
        chain.extend(self.compress.is_none().then(|| chunk.load(PACKED)));
        chain.push(span.parity(&PARITY_GENERATE, &columns, 0));
        span.check_after(backend, &chain)?;
        let checksums = self.writer.checksums(backend, span)?;

        let lengths = [chunk.length as u32, packed as u32];
        let (segment, next) = ticket
            .receive()?
            .place(self.layout, chunk.position, lengths);
        let mut pass = || {
            let mut segments = self.segments.lock();
            // A retry finds it there already.
            if segments
                .last()
                .is_none_or(|last| last.entry < segment.entry)
            {
                segments.push(segment);
            }
            ticket.pass(next).map(drop)
        };
        // If the store fails, another backend may make a longer member.
        if self.compress.is_none() {
            pass()?;
        }
        self.writer
            .store_with(backend, self.span(&segment), &checksums)?;
        pass()
    }
}
