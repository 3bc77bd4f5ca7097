// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a destination lacks of its source.

use std::ffi::OsString;
use std::fmt;

/// Something that a job should have kept and could not. The data is whole all the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The mode. The destination's filesystem, such as FAT, lets in users whom the source kept out.
    Mode,
    /// The ACL. The destination's mode is narrowed so that it gives nobody more than the ACL did.
    #[non_exhaustive]
    Acl {
        /// The cause, in words.
        why: String,
    },
    /// An extended attribute, or a folder's default ACL.
    #[non_exhaustive]
    Attribute {
        /// Its name.
        name: OsString,
        /// The cause, in words.
        why: String,
    },
    /// A hard link. The destination is a file of its own.
    #[non_exhaustive]
    HardLink {
        /// The cause, in words.
        why: String,
    },
    /// The holes, since a device has no program to find them. The destination has zeros there.
    Holes,
    /// What was written to the source after its snapshot was taken.
    LaterWrites,
    /// The length. The destination is a zonefs file, and has zeros up to the end of its last block.
    #[non_exhaustive]
    Length {
        /// How many of its bytes are the output.
        bytes: u64,
    },
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mode => f.write_str(
                "the mode was not kept: the destination's filesystem lets in more users than that",
            ),
            Self::Acl { why } => write!(f, "the ACL was not kept: {why}"),
            Self::Attribute { name, why } => {
                write!(f, "the extended attribute {name:?} was not kept: {why}")
            }
            Self::HardLink { why } => write!(f, "the hard link was not kept: {why}"),
            Self::LaterWrites => f.write_str(
                "it changed during the job, and the output is of the snapshot from before that",
            ),
            Self::Length { bytes } => write!(
                f,
                "the length was not kept: zonefs holds whole blocks, so zeros follow the {bytes} \
                 bytes of the output"
            ),
            Self::Holes => {
                f.write_str("any holes were written as zeros: the device has no find-zeros program")
            }
        }
    }
}
