// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decompressing a range of the content, from only the members that hold it.

use std::ops::Range;

use super::output::Output;
use super::{Decoding, index, programs, stream};
use crate::backend::{Backend, DWORD, Fault, Needs};
use crate::io::{Content, Destination, Sink};
use crate::job::consumer::{Consumer, Input};
use crate::job::pair::Pair;
use crate::job::{Endpoint, Error, ErrorKind, Options, Report};
use crate::pipeline::Pipeline;

/// Stores the bytes that are within a range.
struct Window<'a> {
    range: &'a Range<u64>,
    sink: &'a Sink<'a>,
}

/// Writes to `dst` the bytes in `range` of what [`decompress`](super::decompress) would write. The
/// range may end past the content's end, but may not start there.
///
/// It passes over the members before the range if their headers record their sizes, or if there is
/// a zstd seek table or a `.gzi` file. A member that holds any of the range is decoded and checked whole.
pub fn decompress_range(
    src: impl Into<Endpoint>,
    dst: impl Into<Endpoint>,
    range: Range<u64>,
    options: &Options,
) -> Result<Report, Error> {
    let Pair {
        start,
        source,
        sink,
        ..
    } = Pair::open(&src.into(), Some(&dst.into()), Content::Plain, options)?;
    let (range, format) = (
        &(range.start..range.end.max(range.start)),
        stream::first_format(&source)?,
    );
    let span = index::locate(&source, format, range)?;
    let files = [&source.file].into_iter().chain(sink.file());
    let needs = Needs::new(files, &programs(format));
    let mut pipeline = Pipeline::open(source.file.name(), needs, options, None)?;
    let output = Output::Consumer(&Window { range, sink: &sink });
    let mut decoding = Decoding::new(&mut pipeline, &source, format, options, output);
    decoding.end = span.end.map_or(u64::MAX, |end| end.packed);
    let reached = decoding.run(span.start);
    let summary = pipeline.close();
    source.expect_unchanged()?;
    let size = span.confirm(reached?)?;
    let Some(bytes) = size.min(range.end).checked_sub(range.start) else {
        let why = format!("holds {size} bytes, so it has no offset {}", range.start);
        return Err(source.file.error(ErrorKind::Input(why)));
    };
    let losses = Vec::from_iter(sink.lost_length(bytes));
    // The output is no copy of the content, so it does not take the source's times or its owner.
    sink.finish(bytes)?.map_or(Ok(()), Destination::publish)?;
    let report = Report::new(start, source.size(), bytes, summary);
    Ok(Report { losses, ..report })
}

impl Consumer for Window<'_> {
    fn skip(&self, position: u64) -> usize {
        position.wrapping_sub(self.range.start) as usize % DWORD
    }

    fn wants(&self, position: u64) -> bool {
        position < self.range.end
    }

    fn take(&self, backend: &mut dyn Backend, mut input: Input<'_>) -> Result<(), Fault> {
        let bytes = input.position.max(self.range.start)..input.end().min(self.range.end);
        if !bytes.is_empty() {
            // Neighbouring chunks share a block, so they must not store at the same time.
            input.wait_for_earlier()?;
            let position = bytes.start - self.range.start;
            backend.store_unaligned(input.part(bytes.clone()), self.sink, position)?;
            self.sink.commit(bytes.end - self.range.start)?;
        }
        Ok(())
    }
}
