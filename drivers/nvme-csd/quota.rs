// SPDX-License-Identifier: GPL-2.0

//! Limits on what one client holds.

use core::iter::successors;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// A limit, and how much of it is in use.
pub(crate) struct Quota {
    limit: u64,
    used: Atomic<u64>,
    /// A wider quota, which every charge counts against as well.
    outer: Option<Arc<Quota>>,
}

/// A part of a [`Quota`], returned on drop. It travels with what it pays for, so a buffer that was
/// freed while in use still counts.
pub(crate) struct Charge {
    quota: Arc<Quota>,
    amount: u64,
}

impl Quota {
    pub(crate) fn new(limit: u64) -> Result<Arc<Self>> {
        Self::inside(None, limit)
    }

    pub(crate) fn inside(outer: Option<Arc<Self>>, limit: u64) -> Result<Arc<Self>> {
        let used = Atomic::new(0);
        Ok(Arc::new(Self { limit, used, outer }, GFP_KERNEL)?)
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub(crate) fn charge(self: &Arc<Self>, amount: u64) -> Option<Charge> {
        self.take(amount)?;
        let quota = self.clone();
        Some(Charge { quota, amount })
    }

    fn take(&self, amount: u64) -> Option<()> {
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
        if matches!(&self.outer, Some(outer) if outer.take(amount).is_none()) {
            self.used.fetch_sub(amount, Relaxed);
            return None;
        }
        Some(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for quota in successors(Some(&self.quota), |quota| quota.outer.as_ref()) {
            quota.used.fetch_sub(self.amount, Relaxed);
        }
    }
}
