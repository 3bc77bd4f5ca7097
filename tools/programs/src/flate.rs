// SPDX-License-Identifier: MIT OR Apache-2.0
//! Deflate, inflate and deflate-check, and the parameters that they share.
//!
//! libdeflate compresses and zlib-rs decodes, so the check shares no code with the compressor that
//! it checks. Like stock gzip, zlib-rs also rejects the reserved symbols that libdeflate's decoder
//! accepts.

#[allow(unsafe_code)]
mod blocks;
pub(crate) mod check;
pub(crate) mod deflate;
pub(crate) mod inflate;
pub(crate) mod join;
pub mod part;

use crate::{Failure, Members};

/// The zlib header: deflate with a 32 KiB window, no dictionary, and a fixed level hint.
const ZLIB_HEADER: [u8; 2] = [0x78, 0x9c];
const WINDOW_BITS: u8 = 15;

/// What surrounds a deflate stream: bits 7:0 of CPARAM1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Nothing (RFC 1951).
    Raw = 0,
    /// A zlib header and Adler-32 (RFC 1950).
    Zlib = 1,
    /// A gzip member (RFC 1952).
    Gzip = 2,
}

impl Framing {
    /// CPARAM1 for inflate and deflate-check.
    pub const fn cparam1(self) -> u64 {
        self as u64
    }

    /// CPARAM1 for deflate.
    pub const fn cparam1_with_level(self, level: u8) -> u64 {
        self as u64 | (level as u64) << 8
    }

    fn parse(field: u64) -> Result<Self, Failure> {
        match field {
            0 => Ok(Self::Raw),
            1 => Ok(Self::Zlib),
            2 => Ok(Self::Gzip),
            _ => Err(Failure::InvalidField),
        }
    }

    /// Only gzip framing can be divided into members.
    fn members(self, cparam2: u64) -> Result<Members, Failure> {
        match (self, cparam2) {
            (Self::Gzip, _) | (_, 0) => Members::parse(cparam2),
            _ => Err(Failure::InvalidField),
        }
    }
}

fn zlib_trailer(input: &[u8]) -> [u8; 4] {
    libdeflater::adler32(input).to_be_bytes()
}
