// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a file should hold, as the CRC-32C of each range that was written.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

/// The end and the CRC of each range, by its start. No two overlap, and none is empty.
type Ranges = BTreeMap<u64, (u64, u32)>;

#[derive(Debug, Default)]
pub(crate) struct Checksums(Mutex<Ranges>);

impl Checksums {
    /// Forgets every range that this one overlaps. A job that rewrites a part of a range, as on a
    /// retry, goes on to rewrite the rest or to cut it off.
    pub(crate) fn record(&self, range: Range<u64>, crc: u32) {
        if range.is_empty() {
            return;
        }
        self.forget(range.clone());
        self.0.lock().insert(range.start, (range.end, crc));
    }

    /// The same for a range that is now a hole.
    pub(super) fn forget(&self, range: Range<u64>) {
        let mut ranges = self.0.lock();
        while let Some((&start, &(end, _))) = ranges.range(..range.end).next_back()
            && end > range.start
        {
            ranges.remove(&start);
        }
    }

    /// Cuts `whole` into the ranges that were recorded within it, and the gaps, which are zeros.
    pub(super) fn cover(&self, whole: Range<u64>) -> impl Iterator<Item = (Range<u64>, u32)> {
        let (ranges, mut rest) = (self.0.lock(), whole);
        std::iter::from_fn(move || {
            let at = rest.clone().next()?;
            let next = ranges.range(at..).next();
            let (end, crc) = match next.filter(|(_, (end, _))| *end <= rest.end) {
                Some((&start, &(end, crc))) if start == at => (end, Some(crc)),
                Some((&start, _)) => (start, None),
                None => (rest.end, None),
            };
            rest.start = end;
            let zeros = || crc_after_zeros(0, end - at);
            Some((at..end, crc.unwrap_or_else(zeros)))
        })
    }
}

/// What the CRC-32C `crc` of some bytes becomes if `count` zeros follow them.
pub(crate) fn crc_after_zeros(crc: u32, count: u64) -> u32 {
    !crc32c::crc32c_combine(!crc, 0, count as usize)
}
