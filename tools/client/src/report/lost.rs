// SPDX-License-Identifier: MIT OR Apache-2.0
//! What salvaging could not recover.

use std::fmt;
use std::ops::Range;

/// A part of a compressed source that a job passed over, under
/// [`Options::salvage`](crate::job::Options::salvage).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostRange {
    /// Its bytes in the source.
    pub source: Range<u64>,
    /// The bytes of the output that stand for it.
    pub output: Range<u64>,
    /// How many of those, from their start, were decoded before the damage was found. No checksum
    /// has confirmed them. The rest are zeros.
    pub decoded_bytes: u64,
    /// How far the length of `output` can be trusted.
    pub length: LostLength,
    /// What is wrong, in words.
    pub why: String,
}

/// What is known of the length that a [`LostRange`] had before it was compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LostLength {
    /// The source records it, and something else confirms that. The range shifts no later data.
    Known,
    /// Later data may be shifted from its true offset.
    Guessed,
    /// Nothing could be decoded after it, and any amount may be missing at the output's end.
    Unknown,
}

impl fmt::Display for LostLength {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Known => "known",
            Self::Guessed => "guessed",
            Self::Unknown => "unknown",
        })
    }
}

impl fmt::Display for LostRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Range { start, end }, decoded) = (&self.output, self.decoded_bytes);
        match self.length {
            LostLength::Unknown => write!(f, "lost any output from byte {start} on")?,
            _ if start == end => write!(f, "lost no output at byte {start}")?,
            _ => write!(f, "lost bytes {start} to {} of the output", end - 1)?,
        }
        if self.length == LostLength::Guessed {
            f.write_str(", by a guess, so later data may be shifted")?;
        }
        if decoded > 0 {
            write!(f, " (the first {decoded} are decoded but unchecked)")?;
        }
        write!(f, "; the source {}", self.why)
    }
}
