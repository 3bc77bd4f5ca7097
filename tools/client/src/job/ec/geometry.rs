// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where the tables and the blocks of a set's shards are, in either version of the format.
//!
//! Version 2 is written before its length is known. It is a series of *segments*, each of which
//! holds one range of the original as a *column* in every shard. A table lists the segments that
//! follow it, and a new table starts when it is full.

use std::ops::Range;

use super::layout::{BLOCK_BYTES, CHECKSUM_BYTES, Layout, MAX_BLOCKS, PAGE};

/// The most of the original that a segment holds.
pub(super) const MAX_SEGMENT_BYTES: usize = 4 << 20;
/// The part of a segment's entry that comes before its checksums.
const HEADER_BYTES: usize = 20;
const MAX_ENTRY_BYTES: u64 = (HEADER_BYTES + MAX_BLOCKS * CHECKSUM_BYTES) as u64;

pub(super) type Header = [u8; HEADER_BYTES];

pub(super) struct Geometry {
    pub(super) layout: Layout,
    /// In order. Version 1 has none.
    pub(super) segments: Vec<Segment>,
    /// The offset of an entry that no shard has sound, so that nothing after it can be found.
    pub(super) lost_entry: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    /// Where its range of the original starts.
    pub(super) original: u64,
    /// The length of that range.
    pub(super) plain_bytes: u32,
    /// The length of what the data shards hold for it, without their padding.
    pub(super) packed_bytes: u32,
    /// The offset of its entry in each shard.
    pub(super) entry: u64,
    /// The offset and the length of its column.
    pub(super) position: u64,
    pub(super) column_bytes: u32,
}

/// Where the next segment goes.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    entry: u64,
    table_end: u64,
    /// Of all that is before it.
    pub(super) end: u64,
}

/// A run of 32-bit words, each XORed with the shard's key, and then zeros up to `end`.
pub(super) struct Table {
    pub(super) words: Range<u64>,
    pub(super) end: u64,
}

impl Cursor {
    pub(super) const START: Self = Self {
        entry: PAGE,
        table_end: PAGE,
        end: PAGE,
    };

    /// Places the segment for a range of the original, and gives the cursor after it.
    pub(super) fn place(
        self,
        layout: Layout,
        original: u64,
        [plain_bytes, packed_bytes]: [u32; 2],
    ) -> (Segment, Self) {
        let here = self.with_room(layout);
        let column_bytes = layout.column_bytes(packed_bytes.into());
        let segment = Segment {
            original,
            plain_bytes,
            packed_bytes,
            entry: here.entry,
            position: here.end,
            column_bytes: column_bytes.try_into().unwrap_or(u32::MAX),
        };
        let next = Self {
            entry: segment.checksums().end,
            end: here.end + column_bytes,
            ..here
        };
        (segment, next)
    }

    /// Starts a new table unless any entry would fit this one.
    fn with_room(self, layout: Layout) -> Self {
        if self.entry + MAX_ENTRY_BYTES <= self.table_end {
            return self;
        }
        let table_end = (self.end + PAGE).next_multiple_of(layout.unit() as u64);
        Self {
            entry: self.end,
            table_end,
            end: table_end,
        }
    }
}

impl Segment {
    pub(super) fn range(&self) -> Range<u64> {
        self.original..self.original.saturating_add(self.plain_bytes.into())
    }

    pub(super) fn blocks(&self) -> usize {
        (self.column_bytes as usize).div_ceil(BLOCK_BYTES)
    }

    /// Where the checksums of its blocks are.
    pub(super) fn checksums(&self) -> Range<u64> {
        let start = self.entry + HEADER_BYTES as u64;
        start..start + (self.blocks() * CHECKSUM_BYTES) as u64
    }

    /// Before the XOR with a shard's key.
    pub(super) fn header(&self) -> Header {
        let mut header = [0; HEADER_BYTES];
        header[..8].copy_from_slice(&self.original.to_le_bytes());
        header[8..12].copy_from_slice(&self.plain_bytes.to_le_bytes());
        header[12..16].copy_from_slice(&self.packed_bytes.to_le_bytes());
        let crc = crc32c::crc32c_append(crc32c::crc32c(&header[..16]), &self.entry.to_le_bytes());
        header[16..].copy_from_slice(&crc.to_le_bytes());
        header
    }

    fn end(&self) -> u64 {
        self.position + u64::from(self.column_bytes)
    }

    /// Whether it keeps to the format's limits, and starts no sooner than `from` in the original.
    fn is_valid(&self, layout: Layout, from: u64) -> bool {
        (1..=MAX_SEGMENT_BYTES).contains(&(self.plain_bytes as usize))
            && (1..=layout.max_stripes()).contains(&self.blocks())
            && (layout.format().is_some() || self.packed_bytes == self.plain_bytes)
            && from <= self.original
            && self.range().end <= layout.length()
            && self.end() <= layout.copy_offset()
    }
}

impl Geometry {
    pub(super) fn new(layout: Layout, segments: Vec<Segment>) -> Self {
        Self {
            layout,
            segments,
            lost_entry: None,
        }
    }

    /// Finds the segments, if the layout has any. `copies` gives what each shard has at an offset,
    /// without its key. One sound copy of a header is enough.
    pub(super) fn read<I: Iterator<Item = Header>>(
        layout: Layout,
        copies: impl Fn(u64) -> I,
    ) -> Self {
        let mut geometry = Self::new(layout, Vec::new());
        let Some(segmenting) = layout.segmenting() else {
            return geometry;
        };
        let (mut cursor, mut from) = (Cursor::START, 0);
        for _ in 0..segmenting.segments {
            let entry = cursor.with_room(layout).entry;
            let found = copies(entry).find_map(|header| {
                let word = |n: usize| u32::from_le_bytes(header.as_chunks().0[n]);
                let original = u64::from(word(1)) << 32 | u64::from(word(0));
                let (segment, next) = cursor.place(layout, original, [word(2), word(3)]);
                let is_sound = segment.header() == header && segment.is_valid(layout, from);
                is_sound.then_some((segment, next))
            });
            let Some((segment, next)) = found else {
                geometry.lost_entry = Some(entry);
                return geometry;
            };
            (cursor, from) = (next, segment.range().end);
            geometry.segments.push(segment);
        }
        // Segments that the description does not count would otherwise pass for a hole.
        geometry.lost_entry = (cursor.end != segmenting.end).then_some(cursor.entry);
        geometry
    }

    pub(super) fn is_segmented(&self) -> bool {
        self.layout.segmenting().is_some()
    }

    /// The blocks in each shard.
    pub(super) fn blocks(&self) -> u64 {
        match self.is_segmented() {
            true => self.segments.iter().map(|it| it.blocks() as u64).sum(),
            false => self.layout.blocks(),
        }
    }

    /// The offset of the first block that a shard of `size` bytes lacks in whole or in part.
    pub(super) fn first_cut(&self, size: u64) -> Option<u64> {
        if !self.is_segmented() {
            let whole = self.layout.blocks_within(size);
            return (whole < self.layout.blocks()).then(|| self.layout.block_offset(whole));
        }
        let whole = self.segments.partition_point(|it| it.end() <= size);
        let position = self.segments.get(whole)?.position;
        let left = size.saturating_sub(position);
        Some(position + left - left % BLOCK_BYTES as u64)
    }

    pub(super) fn tables(&self) -> Vec<Table> {
        let layout = self.layout;
        if !self.is_segmented() {
            let (words, end) = (
                PAGE..layout.checksum_offset(layout.blocks()),
                layout.data_offset(),
            );
            return vec![Table { words, end }];
        }
        let listed_together = self.segments.chunk_by(|a, b| a.end() == b.position);
        let tables = listed_together.map(|all| Table {
            words: all[0].entry..all[all.len() - 1].checksums().end,
            end: all[0].position,
        });
        tables.collect()
    }
}

/// XORs each word of a part of a table with a shard's key, or undoes that.
pub(super) fn apply_key(words: &mut [u8], key: u32) {
    for word in words.as_chunks_mut().0 {
        *word = (u32::from_le_bytes(*word) ^ key).to_le_bytes();
    }
}
