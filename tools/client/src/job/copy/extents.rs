// SPDX-License-Identifier: MIT OR Apache-2.0
//! Cuts a file into data and holes. A filesystem reads a hole by writing zeros with the CPU, which
//! is very slow in a CMB.

use std::fs::File;
use std::ops::Range;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

/// Whole units of a file. A unit that is partly a hole counts as data.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Extent {
    Data(Range<u64>),
    Hole(Range<u64>),
}

pub(super) struct Extents<'a> {
    file: &'a File,
    unit: u64,
    most: u64,
    rest: Range<u64>,
    /// The end of the last run of data that was found. Finding it takes long in a large file.
    data_end: u64,
}

impl<'a> Extents<'a> {
    /// Up to `end`, with at most `most` bytes of data in each. Both are multiples of `unit`.
    pub(super) fn new(file: &'a File, unit: u64, most: u64, end: u64) -> Self {
        Self {
            file,
            unit,
            most,
            rest: 0..end,
            data_end: 0,
        }
    }

    /// Gives no more.
    pub(super) fn stop(&mut self) {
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
            self.take(self.data_end.min(start + self.most)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::{Extent, Extents};
    use crate::io::Scratch;

    /// Which holes are seen depends on the filesystem, so this asks only for what must hold on all.
    #[test]
    fn extents_cover_the_file_in_whole_units_and_no_hole_has_data() {
        const UNIT: u64 = 64 << 10;
        let folder = Scratch::new();
        let file = File::create_new(folder.path("sparse")).unwrap();
        let written = [3 * UNIT - 1, 3 * UNIT, 4 * UNIT, 5 * UNIT, 20 * UNIT + 9000];
        for position in written {
            file.write_all_at(b"x", position).unwrap();
        }
        file.set_len(40 * UNIT + 5).unwrap();

        let mut end = 0;
        for extent in Extents::new(&file, UNIT, 2 * UNIT, 40 * UNIT) {
            let (Extent::Data(range) | Extent::Hole(range)) = &extent;
            let fits = match extent {
                Extent::Data(_) => range.end - range.start <= 2 * UNIT,
                Extent::Hole(_) => !written.iter().any(|position| range.contains(position)),
            };
            let follows = range.start == end && range.end > end && range.end % UNIT == 0;
            assert!(fits && follows, "{extent:?}");
            end = range.end;
        }
        assert_eq!(end, 40 * UNIT);
    }
}
