// SPDX-License-Identifier: MIT OR Apache-2.0
//! Settings that all jobs share.

mod files;
mod rate;

use std::fs::{self, Metadata};
use std::num::NonZero;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use files::{Files, Outputs};
pub(crate) use rate::Direction;
pub use rate::Rate;

use crate::device;
use crate::report::{DataPath, Progress, Reason};

/// Settings that all jobs share. The default takes any path and replaces nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Fail rather than take a lesser path than this.
    pub require: Option<DataPath>,
    /// Replace a destination that exists. Even so, compressing replaces only an empty or compressed
    /// file and decompressing never a compressed one, so that a shell glob cannot destroy an input.
    pub force: bool,
    /// Replace, as [`Self::force`] does, a file that is no newer than its source. A
    /// [`Task`](crate::job::Task) also skips a source whose destination is current: that has the same
    /// time of modification, for a copy the same size, and was made after the source's last change.
    pub update: bool,
    /// The nodes of the only devices to use, each named once. With none, a job spreads over all.
    pub devices: Vec<PathBuf>,
    /// Profiles of vendors' programs, which take precedence over those that are installed.
    pub profiles: Vec<PathBuf>,
    /// The most chunks of a job in flight on each device, instead of what its limits suggest.
    pub depth: Option<NonZero<usize>>,
    /// The most threads that compute on the `cpu` path. There are never more than cores, or than 16.
    pub threads: Option<NonZero<usize>>,
    /// Read each destination again from its drive before publishing it, and fail with
    /// [`ErrorKind::ReadBack`](crate::job::ErrorKind::ReadBack) unless it holds what the job meant to
    /// write. Standard output is then refused as a destination. Jobs that have none ignore this.
    pub read_back: bool,
    /// Read a reflink of a source that is named by a path, where one can be made, so that the source
    /// may change meanwhile. Do not set this and then remove the source: it may have grown.
    /// Decompressing ignores it, and `run` has a setting of its own.
    pub snapshot: bool,
    /// Write zeros where a destination would have holes.
    pub no_sparse: bool,
    /// Limits what jobs read and write, on every path.
    pub rate: Option<Rate>,
    /// When decompressing, succeed instead of failing with
    /// [`ErrorKind::TrailingBytes`](crate::job::ErrorKind::TrailingBytes), and say where they start in
    /// [`Report::trailing_bytes_at`](crate::job::Report::trailing_bytes_at).
    pub ignore_trailing_bytes: bool,
    /// When decompressing, go on after whatever cannot be decoded. The job then succeeds, and
    /// [`Report::lost`](crate::job::Report::lost) says which parts of the destination are not sound.
    pub salvage: bool,
    /// When decompressing, the largest zstd window to allocate, instead of 128 MiB. It is rounded up
    /// to a power of two from 1 KiB to 2 GiB.
    pub max_window_bytes: Option<u64>,
    /// Jobs, except those of erasure coding, add to this as they go.
    pub progress: Progress,
    /// Lets another thread end the jobs that have these options.
    pub cancellation: Cancellation,
    pub(crate) protected: Files,
    /// For a job that is one of many, as in [`Task::run_each`](crate::job::Task::run_each).
    pub(crate) batch: Option<Arc<Mutex<Outputs>>>,
}

impl Options {
    /// Keeps the file that is now at `path`, if any, from being replaced under any of its names.
    /// This is for the sources and outputs of the other jobs in a series.
    pub fn protect(&mut self, path: impl AsRef<Path>) {
        if let Ok(metadata) = fs::metadata(path) {
            self.protected.insert(identity(&metadata));
        }
    }

    /// The nodes that a job may use.
    pub(crate) fn nodes(&self) -> Vec<PathBuf> {
        match &self.devices[..] {
            [] => device::all_nodes().unwrap_or_default(),
            chosen => chosen.to_vec(),
        }
    }

    pub(crate) fn rules_out(&self, reason: &Reason) -> bool {
        self.require > Some(reason.path())
    }

    pub(crate) fn protects(&self, file: &Metadata) -> bool {
        let file = identity(file);
        let is_output = |all: &Outputs| all.written.contains(file) || all.current.contains(file);
        self.protected.contains(file) || self.outputs().is_some_and(|all| is_output(&all))
    }

    /// `None` unless the job is one of a batch.
    pub(crate) fn outputs(&self) -> Option<MutexGuard<'_, Outputs>> {
        let files = self.batch.as_ref()?;
        Some(files.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A request to end jobs early. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Makes each job that has it fail with [`ErrorKind::Cancelled`](crate::job::ErrorKind::Cancelled)
    /// once its chunks in flight are done, unless those are its last. It does not interrupt a read or
    /// a write that a stream holds up.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// What two names of one file have in common.
pub(crate) fn identity(file: &Metadata) -> (u64, u64) {
    if file.file_type().is_block_device() {
        // No inode has the number 0.
        (file.rdev(), 0)
    } else {
        (file.dev(), file.ino())
    }
}
