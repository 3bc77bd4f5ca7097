// SPDX-License-Identifier: GPL-2.0

//! Limits on what one client holds.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// An amount that can be borrowed in parts.
pub(crate) struct Quota {
    limit: u64,
    used: Atomic<u64>,
}

/// A part of a [`Quota`], returned on drop. It travels with what it pays for, so a buffer that was
/// freed while in use still counts.
pub(crate) struct Charge {
    quota: Arc<Quota>,
    amount: u64,
}

impl Quota {
    pub(crate) fn new(limit: u64) -> Result<Arc<Self>> {
        let used = Atomic::new(0);
        Ok(Arc::new(Self { limit, used }, GFP_KERNEL)?)
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub(crate) fn charge(self: &Arc<Self>, amount: u64) -> Option<Charge> {
        let mut used = self.used.load(Relaxed);
        loop {
            let total = used
                .checked_add(amount)
                .filter(|&total| total <= self.limit)?;
            match self.used.cmpxchg(used, total, Relaxed) {
                Ok(_) => break,
                Err(now) => used = now,
            }
        }
        let quota = self.clone();
        Some(Charge { quota, amount })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.amount, Relaxed);
    }
}
