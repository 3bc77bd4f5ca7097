// SPDX-License-Identifier: MIT OR Apache-2.0
//! A source as it was at one moment: a file with no name that shares its blocks.

use std::env;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::O_TMPFILE;
use nix::sys::statfs::{EXT4_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};

use super::file::JobFile;
use crate::reflink::reflink;

/// Gives it and its size. It takes a folder on the source's filesystem that this user may write to.
pub(super) fn take(source: &JobFile) -> Option<(JobFile, u64)> {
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
