// SPDX-License-Identifier: GPL-2.0

//! Rounding that cannot panic.

/// A power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Align {
    mask: u32,
}

impl Align {
    /// What every address and length in a memory command is a multiple of.
    pub(crate) const DWORD: Self = Self { mask: 3 };
    pub(crate) const PAGE: Self = Self {
        mask: kernel::page::PAGE_SIZE as u32 - 1,
    };

    pub(crate) fn new(bytes: u32) -> Option<Self> {
        bytes.is_power_of_two().then(|| Self { mask: bytes - 1 })
    }

    pub(crate) fn bytes(self) -> u32 {
        self.mask + 1
    }

    pub(crate) fn divides(self, value: u64) -> bool {
        self.down(value) == value
    }

    pub(crate) fn down(self, value: u64) -> u64 {
        value & !u64::from(self.mask)
    }

    /// Rounds up. Where that would overflow, it returns the largest multiple.
    pub(crate) fn up(self, value: u64) -> u64 {
        self.down(value.saturating_add(self.mask.into()))
    }
}
