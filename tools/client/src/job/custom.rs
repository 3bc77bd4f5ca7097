// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job of your own, made of a device's built-in programs.
//!
//! Implement [`Job`], which says what to do with one chunk, and give it to [`run`]. The library
//! chooses the devices, keeps many chunks in flight, retries them, falls back to the CPU and
//! publishes the destination. `examples/checksums.rs` is a whole job.

pub use nvme_csd_programs::{
    BLOCK_CRC32C, BLOCK_SHA256, CRC32, CRC32C, DEFLATE, DEFLATE_CHECK, FLETCHER4, Failure, GUNZIP,
    GUNZIP_CHECK, INFLATE, IS_ZERO, LZ4, LZ4_CHECK, PARITY_CHECK, PARITY_GENERATE, PARITY_REBUILD,
    Program, SHA256, UNLZ4, UNLZ4_CHECK, UNZSTD, UNZSTD_CHECK, ZSTD, ZSTD_CHECK,
};

use super::pair::Pair;
use super::{Endpoint, Error, Options, Report};
pub use crate::backend::{Backend, Done, Fault, Region, Step};
use crate::io::Content;
use crate::pipeline::Cut;
pub use crate::pipeline::{Chunk, Job, Ticket};

/// Runs `job` over `src`, on devices that have these `programs`. The first chunk receives `cursor`,
/// and the one that the last chunk passes on is returned. With no `dst`, stores do nothing.
pub fn run<J: Job>(
    job: &J,
    programs: &[&Program],
    mut cursor: J::Cursor,
    src: impl Into<Endpoint>,
    dst: Option<Endpoint>,
    options: &Options,
) -> Result<(J::Cursor, Report), Error> {
    let pair = Pair::open(&src.into(), dst.as_ref(), Content::Any, options)?;
    let written = pair.snapshot().run(programs, |pipeline, source, sink| {
        cursor = pipeline.stream(job, (source, sink), Cut::default(), cursor, |_| Ok(()))?;
        Ok(job.output_bytes(cursor))
    });
    Ok((cursor, written?.publish()?))
}
