// SPDX-License-Identifier: MIT OR Apache-2.0
//! A zoned namespace as a job sees it: the capacity of each zone, one after the other.
//!
//! So positions leave out the gap between a zone's capacity and its size. What lies past a write
//! pointer reads as zeros, whatever the drive would give. The [`Appender`] does all writing.

mod appender;
mod limits;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};

pub(crate) use appender::{Appender, Part};
use nix::errno::Errno;
use nix::sys::statfs::Statfs;

use super::file::JobFile;
use crate::blkzoned::{self, Zone};
use crate::error::Error;

const ZONEFS_MAGIC: u32 = 0x5a4f_4653;

/// Each zone, with the position of its first byte.
#[derive(Clone, Debug)]
pub(crate) struct Zones(Vec<(u64, Zone)>);

/// Bytes that are within one zone, and on one side of its write pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ZoneExtent {
    pub(crate) positions: Range<u64>,
    /// Where they start on the drive; `None` past the write pointer.
    pub(crate) offset: Option<u64>,
}

pub(super) fn is_zonefs(filesystem: nix::Result<Statfs>) -> bool {
    filesystem.is_ok_and(|it| it.filesystem_type().0 as u32 == ZONEFS_MAGIC)
}

impl Zones {
    /// `None` unless `file` is a block device whose zones are all sequential, as NVMe's are.
    pub(super) fn of(file: &JobFile) -> Result<Option<Self>, Error> {
        if !file.kind()?.is_block_device() {
            return Ok(None);
        }
        match blkzoned::report(file.as_fd(), 0, usize::MAX) {
            Err(Errno::ENOTTY) => Ok(None),
            Err(cause) => Err(file.io_error("list its zones", cause)),
            Ok(zones) if zones.iter().any(|zone| zone.is_conventional) => Ok(None),
            Ok(zones) => Ok(Some(Self::new(zones))),
        }
    }

    fn new(zones: impl IntoIterator<Item = Zone>) -> Self {
        let placed = zones.into_iter().scan(0, |end, zone| {
            *end += zone.capacity;
            Some((*end - zone.capacity, zone))
        });
        Self(placed.collect())
    }

    /// For a destination, whose write pointers will move: all of it is read from the drive.
    fn all_written(mut self) -> Self {
        for (_, zone) in &mut self.0 {
            zone.written = zone.capacity;
        }
        self
    }

    pub(super) fn capacity(&self) -> u64 {
        let last = self.0.last();
        last.map_or(0, |(start, zone)| start + zone.capacity)
    }

    /// The zones from the one that has `position` on.
    fn starting_at(&self, position: u64) -> &[(u64, Zone)] {
        let is_before = |(start, zone): &(u64, Zone)| start + zone.capacity <= position;
        &self.0[self.0.partition_point(is_before)..]
    }

    /// Cuts `wanted` into extents, up to the end of the last zone.
    pub(super) fn extents(&self, wanted: Range<u64>) -> impl Iterator<Item = ZoneExtent> {
        let Range { start: first, end } = wanted;
        let zones = self.starting_at(first).iter();
        let zones = zones.take_while(move |(start, _)| *start < end);
        let extents = zones.flat_map(move |(start, zone)| {
            let clip = |from: u64, to: u64| first.max(start + from)..end.min(start + to);
            let (data, rest) = (clip(0, zone.written), clip(zone.written, zone.capacity));
            let offset = zone.range.start + (data.start - start);
            [(data, Some(offset)), (rest, None)]
        });
        let extents = extents.filter(|(positions, _)| !positions.is_empty());
        extents.map(|(positions, offset)| ZoneExtent { positions, offset })
    }

    /// Fills `bytes`, unless the last zone ends first, and gives their number.
    pub(super) fn read(&self, device: &File, position: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let mut done = 0;
        for extent in self.extents(position..position + bytes.len() as u64) {
            let part = &mut bytes[done..(extent.positions.end - position) as usize];
            match extent.offset {
                Some(offset) => device.read_exact_at(part, offset)?,
                None => part.fill(0),
            }
            done += part.len();
        }
        Ok(done)
    }
}

#[cfg(test)]
mod tests {
    use super::{Zone, Zones};

    #[test]
    fn extents_skip_the_gaps_and_end_at_write_pointers() {
        let zones = Zones::new([(0, 10), (16, 4), (32, 0)].map(|(start, written)| Zone {
            range: start..start + 16,
            capacity: 10,
            written,
            ..Zone::default()
        }));
        let cut = |range| Vec::from_iter(zones.extents(range).map(|it| (it.positions, it.offset)));
        let all = [
            (7..10, Some(7)),
            (10..14, Some(16)),
            (14..20, None),
            (20..30, None),
        ];
        assert_eq!(cut(7..99), all);
        assert_eq!(cut(11..13), [(11..13, Some(17))]);
        assert_eq!(cut(15..15), []);
    }
}
