// SPDX-License-Identifier: GPL-2.0

//! Transfers of several files that share one window, and so need fewer commands of the device.
//!
//! Each moves what it can, and stops at anything unusual. The ordinary transfers then move the rest,
//! and they alone report an error. If it was the route that failed, the next one turns to host
//! memory, as it would have after that failure of its own.

use super::{Cmb, Proven, Transfer};
use crate::{
    cmb::MIN_WINDOW_BYTES,
    controller::Controller,
    failure::{Failure, Outcome},
    file::{
        drives::Drives,
        proof::{self, Prover},
        Run,
    },
    route::Reason,
    sys::file::Access,
};
use kernel::prelude::*;

fn reason(failure: Failure) -> Option<Reason> {
    match failure {
        Failure::NotP2p(reason) => Some(reason),
        _ => None,
    }
}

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

    /// Writes a part of the window to this store's file, and says whether that is sure to be done.
    fn write_shared(self, proven: &Proven<'_>, drives: &Drives, start: usize) -> Outcome<bool> {
        let written = self.write_window(proven, start..start + self.length as usize);
        // The window's own checks would doubt only the drives of the file that took it.
        if written.is_err_and(|failure| failure.suspect_route() != failure) {
            proof::doubt(proven.cmb.controller, proven.cmb.pool, drives);
        }
        written?;
        proven.prover.window.check()?;
        Ok(drives.are_current(&self.target.file)?)
    }

    /// Moves the start of this load's data to the file of `store`, by way of the CMB alone. Gives
    /// the number of bytes, and whose route has failed and why, if one has. The two have one length.
    pub(crate) fn copy(
        self,
        store: Self,
        controller: &'a Controller,
    ) -> (u64, Option<(Access, Reason)>) {
        let from = self.aligned_cmb(controller, Access::Read);
        let to = store.aligned_cmb(controller, Access::Write);
        let Some(cmbs) = from.zip(to).filter(|(from, to)| from.has_pool_of(*to)) else {
            return (0, None);
        };
        let mut done = 0;
        loop {
            let mut access = Access::Read;
            match self
                .skip(done)
                .copy_part(store.skip(done), cmbs, &mut access)
            {
                Ok(0) => return (done, None),
                Ok(moved) => done += moved,
                Err(failure) => return (done, reason(failure).map(|it| (access, it))),
            }
        }
    }

    /// `access` is kept up to date with which of the two files it is working on.
    fn copy_part(
        self,
        store: Self,
        (from, to): (Cmb<'a>, Cmb<'a>),
        access: &mut Access,
    ) -> Outcome<u64> {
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
        *access = Access::Write;
        let drives = store.target.drives()?;
        *access = Access::Read;
        let (moved, _) = from.with_window(Access::Read, length, |source, source_drives| {
            from.controller.check_reset_count(self.epoch)?;
            *access = Access::Write;
            let destination = to.join(source, &drives)?;
            if destination.needs_test_block(&drives) {
                store.store_test_block(&destination, &drives)?;
            }
            *access = Access::Read;
            let length = length.min(source.prover.window.span()?.len() as u64);
            let stride = source_drives.layout.stride;
            if source.read(self.position, length as usize, stride)? as u64 != length {
                return Ok(0);
            }
            *access = Access::Write;
            let is_done = Self { length, ..store }.write_shared(&destination, &drives, 0)?;
            Ok(if is_done { length } else { 0 })
        })?;
        Ok(moved)
    }

    /// Does the first few of `stores` with one Memory Read, if their data is adjacent in local
    /// memory. Gives how many are done, and why the route of the next has failed, if it has.
    pub(crate) fn store_adjacent(
        stores: impl Iterator<Item = Self>,
        controller: &'a Controller,
    ) -> (usize, Option<Reason>) {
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
        if taken.len() < 2 {
            return (0, None);
        }
        let mut done = 0;
        let failure = Self::store_each(&taken, &mut done).err();
        (
            done,
            failure.and_then(reason).filter(|_| done < taken.len()),
        )
    }

    /// Each of `stores` that succeeds adds one to `done`. None writes before the earlier ones have.
    fn store_each(stores: &[(Self, Cmb<'a>)], done: &mut usize) -> Outcome {
        let &(first, cmb) = stores.first().ok_or(EINVAL)?;
        // This may wait for a drive, so it comes before the window.
        let mut drives = KVec::with_capacity(stores.len(), GFP_KERNEL)?;
        for (store, _) in stores {
            let Ok(its) = store.target.drives() else {
                break;
            };
            drives.push(its, GFP_KERNEL)?;
        }
        let work = |window: &Proven<'_>, _: &Drives| {
            let (mut ready, mut bytes) = (KVec::with_capacity(stores.len(), GFP_KERNEL)?, 0);
            for (&(store, cmb), drives) in stores.iter().zip(&drives) {
                // A test block is a write too, and a failure belongs to one file. Both wait their turn.
                let proven = cmb.join(window, drives).ok();
                let Some(proven) = proven.filter(|it| !it.needs_test_block(drives)) else {
                    break;
                };
                ready.push((store, proven, drives, bytes), GFP_KERNEL)?;
                bytes += store.length as usize;
            }
            if ready.is_empty() {
                return Ok(0);
            }
            window.fetch(first.address, bytes)?;
            cmb.controller.check_reset_count(first.epoch)?;
            for (store, proven, drives, start) in &ready {
                if !store.write_shared(proven, drives, *start)? {
                    break;
                }
                *done += 1;
            }
            Ok(0)
        };
        cmb.with_window(Access::Write, 1, work).map(drop)
    }
}

impl<'a> Cmb<'a> {
    fn has_pool_of(self, other: Self) -> bool {
        core::ptr::eq(self.pool, other.pool)
    }

    /// Proves the route for stores from a window that another file has taken, and may overwrite
    /// that window. `drives` are those of this file.
    fn join(self, other: &Proven<'a>, drives: &Drives) -> Outcome<Proven<'a>> {
        let Prover { controller, window } = other.prover;
        let prover = Prover { controller, window };
        if !self.has_pool_of(other.cmb) {
            return Err(EXDEV.into());
        }
        // INVARIANT: These are the target's drives, and the window is in its pool.
        Ok(Proven {
            cmb: self,
            finding: prover.require(drives, Access::Write)?,
            prover,
        })
    }
}
