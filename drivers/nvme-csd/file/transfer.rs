// SPDX-License-Identifier: GPL-2.0

//! Moves bytes between a file and local memory, by whichever route the file has.

mod cmb;
mod host;
pub(super) mod offload;

use super::Target;
use crate::{
    align::Align,
    controller::{epoch::Epoch, Controller},
    failure::{Failure, Outcome},
    route::{Reason, Route},
    sys::file::Access,
};
use cmb::Cmb;
use host::Bounce;
use kernel::prelude::*;

/// One load or store.
///
/// `address` is on a dword, `position + length` is at most 2^63, and the caller holds the local
/// memory up to the dword after `address + length`.
#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a> {
    pub(crate) target: &'a Target,
    /// That of the local memory.
    pub(crate) epoch: &'a Epoch,
    pub(crate) position: u64,
    pub(crate) address: u64,
    pub(crate) length: u64,
}

impl Transfer<'_> {
    /// Loads or stores all but the first `done` bytes. If it falls back to host memory, it updates
    /// `route` with the reason.
    pub(crate) fn run(
        self,
        controller: &Controller,
        access: Access,
        done: u64,
        route: &mut Route,
        require_p2p: bool,
    ) -> Outcome {
        // Only trying host memory shows whether the file or the route is to blame for an I/O error.
        let after_error = Route::Host(Reason::IoError);
        let (mut rest, mut bounce) = (self.skip(done), Bounce::default());
        while rest.length > 0 {
            match *route {
                Route::Host(reason) if require_p2p && *route != after_error => {
                    return Err(Failure::NotP2p(reason))
                }
                _ => {}
            }
            let moved = match rest.part(controller, access, *route, &mut bounce) {
                Err(Failure::NotP2p(reason)) => {
                    *route = Route::Host(reason);
                    continue;
                }
                moved => moved?,
            };
            rest = rest.skip(moved);
            // Only the end of the file makes a part stop inside a dword.
            if rest.length > 0 && (moved == 0 || !Align::DWORD.divides(moved)) {
                return Err(Failure::EndOfFile(self.length - rest.length));
            }
        }
        if *route == after_error && access == Access::Write {
            let written = self.target.file.write_back(self.position, self.length);
            written.map_err(Failure::File)?;
        }
        if *route == after_error && require_p2p {
            return Err(Failure::NotP2p(Reason::IoError));
        }
        Ok(())
    }

    /// Moves a first part, and gives its length. Only a peer-to-peer one fails with `NotP2p`.
    fn part(
        self,
        controller: &Controller,
        access: Access,
        route: Route,
        bounce: &mut Bounce,
    ) -> Outcome<u64> {
        match (
            route,
            &self.target.offload,
            Cmb::of(controller, self.target),
        ) {
            // The tail of a store is less than a unit.
            (Route::Peer(peer), ..)
                if access == Access::Write && peer.write_unit.down(self.length) == 0 =>
            {
                self.store_through_host(controller, bounce)
            }
            (Route::Peer(_), Some(offload), _) => offload.part(controller, access, self),
            (Route::Peer(_), None, Some(cmb)) => match access {
                Access::Read => self.load_through_cmb(cmb),
                Access::Write => self.store_through_cmb(cmb),
            },
            _ => match access {
                Access::Read => self.load_through_host(&controller.namespaces, bounce),
                Access::Write => self.store_through_host(controller, bounce),
            },
        }
    }

    /// `bytes` is at most the length.
    fn skip(self, bytes: u64) -> Self {
        Self {
            target: self.target,
            epoch: self.epoch,
            position: self.position + bytes,
            address: self.address + bytes,
            length: self.length - bytes,
        }
    }

    /// For a store that has fetched a part from local memory. A chain checks for a reset at its end,
    /// which is too late for blocks that cannot be written again.
    fn confirm_if_zoned(self, controller: &Controller) -> Outcome {
        if self.target.file.is_zoned() {
            controller.check_memory(self.epoch)?;
        }
        Ok(())
    }

    /// A short write does not say why; the one after it does.
    fn write_all(self, bytes: usize, write: impl Fn(u64, usize) -> Result<usize>) -> Outcome<u64> {
        let mut done = 0;
        while done < bytes {
            match write(self.position + done as u64, done).map_err(Failure::File)? {
                0 => return Err(Failure::File(ENOSPC)),
                written => done += written,
            }
        }
        Ok(bytes as u64)
    }
}
