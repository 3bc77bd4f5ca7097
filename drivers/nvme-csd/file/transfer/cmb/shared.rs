// SPDX-License-Identifier: GPL-2.0

//! Transfers of several files that share one window, and so need fewer commands of the device.
//!
//! Each moves what it can, and stops at anything unusual. The ordinary transfers then move the rest,
//! and they alone decide on another route, or report an error.

use super::{Cmb, Proven, Transfer};
use crate::{
    cmb::{findings::Verdict, MIN_WINDOW_BYTES},
    controller::Controller,
    failure::Outcome,
    file::{drives::Drives, proof::Prover, Run},
    sys::file::Access,
};
use kernel::prelude::*;

impl<'a> Transfer<'a> {
    /// The CMB of a file that goes through one, if its position is on a unit for this access.
    fn aligned_cmb(self, controller: &'a Controller, access: Access) -> Option<Cmb<'a>> {
        let cmb = Cmb::of(controller, self.target).filter(|_| self.target.offload.is_none())?;
        let is_aligned = match access {
            Access::Read => cmb.peer.read_unit.divides(self.position),
            // A zone cannot take the same bytes again from the ordinary transfer.
            Access::Write if self.target.file.is_zoned() => false,
            Access::Write => cmb.peer.write_unit.divides(self.position),
        };
        is_aligned.then_some(cmb)
    }

    /// Proves a store's route from a window that another file has taken. That overwrites the window.
    fn join(self, cmb: Cmb<'a>, other: &Proven<'a>, drives: &Drives) -> Outcome<Proven<'a>> {
        let Prover { controller, window } = other.prover;
        let prover = Prover { controller, window };
        // INVARIANT: The callers pass the drives of `cmb.target`, and a window of its pool.
        let proven = Proven {
            cmb,
            finding: prover.require(drives, Access::Write)?,
            prover,
        };
        if proven.finding.stores == Verdict::Untried {
            self.store_test_block(&proven, drives)?;
        }
        Ok(proven)
    }

    /// Moves the start of this load's data to the file of `store`, by way of the CMB alone. Gives
    /// the number of bytes. The two have the same length.
    pub(crate) fn copy(self, store: Self, controller: &'a Controller) -> u64 {
        let from = self.aligned_cmb(controller, Access::Read);
        let to = store.aligned_cmb(controller, Access::Write);
        let Some(cmbs) = from.zip(to).filter(|(from, to)| from.has_pool_of(*to)) else {
            return 0;
        };
        let mut done = 0;
        while let Ok(moved @ 1..) = self.skip(done).copy_part(store.skip(done), cmbs) {
            done += moved;
        }
        done
    }

    fn copy_part(self, store: Self, (from, to): (Cmb<'a>, Cmb<'a>)) -> Outcome<u64> {
        let unit = from.peer.read_unit.max(to.peer.write_unit);
        if unit.down(self.length) == 0 {
            return Ok(0);
        }
        let length = match self.target.run_at(self.position)? {
            Run::Data { end } => unit.down(self.length.min(end.saturating_sub(self.position))),
            Run::Hole { .. } => 0,
        };
        if length == 0 {
            return Ok(0);
        }
        let drives = store.target.drives()?;
        let (moved, _) = from.with_window(Access::Read, length, |source, source_drives| {
            let destination = store.join(to, source, &drives)?;
            let bytes = source.prover.window.span()?.len().min(length as usize);
            if source.read(self.position, bytes, source_drives.layout.stride)? < bytes {
                return Ok(0);
            }
            store.write_window(&destination, 0..bytes)
        })?;
        let is_sure = drives.are_current(&store.target.file)?;
        Ok(if is_sure { moved } else { 0 })
    }

    /// Does the first few of `stores` with one Memory Read, if their data is adjacent in local
    /// memory. Gives how many are done.
    pub(crate) fn store_adjacent(
        stores: impl Iterator<Item = Self>,
        controller: &'a Controller,
    ) -> usize {
        let (mut taken, mut bytes) = (KVec::<(Self, Cmb<'_>)>::new(), 0);
        for store in stores {
            let Some(cmb) = store.aligned_cmb(controller, Access::Write) else {
                break;
            };
            let follows = |&(first, its): &(Self, Cmb<'_>)| {
                store.address == first.address + bytes && cmb.has_pool_of(its)
            };
            let suits = (1..=MIN_WINDOW_BYTES as u64 - bytes).contains(&store.length)
                && cmb.peer.write_unit.divides(bytes | store.length)
                && taken.first().is_none_or(follows);
            if !suits || taken.push((store, cmb), GFP_KERNEL).is_err() {
                break;
            }
            bytes += store.length;
        }
        let mut done = 0;
        if let [(first, cmb), _, ..] = taken[..] {
            let all = Self {
                length: bytes,
                ..first
            };
            let _ = cmb.with_window(Access::Write, bytes, |window, _| {
                all.store_each(&taken, window, &mut done).map(|()| 0)
            });
        }
        done
    }

    /// `self` covers the data of all `stores`. Each that succeeds adds one to `done`.
    fn store_each(
        self,
        stores: &[(Self, Cmb<'a>)],
        first: &Proven<'_>,
        done: &mut usize,
    ) -> Outcome {
        let mut routes = KVec::with_capacity(stores.len(), GFP_KERNEL)?;
        for &(store, cmb) in stores {
            let drives = store.target.drives()?;
            routes.push((store.join(cmb, first, &drives)?, drives), GFP_KERNEL)?;
        }
        first.fetch(self.address, self.length as usize)?;
        for ((store, _), (proven, drives)) in stores.iter().zip(&routes) {
            let start = (store.address - self.address) as usize;
            store.write_window(proven, start..start + store.length as usize)?;
            proven.prover.window.check()?;
            if !drives.are_current(&store.target.file)? {
                break;
            }
            *done += 1;
        }
        Ok(())
    }
}

impl Cmb<'_> {
    fn has_pool_of(self, other: Self) -> bool {
        core::ptr::eq(self.pool, other.pool)
    }
}
