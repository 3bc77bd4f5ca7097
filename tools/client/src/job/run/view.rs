// SPDX-License-Identifier: MIT OR Apache-2.0
//! The source as it was at one moment: a snapshot of it, or else a way to tell that it changed.

use std::env;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::libc::O_TMPFILE;
use nix::sys::stat::{major, minor};
use nix::sys::statfs::{EXT4_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};

use crate::io::{JobFile, Source};
use crate::job::{Error, ErrorKind};
use crate::reflink::reflink;

/// The fields of a block device's `stat` that count sectors written and discarded.
const CHANGES: [usize; 2] = [6, 13];

pub(super) struct View<'a> {
    pub(super) source: &'a Source,
    /// A file with no name, and its size.
    snapshot: Option<(JobFile, u64)>,
    /// For a block device, what [`changed_sectors`] gave at first.
    changed_sectors: Option<u64>,
}

impl<'a> View<'a> {
    pub(super) fn of(source: &'a Source, may_snapshot: bool) -> Self {
        let may_snapshot = may_snapshot && source.is_regular();
        Self {
            source,
            snapshot: may_snapshot.then(|| snapshot(&source.file)).flatten(),
            changed_sectors: changed_sectors(source),
        }
    }

    pub(super) fn is_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    pub(super) fn file(&self) -> &JobFile {
        let snapshot = self.snapshot.as_ref();
        snapshot.map_or(&self.source.file, |(file, _)| file)
    }

    /// As [`Source::fill`].
    pub(super) fn fill(&self, position: u64, bytes: u64) -> Result<u64, Error> {
        match self.snapshot {
            Some((_, size)) => Ok(size),
            None => self.source.fill(position, bytes),
        }
    }

    pub(super) fn expect_unchanged(&self) -> Result<(), Error> {
        if self.is_snapshot() {
            return Ok(());
        }
        if changed_sectors(self.source) != self.changed_sectors {
            return Err(self.source.file.error(ErrorKind::Changed));
        }
        self.source.expect_unchanged()
    }
}

/// It takes a folder on the source's filesystem that this user may write to.
fn snapshot(source: &JobFile) -> Option<(JobFile, u64)> {
    // Even an attempt would write to the journal.
    if [EXT4_SUPER_MAGIC, TMPFS_MAGIC].contains(&fstatfs(source).ok()?.filesystem_type()) {
        return None;
    }
    let (name, temporary) = (fs::canonicalize(source.name()).ok()?, env::temp_dir());
    let in_folder = |folder: &Path| {
        let mut options = File::options();
        options.read(true).write(true).mode(0o600);
        let file = options.custom_flags(O_TMPFILE).open(folder).ok()?;
        reflink(file.as_fd(), source.as_fd()).ok()?;
        let size = file.metadata().ok()?.len();
        Some((JobFile::new(file, source.name()), size))
    };
    in_folder(name.parent()?).or_else(|| in_folder(&temporary))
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
