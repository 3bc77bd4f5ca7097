// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a job reads or writes.

use std::path::{Path, PathBuf};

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
}

impl<P: AsRef<Path>> From<P> for Endpoint {
    fn from(path: P) -> Self {
        Self::Path(path.as_ref().to_owned())
    }
}
