// SPDX-License-Identifier: MIT OR Apache-2.0
//! Reading every byte of every shard.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use nvme_csd_programs::{BLOCK_CRC32C, PARITY_CHECK};

use super::reader::Reader;
use super::shard::Shard;
use super::span::{self, Span};
use super::{Outcome, Set, Shortage};
use crate::job::engine::{Engine, Fault};
use crate::job::{Error, Options, Report};

impl Set {
    /// Checks every block against its checksum, and the parity against the data. Damage is not an
    /// error, but is in the outcome's findings and shortage.
    pub fn verify(&self, options: &Options) -> Result<Outcome, Error> {
        let start = Instant::now();
        let reader = Reader::new(self);
        let first_shortage = Mutex::new(self.evident_shortage());
        let files: Vec<_> = self.files().collect();
        let programs = [&BLOCK_CRC32C, &PARITY_CHECK];
        // The files set the amount of work, whatever length their descriptions claim.
        let longest = self.members.iter().map(Shard::blocks).max().unwrap_or(0);
        let stripes = (self.layout(), longest);
        let course = span::for_each(
            self.name(),
            stripes,
            &files,
            &[],
            &programs,
            options,
            |engine, span| {
                let found = self.verify_span(engine, &reader, span)?;
                let mut first = first_shortage
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                *first = first
                    .take()
                    .into_iter()
                    .chain(found)
                    .min_by_key(|shortage| shortage.offset);
                Ok(())
            },
        )?;
        Ok(Outcome {
            findings: reader.findings(),
            shortage: first_shortage
                .into_inner()
                .unwrap_or_else(PoisonError::into_inner),
            ..Outcome::new(Report::new(start, reader.bytes_read(), 0, course))
        })
    }

    /// Gives the span's first shortage.
    fn verify_span(
        &self,
        engine: &mut dyn Engine,
        reader: &Reader<'_>,
        span: Span,
    ) -> Result<Option<Shortage>, Fault> {
        let mut reading = reader.begin(span);
        reader.read(engine, &mut reading, span, &reader.primaries)?;
        if (0..self.layout().shards()).all(|index| reading.is_whole(index)) {
            reader.check_after(engine, span, &[])?;
        }
        for &spare in &reader.spares {
            reader.read(engine, &mut reading, span, &[spare])?;
        }
        reader.commit(&reading);
        let mut places = span.places();
        Ok(places
            .find_map(|place| self.shortage(Some(span.stripe(place)), reading.sound_at(place))))
    }
}
