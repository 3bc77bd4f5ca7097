// SPDX-License-Identifier: MIT OR Apache-2.0
//! How a compressing program cuts its input into members, and pads them.

use crate::Failure;
use crate::member::MAX_PAD_UNIT;

/// The compressor restarts for each member, so this minimum bounds the time that a run takes.
const MIN_INPUT_BYTES: u32 = 64 << 10;

/// CPARAM2 of a compressing program or its check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// Each member is padded to a multiple of this power of two; 0 for no padding.
    pub pad_unit: u32,
    /// Each member but the last holds this much input; 0 for a single member.
    pub input_bytes: u32,
}

impl Members {
    /// Encodes these settings as CPARAM2.
    pub const fn cparam2(self) -> u64 {
        self.pad_unit as u64 | (self.input_bytes as u64) << 32
    }

    pub(crate) fn parse(cparam2: u64) -> Result<Self, Failure> {
        let (pad_unit, input_bytes) = (cparam2 as u32, (cparam2 >> 32) as u32);
        let can_pad = pad_unit.count_ones() <= 1 && pad_unit as usize <= MAX_PAD_UNIT;
        if !can_pad || (1..MIN_INPUT_BYTES).contains(&input_bytes) {
            return Err(Failure::InvalidField);
        }
        Ok(Self {
            pad_unit,
            input_bytes,
        })
    }

    /// Calls `member` with each member's input and offset, and adds up the lengths that it returns.
    pub(crate) fn each<'a>(
        self,
        input: &'a [u8],
        mut member: impl FnMut(&'a [u8], usize) -> Option<usize>,
    ) -> Option<usize> {
        if self.input_bytes == 0 || input.is_empty() {
            return member(input, 0);
        }
        let mut pieces = input.chunks(self.input_bytes as usize);
        pieces.try_fold(0, |offset, piece| Some(offset + member(piece, offset)?))
    }
}
