// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ways a run can fail, and their NVMe statuses.

use std::fmt;

/// Why a program gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// Wrong parameters, or the wrong number of ranges.
    InvalidField,
    /// The output does not fit.
    NoRoom,
    /// The input is not valid for its format, or fails its own checksum.
    InvalidInput,
    /// A check found a difference.
    Difference,
}

impl Failure {
    /// The NVMe status: its code type in bits 10:8 and its code in bits 7:0.
    pub const fn status(self) -> u16 {
        match self {
            Self::InvalidField => 0x002,
            Self::NoRoom => 0x701,
            Self::InvalidInput => 0x702,
            Self::Difference => 0x703,
        }
    }

    /// The failure that `status` stands for, if any.
    pub fn from_status(status: u16) -> Option<Self> {
        [
            Self::InvalidField,
            Self::NoRoom,
            Self::InvalidInput,
            Self::Difference,
        ]
        .into_iter()
        .find(|failure| failure.status() == status)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidField => "a field of the command is invalid",
            Self::NoRoom => "the output does not fit",
            Self::InvalidInput => "the input is not valid",
            Self::Difference => "the check found a difference",
        })
    }
}

impl std::error::Error for Failure {}
