// SPDX-License-Identifier: MIT OR Apache-2.0
//! The built-in programs, as `Documentation/programs.md` defines them.
//!
//! The emulated device and the client's `cpu` path both run this code, so they give the same bytes.
#![forbid(unsafe_code)]

mod call;
mod crc32;
mod failure;
mod flate;
pub mod member;
mod program;

pub use call::Call;
pub use failure::Failure;
pub use flate::Framing;
pub use program::{CRC32, DEFLATE, DEFLATE_CHECK, INFLATE, Output, PROGRAMS, Program};
