// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where everything is in a shard. All of it follows from k, m and the original's length.

use nvme_csd_programs::parity::MAX_COLUMNS;

/// Every part of a shard is a multiple of this long, for direct I/O.
pub(super) const PAGE_BYTES: usize = 4096;
/// The data that one checksum covers.
pub(super) const BLOCK_BYTES: usize = 64 << 10;
pub(super) const CHECKSUM_BYTES: usize = 4;

const PAGE: u64 = PAGE_BYTES as u64;
/// Keeps every offset below 2^63.
const MAX_LENGTH: u64 = 1 << 62;

/// A valid shape and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Layout {
    k: u8,
    m: u8,
    length: u64,
}

impl Layout {
    pub(super) fn new(k: u8, m: u8, length: u64) -> Option<Self> {
        let layout = Self { k, m, length };
        (k > 0 && m > 0 && layout.shards() <= MAX_COLUMNS && length <= MAX_LENGTH).then_some(layout)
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

    /// The data in each shard.
    pub(super) fn data_bytes(self) -> u64 {
        self.length.div_ceil(self.k.into()).next_multiple_of(PAGE)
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

    /// Where the data ends and the description's copy starts.
    pub(super) fn copy_offset(self) -> u64 {
        self.data_offset() + self.data_bytes()
    }

    pub(super) fn shard_bytes(self) -> u64 {
        self.copy_offset() + PAGE
    }

    /// How many whole blocks a shard of `size` bytes still has.
    pub(super) fn blocks_within(self, size: u64) -> u64 {
        if size >= self.copy_offset() {
            return self.blocks();
        }
        size.saturating_sub(self.data_offset()) / BLOCK_BYTES as u64
    }
}
