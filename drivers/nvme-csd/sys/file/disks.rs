// SPDX-License-Identifier: GPL-2.0

//! The NVMe disks under a file.

use super::{shim, DataFile};
use crate::route::Layout;
use kernel::page::PAGE_SIZE;

/// What the block layer had under a file at one moment. It holds no reference.
pub(crate) struct Disks(shim::csd_drives);

impl DataFile {
    /// `None` if anything but NVMe namespaces, alone or in md RAID 0, may hold the file.
    pub(crate) fn disks(&self) -> Option<Disks> {
        let mut raw = shim::csd_drives::default();
        // SAFETY: The file and its array are held, and `raw` is zeroed.
        let ret = unsafe { shim::csd_file_drives(self.file.as_ptr(), self.array, &mut raw) };
        (ret == 0).then_some(Disks(raw))
    }
}

impl Disks {
    /// The sequence number of each, and whether it is a path of a multipath head.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, bool)> + '_ {
        let numbers = self.0.diskseq.iter().take(self.0.count as usize);
        (numbers.enumerate()).map(|(n, &diskseq)| (diskseq, (self.0.paths >> n) & 1 != 0))
    }

    /// False if the paths of some head could not be listed.
    pub(crate) fn is_complete(&self) -> bool {
        !self.0.is_incomplete
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout {
            stride: 1 << (self.0.boundaries | PAGE_SIZE as u32).trailing_zeros(),
            may_merge: self.0.may_merge,
            takes_test_block: self.0.count == 1 && !self.0.is_zoned,
        }
    }
}
