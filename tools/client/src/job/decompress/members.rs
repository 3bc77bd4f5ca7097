// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding the members that record their sizes: one unit of work for each.
//!
//! A unit loads its member together with the next one's header, and fetches only that header. So
//! the next unit can start while this one decodes, and no block is read into host memory.

use std::ops::ControlFlow;

use nvme_csd_programs::member::{self, HEADER_BYTES, Header, MAX_PAD_UNIT};
use nvme_csd_programs::{Failure, Framing, INFLATE};

use super::Boundary;
use crate::job::Error;
use crate::job::engine::{Engine, Fault, Region, Step};
use crate::job::file::JobFile;
use crate::job::lanes::{Flow, Lanes};
use crate::job::relay::Turn;
use crate::job::source::Source;

/// The largest member that gets a unit. Whatever a header claims, no buffer is larger.
pub(super) const MAX_PLAIN_BYTES: usize = 4 << 20;
pub(super) const MAX_PACKED_BYTES: usize = member::bound(MAX_PLAIN_BYTES, MAX_PAD_UNIT);
const _: () = assert!(crate::job::compress::CHUNK_BYTES <= MAX_PLAIN_BYTES);

const PACKED: usize = 0;
const PLAIN: usize = 1;

#[derive(Clone, Copy)]
struct Baton {
    at: Boundary,
    /// The header of the member there, if it is one for a unit.
    header: Option<Header>,
}

struct Job<'a> {
    from: &'a JobFile,
    size: u64,
    to: &'a JobFile,
}

/// Decodes from the start of `source` for as long as members are what their headers claim.
pub(super) fn decode(
    lanes: &mut Lanes<'_>,
    source: &Source,
    to: &JobFile,
) -> Result<Boundary, Error> {
    let job = Job {
        from: &source.file,
        size: source.size(),
        to,
    };
    let at = Boundary {
        packed: 0,
        plain: 0,
        member_due: true,
    };
    let header = lanes.run(&[HEADER_BYTES], 1, None, |engine, _| {
        Ok(ControlFlow::Break(job.load(engine, 0, 0)?))
    })?;
    let Some(first) = header else {
        return Ok(at);
    };
    let packed = job.size.min((MAX_PACKED_BYTES + HEADER_BYTES) as u64) as usize;
    let (plain, max_lanes) = if u64::from(first.member_bytes) == job.size {
        (first.input_bytes as usize, 1)
    } else {
        (MAX_PLAIN_BYTES, u64::MAX)
    };
    let start = Baton { at, header };
    let end = lanes.run(&[packed, plain], max_lanes, start, |engine, turn| {
        job.unit(engine, turn)
    })?;
    Ok(end.at)
}

impl Job<'_> {
    fn unit(&self, engine: &mut dyn Engine, turn: &mut Turn<'_, Baton>) -> Flow<Baton> {
        let baton = turn.receive()?;
        let Baton { at, header } = baton;
        let Some(header) = header else {
            return Ok(ControlFlow::Break(baton));
        };
        turn.pass(Baton {
            header: self.load(engine, at.packed, header.member_bytes as usize)?,
            at: Boundary {
                packed: at.packed + u64::from(header.member_bytes),
                plain: at.plain + u64::from(header.input_bytes),
                member_due: header.is_padded(),
            },
        });
        Ok(if self.unpack(engine, header, at.plain)? {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(baton)
        })
    }

    /// Loads `length` bytes from `position`, and gives the header after them if it suits a unit.
    fn load(
        &self,
        engine: &mut dyn Engine,
        position: u64,
        length: usize,
    ) -> Result<Option<Header>, Fault> {
        let load = |length| Step::Load {
            file: self.from,
            position,
            to: Region::start_of(PACKED, length),
        };
        let left = self.size - position - length as u64;
        if left < HEADER_BYTES as u64 {
            if length > 0 {
                engine.run(&[load(length)])?;
            }
            return Ok(None);
        }
        let skip = length % 4;
        let from = Region {
            buffer: PACKED,
            offset: length - skip,
            length: skip + HEADER_BYTES,
        };
        let done = engine.run(&[load(length + HEADER_BYTES), Step::Fetch { from }])?;
        let header = done[1].data.get(skip..).and_then(Header::parse);
        Ok(header.filter(|header| {
            u64::from(header.member_bytes) <= left.min(MAX_PACKED_BYTES as u64)
                && header.input_bytes as usize <= MAX_PLAIN_BYTES
        }))
    }

    /// Decodes the loaded member to `position`, and says whether it was what its header claims.
    fn unpack(
        &self,
        engine: &mut dyn Engine,
        header: Header,
        position: u64,
    ) -> Result<bool, Fault> {
        let packed = Region::start_of(PACKED, header.member_bytes as usize);
        let plain = Region::start_of(PLAIN, header.input_bytes as usize);
        let chain = [
            Step::Execute {
                program: &INFLATE,
                operands: &[packed, plain],
                cparams: [Framing::Gzip.cparam1(), 0],
            },
            Step::Store {
                from: plain,
                file: self.to,
                position,
            },
        ];
        let claimed = u64::from(header.member_bytes) << 32 | u64::from(header.input_bytes);
        match engine.run(&chain[..if plain.length > 0 { 2 } else { 1 }]) {
            Ok(done) => Ok(done[0].result == claimed),
            Err(Fault::Program(_, Failure::InvalidInput | Failure::NoRoom)) => Ok(false),
            Err(fault) => Err(fault),
        }
    }
}
