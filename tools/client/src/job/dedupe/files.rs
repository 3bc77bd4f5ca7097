// SPDX-License-Identifier: MIT OR Apache-2.0
//! The job's files, and one numbering of all their blocks.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::libc::O_PATH;

use super::Deduplicated;
use crate::io::{JobFile, Walk};
use crate::job::{Error, ErrorKind};
use crate::options::identity;

/// A regular file as it was found. It is not kept open, since there may be millions.
pub(super) struct File {
    pub(super) name: PathBuf,
    identity: (u64, u64),
    pub(super) size: u64,
    modified: Option<SystemTime>,
    /// The number of its first block.
    pub(super) first: u64,
}

impl File {
    fn examine(name: PathBuf, root: &Path) -> Result<Self, Error> {
        let (metadata, otherwise) = match name == root {
            true => (fs::metadata(&name), ErrorKind::NotRegular),
            false => (fs::symlink_metadata(&name), ErrorKind::Changed),
        };
        let metadata = metadata.map_err(|cause| ErrorKind::io("examine", cause).at(&name))?;
        if !metadata.is_file() {
            return Err(otherwise.at(&name));
        }
        Ok(Self {
            name,
            identity: identity(&metadata),
            size: metadata.len(),
            modified: metadata.modified().ok(),
            first: 0,
        })
    }

    pub(super) fn filesystem(&self) -> u64 {
        self.identity.0
    }

    /// Whether it has been written since it was found.
    pub(super) fn has_changed(&self, open: &JobFile) -> bool {
        let now = open.metadata().map(|now| (now.len(), now.modified().ok()));
        now.ok() != Some((self.size, self.modified))
    }

    /// Opens it for reading, and never whatever has taken its name, which might be a device.
    pub(super) fn open(&self) -> Result<JobFile, Error> {
        let mut options = fs::File::options();
        let found = options.read(true).custom_flags(O_PATH).open(&self.name);
        let found = found.map_err(|cause| blame("open", cause, &self.name))?;
        let is_same = |now: Metadata| now.is_file() && identity(&now) == self.identity;
        if !found.metadata().is_ok_and(is_same) {
            return Err(ErrorKind::Changed.at(&self.name));
        }
        let file = fs::File::open(format!("/proc/self/fd/{}", found.as_raw_fd()));
        let file = file.map_err(|cause| ErrorKind::io("open", cause).at(&self.name))?;
        Ok(JobFile::new(file, &self.name))
    }
}

/// The files of one filesystem. One number is left out after each, so that blocks with consecutive
/// numbers are in one file.
pub(super) struct Numbered {
    pub(super) all: Vec<File>,
    pub(super) block_bytes: u64,
}

impl Numbered {
    pub(super) fn new(mut all: Vec<File>, block_bytes: u64) -> Self {
        let mut next: u64 = 0;
        for file in &mut all {
            file.first = next;
            next = next.saturating_add(file.size.div_ceil(block_bytes) + 1);
        }
        Self { all, block_bytes }
    }

    /// The index of a block's file, and its position there.
    pub(super) fn locate(&self, block: u64) -> (usize, u64) {
        let index = self.all.partition_point(|file| file.first <= block) - 1;
        (index, (block - self.all[index].first) * self.block_bytes)
    }

    pub(super) fn length_of(&self, block: u64) -> u64 {
        let (index, position) = self.locate(block);
        self.block_bytes.min(self.all[index].size - position)
    }
}

/// Each regular file that is not empty, once.
pub(super) fn find(paths: &[impl AsRef<Path>], outcome: &mut Deduplicated) -> Vec<File> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for root in paths.iter().map(AsRef::as_ref) {
        for found in Walk::new(root).files() {
            match found.and_then(|name| File::examine(name, root)) {
                Ok(file) if file.size > 0 && seen.insert(file.identity) => files.push(file),
                Ok(_) => {}
                Err(Error {
                    file,
                    kind: ErrorKind::Io { action, cause },
                }) if file != root => outcome.note(blame(action, cause, &file)),
                Err(error) => outcome.note(error),
            }
        }
    }
    files
}

/// For a name that existed a moment ago.
fn blame(action: &'static str, cause: io::Error, name: &Path) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => ErrorKind::Changed.at(name),
        _ => ErrorKind::io(action, cause).at(name),
    }
}
