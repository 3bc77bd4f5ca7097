// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding anyone's members on the device: a chunk is as many as fit the buffers.
//!
//! Only decoding a member shows where the next one starts, so there is a single worker.

use std::ops::ControlFlow;

use nvme_csd_programs::Skips;

use super::unpack::{self, Lengths};
use super::{Boundary, MAX_PACKED_BYTES, MAX_PLAIN_BYTES, PACKED, Round, most_packed};
use crate::backend::{Backend, DWORD, Region, Step};
use crate::job::Error;
use crate::pipeline::{Flow, Pipeline, Ticket};

const FIRST_LOAD_BYTES: usize = 1 << 20;
pub(super) const MIN_LOAD_BYTES: usize = 64 << 10;

/// Where a chunk starts, and how much input will probably fill its output. Any more would be loaded twice.
type Cursor = (Boundary, usize);

impl Round<'_> {
    /// How far into its buffers a run at `at` starts.
    pub(super) fn skips(&self, at: Boundary) -> Skips {
        Skips {
            packed: (at.packed % DWORD as u64) as u8,
            plain: self.output.skip(at.plain) as u8,
        }
    }

    /// Decodes from `at` for as long as members are sound and fit.
    pub(super) fn batches(
        &self,
        pipeline: &mut Pipeline<'_>,
        at: Boundary,
    ) -> Result<Boundary, Error> {
        let buffers = |plain| {
            self.output
                .buffers(DWORD + self.loadable(at, plain), DWORD + plain)
        };
        let plain = pipeline.chunk_bytes(MAX_PLAIN_BYTES, buffers);
        let start = (at, FIRST_LOAD_BYTES);
        let end = pipeline.run(&buffers(plain), 1, start, |backend, ticket| {
            self.batch(backend, ticket, plain)
        });
        Ok(end?.0)
    }

    pub(super) fn loadable(&self, at: Boundary, plain_bytes: usize) -> usize {
        (self.end - at.packed).min(most_packed(plain_bytes) as u64) as usize
    }

    /// Decodes at most `room` bytes.
    fn batch(
        &self,
        backend: &mut dyn Backend,
        ticket: &mut Ticket<'_, Cursor>,
        room: usize,
    ) -> Flow<Cursor> {
        let cursor @ (at, load_bytes) = ticket.receive()?;
        let most = self.loadable(at, room);
        if most == 0 || ticket.index() >= self.max_chunks() || !self.output.wants(at.plain) {
            return Ok(ControlFlow::Break(cursor));
        }
        let skips = self.skips(at);
        let mut decode = |packed| {
            let to = Region::start_of(PACKED, usize::from(skips.packed) + packed);
            let position = at.packed - u64::from(skips.packed);
            backend.run(&[Step::Load(&self.source.file, position, to)])?;
            let plain = room;
            unpack::run(backend, self.format, skips, Lengths { packed, plain })
        };
        let mut used = decode(load_bytes.min(most))?;
        if used.is_none() && load_bytes < most {
            used = decode(most)?;
        }
        let Some(used) = used else {
            return Ok(ControlFlow::Break(cursor));
        };
        self.output.take(backend, at.plain, used.plain)?;
        let next = at.after(used.packed as u32, used.plain as u32, false);
        let to_fill = used.packed as u64 * room as u64 / used.plain.max(1) as u64;
        let load_bytes = to_fill.clamp(MIN_LOAD_BYTES as u64, MAX_PACKED_BYTES as u64) as usize;
        self.source.meter.reach(next.packed);
        ticket.pass((next, load_bytes))?;
        Ok(ControlFlow::Continue(()))
    }
}
