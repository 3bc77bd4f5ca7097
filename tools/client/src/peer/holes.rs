// SPDX-License-Identifier: MIT OR Apache-2.0
//! Cuts a file into data and holes. A filesystem reads a hole by writing zeros with the CPU, which
//! is very slow in a CMB.

use std::fs::File;
use std::ops::Range;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

/// Whole units of a file. A unit that is partly a hole counts as data.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Data(Range<u64>),
    Hole(Range<u64>),
}

pub(crate) struct Extents<'a> {
    file: &'a File,
    unit: u64,
    most: u64,
    rest: Range<u64>,
    /// The end of the last run of data that was found. Finding it takes long in a large file.
    data_end: u64,
}

impl<'a> Extents<'a> {
    /// Those of `range`, with at most `most` bytes of data in each. All are multiples of `unit`.
    pub(crate) fn new(file: &'a File, unit: u64, most: u64, range: Range<u64>) -> Self {
        Self {
            file,
            unit,
            most,
            rest: range,
            data_end: 0,
        }
    }

    /// Where the last run of data that it found ends, which may be far beyond its range.
    pub(super) fn data_end(&self) -> u64 {
        self.data_end
    }

    /// Gives no more.
    pub(crate) fn stop(&mut self) {
        self.rest.start = self.rest.end;
    }

    fn seek(&self, position: u64, whence: Whence) -> nix::Result<u64> {
        let position = position.try_into().or(Err(Errno::EFBIG))?;
        lseek(self.file, position, whence).map(|found| found as u64)
    }

    fn take(&mut self, end: u64) -> Range<u64> {
        let taken = self.rest.start..end.min(self.rest.end);
        self.rest.start = taken.end;
        taken
    }
}

impl Iterator for Extents<'_> {
    type Item = Extent;

    fn next(&mut self) -> Option<Extent> {
        let start = self.rest.clone().next()?;
        if start >= self.data_end {
            // A block device knows nothing of holes, and reading one is correct in any case.
            let data = match self.seek(start, Whence::SeekData) {
                Err(Errno::ENXIO) => self.rest.end,
                found => found.unwrap_or(start),
            };
            if data >= start + self.unit {
                return Some(Extent::Hole(self.take(data - data % self.unit)));
            }
            let hole = self.seek(data, Whence::SeekHole).unwrap_or(self.rest.end);
            self.data_end = hole.max(start + 1).next_multiple_of(self.unit);
        }
        Some(Extent::Data(
            self.take(self.data_end.min(start.saturating_add(self.most))),
        ))
    }
}

#[cfg(test)]
mod tests;
