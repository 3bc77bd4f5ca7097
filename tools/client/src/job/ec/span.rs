// SPDX-License-Identifier: MIT OR Apache-2.0
//! A run of stripes in a backend's buffers, and the programs that work on it.
//!
//! Buffer n holds the blocks of shard n, and one more buffer receives their checksums. A segment can
//! instead be *joined*: its columns follow each other in one buffer, so that the data columns are one
//! operand for the programs that compress.

use std::ops::Range;

use nvme_csd_programs::parity::Scheme;
use nvme_csd_programs::{BLOCK_CRC32C, Failure, PARITY_CHECK, Program};

use super::geometry::Segment;
use super::layout::{BLOCK_BYTES, CHECKSUM_BYTES, Layout, PAGE_BYTES};
use crate::backend::{Backend, Fault, Region, Step};
use crate::io::JobFile;

/// The buffer for the checksums of a joined span. The two before it are for compressing.
const JOINED_CHECKSUMS: usize = 2;

/// One chunk, or a part of one.
#[derive(Clone, Copy)]
pub(super) struct Span {
    layout: Layout,
    spacing: Spacing,
    /// The offset in each shard of the stripe that is at the start of the buffers.
    origin: u64,
    /// The offset of that stripe's checksum.
    table: u64,
    /// What the whole chunk holds of each shard.
    column_bytes: usize,
    /// The buffer that holds all columns, if one does.
    joined: Option<usize>,
    /// Its stripes, counted from `origin`.
    start: usize,
    end: usize,
}

/// How a set of version 1 is cut into spans.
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
        Self {
            stripes: 1 << layout.max_stripes().ilog2(),
            overlaps: false,
        }
    }

    /// The stripes from the start of one span to that of the next.
    pub(super) fn stride(self) -> usize {
        self.stripes - usize::from(self.overlaps)
    }
}

impl Span {
    /// The span with this number in a set of version 1. None needs larger buffers than the first.
    pub(super) fn new(layout: Layout, spacing: Spacing, number: u64) -> Self {
        let first = number * spacing.stride() as u64;
        let origin = layout.block_offset(first);
        let most = (spacing.stripes * BLOCK_BYTES) as u64;
        let column_bytes = (layout.copy_offset() - origin).min(most) as usize;
        Self {
            layout,
            spacing,
            origin,
            table: layout.checksum_offset(first),
            column_bytes,
            joined: None,
            start: 0,
            end: column_bytes.div_ceil(BLOCK_BYTES),
        }
    }

    /// The whole of a segment.
    pub(super) fn of(layout: Layout, segment: &Segment) -> Self {
        Self {
            layout,
            spacing: Spacing {
                stripes: segment.blocks(),
                overlaps: false,
            },
            origin: segment.position,
            table: segment.checksums().start,
            column_bytes: segment.column_bytes as usize,
            joined: None,
            start: 0,
            end: segment.blocks(),
        }
    }

    /// With all its columns in buffer 0 or 1.
    pub(super) fn joined_in(self, buffer: usize) -> Self {
        let joined = Some(buffer);
        Self { joined, ..self }
    }

    /// The buffers for it.
    pub(super) fn buffers(self) -> Vec<usize> {
        let mut sizes = vec![self.column_bytes; self.layout.shards()];
        sizes.push(self.all_checksum_bytes());
        sizes
    }

    /// The same if it is joined, and the other of the first two buffers holds `plain_bytes`.
    pub(super) fn joined_buffers(self, plain_bytes: usize) -> Vec<usize> {
        let mut sizes = vec![plain_bytes, plain_bytes, self.all_checksum_bytes()];
        sizes[self.region(0).buffer] = self.layout.shards() * self.column_bytes;
        sizes
    }

    fn all_checksum_bytes(self) -> usize {
        self.layout.shards() * self.end * CHECKSUM_BYTES
    }

    /// The part of it that the next span does not hold too.
    pub(super) fn own(self) -> Self {
        self.before(self.spacing.stride() as u64)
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

    /// The part of it before this place.
    fn before(self, place: u64) -> Self {
        let end = place.clamp(self.start as u64, self.end as u64);
        self.part(self.start..end as usize)
    }

    /// The part of it whose blocks a shard of `size` bytes has whole.
    pub(super) fn within(self, size: u64) -> Self {
        match size.saturating_sub(self.origin) {
            left if left >= self.column_bytes as u64 => self,
            left => self.before(left / BLOCK_BYTES as u64),
        }
    }

    /// The offset in each shard of the stripe at a place.
    pub(super) fn offset(self, place: usize) -> u64 {
        self.origin + (place * BLOCK_BYTES) as u64
    }

    /// Its offset in each shard.
    pub(super) fn position(self) -> u64 {
        self.offset(self.start)
    }

    /// The offset of its checksums in each shard.
    pub(super) fn checksum_offset(self) -> u64 {
        self.table + (self.start * CHECKSUM_BYTES) as u64
    }

    /// Where the blocks of a shard are in the buffers.
    pub(super) fn region(self, index: usize) -> Region {
        let [start, end] = [self.start, self.end].map(|it| self.column_bytes.min(it * BLOCK_BYTES));
        let (buffer, column) = match self.joined {
            Some(buffer) => (buffer, index * self.column_bytes),
            None => (index, 0),
        };
        Region {
            buffer,
            offset: column + start,
            length: end - start,
        }
    }

    /// Where in the original the blocks of a data shard are, and the part of its region that is
    /// not padding. This is for version 1.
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
            if head > 0 && self.position() == self.layout.data_offset() {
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
        let buffer = self
            .joined
            .map_or(self.layout.shards(), |_| JOINED_CHECKSUMS);
        let from = Region::start_of(buffer, table_bytes);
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
