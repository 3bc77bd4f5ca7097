// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a job reads or writes.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::file::JobFile;
use crate::error::Error;

/// A job's source or destination. Any kind of path converts to one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// A regular file or a block device.
    Path(PathBuf),
    /// Standard input as a source, and standard output as a destination.
    ///
    /// The job uses the descriptor, not the standard library's buffer. It reads ahead in a thread
    /// that, if the job fails, ends only when its last read returns.
    Standard,
    /// Something that the caller has open. A pipe, a socket or a destination with `O_APPEND` is a
    /// stream, as [`Self::Standard`] is.
    ///
    /// A regular file or a block device is used from its start, and keeps its position. As a
    /// destination it is written in place and synced, and a regular file is cut to the output's
    /// length. Unless it is empty, that needs [`Options::force`](crate::job::Options::force).
    Descriptor(Descriptor),
    /// These bytes of an existing file or block device. Only a range that starts at a block of the
    /// filesystem can go peer-to-peer.
    ///
    /// As a destination it is written in place and synced, and the job fails if its output does not
    /// fit. Bytes outside the range never change. Those between the output's end and the range's may.
    Range(Box<Endpoint>, Range<u64>),
    /// Bytes in this process. As a destination, they are replaced only if the job succeeds.
    Memory(Memory),
}

impl Endpoint {
    /// An [`Endpoint::Descriptor`], which is closed when the last clone is dropped.
    pub fn descriptor(open: impl Into<OwnedFd>) -> Self {
        Self::Descriptor(Descriptor(Arc::new(open.into()), None))
    }

    /// The same, which messages call `name` instead of by its number.
    pub fn named_descriptor(open: impl Into<OwnedFd>, name: impl Into<PathBuf>) -> Self {
        Self::Descriptor(Descriptor(Arc::new(open.into()), Some(name.into())))
    }

    /// An [`Endpoint::Range`] of this one.
    pub fn range(self, bytes: Range<u64>) -> Self {
        Self::Range(Box::new(self), bytes)
    }
}

impl<P: AsRef<Path>> From<P> for Endpoint {
    fn from(path: P) -> Self {
        Self::Path(path.as_ref().to_owned())
    }
}

/// What [`Endpoint::descriptor`] was given. It equals only its clones.
#[derive(Clone, Debug)]
pub struct Descriptor(pub(super) Arc<OwnedFd>, Option<PathBuf>);

impl Descriptor {
    pub(super) fn duplicate(&self) -> Result<JobFile, Error> {
        JobFile::duplicate(self.0.as_fd(), self.1.as_deref())
    }
}

impl Eq for Descriptor {}
impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Bytes that a job reads or replaces. Clones share them, and it equals only its clones.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<Vec<u8>>>);

impl Memory {
    /// Holds `bytes`.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(bytes)))
    }

    /// Gives the bytes, and leaves none.
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.lock())
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Eq for Memory {}
impl PartialEq for Memory {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl From<&Memory> for Endpoint {
    fn from(memory: &Memory) -> Self {
        Self::Memory(memory.clone())
    }
}
