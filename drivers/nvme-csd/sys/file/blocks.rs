// SPDX-License-Identifier: GPL-2.0

//! A block device that is a namespace of a controller's own subsystem, or a partition of one.

use super::{shim, to_count, Access, DataFile};
use kernel::{error::to_result, prelude::*};

/// Where a file's bytes are in that namespace.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    raw: shim::csd_blocks,
}

impl Blocks {
    /// `None` if it is not such a device of `/dev/nvme{controller}`.
    pub(crate) fn of(file: &DataFile, controller: u32) -> Option<Self> {
        let mut raw = shim::csd_blocks::default();
        // SAFETY: The file is held, and `raw` is valid for writes.
        let found = unsafe { shim::csd_blocks_find(file.file.as_ptr(), controller, &mut raw) };
        found.then_some(Self { raw })
    }

    pub(crate) fn nsid(&self) -> u32 {
        self.raw.nsid
    }

    /// The offset of the file's first byte in the namespace: whole blocks.
    pub(crate) fn start(&self) -> u64 {
        self.raw.start
    }

    pub(crate) fn block_size(&self) -> u32 {
        self.raw.block_size
    }

    /// The unit in which the page cache writes it back.
    pub(crate) fn cache_block_size(&self) -> u32 {
        self.raw.cache_block_size
    }

    /// Prepares for the device to read or write there, and gives how many of the bytes exist.
    ///
    /// Fails with `ESTALE` or `EBUSY` if only ordinary I/O will do. `length` is not 0.
    pub(crate) fn begin(
        &self,
        file: &DataFile,
        access: Access,
        position: u64,
        length: u32,
    ) -> Result<u64> {
        if !file.is_block_device() {
            return Err(ENOTBLK);
        }
        let (raw, write) = (file.file.as_ptr(), access == Access::Write);
        // SAFETY: The file and its owner are held, and it is a block device.
        to_count(unsafe {
            shim::csd_blocks_begin(raw, &file.owner, &self.raw, write, position, length)
        })
    }

    /// Follows a write that [`Self::begin`] allowed, whether or not it succeeded.
    pub(crate) fn written(
        &self,
        file: &DataFile,
        position: u64,
        length: u32,
        succeeded: bool,
    ) -> Result {
        // SAFETY: The file is held.
        to_result(unsafe {
            shim::csd_blocks_written(file.file.as_ptr(), position, length, succeeded)
        })
    }
}
