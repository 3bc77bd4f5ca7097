// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making damaged and missing shards anew.

use std::path::Path;
use std::time::Instant;

use super::placement::Placement;
use super::reader::{PROGRAMS, Reader};
use super::spans::Spans;
use super::writer::Writer;
use super::{Outcome, Problem, Set, drives};
use crate::backend::Needs;
use crate::io::{Content, Guard};
use crate::job::{Endpoint, Error, Options, Report};
use crate::report::Summary;

impl Set {
    /// Verifies the set, and writes each shard that needs repair as encoding wrote it.
    ///
    /// With a folder `into`, all go there under their usual names. Without, a damaged file is
    /// replaced, and a missing shard goes where it was looked for, or else beside the fewest others.
    pub fn repair(&self, into: Option<&Path>, options: &Options) -> Result<Outcome, Error> {
        let placement = into.map_or(Placement::InPlace(Vec::new()), |folder| {
            Placement::Into(vec![folder.to_owned()])
        });
        self.repair_after(self.verify(options)?, &placement, options)
    }

    /// The second half of [`Self::repair`], for a caller that has the `outcome` of [`Self::verify`].
    pub fn repair_after(
        &self,
        mut outcome: Outcome,
        placement: &Placement,
        options: &Options,
    ) -> Result<Outcome, Error> {
        let (start, layout) = (Instant::now(), self.layout());
        if let Some(shortage) = outcome.shortage.take() {
            return Err(self.too_little(shortage));
        }
        let targets = self.targets(&outcome.findings, placement, options)?;
        if targets.is_empty() {
            return Ok(outcome);
        }
        let places = Vec::from_iter(targets.iter().map(|target| Endpoint::from(&target.name)));
        let shards = targets.iter().zip(&places).map(|(target, place)| {
            let model = target.replaced.as_ref().unwrap_or_else(|| self.model());
            let guard = Guard::of(model, Content::Repaired, &target.options);
            (target.index, place, guard)
        });
        let writer = Writer::create(shards)?;
        // When root repairs a user's shard, the user can still read it.
        writer.inherit();
        let (read, summary) = self.restore_to(&writer, options)?;
        outcome.written = writer.publish(&self.identity, &self.geometry)?;

        let new = targets.iter().map(|target| (target.index, &*target.name));
        let all = self.sound_files(&outcome.findings).chain(new);
        outcome.crowding = drives::crowding(layout, all);
        let verified = outcome.report;
        let (bytes_in, elapsed) = (verified.bytes_in + read.bytes_read(), verified.elapsed);
        let bytes_out = layout.shard_bytes() * targets.len() as u64;
        outcome.report = Report::new(start, bytes_in, bytes_out, summary.after(verified));
        outcome.report.elapsed += elapsed;
        Ok(outcome)
    }

    /// Writes the shards with these indexes as encoding wrote them, each to a destination that is
    /// not a stream or one of the set's own. It reads as [`Self::decode`] does, and does not verify.
    pub fn rebuild(
        &self,
        shards: &[(usize, Endpoint)],
        options: &Options,
    ) -> Result<Outcome, Error> {
        let (start, layout) = (Instant::now(), self.layout());
        if let Some((index, _)) = shards.iter().find(|(index, _)| *index >= layout.shards()) {
            return Err(Problem::NoSuchShard(*index).at(self.name()));
        }
        if shards.is_empty() {
            return Err(Problem::NoneNamed("shard").at(self.name()));
        }
        if let Some(shortage) = self.evident_shortage() {
            return Err(self.too_little(shortage));
        }
        let protected = self.protected(options, None);
        let guard = || Guard::of(self.model(), Content::Any, &protected);
        let writer = Writer::create(shards.iter().map(|(n, to)| (*n, to, guard())))?;
        let (read, summary) = self.restore_to(&writer, options)?;
        let written = writer.publish(&self.identity, &self.geometry)?;
        let bytes_out = layout.shard_bytes() * shards.len() as u64;
        Ok(Outcome {
            findings: read.findings(),
            written,
            ..Outcome::new(Report::new(start, read.bytes_read(), bytes_out, summary))
        })
    }

    /// Stores all blocks of the writer's shards.
    fn restore_to(
        &self,
        writer: &Writer<'_>,
        options: &Options,
    ) -> Result<(Reader<'_>, Summary), Error> {
        writer.reserve(self.layout().shard_bytes())?;
        let (reader, wanted) = (Reader::new(self), writer.indices());
        let needs = Needs::new(self.files().chain(writer.files()), PROGRAMS);
        let to = Vec::from_iter(writer.files());
        let spans = Spans::open(self.name(), &self.geometry, needs, &to, options)?;
        let summary = spans.run_all(|backend, span| {
            let reading = reader.restore(backend, span, &wanted)?;
            writer.store(backend, span)?;
            reader.commit(&reading);
            Ok(())
        })?;
        Ok((reader, summary))
    }
}
