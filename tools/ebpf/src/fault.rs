// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ways a run can fail, and their NVMe statuses.

use std::fmt;

use crate::MAX_FRAMES;

/// Why a run gave no result, and where it stopped.
///
/// An NVMe status carries only the [`kind`](Self::kind). A run is deterministic, so a host that
/// wants the other details can repeat the run itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The index of the instruction, in units of 8 bytes.
    pub instruction: usize,
    /// The address and size of a bad access, or the program's own message. It may be empty.
    pub detail: String,
}

/// What went wrong in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// There are too many ranges, or the exact lengths do not match them. Nothing ran.
    #[error("the ranges or their lengths are invalid")]
    InvalidField,
    /// The output did not fit in the last range.
    #[error("the program's output does not fit")]
    NoRoom,
    /// A read of memory that is not the program's.
    #[error("the program read outside its memory")]
    Read,
    /// A write to memory that is not the program's, or is read-only.
    #[error("the program wrote outside its writable memory")]
    Write,
    /// The instruction budget ran out.
    #[error("the program used up its instruction budget")]
    Budget,
    /// Calls were nested too deeply.
    #[error("the program nested its calls more than {MAX_FRAMES} deep")]
    Depth,
    /// A helper was given an invalid argument.
    #[error("the program gave a helper an invalid argument")]
    Argument,
    /// The program called [`Helper::Fail`](crate::Helper::Fail).
    #[error("the program gave up")]
    Failed,
}

impl FaultKind {
    /// The status for Execute Program: its code type in bits 10:8 and its code in bits 7:0.
    pub const fn status(self) -> u16 {
        match self {
            Self::InvalidField => 0x002,
            Self::NoRoom => 0x701,
            Self::Read => 0x710,
            Self::Write => 0x711,
            Self::Budget => 0x712,
            Self::Depth => 0x713,
            Self::Argument => 0x714,
            Self::Failed => 0x715,
        }
    }

    /// The kind of fault that `status` stands for, if any.
    pub fn from_status(status: u16) -> Option<Self> {
        [
            Self::InvalidField,
            Self::NoRoom,
            Self::Read,
            Self::Write,
            Self::Budget,
            Self::Depth,
            Self::Argument,
            Self::Failed,
        ]
        .into_iter()
        .find(|kind| kind.status() == status)
    }
}

impl Fault {
    /// The status for Execute Program.
    pub const fn status(&self) -> u16 {
        self.kind.status()
    }

    pub(crate) fn at(self, instruction: usize) -> Self {
        Self {
            instruction,
            ..self
        }
    }
}

impl From<FaultKind> for Fault {
    fn from(kind: FaultKind) -> Self {
        Self {
            kind,
            instruction: 0,
            detail: String::new(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at instruction {}", self.kind, self.instruction)?;
        match self.detail.as_str() {
            "" => Ok(()),
            detail => write!(f, ": {detail}"),
        }
    }
}

impl std::error::Error for Fault {}
