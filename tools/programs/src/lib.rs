// SPDX-License-Identifier: MIT OR Apache-2.0
//! The built-in programs, as `Documentation/programs.md` defines them.
//!
//! The emulated device and the client's `cpu` path both run this code, so they give the same bytes.
#![deny(unsafe_code)]

pub mod batch;
mod block_sha256;
mod call;
mod crc32;
pub mod decode;
mod entropy;
mod failure;
mod flate;
mod fletcher4;
mod format;
mod frame;
pub mod match_lines;
pub mod member;
mod members;
mod parameter_range;
pub mod parity;
mod program;
pub mod sequence;
pub mod sha256;
mod unpack;
mod zero;

pub use call::Call;
pub use entropy::SKIP_INCOMPRESSIBLE;
pub use failure::Failure;
pub use flate::Framing;
pub use flate::join::{ENDS_STREAM, JOIN_CRC_BYTES};
pub use flate::part as inflate_part;
pub use format::{Format, Sizes};
pub use frame::{
    EMPTY_ZSTD_FRAME, first_zstd_header, first_zstd_header_bytes, frame_content_bytes,
    frame_offset, skippable_bytes,
};
pub use members::Members;
pub use parameter_range::{PARAMETERS_IN_LAST_RANGE, parameter_range};
pub use program::{
    BLOCK_CRC32C, BLOCK_SHA256, COMPRESS_BATCH, COMPRESS_BATCH_CHECK, CRC32, CRC32C, DEFLATE,
    DEFLATE_CHECK, DEFLATE_JOIN, FIND_ZEROS, FLETCHER4, GUNZIP, GUNZIP_CHECK, INFLATE,
    INFLATE_PART, INFLATE_PART_CHECK, IS_ZERO, LZ4, LZ4_CHECK, MATCH_LINES, Output, PARITY_CHECK,
    PARITY_GENERATE, PARITY_REBUILD, PROGRAMS, Program, SEQUENCE, SHA256, UNLZ4, UNLZ4_CHECK,
    UNZSTD, UNZSTD_CHECK, ZSTD, ZSTD_CHECK,
};
pub use unpack::Skips;
pub use zero::ZeroRuns;
