// SPDX-License-Identifier: GPL-2.0

//! The parts of a load or store that are staged in a CMB.

mod shared;

use super::Transfer;
use crate::{
    align::Align,
    cmb::{
        findings::{Finding, Verdict},
        markers::Markers,
        CmbPool,
    },
    controller::Controller,
    failure::{Failure, Outcome},
    file::{
        drives::Drives,
        proof::{self, Prover},
        Run, Target,
    },
    route::{Peer, Reason, Route},
    sys::{cmb::Span, file::Access, random, without_io},
};
use core::{cell::Cell, ops::Range};
use kernel::prelude::*;

/// How often a part is stored while its drives keep changing, before it turns to host memory.
const STORE_TRIES: usize = 3;

/// The CMB that a file's data goes through, and on what terms.
///
/// # Invariants
///
/// `peer` is the route of `target`.
#[derive(Clone, Copy)]
pub(super) struct Cmb<'a> {
    controller: &'a Controller,
    target: &'a Target,
    pool: &'a CmbPool,
    peer: Peer,
}

/// A window of a CMB, whose route to a file's drives has passed its proof.
///
/// # Invariants
///
/// `finding` is for that window and the drives of `cmb.target`.
struct Proven<'a> {
    cmb: Cmb<'a>,
    prover: Prover<'a>,
    finding: Finding,
}

impl Proven<'_> {
    /// Direct I/O between the file and a part of the window.
    #[allow(unsafe_code)]
    fn direct(&self, access: Access, position: u64, part: Range<usize>) -> Result<usize> {
        let (file, span) = (&self.cmb.target.file, self.prover.window.span()?.get(part)?);
        // SAFETY: By the invariants the file's route is peer-to-peer, and the mapping is that of its
        // drives for this window's CMB.
        unsafe { file.direct(self.finding.mapping, access, position, span) }
    }

    /// Whether a store has to begin with [`Transfer::store_test_block`].
    fn needs_test_block(&self, drives: &Drives) -> bool {
        let is_tested = |member| {
            let tested = self.prover.tested(member);
            *self.cmb.target.tested.lock() == Some(tested)
        };
        self.finding.stores == Verdict::Untried
            && !matches!(drives.members.as_slice(), [member] if is_tested(member))
    }

    /// Reads whole units from the file to the window's start, and gives how many bytes it had.
    fn read(&self, position: u64, bytes: usize, stride: u32) -> Outcome<usize> {
        let window = self.prover.window;
        let markers = Markers::place(window.span()?.get(0..bytes)?, stride)?;
        let read = self.direct(Access::Read, position, 0..bytes);
        let read = read.map_err(Failure::File)?;
        window.check()?;
        if !markers.are_gone(read)? {
            return Err(Failure::NotP2p(Reason::Dropped));
        }
        Ok(read)
    }

    /// Brings whole units from local memory to the window's start.
    fn fetch(&self, address: u64, bytes: usize) -> Outcome {
        let prover = &self.prover;
        let namespaces = &prover.controller.namespaces;
        let data = prover.window.span()?.get(0..bytes)?;
        let markers = Markers::place(data, namespaces.max_cmb_transfer)?;
        let fetched = namespaces.read_to_cmb(address, data);
        fetched.map_err(|failure| prover.diagnose(failure))?;
        prover.window.check()?;
        if !markers.are_gone(bytes)? {
            return Err(Failure::NotP2p(Reason::Dropped));
        }
        Ok(())
    }
}

impl<'a> Cmb<'a> {
    /// `None` unless the target's data goes through a CMB.
    pub(super) fn of(controller: &'a Controller, target: &'a Target) -> Option<Self> {
        let Route::Peer(peer) = target.route() else {
            return None;
        };
        // INVARIANT: It was just read from the target.
        Some(Self {
            controller,
            target,
            pool: target.cmb_pool(controller)?,
            peer,
        })
    }

    /// Has `work` move at most `bytes` through a window, once the route is proven.
    fn with_window(
        self,
        access: Access,
        bytes: u64,
        work: impl FnOnce(&Proven<'_>, &Drives) -> Outcome<u64>,
    ) -> Outcome<(u64, Drives)> {
        let (controller, drives) = (self.controller, self.target.drives()?);
        let moved = without_io(|| {
            self.pool.with_window(bytes, |window| {
                let prover = Prover { controller, window };
                // INVARIANT: These are the target's drives.
                let proven = Proven {
                    cmb: self,
                    finding: prover.require(&drives, access)?,
                    prover,
                };
                work(&proven, &drives)
            })
        });
        let moved = moved.map_err(Failure::suspect_route);
        if let Err(Failure::NotP2p(Reason::Dropped | Reason::IoError)) = moved {
            proof::doubt(controller, self.pool, &drives);
        }
        Ok((moved?, drives))
    }
}

// Each moves a first part, and gives its length.
impl Transfer<'_> {
    pub(super) fn load_through_cmb(self, cmb: Cmb<'_>) -> Outcome<u64> {
        let up_to = |end: u64| self.length.min(end.saturating_sub(self.position));
        match self.target.run_at(self.position).map_err(Failure::File)? {
            Run::Hole { end } => {
                let dwords = Align::DWORD.up(up_to(end));
                cmb.controller
                    .fill_with(Some(cmb.pool), self.address, dwords)?;
                Ok(up_to(end))
            }
            // The run may have ended with the file, which may have grown since.
            Run::Data { end } => {
                let length = up_to(cmb.peer.read_unit.up(end));
                let run = Self { length, ..self };
                let loaded = cmb.with_window(Access::Read, length, |proven, drives| {
                    run.load_window(proven, drives.layout.stride)
                });
                Ok(loaded?.0)
            }
        }
    }

    fn load_window(self, proven: &Proven<'_>, stride: u32) -> Outcome<u64> {
        let (prover, peer) = (&proven.prover, proven.cmb.peer);
        let span = prover.window.span()?;
        let start = peer.read_unit.down(self.position);
        let lead = (self.position - start) as usize;
        let wanted = (lead as u64 + self.length).min(span.len() as u64);

        let read = proven.read(start, peer.read_unit.up(wanted) as usize, stride)?;
        let bytes = read.min(wanted as usize).saturating_sub(lead);
        let data = span.get(lead..lead + Align::DWORD.up(bytes as u64) as usize)?;
        zero_after(data, bytes)?;
        let sent = prover
            .controller
            .namespaces
            .write_from_cmb(self.address, data);
        sent.map_err(|failure| prover.diagnose(failure))?;
        Ok(bytes as u64)
    }

    /// The module cannot see whether a drive fetched the right bytes. So a store succeeds only if
    /// the file's drives afterwards are still the ones that were proven.
    pub(super) fn store_through_cmb(self, cmb: Cmb<'_>) -> Outcome<u64> {
        let file = &self.target.file;
        if file.is_zoned() {
            return self.store_once(cmb);
        }
        for _ in 0..STORE_TRIES {
            let (moved, drives) =
                cmb.with_window(Access::Write, self.length, |proven, drives| {
                    if proven.needs_test_block(drives) {
                        self.store_test_block(proven, drives)?;
                    }
                    self.write_window(proven, 0..self.fetch_window(proven)?)
                })?;
            if drives.are_current(file)? {
                return Ok(moved);
            }
        }
        Err(Failure::NotP2p(Reason::Unproven))
    }

    /// The same for a zoned file. Once the write has begun, the write pointer may have moved. So the
    /// part is not stored again by any route, and a doubt about it is an error of the file.
    fn store_once(self, cmb: Cmb<'_>) -> Outcome<u64> {
        let error = Cell::new(None);
        let stored = cmb.with_window(Access::Write, self.length, |proven, _| {
            let bytes = self.fetch_window(proven)?;
            self.confirm_if_zoned(cmb.controller)?;
            proven.prover.window.check()?;
            let written = self.write_window(proven, 0..bytes);
            error.set(Some(match written {
                Err(Failure::File(cause)) => cause,
                _ => EIO,
            }));
            written
        });
        match (stored, error.get()) {
            (Ok((moved, drives)), _) if drives.are_current(&self.target.file)? => Ok(moved),
            (Ok(_), _) => Err(Failure::File(EIO)),
            (Err(Failure::NotP2p(_)), Some(cause)) => Err(Failure::File(cause)),
            (Err(failure), _) => Err(failure),
        }
    }

    /// Brings a first part from local memory into the window, and gives its length.
    fn fetch_window(self, proven: &Proven<'_>) -> Outcome<usize> {
        let most = proven.prover.window.span()?.len() as u64;
        let bytes = proven.cmb.peer.write_unit.down(self.length.min(most)) as usize;
        proven.fetch(self.address, bytes).map(|()| bytes)
    }

    /// Proves stores on a drive without Compare. It writes random bytes where the part is about to
    /// go, and reads them back into host memory.
    fn store_test_block(self, proven: &Proven<'_>, drives: &Drives) -> Outcome {
        let (prover, peer) = (&proven.prover, proven.cmb.peer);
        let unproven = Failure::NotP2p(Reason::Unproven);
        let [member] = drives.members.as_slice() else {
            return Err(unproven);
        };
        let tested = Some(prover.tested(member));
        let bytes = peer.write_unit.bytes() as usize;
        let (block, seed) = (prover.window.span()?.get(0..bytes)?, random());
        let pattern = (0..bytes).step_by(8).map(|at| (at, seed ^ at as u64));
        let mut found = VVec::zeroed(bytes, GFP_KERNEL)?;

        block.write_qwords(pattern.clone())?;
        self.write_window(proven, 0..bytes)?;
        let is_intact = self.target.file.read_back(self.position, &mut found) == Ok(bytes)
            && pattern
                .flat_map(|(_, qword)| qword.to_le_bytes())
                .eq(found.iter().copied());
        if !is_intact {
            return Err(unproven);
        }
        *self.target.tested.lock() = tested;
        Ok(())
    }

    fn write_window(self, proven: &Proven<'_>, part: Range<usize>) -> Outcome<u64> {
        self.write_all(part.len(), |position, done| {
            proven.direct(Access::Write, position, part.start + done..part.end)
        })
    }
}

/// Clears the rest of the dword that `bytes` ends in, which may hold another caller's data.
fn zero_after(span: Span<'_>, bytes: usize) -> Result {
    let (offset, keep) = (bytes & !3, bytes & 3);
    if keep == 0 {
        return Ok(());
    }
    let mut dword = span.read_dword(offset)?;
    dword.iter_mut().skip(keep).for_each(|byte| *byte = 0);
    span.write_dword(offset, dword)
}
