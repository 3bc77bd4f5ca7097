// SPDX-License-Identifier: MIT OR Apache-2.0
//! Getting the original back.

use std::path::Path;
use std::time::Instant;

use super::description::MAGIC;
use super::reader::{PROGRAMS, Reader};
use super::span::{self, Span};
use super::{Outcome, Problem, Set};
use crate::backend::{Backend, Fault, Needs};
use crate::io::{Content, Destination, Guard, JobFile, Source, read_back};
use crate::job::{Error, Options, Report};

impl Set {
    /// Writes the original to `dst`. It reads k shards, and others only where those are damaged.
    pub fn decode(&self, dst: impl AsRef<Path>, options: &Options) -> Result<Outcome, Error> {
        let start = Instant::now();
        let (dst, layout) = (dst.as_ref(), self.layout());
        // `-o *.shard` makes the first shard the destination.
        if is_shard(dst) {
            return Err(Problem::OutputIsShard.at(dst));
        }
        if let Some(shortage) = self.evident_shortage() {
            return Err(self.too_little(shortage));
        }
        let protected = self.protected(options, None);
        let guard = Guard::new(&self.members[0].source.metadata, Content::Any, &protected);
        let destination = Destination::create(dst, guard)?;
        let to = &destination.file;
        to.reserve(layout.length())?;

        let reader = Reader::new(self);
        let needs = Needs::new(self.files().chain([to]), PROGRAMS);
        let stripes = (layout, layout.blocks());
        let work = |backend: &mut dyn Backend, span| self.decode_span(backend, &reader, span, to);
        let summary = span::for_each(self.name(), stripes, needs, &[to], options, work)?;
        read_back::verify(to, 0..layout.length())?;
        destination.publish()?;
        let report = Report::new(start, reader.bytes_read(), layout.length(), summary);
        Ok(Outcome {
            findings: reader.findings(),
            written: vec![dst.to_owned()],
            ..Outcome::new(report)
        })
    }

    pub(super) fn decode_span(
        &self,
        backend: &mut dyn Backend,
        reader: &Reader<'_>,
        span: Span,
        file: &JobFile,
    ) -> Result<(), Fault> {
        let data: Vec<_> = (0..self.layout().k()).collect();
        let reading = reader.restore(backend, span, &data)?;
        let parts = data.iter().map(|&index| span.original(index));
        let parts = parts.map(|(position, from)| (from, file, position));
        span.store(backend, parts)?;
        reader.commit(&reading);
        Ok(())
    }
}

fn is_shard(name: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    name.is_file()
        && Source::open_regular(name).is_ok_and(|source| source.file.read(0, &mut start).is_ok())
        && start == MAGIC
}
