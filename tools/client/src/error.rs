// SPDX-License-Identifier: MIT OR Apache-2.0
//! Why a job failed.

pub(crate) mod exec;
#[cfg(feature = "ebpf")]
pub(crate) mod program;
pub(crate) mod shards;
pub(crate) mod zoned;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use nvme_csd_programs::Format;
use nvme_csd_programs::decode::{NO_MEMORY, Refusal};

use crate::report::{Name, Reason};

/// A failed job. It has left no new file behind, and has not touched one that existed. A stream, or
/// a destination that is written in place, may have got a part of the output.
#[derive(Debug, thiserror::Error)]
#[error("{}: {kind}", Name(.file))]
#[non_exhaustive]
pub struct Error {
    /// The file that it is about, as the caller named it.
    pub file: PathBuf,
    /// The cause.
    pub kind: ErrorKind,
}

/// The cause of an [`Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A system call failed.
    #[error("cannot {action}: {}", explain(.cause))]
    #[non_exhaustive]
    Io {
        /// What was being done, as a verb.
        action: &'static str,
        /// The system's error.
        cause: io::Error,
    },
    /// It is a directory.
    #[error("is a directory; name a file")]
    Directory,
    /// It is a pipe, a socket, or a device that the job cannot use.
    #[error("is not a regular file")]
    NotRegular,
    /// The destination is a block device that something has claimed.
    #[error(
        "is in use: it or a part of it is mounted, is part of another device, or is the source"
    )]
    InUse,
    /// The destination is a block device, and [`Options::force`](crate::job::Options::force) is not set.
    #[error("is a block device; use --force to overwrite it")]
    BlockDevice,
    /// The destination is a block device that looks like another input for this kind of job.
    #[error(
        "is a block device that holds {}compressed data, so it may be meant as a source and even \
         --force does not overwrite it; to give that data up, zero its first MiB",
        if *.compressed { "" } else { "un" }
    )]
    #[non_exhaustive]
    DeviceLooksLikeInput {
        /// Whether it holds compressed data.
        compressed: bool,
    },
    /// The destination is a symbolic link.
    #[error("already exists as a symbolic link; remove it, or name the file that it points to")]
    Symlink,
    /// The destination is the source, under this name or another.
    #[error("is the same file as the source; name another destination")]
    SameFile,
    /// The destination was given to [`Options::protect`](crate::job::Options::protect).
    #[error("already exists as a source or an output of another job; name another destination")]
    Protected,
    /// The destination exists, and [`Options::force`](crate::job::Options::force) would replace it.
    #[error("already exists; use --force to replace it")]
    Exists,
    /// Under [`Options::update`](crate::job::Options::update), the destination was modified after
    /// the source.
    #[error("is newer than its source; use --force to replace it")]
    Newer,
    /// The destination exists and looks like another input for this kind of job.
    #[error(
        "already exists and is {}compressed, so it may be meant as a source and even --force \
         does not replace it; remove it if it is not needed",
        if *.compressed { "" } else { "not " }
    )]
    #[non_exhaustive]
    LooksLikeInput {
        /// Whether it holds compressed data.
        compressed: bool,
    },
    /// The source changed while the job read it.
    #[error("changed while it was being read; try again when nothing is writing to it")]
    Changed,
    /// The source does not start as any [`Format`] does.
    #[error("is not in gzip format, nor zstd or lz4")]
    NotCompressed,
    /// The source ends too early.
    #[error("is cut off: unexpected end of file")]
    CutOff,
    /// The source does not decode, or fails its own checksum.
    #[error("is damaged: {why}, in the {format} {} at byte {offset}", member_or_frame(*.format))]
    #[non_exhaustive]
    Damaged {
        /// The bad member's format.
        format: Format,
        /// Where it starts.
        offset: u64,
        /// What is wrong with it.
        why: &'static str,
    },
    /// Bytes that are neither a member nor zeros follow the source's last member. All members were
    /// sound, and a stream has got all their output. See
    /// [`Options::ignore_trailing_bytes`](crate::job::Options::ignore_trailing_bytes).
    #[error(
        "has trailing bytes: what follows the last {}, from byte {offset}, is not compressed data",
        member_or_frame(*.format)
    )]
    #[non_exhaustive]
    TrailingBytes {
        /// The last member's format.
        format: Format,
        /// Where that member ends.
        offset: u64,
    },
    /// The source may be sound, but needs a dictionary or too much memory.
    #[error("cannot decode the {format} {} at byte {offset}: {why}", member_or_frame(*.format))]
    #[non_exhaustive]
    Unsupported {
        /// That member's format.
        format: Format,
        /// Where it starts.
        offset: u64,
        /// What it needs.
        why: &'static str,
    },
    /// [`Options::require`](crate::job::Options::require) cannot be met.
    #[error("the required path is not available, only {}: {}", .0.path(), .0)]
    Required(Reason),
    /// The job's [`Cancellation`](crate::job::Cancellation) ended it.
    #[error("the job was cancelled")]
    Cancelled,
    /// The level is not one of the format's.
    #[error("cannot compress at level {}; choose 1 to {}", .1, .0.levels().end())]
    Level(Format, u8),
    /// Deduplication needs a filesystem that has reflinks.
    #[error(
        "is on a filesystem that cannot share blocks; that takes XFS with reflink, or Btrfs, but \
         --dry-run works anywhere"
    )]
    CannotShare,
    /// Deduplication cannot use blocks of that length.
    #[error("cannot be cut into such blocks; choose a power of two from {} KiB to 4 MiB", .least >> 10)]
    #[non_exhaustive]
    BlockSize {
        /// The shortest that will do, in bytes.
        least: u64,
    },
    /// Something that only erasure coding meets.
    #[error(transparent)]
    Shards(shards::Problem),
    /// Something that only a user's own program meets.
    #[cfg(feature = "ebpf")]
    #[error(transparent)]
    Program(program::ProgramProblem),
    /// Something that only a run of a device's own program meets.
    #[error(transparent)]
    Exec(exec::ExecProblem),
    /// Something that only a job that writes to a zoned drive meets.
    #[error(transparent)]
    Zoned(zoned::ZoneProblem),
    /// A [custom](crate::job::custom) job cannot take its input, in its own words.
    #[error("{0}")]
    Input(String),
    /// The file is a profile, and cannot be read, is not valid or is not true of its device.
    #[error("{}{why}", .line.map_or(String::new(), |line| format!("line {line}: ")))]
    #[non_exhaustive]
    Profile {
        /// Where the fault is, counted from 1.
        line: Option<usize>,
        /// The cause, in words.
        why: String,
    },
    /// The computation on the CPU failed its check, or could not be done.
    #[error("failed on the CPU: {why}; try again")]
    #[non_exhaustive]
    Compute {
        /// What happened, in words.
        why: String,
    },
    /// Under [`Options::read_back`](crate::job::Options::read_back), the destination's drive does not
    /// hold what the job wrote.
    #[error(
        "did not read back as it was written, in bytes {} to {}: its drive, or the PCIe route to \
         it, lost or changed data and reported success; check both before you trust them again",
        .range.start,
        .range.end - 1
    )]
    #[non_exhaustive]
    ReadBack {
        /// The first range that differs somewhere.
        range: Range<u64>,
    },
    /// [`Options::read_back`](crate::job::Options::read_back) is set, and the destination is a stream.
    #[error("cannot be read back; name a file or a block device, or leave out --read-back")]
    CannotReadBack,
    /// An [`Endpoint::Range`](crate::job::Endpoint::Range) is not within its file.
    #[error("has no bytes {} to {}, since its size is {size}", .range.start, .range.end)]
    #[non_exhaustive]
    OutOfRange {
        /// The range, whose end is exclusive.
        range: Range<u64>,
        /// The file's size.
        size: u64,
    },
}

impl ErrorKind {
    pub(crate) fn io(action: &'static str, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self::Io { action, cause }
    }

    /// Whether the job lacked memory on the host, in a system call or in a decoder.
    pub fn is_out_of_memory(&self) -> bool {
        match self {
            Self::Io { cause, .. } => cause.kind() == io::ErrorKind::OutOfMemory,
            Self::Unsupported { why, .. } => Refusal::Unsupported(why) == NO_MEMORY,
            _ => false,
        }
    }

    /// Whether it says that a source's content, from some point on, cannot be decoded.
    pub(crate) fn is_undecodable(&self) -> bool {
        use ErrorKind::{CutOff, Damaged, NotCompressed, TrailingBytes, Unsupported};
        matches!(
            self,
            CutOff | Damaged { .. } | NotCompressed | TrailingBytes { .. } | Unsupported { .. }
        )
    }

    pub(crate) fn at(self, file: &Path) -> Error {
        Error {
            file: file.to_owned(),
            kind: self,
        }
    }
}

fn member_or_frame(format: Format) -> &'static str {
    if format == Format::Gzip {
        "member"
    } else {
        "frame"
    }
}

/// The block layer reports a bad medium as "No data available".
fn explain(cause: &io::Error) -> String {
    match cause.raw_os_error() {
        Some(nix::libc::ENODATA) => "the drive reports a media error".into(),
        _ => cause.to_string(),
    }
}
