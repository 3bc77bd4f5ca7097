// SPDX-License-Identifier: GPL-2.0

//! The pieces of a load or store that are staged in a CMB.

use super::Transfer;
use crate::{
    align::Align,
    controller::Controller,
    drives::Drives,
    failure::{Failure, Outcome},
    proof::{
        self,
        findings::{Finding, Verdict},
        markers::Markers,
        Prover,
    },
    route::{Mapping, Peer, Reason},
    staging::Staging,
    sys::{cmb::Span, file::Access, random, without_io},
    target::Run,
};
use kernel::prelude::*;

/// How often a piece is stored while its drives keep changing, before it turns to host memory.
const STORE_TRIES: usize = 3;

/// The CMB that a file's data goes through, and on what terms.
#[derive(Clone, Copy)]
pub(super) struct Cmb<'a> {
    pub(super) controller: &'a Controller,
    pub(super) staging: &'a Staging,
    pub(super) peer: Peer,
}

impl Cmb<'_> {
    /// Has `work` move at most `bytes` through a window, once the route is proven.
    fn lend(
        self,
        drives: &Drives,
        access: Access,
        bytes: u64,
        work: impl FnOnce(&Prover<'_>, Finding) -> Outcome<u64>,
    ) -> Outcome<u64> {
        let controller = self.controller;
        let moved = without_io(|| {
            self.staging.lend(bytes, |window| {
                let prover = Prover { controller, window };
                work(&prover, prover.require(drives, access)?)
            })
        });
        let moved = moved.map_err(Failure::suspect_route);
        if let Err(Failure::NotP2p(Reason::Dropped | Reason::IoError)) = moved {
            proof::doubt(controller, self.staging, drives);
        }
        moved
    }
}

// Each moves a first piece, and gives its length.
impl Transfer<'_> {
    pub(super) fn load_through_cmb(self, cmb: Cmb<'_>) -> Outcome<u64> {
        let up_to = |end: u64| self.length.min(end.saturating_sub(self.position));
        match self.target.run_at(self.position).map_err(Failure::File)? {
            Run::Hole { end } => {
                let link = &cmb.controller.link;
                link.fill(self.address, Align::DWORD.up(up_to(end)))?;
                Ok(up_to(end))
            }
            // The run may have ended with the file, which may have grown since.
            Run::Data { end } => {
                let length = up_to(cmb.peer.read_unit.up(end));
                let (run, drives) = (Self { length, ..self }, self.target.drives()?);
                cmb.lend(&drives, Access::Read, length, |prover, finding| {
                    run.load_window(prover, cmb.peer, finding.mapping, drives.layout.stride)
                })
            }
        }
    }

    fn load_window(
        self,
        prover: &Prover<'_>,
        peer: Peer,
        mapping: Mapping,
        stride: u32,
    ) -> Outcome<u64> {
        let (file, span) = (&self.target.file, prover.window.span()?);
        let start = peer.read_unit.down(self.position);
        let lead = (self.position - start) as usize;
        let wanted = (lead as u64 + self.length).min(span.len() as u64);

        let blocks = span.get(0..peer.read_unit.up(wanted) as usize)?;
        let markers = Markers::place(blocks, stride)?;
        let read = file.direct(mapping, Access::Read, start, blocks);
        let read = read.map_err(Failure::File)?;
        prover.window.check()?;
        if !markers.are_gone(read)? {
            return Err(Failure::NotP2p(Reason::Dropped));
        }

        let bytes = read.min(wanted as usize).saturating_sub(lead);
        let data = span.get(lead..lead + Align::DWORD.up(bytes as u64) as usize)?;
        zero_after(data, bytes)?;
        let sent = prover.controller.link.write_from_cmb(self.address, data);
        sent.map_err(|failure| prover.diagnose(failure))?;
        Ok(bytes as u64)
    }

    /// Nothing shows that a drive fetched the right bytes. So a store counts only if no drive can
    /// have taken part that was not proven.
    pub(super) fn store_through_cmb(self, cmb: Cmb<'_>) -> Outcome<u64> {
        let file = &self.target.file;
        for _ in 0..STORE_TRIES {
            let drives = self.target.drives()?;
            let moved = cmb.lend(&drives, Access::Write, self.length, |prover, finding| {
                if finding.stores == Verdict::Untried {
                    self.store_test_block(prover, &drives, cmb.peer, finding.mapping)?;
                }
                self.store_window(prover, cmb.peer, finding.mapping)
            })?;
            if drives.are_current(file)? {
                return Ok(moved);
            }
        }
        Err(Failure::NotP2p(Reason::Unproven))
    }

    fn store_window(self, prover: &Prover<'_>, peer: Peer, mapping: Mapping) -> Outcome<u64> {
        let (link, span) = (&prover.controller.link, prover.window.span()?);
        let bytes = peer.write_unit.down(self.length.min(span.len() as u64)) as usize;
        let data = span.get(0..bytes)?;
        let markers = Markers::place(data, link.max_cmb_transfer)?;
        let fetched = link.read_to_cmb(self.address, data);
        fetched.map_err(|failure| prover.diagnose(failure))?;
        prover.window.check()?;
        if !markers.are_gone(bytes)? {
            return Err(Failure::NotP2p(Reason::Dropped));
        }
        self.write_span(mapping, data)
    }

    /// Proves stores on a drive without Compare. It writes random bytes where the piece is about to
    /// go, and reads them back into host memory.
    fn store_test_block(
        self,
        prover: &Prover<'_>,
        drives: &Drives,
        peer: Peer,
        mapping: Mapping,
    ) -> Outcome {
        let unproven = Failure::NotP2p(Reason::Unproven);
        let [member] = drives.members.as_slice() else {
            return Err(unproven);
        };
        let tested = Some(prover.tested(member));
        if *self.target.tested.lock() == tested {
            return Ok(());
        }
        let bytes = peer.write_unit.bytes() as usize;
        let (block, seed) = (prover.window.span()?.get(0..bytes)?, random());
        let pattern = (0..bytes).step_by(8).map(|at| (at, seed ^ at as u64));
        let mut found = VVec::zeroed(bytes, GFP_KERNEL)?;

        block.write_qwords(pattern.clone())?;
        self.write_span(mapping, block)?;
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

    fn write_span(self, mapping: Mapping, data: Span<'_>) -> Outcome<u64> {
        self.write_all(data.len(), |position, done| {
            let rest = data.get(done..data.len())?;
            (self.target.file).direct(mapping, Access::Write, position, rest)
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
