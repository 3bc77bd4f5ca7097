// SPDX-License-Identifier: MIT OR Apache-2.0
//! What only a job that writes to a zoned drive meets.

/// Why a job cannot write to a zoned namespace or a zonefs file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ZoneProblem {
    /// [`Options::force`](crate::job::Options::force) is not set.
    #[error("has a zone that holds data; use --force to reset the zones that the output needs")]
    HoldsData,
    /// It looks like another input for this kind of job.
    #[error(
        "has a zone that holds {}compressed data, so it may be meant as a source and even --force \
         does not reset it; to give that data up, use `blkzone reset`, or `truncate -s 0` on zonefs",
        if *.compressed { "" } else { "un" }
    )]
    #[non_exhaustive]
    LooksLikeInput {
        /// Whether it holds compressed data.
        compressed: bool,
    },
    /// Another process has locked it.
    #[error("is locked, as by another job that is writing to it")]
    Locked,
    /// Other zones take up all that the drive lets be open.
    #[error(
        "its drive is at its limit on open zones; close one with `blkzone close`, or on zonefs \
         close a file"
    )]
    OpenLimit,
    /// Other zones take up all that the drive lets be partly written.
    #[error(
        "its drive is at its limit on active zones; finish or reset one that is partly written, \
         with `blkzone`, or with `truncate` on zonefs"
    )]
    ActiveLimit,
    /// A retry would have had to change what the drive already holds.
    #[error(
        "a retry has other bytes for offset {position} than were written before the fault, and a \
         zone cannot be rewritten; run the job again"
    )]
    #[non_exhaustive]
    Rewrite {
        /// The offset in the output of the first that differs.
        position: u64,
    },
    /// The job did not write its output in order.
    #[error("is written in order, so after {end} bytes the job cannot go on at byte {position}")]
    #[non_exhaustive]
    OutOfOrder {
        /// How much it had written.
        end: u64,
        /// Where it wanted to write, or to end.
        position: u64,
    },
    /// It is standard output, is open for appending, or is a range.
    #[error(
        "is on a zoned drive, which cannot be written as a stream or in a range; name it as the \
         destination"
    )]
    NotWhole,
    /// It is a conventional zone of zonefs.
    #[error("is a conventional zone, whose length is fixed; name a file in the folder seq")]
    Conventional,
    /// The job would create a file.
    #[error(
        "is on zonefs, where no file can be created or replaced; name one that exists as the \
         destination, without -r or -t, or for a shard, copy it there afterwards"
    )]
    NoNewFiles,
    /// It is the destination of a shard.
    #[error(
        "is on a zoned drive, and a shard is not written in order; copy the shard there afterwards"
    )]
    Shard,
}
