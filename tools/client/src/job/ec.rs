// SPDX-License-Identifier: MIT OR Apache-2.0
//! Erasure coding: a file as k data shards and m parity shards, of which any k give it back.
//!
//! `Documentation/shards.md` defines the format.
//!
//! ```no_run
//! use nvme_csd::job::{Options, ec};
//!
//! let options = Options::default();
//! let shards = ec::encode("log", 2, 1, &["/mnt/a", "/mnt/b", "/mnt/c"], &options)?.written;
//! ec::Set::open(&shards[1..])?.decode("log.again", &options)?;
//! # Ok::<(), nvme_csd::job::Error>(())
//! ```

// A chunk of these jobs is a `span`: the same run of stripes in every shard. `reader` fills its
// buffers from the shards that are left, and `writer` stores them. Verifying and repairing see
// nothing but spans, so only `encode` and `decode` have code for each version of the format.

mod decode;
mod description;
mod drives;
mod encode;
mod finding;
mod geometry;
mod layout;
mod placement;
mod reader;
mod repair;
mod search;
mod set;
mod shard;
mod span;
mod spans;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

use std::path::PathBuf;

pub use drives::Crowding;
pub use encode::{Encoding, encode};
pub use finding::{Condition, Finding};
pub use nvme_csd_programs::parity::MAX_COLUMNS as MAX_SHARDS;
pub use placement::Placement;
pub use search::{Found, Located, find};
pub use set::{OtherSet, Set};

use super::Report;
pub use crate::error::shards::{Problem, Shortage};

/// A job that lists its chunks beforehand lists at most this many at a time.
const CHUNKS_AT_ONCE: usize = 4096;

/// A finished job on shards.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Its `bytes_in` is the data that was read, and its `bytes_out` the size of all `written`.
    pub report: Report,
    /// What was wrong with the shards that it was given. Decoding reads, and so knows, only a part.
    pub findings: Vec<Finding>,
    /// Why the file is lost. Only verifying gives this; other jobs fail with it.
    pub shortage: Option<Shortage>,
    /// The files that it made or replaced, of those that were named by a path.
    pub written: Vec<PathBuf>,
    /// If it wrote shards, each drive whose loss would now lose the file.
    pub crowding: Vec<Crowding>,
}

impl Outcome {
    fn new(report: Report) -> Self {
        Self {
            report,
            findings: Vec::new(),
            shortage: None,
            written: Vec::new(),
            crowding: Vec::new(),
        }
    }
}
