// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding the members that record their sizes: one unit of work for each.
//!
//! A unit loads its member together with the next one's header, and fetches only that header. So
//! the next unit can start while this one decodes, and no block is read into host memory.

use std::ops::ControlFlow;

use nvme_csd_programs::member::{self, HEADER_BYTES, Header, MAX_PAD_UNIT, TRAILER_BYTES};
use nvme_csd_programs::{CRC32, Failure, Framing, INFLATE};

use super::Boundary;
use crate::job::Error;
use crate::job::engine::{CpuEngine, Engine, Fault, Region, Step};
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
        Ok(if self.unpack(engine, header, at)? {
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

    /// Decodes and stores the loaded member, and says whether it was what its header claims.
    fn unpack(&self, engine: &mut dyn Engine, header: Header, at: Boundary) -> Result<bool, Fault> {
        let Some(plain) = inflate(engine, header)? else {
            if engine.node().is_some() && self.is_sound(header, at)? {
                return Err(Fault::Engine("inflate refused a sound member".into()));
            }
            return Ok(false);
        };
        if plain.length > 0 {
            engine.run(&[Step::Store {
                from: plain,
                file: self.to,
                position: at.plain,
            }])?;
        }
        Ok(true)
    }

    /// The CPU's opinion of a member, which it reads for itself.
    fn is_sound(&self, header: Header, at: Boundary) -> Result<bool, Fault> {
        let sizes = [header.member_bytes as usize, header.input_bytes as usize];
        let mut cpu = CpuEngine::with_buffers(&sizes);
        cpu.run(&[Step::Load {
            file: self.from,
            position: at.packed,
            to: Region::start_of(PACKED, sizes[PACKED]),
        }])?;
        Ok(inflate(&mut cpu, header)?.is_some())
    }
}

/// Decodes the loaded member, unless the engine finds that it is not what its header claims.
///
/// Inflate checks the member's CRC, but only a separate run shows what its output holds afterwards.
fn inflate(engine: &mut dyn Engine, header: Header) -> Result<Option<Region>, Fault> {
    let packed = Region::start_of(PACKED, header.member_bytes as usize);
    let plain = Region::start_of(PLAIN, header.input_bytes as usize);
    let trailer = packed.length - TRAILER_BYTES;
    let skip = trailer % 4;
    let chain = [
        Step::Execute {
            program: &INFLATE,
            operands: &[packed, plain],
            cparams: [Framing::Gzip.cparam1(), 0],
        },
        Step::Execute {
            program: &CRC32,
            operands: &[plain],
            cparams: [0, 0],
        },
        Step::Fetch {
            from: Region {
                buffer: PACKED,
                offset: trailer - skip,
                length: skip + size_of::<u32>(),
            },
        },
    ];
    let claimed = u64::from(header.member_bytes) << 32 | u64::from(header.input_bytes);
    let done = match engine.run(&chain) {
        Ok(done) if done[0].result == claimed => done,
        Ok(_) | Err(Fault::Program(_, Failure::InvalidInput | Failure::NoRoom)) => return Ok(None),
        Err(fault) => return Err(fault),
    };
    let recorded = done[2].data.last_chunk().copied().map(u32::from_le_bytes);
    if recorded.map(u64::from) != Some(done[1].result) {
        return Err(Fault::Program(&INFLATE, Failure::Difference));
    }
    Ok(Some(plain))
}
