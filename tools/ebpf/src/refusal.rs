// SPDX-License-Identifier: MIT OR Apache-2.0
//! Why a program cannot be loaded.

use crate::{MAX_BUDGET, MAX_DATA_BYTES, MAX_INSTRUCTIONS};

/// Why a program cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The bytes are not an image.
    #[error("is not a program image: {0}")]
    Malformed(&'static str),
    /// The ELF object cannot be linked. The message is worded to follow the file's name.
    #[error("{0}")]
    Object(String),
    /// The image's format is newer than this library.
    #[error("is a program image of version {0}, and only version 1 is known")]
    Version(u16),
    /// The code has this many bytes, which is zero or not a whole number of instructions.
    #[error("has {0} bytes of code, which is not one or more instructions of 8 bytes")]
    CodeLength(usize),
    /// The code has this many instructions, which is over the limit.
    #[error("has {0} instructions, and the limit is {MAX_INSTRUCTIONS}")]
    TooMuchCode(usize),
    /// The read-only data has this many bytes, which is over the limit.
    #[error("has {0} bytes of read-only data, and the limit is {MAX_DATA_BYTES}")]
    TooMuchData(usize),
    /// The program asks for this budget, which is out of range.
    #[error("asks for a budget of {0} instructions; choose 1 to {MAX_BUDGET}")]
    Budget(u64),
    /// The instruction with this index is not valid.
    #[error("instruction {0} {1}")]
    Instruction(usize, &'static str),
    /// The instruction with this index calls a helper with this number, which does not exist.
    #[error("instruction {0} calls helper {1}, which does not exist")]
    UnknownHelper(usize, u32),
    /// The host cannot make or run native code, for this reason. It can still interpret.
    #[error("cannot be compiled: {0}")]
    Compiler(String),
}

impl Refusal {
    /// The status for Load Program: its code type in bits 10:8 and its code in bits 7:0.
    pub const fn status(&self) -> u16 {
        match self {
            Self::Compiler(_) => 0x18a,
            Self::TooMuchCode(_) | Self::TooMuchData(_) => 0x19b,
            _ => 0x18e,
        }
    }
}
