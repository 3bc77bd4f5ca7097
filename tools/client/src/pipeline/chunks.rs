// SPDX-License-Identifier: MIT OR Apache-2.0
//! How a source is cut into chunks.

use std::ops::Range;

use crate::backend::{Backend, Fault, Region, Step};
use crate::io::{CHUNK_BYTES, Sink, Source};

/// A large chunk is as long as this many usual ones.
pub(crate) const LARGE: u64 = 4;
/// A job starts with this many usual chunks, so that its engines start soon, and so that it knows
/// a device's throughput before it queues much there.
pub(crate) const HEAD: u64 = 4;
/// It ends with at least this many, so that a device's engines finish together.
pub(crate) const TAIL: u64 = 8;

/// How long a job's chunks are. A job fixes that when it starts.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    /// The length of those that are not large.
    pub(super) bytes: u64,
    /// How many are large.
    large: u64,
}

impl Default for Cut {
    fn default() -> Self {
        Self::even(CHUNK_BYTES)
    }
}

impl Cut {
    /// No large chunks.
    pub(crate) fn even(bytes: usize) -> Self {
        let bytes = bytes as u64;
        Self { bytes, large: 0 }
    }

    /// As many large chunks as a source of this size allows.
    pub(crate) fn large(size: u64) -> Self {
        let usual = Self::default();
        let large = usual.count(size).saturating_sub(HEAD + TAIL) / LARGE;
        Self { large, ..usual }
    }

    /// An empty source has one chunk.
    pub(crate) fn count(self, size: u64) -> u64 {
        size.div_ceil(self.bytes).max(1) - self.large * (LARGE - 1)
    }

    pub(super) fn range(self, index: u64, size: u64) -> Range<u64> {
        let large_before = |index: u64| index.saturating_sub(HEAD).min(self.large);
        let start = |index| (index + large_before(index) * (LARGE - 1)) * self.bytes;
        start(index)..size.min(start(index + 1))
    }

    /// The length of the longest chunk.
    pub(super) fn longest(self, size: u64) -> usize {
        size.min(self.bytes * if self.large > 0 { LARGE } else { 1 }) as usize
    }
}

/// The part of the source that one call of [`Job::process`](super::Job::process) works on.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    /// Where it starts in the source.
    pub position: u64,
    /// Usually 4 MiB. It is a multiple of 4 KiB unless this is the last chunk, and 0 only if the
    /// source is empty.
    pub length: usize,
    /// Whether the source ends with it.
    pub is_last: bool,
    source: &'a Source,
    sink: &'a Sink<'a>,
}

impl<'a> Chunk<'a> {
    pub(crate) fn new(source: &'a Source, sink: &'a Sink, range: Range<u64>, size: u64) -> Self {
        Self {
            position: range.start,
            length: (range.end - range.start) as usize,
            is_last: range.end == size,
            source,
            sink,
        }
    }

    /// The step that loads it to the start of a buffer.
    pub fn load(self, buffer: usize) -> Step<'a> {
        let to = Region::start_of(buffer, self.length);
        match self.is_hole() {
            true => Step::Fill(to),
            false => Step::Load(&self.source.file, self.position, to),
        }
    }

    /// Whether all of it lies in a hole of the source.
    pub(crate) fn is_hole(self) -> bool {
        let end = self.position + self.length as u64;
        self.source.holes().cover(self.position..end)
    }

    /// Writes bytes that the host has at `position` of the job's destination.
    pub(crate) fn write(self, bytes: &[u8], position: u64) -> Result<(), Fault> {
        Ok(self.sink.write(position, bytes)?)
    }

    /// Stores a region at `position` of the job's destination, if it has one.
    pub fn store(
        self,
        backend: &mut dyn Backend,
        from: Region,
        position: u64,
    ) -> Result<(), Fault> {
        backend.store(from, self.sink, position)
    }
}

#[cfg(test)]
mod tests {
    use super::{CHUNK_BYTES, Cut};

    #[test]
    fn large_chunks_are_in_the_middle_and_all_cover_the_source() {
        let size = 33 * CHUNK_BYTES as u64 + 5;
        let (cut, mut end) = (Cut::large(size), 0);
        let lengths = (0..cut.count(size)).map(|index| {
            let range = cut.range(index, size);
            assert_eq!(std::mem::replace(&mut end, range.end), range.start);
            (range.end - range.start) / CHUNK_BYTES as u64
        });
        let expected = [1, 1, 1, 1, 4, 4, 4, 4, 4, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0];
        assert_eq!(Vec::from_iter(lengths), expected);
        assert_eq!(end, size);
    }
}
