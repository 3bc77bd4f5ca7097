// SPDX-License-Identifier: MIT OR Apache-2.0
//! One source as a program sees it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::stat::{major, minor};

use super::window::Window;
use crate::backend::{Region, Step};
use crate::io::Source;
use crate::job::{Error, ErrorKind};

/// The fields of a block device's `stat` that count sectors written and discarded.
const CHANGES: [usize; 2] = [6, 13];

pub(super) struct View<'a> {
    pub(super) source: &'a Source,
    /// For a block device, what [`changed_sectors`] gave at first.
    changed_sectors: Option<u64>,
}

impl<'a> View<'a> {
    pub(super) fn of(source: &'a Source) -> Self {
        Self {
            source,
            changed_sectors: changed_sectors(source),
        }
    }

    /// The step that brings a window to the start of a buffer.
    pub(super) fn load(&self, window: &Window, buffer: usize) -> Step<'a> {
        let to = Region::start_of(buffer, window.length);
        Step::Load(&self.source.file, window.position, to)
    }

    /// Reads at most `most` bytes from its start, on the host, and says whether that is all of it.
    pub(super) fn head(&self, most: u64) -> Result<(Vec<u8>, bool), Error> {
        let size = self.source.fill(0, most + 1)?;
        let mut bytes = vec![0; size.min(most) as usize];
        self.source.file.read(0, &mut bytes)?;
        Ok((bytes, size <= most))
    }

    /// Fails if the source changed during the run, even if it is a block device.
    pub(super) fn expect_unchanged(&self) -> Result<(), Error> {
        if changed_sectors(self.source) != self.changed_sectors {
            return Err(self.source.file.error(ErrorKind::Changed));
        }
        self.source.expect_unchanged()
    }
}

/// A block device has no time of change, but the kernel counts what is written to it.
fn changed_sectors(source: &Source) -> Option<u64> {
    if !source.is_device() {
        return None;
    }
    // What is in the page cache was written, and has not been counted.
    let _ = source.file.inner().sync_data();
    let device = source.metadata.rdev();
    let stat = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let stat = fs::read_to_string(stat).ok()?;
    let field = |index| stat.split_whitespace().nth(index)?.parse::<u64>().ok();
    CHANGES.into_iter().map(field).sum()
}
