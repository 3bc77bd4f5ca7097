// SPDX-License-Identifier: GPL-2.0

//! Which windows of the CMB are free.

use core::ops::Range;

/// A bit for each of fewer than 32 windows.
pub(crate) struct FreeWindows(u32);

impl FreeWindows {
    pub(crate) fn new(windows: usize) -> Self {
        Self(bits(0..windows))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0 == 0
    }

    /// Takes up to `wanted` adjacent windows, so that one command can move them all. It takes at
    /// most a quarter of the free ones, but at least one if any is free.
    pub(crate) fn take(&mut self, wanted: usize) -> Range<usize> {
        let most = wanted.min(self.0.count_ones() as usize / 4).max(1);
        let starts = |count| (0..32 - count).map(move |start| start..start + count);
        let mut runs = (1..=most).rev().flat_map(starts);
        let run = runs.find(|run| !self.0 & bits(run.clone()) == 0);
        let run = run.unwrap_or_default();
        self.0 &= !bits(run.clone());
        run
    }

    pub(crate) fn put(&mut self, run: Range<usize>) {
        self.0 |= bits(run);
    }
}

fn bits(run: Range<usize>) -> u32 {
    ((1 << run.len()) - 1) << run.start
}
