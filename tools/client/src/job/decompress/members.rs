// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding the members that record their sizes: one unit of work for each.
//!
//! A unit loads its member together with the next one's header, and fetches only the bytes where
//! they meet. So the next unit can start while this one decodes, and no block is read into host memory.

use std::ops::ControlFlow;

use nvme_csd_programs::member::{HEADER_BYTES, TRAILER_BYTES};
use nvme_csd_programs::{CRC32, Failure, Format, Framing, INFLATE, Sizes, Skips};

use super::unpack::{self, Lengths};
use super::{Boundary, MAX_PACKED_BYTES, MAX_PLAIN_BYTES, PACKED, PLAIN, Stretch};
use crate::job::Error;
use crate::job::engine::{CpuEngine, Engine, Fault, Region, Step};
use crate::job::lanes::{Flow, Lanes};
use crate::job::relay::Turn;

#[derive(Clone, Copy)]
struct Baton {
    at: Boundary,
    /// What the member there claims, if it is one for a unit.
    header: Option<Sizes>,
}

/// The last bytes of a member: for gzip, its CRC-32 and its length.
type Trailer = [u8; TRAILER_BYTES];

/// Decodes from `at`, where `first` is claimed, for as long as members are what they claim.
pub(super) fn decode(
    lanes: &mut Lanes<'_>,
    stretch: &Stretch<'_>,
    at: Boundary,
    first: Sizes,
) -> Result<Boundary, Error> {
    let left = stretch.end - at.packed;
    if !suits(first, left) {
        return Ok(at);
    }
    let packed = left.min((MAX_PACKED_BYTES + HEADER_BYTES) as u64) as usize;
    let (plain, max_lanes) = if u64::from(first.member_bytes) == left {
        (first.input_bytes as usize, 1)
    } else {
        // About as many members as there are, if the others are like the first.
        (
            MAX_PLAIN_BYTES,
            left.div_ceil(first.member_bytes.max(1).into()),
        )
    };
    let header = Some(first);
    let end = lanes.run(
        &[packed, plain],
        max_lanes,
        Baton { at, header },
        |engine, turn| stretch.unit(engine, turn),
    )?;
    Ok(end.at)
}

fn suits(header: Sizes, bytes_left: u64) -> bool {
    u64::from(header.member_bytes) <= bytes_left.min(MAX_PACKED_BYTES as u64)
        && header.input_bytes as usize <= MAX_PLAIN_BYTES
}

impl Stretch<'_> {
    fn unit(&self, engine: &mut dyn Engine, turn: &mut Turn<'_, Baton>) -> Flow<Baton> {
        let baton = turn.receive()?;
        let Baton { at, header } = baton;
        let Some(header) = header.filter(|_| turn.unit() < self.max_units) else {
            return Ok(ControlFlow::Break(baton));
        };
        let (trailer, next) = self.load(engine, at.packed, header.member_bytes as usize)?;
        turn.pass(Baton {
            header: next,
            at: Boundary {
                packed: at.packed + u64::from(header.member_bytes),
                plain: at.plain + u64::from(header.input_bytes),
                member_due: header.padded,
            },
        });
        Ok(if self.unpack(engine, header, trailer, at)? {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(baton)
        })
    }

    /// Loads `length` bytes from `position`. Gives the last of them, and the header after them if it
    /// suits a unit.
    fn load(
        &self,
        engine: &mut dyn Engine,
        position: u64,
        length: usize,
    ) -> Result<(Trailer, Option<Sizes>), Fault> {
        let left = self.end - position - length as u64;
        let end = length + left.min(HEADER_BYTES as u64) as usize;
        let start = length.saturating_sub(TRAILER_BYTES) & !3;
        let done = engine.run(&[
            Step::Load {
                file: &self.source.file,
                position,
                to: Region::start_of(PACKED, end),
            },
            Step::Fetch {
                from: Region {
                    buffer: PACKED,
                    offset: start,
                    length: end - start,
                },
            },
        ])?;
        let (member, after) = done[1].data.split_at(length - start);
        let header = self.format.sizes(after);
        let trailer = member.last_chunk().copied().unwrap_or_default();
        Ok((trailer, header.filter(|&header| suits(header, left))))
    }

    /// Decodes and stores the loaded member, and says whether it was what its header claims.
    fn unpack(
        &self,
        engine: &mut dyn Engine,
        header: Sizes,
        trailer: Trailer,
        at: Boundary,
    ) -> Result<bool, Fault> {
        let Some(plain) = self.expand(engine, header, trailer)? else {
            if engine.node().is_some() && self.is_sound(header, at)? {
                let name = match self.format {
                    Format::Gzip => INFLATE.name,
                    format => unpack::programs(format)[0].name,
                };
                return Err(Fault::Engine(format!("{name} refused a sound member")));
            }
            return Ok(false);
        };
        self.sink.store(engine, plain, at.plain)?;
        self.source
            .meter
            .reach(at.packed + u64::from(header.member_bytes));
        Ok(true)
    }

    /// Decodes the loaded member, unless the engine finds that it is not what its header claims.
    fn expand(
        &self,
        engine: &mut dyn Engine,
        header: Sizes,
        trailer: Trailer,
    ) -> Result<Option<Region>, Fault> {
        if self.format == Format::Gzip {
            return inflate(engine, header, trailer);
        }
        let claimed = Lengths {
            packed: header.member_bytes as usize,
            plain: header.input_bytes as usize,
        };
        let used = unpack::run(engine, self.format, Skips::default(), claimed)?;
        Ok((used == Some(claimed)).then_some(Region::start_of(PLAIN, claimed.plain)))
    }

    /// The CPU's opinion of a member, which it reads for itself.
    fn is_sound(&self, header: Sizes, at: Boundary) -> Result<bool, Fault> {
        let length = header.member_bytes as usize;
        let mut cpu =
            CpuEngine::with_buffers(&[length + HEADER_BYTES, header.input_bytes as usize]);
        let (trailer, _) = self.load(&mut cpu, at.packed, length)?;
        Ok(self.expand(&mut cpu, header, trailer)?.is_some())
    }
}

/// Inflate checks the member's CRC, but only a separate run shows what its output holds afterwards.
fn inflate(
    engine: &mut dyn Engine,
    header: Sizes,
    trailer: Trailer,
) -> Result<Option<Region>, Fault> {
    let packed = Region::start_of(PACKED, header.member_bytes as usize);
    let plain = Region::start_of(PLAIN, header.input_bytes as usize);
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
    ];
    let claimed = u64::from(header.member_bytes) << 32 | u64::from(header.input_bytes);
    let done = match engine.run(&chain) {
        Ok(done) if done[0].result == claimed => done,
        Ok(_) | Err(Fault::Program(_, Failure::InvalidInput | Failure::NoRoom)) => return Ok(None),
        Err(fault) => return Err(fault),
    };
    let recorded = trailer.first_chunk().copied().map(u32::from_le_bytes);
    if recorded.map(u64::from) != Some(done[1].result) {
        return Err(Fault::Program(&INFLATE, Failure::Difference));
    }
    Ok(Some(plain))
}
