// SPDX-License-Identifier: MIT OR Apache-2.0
//! Loading blocks, telling the sound from the bad, and rebuilding the rest of a span.

use std::collections::BTreeMap;

use nvme_csd_programs::{BLOCK_CRC32C, Failure, PARITY_CHECK, PARITY_REBUILD, Program};
use parking_lot::Mutex;

use super::layout::BLOCK_BYTES;
use super::shard::Shard;
use super::span::Span;
use super::{Condition, Finding, Problem, Set};
use crate::backend::{Backend, Fault, Step};

/// What [`Reader::restore`] runs.
pub(super) const PROGRAMS: &[&Program] = &[&BLOCK_CRC32C, &PARITY_REBUILD, &PARITY_CHECK];

/// Reads a set for all workers of a job, and remembers what they found.
pub(super) struct Reader<'a> {
    set: &'a Set,
    /// The first member with each index, by its number in the set.
    pub(super) primaries: Vec<usize>,
    /// The other members.
    pub(super) spares: Vec<usize>,
    totals: Mutex<Totals>,
}

struct Totals {
    bytes: u64,
    /// For each member, the masks of its bad blocks, by the offset of their span. A job may read
    /// a span more than once.
    damage: Vec<BTreeMap<u64, u64>>,
}

/// What one attempt at one span has read. Masks have a bit for each place in the span.
pub(super) struct Reading {
    span: Span,
    /// For each index, the blocks that some member has sound.
    sound: Vec<u64>,
    /// For each member, the blocks that were found bad.
    bad: Vec<u64>,
    bytes: u64,
}

impl Reading {
    /// A bit for each index whose block at this place is sound.
    pub(super) fn sound_at(&self, place: usize) -> u64 {
        let shards = self.sound.iter().enumerate();
        shards.fold(0, |mask, (index, blocks)| {
            mask | (blocks >> place & 1) << index
        })
    }

    /// Whether all blocks of this index are sound.
    pub(super) fn is_whole(&self, index: usize) -> bool {
        self.sound[index] == self.span.mask()
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(set: &'a Set) -> Self {
        let members = &set.members;
        let is_first = |&n: &usize| n == 0 || members[n - 1].index != members[n].index;
        let (primaries, spares) = (0..members.len()).partition(is_first);
        let damage = vec![BTreeMap::new(); members.len()];
        let totals = Mutex::new(Totals { bytes: 0, damage });
        Self {
            set,
            primaries,
            spares,
            totals,
        }
    }

    pub(super) fn begin(&self, span: Span) -> Reading {
        Reading {
            span,
            sound: vec![0; self.set.layout().shards()],
            bad: vec![0; self.set.members.len()],
            bytes: 0,
        }
    }

    /// Adds a span to the totals. A worker does this last, so a span that is retried counts once.
    pub(super) fn commit(&self, reading: &Reading) {
        let mut totals = self.totals.lock();
        totals.bytes += reading.bytes;
        for (damage, bad) in totals.damage.iter_mut().zip(&reading.bad) {
            let bad = bad & reading.span.own().mask();
            if bad != 0 {
                *damage.entry(reading.span.position()).or_default() |= bad;
            }
        }
    }

    pub(super) fn bytes_read(&self) -> u64 {
        self.totals.lock().bytes
    }

    /// All that is known to be wrong with the set.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let geometry = &self.set.geometry;
        let mut findings = self.set.findings().to_vec();
        for (shard, damage) in self.set.members.iter().zip(&self.totals.lock().damage) {
            findings.extend(shard.check_frame(geometry));
            if let Some((span, bad)) = damage.first_key_value() {
                let count: u64 = damage.values().map(|bad| u64::from(bad.count_ones())).sum();
                let offset = span + u64::from(bad.trailing_zeros()) * BLOCK_BYTES as u64;
                let blocks = geometry.blocks();
                let detail = format!("bad blocks: {count} of {blocks}, the first at byte {offset}");
                findings.push(Condition::Damaged.of(shard.name(), Some(shard.index), detail));
            }
        }
        findings
    }

    /// Gets the true blocks of the `wanted` shards into the buffers, reading no more than it must.
    pub(super) fn restore(
        &self,
        backend: &mut dyn Backend,
        span: Span,
        wanted: &[usize],
    ) -> Result<Reading, Fault> {
        let layout = self.set.layout();
        let mut reading = self.begin(span);
        let is_short =
            |reading: &Reading, place| (reading.sound_at(place).count_ones() as usize) < layout.k();
        let mut others = self.primaries.clone();
        let is_wanted = |&mut number: &mut usize| wanted.contains(&self.set.members[number].index);
        if wanted.len() == 1 {
            // Its own blocks are enough, if they are sound.
            let own = Vec::from_iter(others.extract_if(.., is_wanted));
            self.read(backend, &mut reading, span, &own)?;
            if reading.is_whole(wanted[0]) {
                return Ok(reading);
            }
        }
        let (first, rest) = others.split_at(layout.k().min(others.len()));
        self.read(backend, &mut reading, span, first)?;
        if span.places().any(|place| is_short(&reading, place)) {
            self.read(backend, &mut reading, span, rest)?;
        }
        for place in span.places() {
            for &spare in &self.spares {
                let lacking = reading.sound_at(place) >> self.set.members[spare].index & 1 == 0;
                if lacking && is_short(&reading, place) {
                    self.read(backend, &mut reading, span.part(place..place + 1), &[spare])?;
                }
            }
            let sound = reading.sound_at(place);
            if let Some(shortage) = self.set.shortage(Some(span.offset(place)), sound) {
                return Err(self.set.too_little(shortage).into());
            }
        }
        if !wanted.iter().all(|&index| reading.is_whole(index)) {
            self.rebuild(backend, &reading)?;
        }
        Ok(reading)
    }

    /// Rebuilds every block that is not sound, and checks the result by a separate run.
    fn rebuild(&self, backend: &mut dyn Backend, reading: &Reading) -> Result<(), Fault> {
        let (layout, span) = (self.set.layout(), reading.span);
        // Neighbouring stripes share a run for as long as they lack at most m shards between them.
        let mut runs = vec![(0..0, 0_u64)];
        for place in span.places() {
            let lost = !reading.sound_at(place) & u64::MAX >> (64 - layout.shards());
            match runs.last_mut() {
                Some((places, all)) if (*all | lost).count_ones() as usize <= layout.m() => {
                    (places.end, *all) = (place + 1, *all | lost);
                }
                _ => runs.push((place..place + 1, lost)),
            }
        }
        let runs = runs
            .into_iter()
            .map(|(places, lost)| (span.part(places).columns(), lost));
        let runs: Vec<_> = runs.collect();
        let steps = runs
            .iter()
            .map(|(columns, lost)| span.parity(&PARITY_REBUILD, columns, *lost));
        self.check_after(backend, span, &steps.collect::<Vec<_>>())
    }

    /// [`Span::check_after`] for blocks that came from shards. A difference may be a device's own
    /// mistake, so only the CPU blames them for it.
    pub(super) fn check_after(
        &self,
        backend: &mut dyn Backend,
        span: Span,
        first: &[Step<'_>],
    ) -> Result<(), Fault> {
        match span.check_after(backend, first) {
            Err(Fault::Program(_, Failure::Difference)) if backend.node().is_none() => {
                Err(Problem::Contradiction(span.position())
                    .at(self.set.name())
                    .into())
            }
            checked => checked,
        }
    }

    /// Loads and judges what these members, which differ in index, have of `part`.
    pub(super) fn read(
        &self,
        backend: &mut dyn Backend,
        reading: &mut Reading,
        part: Span,
        members: &[usize],
    ) -> Result<(), Fault> {
        let parts = members.iter().map(|&number| {
            let shard = &self.set.members[number];
            (number, shard, part.within(shard.size()))
        });
        let parts: Vec<_> = parts
            .filter(|(_, _, part)| !part.places().is_empty())
            .collect();
        if parts.is_empty() {
            return Ok(());
        }
        let (loads, regions): (Vec<_>, Vec<_>) = parts
            .iter()
            .map(|&(_, shard, part)| (load(shard, part), part.region(shard.index)))
            .unzip();
        let mut unreadable = vec![0; parts.len()];
        let found = match part.checksums_after(backend, &loads, &regions, 1) {
            Err(Fault::File(_)) => {
                for (mask, &(_, shard, part)) in unreadable.iter_mut().zip(&parts) {
                    *mask = salvage(backend, shard, part)?;
                }
                part.checksums_after(backend, &[], &regions, 1)?
            }
            found => found?,
        };
        for (((number, shard, part), found), unreadable) in
            parts.into_iter().zip(found).zip(unreadable)
        {
            let pairs = found.into_iter().zip(shard.checksums(part));
            let matching = pairs
                .zip(part.places())
                .map(|((a, b), place)| u64::from(a == b) << place);
            let sound = matching.sum::<u64>() & !unreadable;
            // Only a shard's first bad block goes through host memory for this.
            let accused = part.mask() & !sound & !unreadable;
            if accused != 0 && self.totals.lock().damage[number].is_empty() {
                let place = accused.trailing_zeros() as usize;
                expect_bad(shard, part.part(place..place + 1))?;
            }
            reading.sound[shard.index] |= sound;
            reading.bad[number] |= part.mask() & !sound;
            reading.bytes += part.region(shard.index).length as u64;
        }
        Ok(())
    }
}

fn load(shard: &Shard, part: Span) -> Step<'_> {
    let to = part.region(shard.index);
    Step::Load(&shard.source.file, part.position(), to)
}

/// Fails if the host, reading for itself, finds that a block is sound after all.
fn expect_bad(shard: &Shard, block: Span) -> Result<(), Fault> {
    let mut bytes = vec![0; block.region(shard.index).length];
    let read = shard.source.file.read(block.position(), &mut bytes);
    if read.is_ok() && shard.checksums(block) == [crc32c::crc32c(&bytes)] {
        return Err(Fault::Backend("it found a sound block bad".into()));
    }
    Ok(())
}

/// Loads all blocks that can be read, and gives a mask of the others.
fn salvage(backend: &mut dyn Backend, shard: &Shard, part: Span) -> Result<u64, Fault> {
    let mut fails = |part| match backend.run(&[load(shard, part)]) {
        Err(Fault::File(_)) => Ok(true),
        other => other.map(|_| false),
    };
    if !fails(part)? {
        return Ok(0);
    }
    let blocks = part
        .places()
        .map(|place| Ok(u64::from(fails(part.part(place..place + 1))?) << place));
    blocks.sum()
}
