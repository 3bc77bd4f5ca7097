// SPDX-License-Identifier: MIT OR Apache-2.0
//! A run of stripes in a backend's buffers, and the programs that work on it.
//!
//! Buffer n holds the blocks of shard n, and one more buffer receives their checksums.

use std::ops::Range;
use std::path::Path;

use nvme_csd_programs::parity::Scheme;
use nvme_csd_programs::{BLOCK_CRC32C, Failure, PARITY_CHECK, Program};

use super::layout::{BLOCK_BYTES, CHECKSUM_BYTES, Layout, PAGE_BYTES};
use crate::backend::{Backend, Fault, Needs, Region, Step};
use crate::io::JobFile;
use crate::job::{Error, Options};
use crate::pipeline::Pipeline;
use crate::report::Summary;

/// The most that one worker's buffers hold together.
const WORKER_BYTES: usize = 24 << 20;
/// The most blocks of one shard in a span, so that a `u64` has a bit for each.
const MAX_BLOCKS: usize = 64;

/// One chunk, or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Span {
    layout: Layout,
    spacing: Spacing,
    /// The stripe that is at the start of the buffers.
    base: u64,
    /// Its stripes, counted from `base`.
    start: usize,
    end: usize,
}

/// How a set is cut into spans.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    /// The most stripes in a span.
    pub(super) stripes: usize,
    /// A peer-to-peer store starts at a block of the filesystem, but the format aligns stripes only to
    /// pages. So for larger blocks, each span also holds the first stripe of the next, and stores
    /// from the first multiple of 64 KiB in its own stripes up to the first in the next span's.
    pub(super) overlaps: bool,
}

impl Spacing {
    /// Spans as long as any job's, which do not overlap.
    pub(super) fn widest(layout: Layout) -> Self {
        let stripes = 1 << (WORKER_BYTES / BLOCK_BYTES / layout.shards()).ilog2();
        Self {
            stripes: MAX_BLOCKS.min(stripes),
            overlaps: false,
        }
    }

    /// The stripes from the start of one span to that of the next.
    fn stride(self) -> usize {
        self.stripes - usize::from(self.overlaps)
    }
}

/// A pipeline whose chunks are the spans of one set.
pub(super) struct Spans<'a> {
    pipeline: Pipeline<'a>,
    layout: Layout,
    spacing: Spacing,
}

impl<'a> Spans<'a> {
    /// Chooses the best path. The spans will be stored to the `destinations`, which are among the
    /// files that the job `needs`.
    pub(super) fn open(
        subject: &'a Path,
        layout: Layout,
        mut needs: Needs<'a>,
        destinations: &[&JobFile],
        options: &'a Options,
    ) -> Result<Self, Error> {
        (needs.operands, needs.alignment) = (layout.shards() + 1, Some(BLOCK_BYTES as u64));
        let pipeline = Pipeline::open(subject, needs, options, None)?;
        let has_large_blocks = |&file: &&JobFile| pipeline.store_alignment(Some(file)) > PAGE_BYTES;
        let mut spacing = Spacing::widest(layout);
        let buffers = |bytes: usize| {
            let stripes = bytes.div_ceil(BLOCK_BYTES);
            Span::new(layout, Spacing { stripes, ..spacing }, 0).buffers()
        };
        spacing.stripes =
            pipeline.chunk_bytes(spacing.stripes * BLOCK_BYTES, buffers) / BLOCK_BYTES;
        spacing.overlaps = spacing.stripes > 1 && destinations.iter().any(has_large_blocks);
        Ok(Self {
            pipeline,
            layout,
            spacing,
        })
    }

    /// How many spans cover the first `stripes` stripes.
    pub(super) fn count(&self, stripes: u64) -> u64 {
        stripes.div_ceil(self.spacing.stride() as u64)
    }

    pub(super) fn get(&self, number: u64) -> Span {
        Span::new(self.layout, self.spacing, number)
    }

    /// Calls `work` for each of these spans.
    pub(super) fn run(
        &mut self,
        numbers: Range<u64>,
        work: impl Fn(&mut dyn Backend, Span) -> Result<(), Fault> + Sync,
    ) -> Result<(), Error> {
        let (layout, spacing, buffers) = (self.layout, self.spacing, self.get(0).buffers());
        let count = numbers.end - numbers.start;
        self.pipeline.for_each(&buffers, count, |backend, n| {
            work(backend, Span::new(layout, spacing, numbers.start + n))
        })
    }

    pub(super) fn close(self) -> Summary {
        self.pipeline.close()
    }
}

/// Calls `work` for each span of the first `stripes` stripes. See [`Spans::open`].
pub(super) fn for_each<'a>(
    subject: &'a Path,
    (layout, stripes): (Layout, u64),
    needs: Needs<'a>,
    destinations: &[&JobFile],
    options: &'a Options,
    work: impl Fn(&mut dyn Backend, Span) -> Result<(), Fault> + Sync,
) -> Result<Summary, Error> {
    let mut spans = Spans::open(subject, layout, needs, destinations, options)?;
    spans.run(0..spans.count(stripes), work)?;
    Ok(spans.close())
}

impl Span {
    pub(super) fn new(layout: Layout, spacing: Spacing, index: u64) -> Self {
        let most = spacing.stripes as u64;
        let base = index * spacing.stride() as u64;
        let end = (layout.blocks() - base).min(most) as usize;
        Self {
            layout,
            spacing,
            base,
            start: 0,
            end,
        }
    }

    /// The buffers for it. No span needs larger ones than the first.
    pub(super) fn buffers(self) -> Vec<usize> {
        let shards = self.layout.shards();
        let mut sizes = vec![self.region(0).length; shards];
        sizes.push(shards * self.end * CHECKSUM_BYTES);
        sizes
    }

    /// The part of it that the next span does not hold too.
    pub(super) fn own(self) -> Self {
        self.before(self.base + self.spacing.stride() as u64)
    }

    /// Its stripes, by their places in the buffers.
    pub(super) fn places(self) -> Range<usize> {
        self.start..self.end
    }

    /// A bit for each of those places.
    pub(super) fn mask(self) -> u64 {
        self.places().fold(0, |mask, place| mask | 1 << place)
    }

    /// The part of it at these places.
    pub(super) fn part(self, Range { start, end }: Range<usize>) -> Self {
        Self { start, end, ..self }
    }

    /// The part of it before this stripe of the set.
    pub(super) fn before(self, stripe: u64) -> Self {
        let end = stripe
            .saturating_sub(self.base)
            .clamp(self.start as u64, self.end as u64);
        self.part(self.start..end as usize)
    }

    /// The stripe of the set that is at a place.
    pub(super) fn stripe(self, place: usize) -> u64 {
        self.base + place as u64
    }

    pub(super) fn stripes(self) -> Range<u64> {
        self.stripe(self.start)..self.stripe(self.end)
    }

    /// Its offset in each shard.
    pub(super) fn position(self) -> u64 {
        self.layout.block_offset(self.stripes().start)
    }

    /// Where the blocks of a shard are in the buffers.
    pub(super) fn region(self, index: usize) -> Region {
        let left = self.layout.copy_offset().saturating_sub(self.position());
        Region {
            buffer: index,
            offset: self.start * BLOCK_BYTES,
            length: left.min((self.places().len() * BLOCK_BYTES) as u64) as usize,
        }
    }

    /// Where in the original the blocks of a data shard are, and the part of its region that is
    /// not padding.
    pub(super) fn original(self, index: usize) -> (u64, Region) {
        let within = self.position() - self.layout.data_offset();
        let position = index as u64 * self.layout.data_bytes() + within;
        let region = self.region(index);
        let length = self
            .layout
            .length()
            .saturating_sub(position)
            .min(region.length as u64) as usize;
        (position, Region { length, ..region })
    }

    /// The operands of a parity program.
    pub(super) fn columns(self) -> Vec<Region> {
        (0..self.layout.shards())
            .map(|index| self.region(index))
            .collect()
    }

    /// A run of a parity program on `columns`.
    pub(super) fn parity<'a>(
        self,
        program: &'static Program,
        columns: &'a [Region],
        lost: u64,
    ) -> Step<'a> {
        let cparam1 = Scheme::Cauchy.cparam1(self.layout.k() as u8);
        Step::Execute(program, columns, [cparam1, lost])
    }

    /// Each of `parts` is what it holds of one file, and its position there. Stores as much of each
    /// as no other span does.
    pub(super) fn store<'a>(
        self,
        backend: &mut dyn Backend,
        parts: impl IntoIterator<Item = (Region, &'a JobFile, u64)>,
    ) -> Result<(), Fault> {
        let unit = if self.spacing.overlaps {
            BLOCK_BYTES
        } else {
            PAGE_BYTES
        };
        let mut chain = Vec::new();
        for (from, file, position) in parts {
            let aligned = position.next_multiple_of(unit as u64);
            let head = from.length.min((aligned - position) as usize);
            if head > 0 && self.stripes().start == 0 {
                // No earlier span covers it, and it is less than a block.
                file.write(position, &backend.fetch(from.part(0..head))?)?;
            }
            let length = (from.length - head).min(self.own().places().len() * BLOCK_BYTES);
            chain.push(Step::Store(from.part(head..head + length), file, aligned));
        }
        backend.run_stores(&chain)
    }

    /// Runs `first` and then parity-check, and fails if that finds a difference.
    pub(super) fn check_after(
        self,
        backend: &mut dyn Backend,
        first: &[Step<'_>],
    ) -> Result<(), Fault> {
        let columns = self.columns();
        let done = backend.run(&[first, &[self.parity(&PARITY_CHECK, &columns, 0)]].concat())?;
        match done[first.len()].result {
            0 => Ok(()),
            _ => Err(Fault::Program(&PARITY_CHECK, Failure::Difference)),
        }
    }

    /// Runs `first`, and then gives the CRC of each block of each region, none of which is empty.
    /// They are computed `runs` times, and all runs must agree with what reached the host.
    pub(super) fn checksums_after(
        self,
        backend: &mut dyn Backend,
        first: &[Step<'_>],
        regions: &[Region],
        runs: usize,
    ) -> Result<Vec<Vec<u32>>, Fault> {
        let counts = regions
            .iter()
            .map(|region| region.length.div_ceil(BLOCK_BYTES));
        let table_bytes = counts.clone().sum::<usize>() * CHECKSUM_BYTES;
        let from = Region::start_of(self.layout.shards(), table_bytes);
        let operands = [regions, &[from]].concat();
        let execute = Step::Execute(&BLOCK_CRC32C, &operands, [BLOCK_BYTES as u64, 0]);
        let chain = [first, &vec![execute; runs], &[Step::Fetch(from)]].concat();
        let done = backend.run(&chain)?.split_off(first.len());
        let table = &done[runs].data;
        let crc = u64::from(crc32c::crc32c(table));
        if done[..runs].iter().any(|run| run.result != crc) {
            return Err(Fault::Program(&BLOCK_CRC32C, Failure::Difference));
        }
        let mut entries = table.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        Ok(counts
            .map(|count| entries.by_ref().take(count).collect())
            .collect())
    }
}
