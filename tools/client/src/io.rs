// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's source and destination.
//!
//! Whatever [`Endpoint`] the caller names, the layers above get a [`JobFile`] that they can read or
//! write at any position. A [`Sink`] makes a new file appear whole and synced, or not at all.

mod attributes;
mod checksums;
mod destination;
mod endpoint;
mod file;
mod holes;
pub(crate) mod read_back;
#[cfg(test)]
mod scratch;
mod sink;
mod snapshot;
mod source;
mod spool;
mod walk;
mod zones;

pub(crate) use attributes::grants_more;
pub use attributes::{FolderAttributes, copy_attributes};
pub(crate) use checksums::crc_after_zeros;
pub use destination::abandon_all;
pub(crate) use destination::{Content, Destination, Guard, is_compressed, publish_together};
pub use endpoint::{Descriptor, Endpoint, Memory};
pub use file::JobFile;
#[cfg(test)]
pub(crate) use scratch::Scratch;
pub(crate) use sink::{END_MARK_BYTES, Sink};
pub(crate) use source::Source;
pub use walk::{Entry, Walk};
pub(crate) use zones::{Appender, Part};

pub(crate) use crate::report::CHUNK_BYTES;

/// With a pipe at either end, a job works in rounds of this many chunks, which bounds its memory.
pub(crate) const ROUND_CHUNKS: u64 = 8;
pub(crate) const ROUND_BYTES: u64 = ROUND_CHUNKS * CHUNK_BYTES as u64;
