// SPDX-License-Identifier: MIT OR Apache-2.0
//! The built-in programs, as `Documentation/programs.md` defines them.
//!
//! The emulated device and the client's `cpu` path both run this code, so they give the same bytes.
#![deny(unsafe_code)]

mod call;
mod crc32;
mod failure;
mod flate;
mod fletcher4;
pub mod member;
pub mod parity;
mod program;
pub mod sha256;
mod zero;

pub use call::Call;
pub use failure::Failure;
pub use flate::Framing;
pub use program::{
    BLOCK_CRC32C, CRC32, CRC32C, DEFLATE, DEFLATE_CHECK, FLETCHER4, INFLATE, IS_ZERO, Output,
    PARITY_CHECK, PARITY_GENERATE, PARITY_REBUILD, PROGRAMS, Program, SHA256,
};
