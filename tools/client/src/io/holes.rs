// SPDX-License-Identifier: MIT OR Apache-2.0
//! Sparse files: where a source's holes are, and leaving holes in a destination.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nvme_csd_programs::ZeroRuns;

use super::file::JobFile;
use crate::error::Error;
use crate::peer::{Extent, Extents};

/// Holes start and end at multiples of this, which is one block of most filesystems.
const UNIT: u64 = 4 << 10;
/// A shorter run of zeros in an output is written. A hole costs commands, and fragments the file.
const MIN_HOLE_BYTES: u32 = 32 << 10;

/// A file's holes, in order. All else counts as data, a last partial block included.
#[derive(Debug, Default)]
pub(crate) struct Holes(Vec<Range<u64>>);

impl Holes {
    /// Those of a zoned namespace are what has not been written. Any other block device, a range and
    /// a file that has space for all its bytes have none.
    pub(super) fn of(file: &JobFile) -> Self {
        if let Some(zones) = file.zones().filter(|_| !file.is_range()) {
            let unwritten = zones.extents(0..u64::MAX).filter(|it| it.offset.is_none());
            let whole = |it: Range<u64>| it.start.next_multiple_of(UNIT)..it.end - it.end % UNIT;
            let mut holes = Vec::from_iter(unwritten.map(|it| it.positions));
            holes.dedup_by(|next, last| {
                let is_joined = last.end == next.start;
                last.end = if is_joined { next.end } else { last.end };
                is_joined
            });
            return Self(
                holes
                    .into_iter()
                    .map(whole)
                    .filter(|it| !it.is_empty())
                    .collect(),
            );
        }
        let metadata = file.metadata().ok().filter(|_| file.is_regular());
        let sparse = metadata.filter(|it| it.blocks().saturating_mul(512) < it.len());
        // Seeking would move the position of a caller's descriptor.
        let own = sparse.and_then(|it| Some((it.len(), file.open_again(false).ok()?)));
        let Some((size, own)) = own else {
            return Self::default();
        };
        let extents = Extents::new(&own, UNIT, u64::MAX, 0..size - size % UNIT);
        let holes = extents.filter_map(|extent| match extent {
            Extent::Hole(range) => Some(range),
            Extent::Data(_) => None,
        });
        Self(holes.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `range` has bytes, and all lie in a hole.
    pub(crate) fn cover(&self, range: Range<u64>) -> bool {
        !range.is_empty() && self.data(range, 1).next().is_none()
    }

    /// The parts of `range` that hold data. Only whole blocks of `unit` bytes are left out.
    pub(crate) fn data(&self, range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
        let Range { mut start, end } = range;
        let first = self.0.partition_point(|hole| hole.end <= start);
        let holes = self.0[first..].iter();
        let holes = holes.take_while(move |hole| hole.start < end);
        let holes = holes.map(move |it| it.start.next_multiple_of(unit)..it.end - it.end % unit);
        let holes = holes.filter(|hole| !hole.is_empty());
        holes.chain(Some(end..end)).filter_map(move |hole| {
            let data = start..hole.start.min(end);
            start = start.max(hole.end);
            (!data.is_empty()).then_some(data)
        })
    }
}

impl JobFile {
    /// Makes `range` of a whole regular file a hole, whatever it held. Gives false if it cannot, and
    /// zeros must then be written. It does not make the file longer.
    pub(crate) fn punch(&self, range: Range<u64>) -> bool {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let (start, length) = (range.start as _, (range.end - range.start) as _);
        let is_punched = self.is_regular() && fallocate(self, mode, start, length).is_ok();
        if let Some(expected) = self.expected().filter(|_| is_punched) {
            expected.forget(range);
        }
        is_punched
    }

    /// Gives `range` of a sparse file its space, if the filesystem can, as [`Self::reserve`] does.
    pub(crate) fn allocate(&self, range: Range<u64>) -> Result<(), Error> {
        let (start, length) = (range.start as _, (range.end - range.start) as _);
        match fallocate(self, FallocateFlags::empty(), start, length) {
            Ok(()) | Err(Errno::EOPNOTSUPP | Errno::EINVAL) => Ok(()),
            Err(cause) => Err(self.io_error("write", cause)),
        }
    }

    /// Has all later stores to a whole regular file leave holes for their long runs of zeros. The
    /// job must set the file's size itself, as [`Sink::finish`](super::Sink::finish) does.
    pub(crate) fn leave_holes(&self) {
        let leaves = self.is_regular();
        self.leaves_holes.store(leaves, Ordering::Relaxed);
    }

    /// The runs of zeros that a store of `length` bytes at `position` should leave out, as offsets
    /// from its start. `alignment` is that of the backend's stores.
    pub(crate) fn zero_runs(
        &self,
        position: u64,
        length: usize,
        alignment: usize,
    ) -> Option<ZeroRuns> {
        let block = UNIT.max(alignment as u64);
        let runs = ZeroRuns {
            block_bytes: block as u32,
            min_bytes: MIN_HOLE_BYTES,
            start: (position.next_multiple_of(block) - position) as u32,
        };
        let may_have_one = length >= (runs.start + runs.min_bytes) as usize;
        (may_have_one && self.leaves_holes.load(Ordering::Relaxed)).then_some(runs)
    }

    /// [`Self::write`], which leaves holes if this file does.
    pub(crate) fn write_sparse(&self, position: u64, bytes: &[u8]) -> Result<(), Error> {
        let mut written = 0;
        if let Some(mut runs) = self.zero_runs(position, bytes.len(), 1) {
            while let Some(run) = runs.first_in(bytes)
                && self.punch(position + run.start as u64..position + run.end as u64)
            {
                self.write(position + written as u64, &bytes[written..run.start])?;
                (written, runs.start) = (run.end, run.end as u32);
            }
        }
        self.write(position + written as u64, &bytes[written..])
    }
}

#[cfg(test)]
mod tests {
    use super::Holes;

    #[test]
    fn data_is_what_lies_between_whole_units_of_holes() {
        let holes = Holes(vec![0..4, 8..12, 14..40, 44..48]);
        let data =
            |range, unit| Vec::from_iter(holes.data(range, unit).map(|it| (it.start, it.end)));
        assert_eq!(data(0..50, 2), [(4, 8), (12, 14), (40, 44), (48, 50)]);
        assert_eq!(data(6..42, 2), [(6, 8), (12, 14), (40, 42)]);
        assert_eq!(data(0..50, 16), [(0, 16), (32, 50)]);
        assert_eq!(data(34..39, 16), [(34, 39)]);
        assert!(holes.cover(16..40) && !holes.cover(16..41) && !holes.cover(16..16));
    }
}
