// SPDX-License-Identifier: MIT OR Apache-2.0

//! A submission queue entry.

use super::fields::{u16_at, u32_at, u64_at};

/// The 64 bytes of a command.
#[derive(Clone, Copy, Debug)]
pub struct Command(pub [u8; 64]);

impl Command {
    pub(crate) fn opcode(&self) -> u8 {
        self.0[0]
    }

    pub(crate) fn is_fused(&self) -> bool {
        self.bits(0, 9, 8) != 0
    }

    pub(crate) fn id(&self) -> u16 {
        u16_at(&self.0, 2)
    }

    pub(crate) fn nsid(&self) -> u32 {
        self.dword(1)
    }

    pub(crate) fn dword(&self, index: usize) -> u32 {
        u32_at(&self.0, 4 * index)
    }

    /// Dword `index` as the low half, and the next as the high half.
    pub(crate) fn qword(&self, index: usize) -> u64 {
        u64_at(&self.0, 4 * index)
    }

    /// Bits `high:low` of dword `index`, as the specifications write them.
    pub(crate) fn bits(&self, index: usize, high: u32, low: u32) -> u32 {
        (self.dword(index) & (u32::MAX >> (31 - high))) >> low
    }

    pub(crate) fn bit(&self, index: usize, bit: u32) -> bool {
        self.bits(index, bit, bit) != 0
    }
}
