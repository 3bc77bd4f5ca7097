// SPDX-License-Identifier: MIT OR Apache-2.0
//! How much local memory a job holds. The rest of what is allocated shows that it has company.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One engine's part of a job's total.
#[derive(Default)]
pub(in crate::job) struct Holding {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Holding {
    /// Another part of the same total, for as long as it lives.
    pub(super) fn part(&self, bytes: u64) -> Self {
        self.total.fetch_add(bytes, Relaxed);
        let total = Arc::clone(&self.total);
        Self { total, bytes }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
