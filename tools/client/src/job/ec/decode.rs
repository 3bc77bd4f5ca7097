// SPDX-License-Identifier: MIT OR Apache-2.0
//! Getting the original back.

mod segments;

use std::path::Path;
use std::time::Instant;

use super::description::MAGIC;
use super::reader::{PROGRAMS, Reader};
use super::span::Span;
use super::spans::Spans;
use super::{Outcome, Problem, Set};
use crate::backend::{Backend, Fault, Needs};
use crate::io::{Content, Destination, Guard, JobFile, ROUND_CHUNKS, Sink, Source};
use crate::job::{Endpoint, Error, Options, Report};
use crate::report::Summary;

impl Set {
    /// Writes the original to `dst`. It reads k shards, and others only where those are damaged.
    ///
    /// A set that was compressed is decompressed. A regular file gets the original's holes.
    pub fn decode(&self, dst: impl Into<Endpoint>, options: &Options) -> Result<Outcome, Error> {
        let (start, dst, layout) = (Instant::now(), dst.into(), self.layout());
        let path = match &dst {
            // `-o *.shard` makes the first shard the destination.
            Endpoint::Path(name) if is_shard(name) => return Err(Problem::OutputIsShard.at(name)),
            Endpoint::Path(name) => Some(name.clone()),
            _ => None,
        };
        if let Some(shortage) = self.evident_shortage() {
            return Err(self.too_little(shortage));
        }
        let protected = self.protected(options, None);
        let guard = Guard::of(self.model(), Content::Any, &protected);
        let sink = Sink::open(&dst, guard)?;
        let reader = Reader::new(self);
        let summary = match self.geometry.is_segmented() {
            true => segments::store(self, &reader, &sink, options)?,
            false => self.store_from_one_piece(&reader, &sink, options)?,
        };
        let losses = Vec::from_iter(sink.lost_length(layout.length()));
        let new = sink.finish(layout.length())?;
        new.map_or(Ok(()), Destination::publish)?;
        let report = Report::new(start, reader.bytes_read(), layout.length(), summary);
        Ok(Outcome {
            findings: reader.findings(),
            written: Vec::from_iter(path),
            ..Outcome::new(Report { losses, ..report })
        })
    }

    /// Stores the whole original of a set of version 1.
    fn store_from_one_piece(
        &self,
        reader: &Reader<'_>,
        sink: &Sink<'_>,
        options: &Options,
    ) -> Result<Summary, Error> {
        let (layout, to) = (self.layout(), sink.file().expect("an open sink has a file"));
        sink.reserve(layout.length())?;
        let needs = Needs::new(self.files().chain([to]), PROGRAMS);
        let mut spans = Spans::open(self.name(), &self.geometry, needs, &[to], options)?;
        let count = spans.cut.count_within(u64::MAX);
        // A stream or a zone takes the original in order, which is one data shard after another.
        let (together, at_once) = match sink.is_sequential() {
            true => (1, ROUND_CHUNKS),
            false => (layout.k(), count.max(1)),
        };
        for wanted in Vec::from_iter(0..layout.k()).chunks(together) {
            for first in (0..count).step_by(at_once as usize) {
                let done = spans.cut.get(first).original(wanted[0]).0;
                sink.commit(done.min(layout.length()))?;
                spans.run(first..count.min(first + at_once), |backend, span| {
                    decode_span(backend, reader, span, wanted, to)
                })?;
            }
        }
        Ok(spans.close())
    }
}

/// Stores the parts of the original that the `wanted` data shards hold in a span.
pub(super) fn decode_span(
    backend: &mut dyn Backend,
    reader: &Reader<'_>,
    span: Span,
    wanted: &[usize],
    file: &JobFile,
) -> Result<(), Fault> {
    let reading = reader.restore(backend, span, wanted)?;
    let parts = wanted.iter().map(|&index| span.original(index));
    let parts = parts.map(|(position, from)| (from, file, position));
    span.store(backend, parts)?;
    reader.commit(&reading);
    Ok(())
}

fn is_shard(name: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    name.is_file()
        && Source::open_regular(name).is_ok_and(|source| source.file.read(0, &mut start).is_ok())
        && start == MAGIC
}
