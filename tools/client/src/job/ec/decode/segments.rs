// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding version 2: a chunk is one segment, whose data columns together are what it holds.

use std::ops::Range;

use nvme_csd_programs::Skips;

use crate::backend::{Backend, Fault, Needs, Region, Step};
use crate::io::{ROUND_CHUNKS, Sink};
use crate::job::consumer::{PACKED, PLAIN};
use crate::job::decompress::unpack::{self, Lengths};
use crate::job::ec::geometry::Segment;
use crate::job::ec::layout::BLOCK_BYTES;
use crate::job::ec::reader::{PROGRAMS, Reader};
use crate::job::ec::span::Span;
use crate::job::ec::{CHUNKS_AT_ONCE, Problem, Set};
use crate::job::{Error, Options};
use crate::pipeline::Pipeline;
use crate::report::Summary;

/// Zeros are stored at most this many at a time.
const MAX_ZERO_BYTES: usize = 4 << 20;

/// A range of the original, and its segment unless it is a hole.
type Part<'a> = (Range<u64>, Option<&'a Segment>);

/// Stores the whole original.
pub(super) fn store(
    set: &Set,
    reader: &Reader<'_>,
    sink: &Sink<'_>,
    options: &Options,
) -> Result<Summary, Error> {
    let (layout, segments) = (set.layout(), &set.geometry.segments);
    let data_bytes: u64 = segments.iter().map(|it| u64::from(it.plain_bytes)).sum();
    let has_holes = data_bytes < layout.length();
    let keeps_holes = has_holes && !options.no_sparse && sink.start_as_hole(layout.length())?;
    match sink.file().filter(|_| keeps_holes) {
        Some(file) => {
            for extent in segments.chunk_by(|a, b| a.range().end == b.original) {
                file.allocate(extent[0].original..extent[extent.len() - 1].range().end)?;
            }
        }
        None => sink.reserve(layout.length())?,
    }

    let decoders = layout.format().map(unpack::programs);
    let programs = [PROGRAMS, decoders.as_ref().map_or(&[], |both| both)].concat();
    let mut needs = Needs::new(set.files().chain(sink.file()), &programs);
    (needs.operands, needs.alignment) = (layout.shards() + 1, Some(layout.unit() as u64));
    let mut pipeline = Pipeline::open(set.name(), needs, options, None)?;

    let plain = segments.iter().map(|it| it.plain_bytes as usize).max();
    let plain = plain.filter(|_| decoders.is_some()).unwrap_or(0);
    let longest = segments.iter().max_by_key(|it| it.column_bytes);
    let buffers = |zeros: usize| match longest {
        Some(it) => span_of(set, it).joined_buffers(plain.max(zeros)),
        None => vec![zeros; 2],
    };
    let zeros = match has_holes && !keeps_holes {
        true => pipeline
            .chunk_bytes(MAX_ZERO_BYTES, buffers)
            .max(BLOCK_BYTES),
        false => 0,
    };

    let mut parts = parts(segments, layout.length(), zeros);
    let at_once = match sink.is_pipe() {
        true => ROUND_CHUNKS as usize,
        false => CHUNKS_AT_ONCE,
    };
    while let some @ [.., (last, _)] = &Vec::from_iter(parts.by_ref().take(at_once))[..] {
        pipeline.for_each(
            &buffers(zeros),
            some.len() as u64,
            |backend, n| match &some[n as usize] {
                (_, Some(segment)) => decode(backend, set, reader, segment, sink),
                (hole, None) => store_zeros(backend, hole, sink),
            },
        )?;
        sink.commit(last.end)?;
    }
    Ok(pipeline.close())
}

/// The original in order. Its holes are cut into parts of `zeros` bytes, or left out if that is 0.
fn parts(segments: &[Segment], length: u64, zeros: usize) -> impl Iterator<Item = Part<'_>> {
    let mut at = 0;
    let then_the_end = segments.iter().map(Some).chain([None]);
    then_the_end.flat_map(move |segment| {
        let data = segment.map_or(length..length, Segment::range);
        let (start, end) = (std::mem::replace(&mut at, data.end), data.start);
        let starts = (start..end)
            .step_by(zeros.max(1))
            .take_while(move |_| zeros > 0);
        let hole = starts.map(move |start| (start..end.min(start + zeros as u64), None));
        hole.chain(segment.map(|_| (data, segment)))
    })
}

fn span_of(set: &Set, segment: &Segment) -> Span {
    Span::of(set.layout(), segment).joined_in(PACKED)
}

fn decode(
    backend: &mut dyn Backend,
    set: &Set,
    reader: &Reader<'_>,
    segment: &Segment,
    sink: &Sink<'_>,
) -> Result<(), Fault> {
    let data = Vec::from_iter(0..set.layout().k());
    let reading = reader.restore(backend, span_of(set, segment), &data)?;
    let claimed = Lengths {
        packed: segment.packed_bytes as usize,
        plain: segment.plain_bytes as usize,
    };
    let buffer = match set.layout().format() {
        None => PACKED,
        Some(format)
            if unpack::run(backend, format, Skips::default(), claimed)? == Some(claimed) =>
        {
            PLAIN
        }
        // It may be a device's own mistake, so only the CPU blames the shards.
        Some(_) if backend.node().is_some() => {
            return Err(Fault::Backend("it could not decompress a segment".into()));
        }
        Some(_) => return Err(Problem::Undecodable(segment.position).at(set.name()).into()),
    };
    backend.store(
        Region::start_of(buffer, claimed.plain),
        sink,
        segment.original,
    )?;
    reader.commit(&reading);
    Ok(())
}

fn store_zeros(backend: &mut dyn Backend, hole: &Range<u64>, sink: &Sink<'_>) -> Result<(), Fault> {
    let length = (hole.end - hole.start) as usize;
    backend.run(&[Step::Fill(Region::start_of(
        PLAIN,
        length.next_multiple_of(4),
    ))])?;
    backend.store(Region::start_of(PLAIN, length), sink, hole.start)
}
