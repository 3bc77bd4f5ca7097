// SPDX-License-Identifier: MIT OR Apache-2.0
//! Getting the original back.

use std::path::Path;
use std::time::Instant;

use super::description::MAGIC;
use super::reader::{PROGRAMS, Reader};
use super::span::{self, Span};
use super::store::{Part, store};
use super::{Outcome, Problem, Set};
use crate::job::destination::{Content, Destination, Guard};
use crate::job::engine::{Engine, Fault};
use crate::job::file::JobFile;
use crate::job::source::Source;
use crate::job::{Error, Options, Report, read_back};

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
        let guard = Guard {
            source: &self.members[0].source.metadata,
            writes: Content::Any,
            options: &self.protected(options, None),
        };
        let destination = Destination::create(dst, guard)?;
        let to = &destination.file;
        to.reserve(layout.length())?;

        let reader = Reader::new(self);
        let files: Vec<_> = self.files().collect();
        let stripes = (layout, layout.blocks());
        let course = span::for_each(
            self.name(),
            stripes,
            &files,
            &[to],
            PROGRAMS,
            options,
            |engine, span| self.decode_span(engine, &reader, span, to),
        )?;
        read_back::verify(to, 0..layout.length())?;
        destination.publish()?;
        Ok(Outcome {
            findings: reader.findings(),
            written: vec![dst.to_owned()],
            ..Outcome::new(Report::new(
                start,
                reader.bytes_read(),
                layout.length(),
                course,
            ))
        })
    }

    pub(super) fn decode_span(
        &self,
        engine: &mut dyn Engine,
        reader: &Reader<'_>,
        span: Span,
        file: &JobFile,
    ) -> Result<(), Fault> {
        let data: Vec<_> = (0..self.layout().k()).collect();
        let reading = reader.restore(engine, span, &data)?;
        let parts = data.iter().map(|&index| span.original(index));
        let parts = parts.map(|(position, from)| Part {
            from,
            file,
            position,
        });
        store(engine, span, parts)?;
        reader.commit(&reading);
        Ok(())
    }
}

fn is_shard(name: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    name.is_file()
        && Source::open(name).is_ok_and(|source| source.file.read(0, &mut start).is_ok())
        && start == MAGIC
}
