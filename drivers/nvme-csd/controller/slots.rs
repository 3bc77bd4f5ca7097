// SPDX-License-Identifier: GPL-2.0

//! Which program indexes of a device the driver has put something in.
//!
//! The indexes are a cache: the driver keeps every program's image, and can always load it again.

use kernel::prelude::*;

/// A program, as loaded between two resets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tenant {
    pub(crate) program: u64,
    pub(crate) epoch: u64,
}

struct Slot {
    index: u16,
    /// `None` if no further run may start. The device may still hold something there.
    tenant: Option<Tenant>,
    runs: usize,
    last_use: u64,
}

/// Shared by all epochs, so that a run from before a reset cannot reach another client's program.
#[derive(Default)]
pub(crate) struct Slots {
    taken: KVec<Slot>,
    /// By index: whether the device has said that it takes no download there.
    refused: KVVec<bool>,
    clock: u64,
}

impl Slots {
    /// Gives the index of `tenant`, which is not reused until [`Self::end_run`].
    pub(crate) fn start_run(&mut self, tenant: Tenant) -> Option<u16> {
        let mut slots = self.taken.iter_mut();
        let slot = slots.find(|slot| slot.tenant == Some(tenant))?;
        self.clock += 1;
        slot.last_use = self.clock;
        slot.runs += 1;
        Some(slot.index)
    }

    pub(crate) fn end_run(&mut self, index: u16) {
        if let Some(slot) = self.get(index) {
            slot.runs -= 1;
        }
    }

    /// Reserves the first free one of `indexes`. It counts as abandoned until [`Self::settle`].
    pub(crate) fn take(&mut self, indexes: &[u16]) -> Result<Option<u16>> {
        let Some(&index) = indexes.iter().find(|&&index| self.is_free(index)) else {
            return Ok(None);
        };
        let slot = Slot {
            index,
            tenant: None,
            runs: 0,
            last_use: 0,
        };
        self.taken.push(slot, GFP_KERNEL)?;
        Ok(Some(index))
    }

    pub(crate) fn settle(&mut self, index: u16, tenant: Tenant) {
        if let Some(slot) = self.get(index) {
            slot.tenant = Some(tenant);
        }
    }

    /// Lets no more runs start in the slot that is cheapest to lose. False if there is no slot.
    ///
    /// A busy one is taken if need be, or clients that never pause would keep everyone else out.
    pub(crate) fn evict(&mut self) -> bool {
        let cost = |slot: &&mut Slot| (slot.runs > 0, slot.tenant.is_some(), slot.last_use);
        let victim = self.taken.iter_mut().min_by_key(cost);
        victim.map(|slot| slot.tenant = None).is_some()
    }

    /// Abandons the slots of a program, in every epoch.
    pub(crate) fn forget(&mut self, program: u64) {
        for slot in self.taken.iter_mut() {
            slot.tenant.take_if(|tenant| tenant.program == program);
        }
    }

    /// An index that nothing uses or will use, to be unloaded and then given to [`Self::free`].
    pub(crate) fn abandoned(&self) -> Option<u16> {
        let mut slots = self.taken.iter();
        let slot = slots.find(|slot| slot.tenant.is_none() && slot.runs == 0)?;
        Some(slot.index)
    }

    pub(crate) fn free(&mut self, index: u16) {
        self.taken.retain(|slot| slot.index != index);
    }

    /// Frees an index that takes no download, and never reserves it again.
    pub(crate) fn rule_out(&mut self, index: u16) -> Result {
        self.free(index);
        let missing = (usize::from(index) + 1).saturating_sub(self.refused.len());
        self.refused.extend_with(missing, false, GFP_KERNEL)?;
        *self.refused.get_mut(usize::from(index)).ok_or(ERANGE)? = true;
        Ok(())
    }

    fn is_free(&self, index: u16) -> bool {
        self.refused.get(usize::from(index)) != Some(&true)
            && self.taken.iter().all(|slot| slot.index != index)
    }

    fn get(&mut self, index: u16) -> Option<&mut Slot> {
        self.taken.iter_mut().find(|slot| slot.index == index)
    }
}
