// SPDX-License-Identifier: GPL-2.0

//! Moves bytes between a file and local memory, by whichever route the file has.

mod host;

use crate::{
    align::Align,
    controller::{link::Link, Controller},
    failure::{Failure, Outcome},
    route::{Peer, Route},
    staging::{Piece, Staging, Window},
    sys::{cmb::Span, file::Access, without_io},
    target::{Run, Target},
};
use host::Bounce;
use kernel::prelude::*;

/// One load or store.
///
/// `address` is on a dword, `position + length` is at most 2^63, and the caller holds the local
/// memory up to the dword after `address + length`.
#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a> {
    pub(crate) target: &'a Target,
    pub(crate) position: u64,
    pub(crate) address: u64,
    pub(crate) length: u64,
}

/// Zeroed host memory for `bytes`, and up to the next dword.
pub(crate) fn host_buffer(bytes: u64, flags: kernel::alloc::Flags) -> Result<KVVec<u8>> {
    Ok(KVVec::zeroed(
        Align::DWORD.up(bytes).try_into()?,
        flags | __GFP_NOWARN,
    )?)
}

impl Transfer<'_> {
    /// Loads or stores. `route` becomes a lesser one if it has to.
    pub(crate) fn run(
        self,
        controller: &Controller,
        access: Access,
        route: &mut Route,
        require_p2p: bool,
    ) -> Outcome {
        let link = &controller.link;
        let (mut rest, mut bounce) = (self, Bounce::default());
        while rest.length > 0 {
            let offload = self.target.offload.as_ref();
            let piece = match (*route, self.target.staging(controller), access, offload) {
                (Route::Host(_), ..) if require_p2p => return Err(Failure::NotP2p),
                (Route::Peer(peer), _, _, Some(offload))
                    if access == Access::Read || peer.write_unit.down(rest.length) > 0 =>
                {
                    offload.piece(controller, access, rest)
                }
                (Route::Peer(peer), Some(staging), Access::Read, _) => {
                    rest.load_run(link, staging, peer)
                }
                (Route::Peer(peer), Some(staging), Access::Write, _)
                    if peer.write_unit.down(rest.length) > 0 =>
                {
                    without_io(|| {
                        staging.lend(rest.length, |window| {
                            rest.store_through_cmb(link, window, peer)
                        })
                    })
                }
                (.., Access::Read, _) => {
                    rest.load_through_host(link, &mut bounce).map(Piece::Moved)
                }
                (.., Access::Write, _) => {
                    rest.store_through_host(link, &mut bounce).map(Piece::Moved)
                }
            };
            let moved = match piece? {
                Piece::Detour(reason) => {
                    *route = Route::Host(reason);
                    continue;
                }
                Piece::Moved(bytes) => bytes,
            };
            rest = rest.skip(moved);
            // Only the end of the file makes a piece stop inside a dword.
            if rest.length > 0 && (moved == 0 || !Align::DWORD.divides(moved)) {
                return Err(Failure::EndOfFile(self.length - rest.length));
            }
        }
        Ok(())
    }

    /// `bytes` is at most the length.
    fn skip(self, bytes: u64) -> Self {
        Self {
            target: self.target,
            position: self.position + bytes,
            address: self.address + bytes,
            length: self.length - bytes,
        }
    }

    // Each of the following moves a first piece, and gives its length.

    fn load_run(self, link: &Link, staging: &Staging, peer: Peer) -> Outcome<Piece> {
        let up_to = |end: u64| self.length.min(end.saturating_sub(self.position));
        match self.target.run_at(self.position).map_err(Failure::File)? {
            Run::Hole { end } => {
                link.fill(self.address, Align::DWORD.up(up_to(end)))?;
                Ok(Piece::Moved(up_to(end)))
            }
            // The run may have ended with the file, which may have grown since.
            Run::Data { end } => {
                let length = up_to(peer.read_unit.up(end));
                let run = Self { length, ..self };
                without_io(|| {
                    staging.lend(length, |window| run.load_through_cmb(link, window, peer))
                })
            }
        }
    }

    fn load_through_cmb(self, link: &Link, window: &Window<'_>, peer: Peer) -> Outcome<u64> {
        let span = window.span()?;
        let start = peer.read_unit.down(self.position);
        let lead = (self.position - start) as usize;
        let wanted = (lead as u64 + self.length).min(span.len() as u64);

        let blocks = span.get(0..peer.read_unit.up(wanted) as usize)?;
        let read = self
            .target
            .file
            .direct(peer, Access::Read, start, blocks)
            .map_err(Failure::File)?;
        let bytes = read.min(wanted as usize).saturating_sub(lead);

        let data = span.get(lead..lead + Align::DWORD.up(bytes as u64) as usize)?;
        window.check()?;
        zero_after(data, bytes)?;
        link.write_from_cmb(self.address, data)?;
        Ok(bytes as u64)
    }

    fn store_through_cmb(self, link: &Link, window: &Window<'_>, peer: Peer) -> Outcome<u64> {
        let span = window.span()?;
        let bytes = peer.write_unit.down(self.length.min(span.len() as u64)) as usize;
        link.read_to_cmb(self.address, span.get(0..bytes)?)?;
        window.check()?;
        self.write_all(bytes, |position, done| {
            self.target
                .file
                .direct(peer, Access::Write, position, span.get(done..bytes)?)
        })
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
