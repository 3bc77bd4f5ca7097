// SPDX-License-Identifier: MIT OR Apache-2.0
//! An open file that knows its name, so that its errors do too.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

use super::read_back::Checksums;
use super::{Error, ErrorKind};

/// A file that a job loads from or stores to.
#[derive(Debug)]
pub(super) struct JobFile {
    file: fs::File,
    name: PathBuf,
    key: u64,
    is_spool: bool,
    expected: Option<Checksums>,
}

impl JobFile {
    pub(super) fn new(file: fs::File, name: &Path) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        Self {
            file,
            name: name.to_owned(),
            key: NEXT_KEY.fetch_add(1, Ordering::Relaxed),
            is_spool: false,
            expected: None,
        }
    }

    /// A file in memory that stands in for the pipe called `name`.
    pub(super) fn spool(file: fs::File, name: &Path) -> Self {
        Self {
            is_spool: true,
            ..Self::new(file, name)
        }
    }

    /// Says whether the job will read it back.
    pub(super) fn reading_back(self, read_back: bool) -> Self {
        let expected = read_back.then(Checksums::default);
        Self { expected, ..self }
    }

    /// What it should hold, if the job will read it back.
    pub(super) fn expected(&self) -> Option<&Checksums> {
        self.expected.as_ref()
    }

    pub(super) fn is_spool(&self) -> bool {
        self.is_spool
    }

    pub(super) fn name(&self) -> &Path {
        &self.name
    }

    /// Tells it from every other, even one that later gets the same descriptor.
    pub(super) fn key(&self) -> u64 {
        self.key
    }

    pub(super) fn inner(&self) -> &fs::File {
        &self.file
    }

    pub(super) fn error(&self, kind: ErrorKind) -> Error {
        kind.at(&self.name)
    }

    pub(super) fn io_error(&self, action: &'static str, cause: impl Into<io::Error>) -> Error {
        self.error(ErrorKind::io(action, cause))
    }

    /// Jobs read only within the size that they saw, so an early end means that the file shrank.
    pub(super) fn read(&self, position: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let read = self.file.read_exact_at(bytes, position);
        read.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.error(ErrorKind::Changed),
            _ => self.io_error("read", cause),
        })
    }

    pub(super) fn write(&self, position: u64, bytes: &[u8]) -> Result<(), Error> {
        if let Some(expected) = &self.expected {
            let range = position..position + bytes.len() as u64;
            expected.record(range, crc32c::crc32c(bytes));
        }
        let written = self.file.write_all_at(bytes, position);
        written.map_err(|cause| self.io_error("write", cause))
    }

    pub(super) fn truncate(&self, size: u64) -> Result<(), Error> {
        let truncated = self.file.set_len(size);
        truncated.map_err(|cause| self.io_error("write", cause))
    }

    /// Gives a new file its final size, and its space if the filesystem can. A full drive then
    /// fails the job at once, and writes in any order neither extend nor fragment the file.
    pub(super) fn reserve(&self, size: u64) -> Result<(), Error> {
        let length = size.try_into().or(Err(Errno::EFBIG));
        match length.and_then(|length| fallocate(self, FallocateFlags::empty(), 0, length)) {
            Err(Errno::EOPNOTSUPP | Errno::EINVAL) => self.truncate(size),
            reserved => reserved.map_err(|cause| self.io_error("write", cause)),
        }
    }

    pub(super) fn metadata(&self) -> Result<fs::Metadata, Error> {
        let metadata = self.file.metadata();
        metadata.map_err(|cause| self.io_error("examine", cause))
    }
}

impl AsFd for JobFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
