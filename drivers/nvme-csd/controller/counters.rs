// SPDX-License-Identifier: GPL-2.0

//! Statistics. They wrap around, and a reader sees no snapshot.

use kernel::sync::atomic::{Atomic, Relaxed};

// How the calls and jobs of other modules ended, on all controllers together.
pub(crate) static KERNEL_OK: Atomic<u64> = Atomic::new(0);
pub(crate) static KERNEL_NO_ROOM: Atomic<u64> = Atomic::new(0);
pub(crate) static KERNEL_FALLBACKS: Tally<16> = Tally::new();

/// A counter for each code below `N`.
pub(crate) struct Tally<const N: usize>([Atomic<u64>; N]);

impl<const N: usize> Tally<N> {
    pub(crate) const fn new() -> Self {
        Self([const { Atomic::new(0) }; N])
    }

    pub(crate) fn add(&self, code: u32, amount: u64) {
        if let Some(counter) = self.0.get(code as usize) {
            counter.add(amount, Relaxed);
        }
    }

    pub(crate) fn read(&self) -> [u64; N] {
        self.0.each_ref().map(|counter| counter.load(Relaxed))
    }
}

/// The operations of one controller.
pub(crate) struct Counters {
    /// By outcome.
    pub(crate) operations: Tally<32>,
    /// By path.
    pub(crate) file_bytes: Tally<4>,
    pub(crate) memory_bytes: Atomic<u64>,
    /// Loads and stores that went through host memory, by reason.
    pub(crate) staged: Tally<32>,
}

impl Counters {
    pub(crate) const fn new() -> Self {
        Self {
            operations: Tally::new(),
            file_bytes: Tally::new(),
            memory_bytes: Atomic::new(0),
            staged: Tally::new(),
        }
    }
}
