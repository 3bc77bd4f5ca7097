// SPDX-License-Identifier: MIT OR Apache-2.0
//! How far jobs have come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A count of the source bytes that jobs have dealt with. Clones share it, so any thread can watch.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    /// The count so far, over all jobs that were given it.
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// One job's share of a [`Progress`]. Work that is done again counts once.
#[derive(Default)]
pub(super) struct Meter {
    progress: Progress,
    furthest: AtomicU64,
}

impl Meter {
    pub(super) fn new(progress: &Progress) -> Self {
        Self {
            progress: progress.clone(),
            furthest: AtomicU64::new(0),
        }
    }

    pub(super) fn reach(&self, position: u64) {
        let before = self.furthest.fetch_max(position, Ordering::Relaxed);
        let gained = position.saturating_sub(before);
        self.progress.0.fetch_add(gained, Ordering::Relaxed);
    }
}
