// SPDX-License-Identifier: MIT OR Apache-2.0
//! Why a job on shards failed.

use std::fmt;
use std::path::{Path, PathBuf};

use nvme_csd_programs::parity::MAX_COLUMNS as MAX_SHARDS;

use super::{Error, ErrorKind};
use crate::report::Name;

/// The cause of an error that only erasure coding meets.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The numbers of shards, or the file's length, are not the format's.
    #[error(
        "cannot be encoded so: k and m must be at least 1, k + m at most {MAX_SHARDS}, and the \
         length at most 2^62"
    )]
    Shape,
    /// The list of folders, or that of shards, is empty.
    #[error("no {0} was named")]
    NoneNamed(&'static str),
    /// No file has a description that can be used. This is what is wrong with the first.
    #[error("{0}; none of the files is a usable shard")]
    NoShard(String),
    /// The file and this other one belong to two sets, and neither set has more shards.
    #[error(
        "belongs to one set and {} to another, and as many shards of each were given; name those \
         of one set, or check all sets with ec scrub",
        Name(.0)
    )]
    TwoSets(PathBuf),
    /// Some stripe has lost more than m blocks.
    #[error(transparent)]
    TooLittle(Shortage),
    /// At or after this offset in the shards, the parity is not that of the data.
    #[error(
        "its shards pass their checksums but contradict each other, at or after their byte {0}; \
         encode it again from the original"
    )]
    Contradiction(u64),
    /// The segment at this offset in the shards does not decompress to what its entry says.
    #[error(
        "its shards pass their checksums but do not decompress, at their byte {0}; encode it again \
         from the original"
    )]
    Undecodable(u64),
    /// Encoding would leave this older shard of the same name beside the new ones.
    #[error("is an older shard that this set would not replace; remove or move it first")]
    Leftover,
    /// The destination of decoding is a shard.
    #[error(
        "already exists and is a shard, so it may be meant as a source and even --force does not \
         replace it; name another destination"
    )]
    OutputIsShard,
    /// The source is not a path, or the name that was given cannot be a file's.
    #[error("needs a name for its shards, of 1 to 255 bytes and without a /; give one with --name")]
    Name,
    /// The number of destinations is not k + m, which is this.
    #[error("needs {0} destinations, one for each shard")]
    Destinations(usize),
    /// A shard was asked for by this index, and the set has fewer.
    #[error("has no shard {0}")]
    NoSuchShard(usize),
    /// The shards were not given as paths, so repair cannot tell where a new one belongs.
    #[error("its shards have no paths; say where the rebuilt ones go")]
    NoPlace,
    /// A rebuilt shard needs the name of a file that holds another shard of the set.
    #[error(
        "holds shard {holds}, but has the name that the rebuilt shard {needed} needs; rename it to \
         {}, or give another folder with --into",
        Name(.usual)
    )]
    #[non_exhaustive]
    Misnamed {
        /// The index of the shard in the file.
        holds: usize,
        /// That shard's usual name.
        usual: PathBuf,
        /// The index of the shard to rebuild.
        needed: usize,
    },
    /// The file is a shard that this version cannot check, for this reason.
    #[error("cannot be checked: {0}")]
    Unusable(String),
    /// The file is named as a shard and is of no use, for this reason. It may be all that is left
    /// of a set.
    #[error("{0}, and no set that was found lacks it; remove it if it is not needed")]
    Orphan(String),
}

/// A place at which fewer than k shards are sound.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Shortage {
    /// k.
    pub needed: usize,
    /// k + m.
    pub shards: usize,
    /// The stripe's offset in each shard; `None` if whole shards are too few.
    pub offset: Option<u64>,
    /// Each shard that is of no use there, with its file if it has one.
    pub lost: Vec<(usize, Option<PathBuf>)>,
}

impl Problem {
    pub(crate) fn at(self, file: impl AsRef<Path>) -> Error {
        ErrorKind::Shards(self).at(file.as_ref())
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { needed, shards, .. } = self;
        let left = shards - self.lost.len();
        write!(
            f,
            "too little is left: {needed} of its {shards} shards are needed, but "
        )?;
        if let Some(offset) = self.offset {
            write!(f, "at their byte {offset} ")?;
        }
        write!(f, "only {left} can be used (")?;
        for (i, (index, file)) in self.lost.iter().enumerate() {
            let comma = if i == 0 { "" } else { ", " };
            match file {
                Some(file) => write!(f, "{comma}shard {index} is damaged in {}", Name(file))?,
                None => write!(f, "{comma}shard {index} is missing")?,
            }
        }
        write!(f, "); find {} more of those", needed - left)
    }
}
