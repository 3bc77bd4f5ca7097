// SPDX-License-Identifier: MIT OR Apache-2.0
//! The compressed formats of `Documentation/format.md`, and what tells them apart.

use std::fmt;
use std::ops::RangeInclusive;

use crate::{frame, member};

/// A compressed format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// RFC 1952.
    #[default]
    Gzip,
    /// RFC 8878.
    Zstd,
    /// The LZ4 frame format.
    Lz4,
}

/// The sizes that a member written by this project records. They are not yet verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The length of the whole member.
    pub member_bytes: u32,
    /// The length of what it decodes to.
    pub input_bytes: u32,
    /// Whether the member is padded. In a complete file, that means that another member follows.
    pub padded: bool,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 3] = [Self::Gzip, Self::Zstd, Self::Lz4];

    /// The format of the member or frame that `bytes` start with. A skippable frame has none.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Some(Self::Lz4),
            _ => None,
        }
    }

    /// The customary file name suffix, without the dot.
    pub const fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
            Self::Lz4 => "lz4",
        }
    }

    /// The levels that its compressing program takes, from the fastest to the smallest.
    pub const fn levels(self) -> RangeInclusive<u8> {
        match self {
            Self::Gzip | Self::Lz4 => 1..=9,
            Self::Zstd => 1..=19,
        }
    }

    /// The default level of the format's standard tool.
    pub const fn default_level(self) -> u8 {
        match self {
            Self::Gzip => 6,
            Self::Zstd => 3,
            Self::Lz4 => 1,
        }
    }

    /// An upper bound on the size of the member for `input_bytes`, padded to a multiple of `unit`.
    pub const fn bound(self, input_bytes: usize, unit: usize) -> usize {
        match self {
            Self::Gzip => member::bound(input_bytes, unit),
            Self::Zstd | Self::Lz4 => frame::bound(input_bytes, unit),
        }
    }

    /// The sizes in the first [`member::HEADER_BYTES`] of a member, if that member records them.
    pub fn sizes(self, bytes: &[u8]) -> Option<Sizes> {
        match self {
            Self::Gzip => member::Header::parse(bytes).map(|header| Sizes {
                member_bytes: header.member_bytes,
                input_bytes: header.input_bytes,
                padded: header.is_padded(),
            }),
            Self::Zstd | Self::Lz4 => frame::Header::parse(self, bytes)
                .or_else(|| frame::Header::parse_first(bytes).filter(|_| self == Self::Zstd))
                .map(|header| Sizes {
                    member_bytes: header.member_bytes,
                    input_bytes: header.input_bytes,
                    padded: true,
                }),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
        })
    }
}
