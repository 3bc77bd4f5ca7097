// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a description says of where things are in a shard. In version 1, all of that follows from
//! k, m and the original's length. Version 2 also needs its [segments](super::geometry).

use nvme_csd_programs::Format;
use nvme_csd_programs::parity::MAX_COLUMNS;

/// Every part of a shard is a multiple of this long, for direct I/O.
pub(super) const PAGE_BYTES: usize = 4096;
/// The data that one checksum covers.
pub(super) const BLOCK_BYTES: usize = 64 << 10;
pub(super) const CHECKSUM_BYTES: usize = 4;
/// The most blocks of one shard in a span, so that a `u64` has a bit for each.
pub(super) const MAX_BLOCKS: usize = 64;
/// The most that all shards together hold of a span.
const MAX_SPAN_BYTES: usize = 24 << 20;

pub(super) const PAGE: u64 = PAGE_BYTES as u64;
/// Keeps every offset below 2^63.
const MAX_LENGTH: u64 = 1 << 62;

/// A valid shape and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Layout {
    k: u8,
    m: u8,
    length: u64,
    segmenting: Option<Segmenting>,
}

/// What version 2 adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Segmenting {
    /// An index into [`Self::FORMATS`].
    pub(super) compression: u8,
    /// Each column starts at a multiple of this, and is a multiple of it long.
    pub(super) unit: u32,
    pub(super) segments: u64,
    /// Where the last segment ends.
    pub(super) end: u64,
}

impl Segmenting {
    const FORMATS: [Option<Format>; 4] = [
        None,
        Some(Format::Gzip),
        Some(Format::Zstd),
        Some(Format::Lz4),
    ];

    /// With no segments yet.
    pub(super) fn new(format: Option<Format>, unit: usize) -> Self {
        let compression = Self::FORMATS.iter().take_while(|&&it| it != format);
        Self {
            compression: compression.count() as u8,
            unit: unit as u32,
            segments: 0,
            end: PAGE,
        }
    }

    fn is_valid(self) -> bool {
        usize::from(self.compression) < Self::FORMATS.len()
            && self.unit.is_power_of_two()
            && (PAGE_BYTES..=BLOCK_BYTES).contains(&(self.unit as usize))
            && (PAGE..=MAX_LENGTH).contains(&self.end)
    }
}

impl Layout {
    /// Of version 1.
    pub(super) fn new(k: u8, m: u8, length: u64) -> Option<Self> {
        let layout = Self {
            k,
            m,
            length,
            segmenting: None,
        };
        (k > 0 && m > 0 && layout.shards() <= MAX_COLUMNS && length <= MAX_LENGTH).then_some(layout)
    }

    /// The same shape in version 2, for an original of this length.
    pub(super) fn segmented(self, length: u64, segmenting: Segmenting) -> Option<Self> {
        Some(Self {
            segmenting: Some(segmenting.is_valid().then_some(segmenting)?),
            ..Self::new(self.k, self.m, length)?
        })
    }

    pub(super) fn k(self) -> usize {
        self.k.into()
    }

    pub(super) fn m(self) -> usize {
        self.m.into()
    }

    pub(super) fn shards(self) -> usize {
        self.k() + self.m()
    }

    /// The original's length.
    pub(super) fn length(self) -> u64 {
        self.length
    }

    pub(super) fn segmenting(self) -> Option<Segmenting> {
        self.segmenting
    }

    /// How the segments are compressed, if they are.
    pub(super) fn format(self) -> Option<Format> {
        Segmenting::FORMATS[usize::from(self.segmenting?.compression)]
    }

    /// What the columns of all shards start at a multiple of.
    pub(super) fn unit(self) -> usize {
        self.segmenting.map_or(PAGE_BYTES, |it| it.unit as usize)
    }

    /// What each shard holds when the data shards together hold this much.
    pub(super) fn column_bytes(self, bytes: u64) -> u64 {
        let share = bytes.div_ceil(self.k.into());
        share.next_multiple_of(self.unit() as u64)
    }

    /// The most stripes in a span or a segment.
    pub(super) fn max_stripes(self) -> usize {
        MAX_BLOCKS.min(MAX_SPAN_BYTES / BLOCK_BYTES / self.shards())
    }

    /// Where the data ends and the description's copy starts.
    pub(super) fn copy_offset(self) -> u64 {
        let in_one_piece = || self.data_offset() + self.data_bytes();
        self.segmenting.map_or_else(in_one_piece, |it| it.end)
    }

    pub(super) fn shard_bytes(self) -> u64 {
        self.copy_offset() + PAGE
    }
}

/// For version 1 only.
impl Layout {
    /// The data in each shard.
    pub(super) fn data_bytes(self) -> u64 {
        self.column_bytes(self.length)
    }

    pub(super) fn blocks(self) -> u64 {
        self.data_bytes().div_ceil(BLOCK_BYTES as u64)
    }

    /// Where a block's checksum is. That of the block after the last is where the table ends.
    pub(super) fn checksum_offset(self, block: u64) -> u64 {
        PAGE + block * CHECKSUM_BYTES as u64
    }

    pub(super) fn data_offset(self) -> u64 {
        self.checksum_offset(self.blocks()).next_multiple_of(PAGE)
    }

    pub(super) fn block_offset(self, block: u64) -> u64 {
        self.data_offset() + block * BLOCK_BYTES as u64
    }

    /// How many whole blocks a shard of `size` bytes still has.
    pub(super) fn blocks_within(self, size: u64) -> u64 {
        if size >= self.copy_offset() {
            return self.blocks();
        }
        size.saturating_sub(self.data_offset()) / BLOCK_BYTES as u64
    }
}
