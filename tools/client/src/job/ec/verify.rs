// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading every byte of every shard.

use std::time::Instant;

use nvme_csd_programs::{BLOCK_CRC32C, PARITY_CHECK};
use parking_lot::Mutex;

use super::reader::Reader;
use super::shard::Shard;
use super::span::Span;
use super::spans::Spans;
use super::{Outcome, Set, Shortage};
use crate::backend::{Backend, Fault, Needs};
use crate::job::{Error, Options, Report};

impl Set {
    /// Checks every block against its checksum, and the parity against the data. Damage is not an
    /// error, but is in the outcome's findings and shortage.
    pub fn verify(&self, options: &Options) -> Result<Outcome, Error> {
        let start = Instant::now();
        let reader = Reader::new(self);
        let first_shortage = Mutex::new(self.evident_shortage());
        let needs = Needs::new(self.files(), &[&BLOCK_CRC32C, &PARITY_CHECK]);
        // The files set the amount of work, whatever length their descriptions claim.
        let longest = self.members.iter().map(Shard::size).max().unwrap_or(0);
        let mut spans = Spans::open(self.name(), &self.geometry, needs, &[], options)?;
        spans.run(0..spans.cut.count_within(longest), |backend, span| {
            let found = self.verify_span(backend, &reader, span)?;
            let mut first = first_shortage.lock();
            let both = first.take().into_iter().chain(found);
            *first = both.min_by_key(|shortage| shortage.offset);
            Ok(())
        })?;
        let summary = spans.close();
        Ok(Outcome {
            findings: reader.findings(),
            shortage: first_shortage.into_inner(),
            ..Outcome::new(Report::new(start, reader.bytes_read(), 0, summary))
        })
    }

    /// Gives the span's first shortage.
    fn verify_span(
        &self,
        backend: &mut dyn Backend,
        reader: &Reader<'_>,
        span: Span,
    ) -> Result<Option<Shortage>, Fault> {
        let mut reading = reader.begin(span);
        reader.read(backend, &mut reading, span, &reader.primaries)?;
        if (0..self.layout().shards()).all(|index| reading.is_whole(index)) {
            reader.check_after(backend, span, &[])?;
        }
        for &spare in &reader.spares {
            reader.read(backend, &mut reading, span, &[spare])?;
        }
        reader.commit(&reading);
        let mut places = span.places();
        Ok(places
            .find_map(|place| self.shortage(Some(span.offset(place)), reading.sound_at(place))))
    }
}
