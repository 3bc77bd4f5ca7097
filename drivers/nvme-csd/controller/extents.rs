// SPDX-License-Identifier: GPL-2.0

//! Allocates addresses in local memory, for which NVMe has no command.

use core::{iter::once, ops::Range};
use kernel::prelude::*;

/// A first-fit allocator. It lists what is taken, so that freeing never needs memory.
///
/// # Invariants
///
/// `taken` is sorted, and its ranges are disjoint, not empty and inside `space`.
pub(crate) struct Extents {
    space: Range<u64>,
    taken: KVVec<Range<u64>>,
}

impl Extents {
    pub(crate) fn new(space: Range<u64>) -> Self {
        Self {
            space,
            taken: KVVec::new(),
        }
    }

    /// The extent is aligned to any unit that divides the start of the space and every length.
    pub(crate) fn allocate(&mut self, length: u64) -> Result<Range<u64>> {
        if length == 0 {
            return Err(EINVAL);
        }
        let (index, gap) = (self.gaps().enumerate())
            .find(|(_, gap)| gap.end - gap.start >= length)
            .ok_or(ENOSPC)?;
        let extent = gap.start..gap.start + length;
        self.taken.reserve(1, GFP_KERNEL)?;
        self.taken.insert_within_capacity(index, extent.clone())?;
        Ok(extent)
    }

    pub(crate) fn free(&mut self, extent: &Range<u64>) {
        self.taken.retain(|taken| taken != extent);
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        self.gaps().map(|gap| gap.end - gap.start).sum()
    }

    /// The room before each taken range, and after the last.
    fn gaps(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let starts = Iterator::chain(once(self.space.start), self.taken.iter().map(|t| t.end));
        let ends = Iterator::chain(self.taken.iter().map(|t| t.start), once(self.space.end));
        starts.zip(ends).map(|(start, end)| start..end)
    }
}
