// SPDX-License-Identifier: GPL-2.0

//! The recorded results of route proofs, and the transfers that they allow.

use crate::route::{Layout, Mapping, Reason};
use kernel::{
    prelude::*,
    time::{Instant, Monotonic},
};

/// At this limit, a new finding replaces the oldest.
const MAX_FINDINGS: usize = 256;

/// Whether test data arrived, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Passed,
    /// The test could not be made, as on a drive without Compare.
    Untried,
    Failed(Reason),
}

/// The result of proving the route between a CMB and one or more drives or devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Finding {
    pub(crate) loads: Verdict,
    pub(crate) stores: Verdict,
    pub(crate) mapping: Mapping,
}

/// What a finding applies to: one drive or device, until it or the CMB's controller is reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) diskseq: u64,
    pub(crate) resets: u64,
    pub(crate) cmb_resets: u64,
}

/// The findings for one CMB.
#[derive(Default)]
pub(crate) struct Findings {
    /// Oldest first.
    list: KVec<(Key, Finding, Instant<Monotonic>)>,
    /// How often findings were discarded, so that their routes are proven again.
    pub(crate) doubts: u64,
}

impl Verdict {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Failed(_), _) | (_, Self::Passed) => self,
            _ => other,
        }
    }
}

impl Finding {
    pub(crate) const PASSED: Self = Self {
        loads: Verdict::Passed,
        stores: Verdict::Passed,
        mapping: Mapping::Physical,
    };

    pub(crate) fn failed(reason: Reason) -> Self {
        Self {
            loads: Verdict::Failed(reason),
            stores: Verdict::Failed(reason),
            mapping: Mapping::Different,
        }
    }

    /// Combines two findings, keeping the worse value of each field.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            loads: self.loads.and(other.loads),
            stores: self.stores.and(other.stores),
            mapping: self.mapping.max(other.mapping),
        }
    }

    /// An untried load may go ahead, since its own markers prove it.
    pub(crate) fn allows_loads(self, layout: Layout) -> Result<(), Reason> {
        match self.loads {
            Verdict::Failed(reason) => Err(reason),
            _ if layout.may_merge && self.mapping == Mapping::Different => Err(Reason::Merging),
            _ => Ok(()),
        }
    }

    /// An untried store may go ahead only where it can begin with a test block.
    pub(crate) fn allows_stores(self, layout: Layout) -> Result<(), Reason> {
        self.allows_loads(layout)?;
        match self.stores {
            Verdict::Failed(reason) => Err(reason),
            Verdict::Untried if !layout.takes_test_block => Err(Reason::Unproven),
            _ => Ok(()),
        }
    }
}

impl Findings {
    /// Gives the finding, and its age in milliseconds.
    pub(crate) fn get(&self, key: Key) -> Option<(Finding, i64)> {
        let (_, finding, time) = self.list.iter().find(|(other, ..)| *other == key)?;
        Some((*finding, time.elapsed().as_millis()))
    }

    pub(crate) fn put(&mut self, key: Key, finding: Finding) -> Result {
        self.forget(key.diskseq);
        if self.list.len() >= MAX_FINDINGS {
            self.list.remove(0)?;
        }
        Ok(self.list.push((key, finding, Instant::now()), GFP_KERNEL)?)
    }

    pub(crate) fn forget(&mut self, diskseq: u64) {
        self.list.retain(|(key, ..)| key.diskseq != diskseq);
    }
}
