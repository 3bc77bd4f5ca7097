// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding the members that record their sizes: one unit of work for each.
//!
//! A turn loads its members together with the next one's header, and fetches only the bytes where
//! they meet. So the next turn can start while this one decodes, and no block is read into host memory.

use std::ops::{ControlFlow, Range};

use nvme_csd_programs::member::{self, HEADER_BYTES, TRAILER_BYTES};
use nvme_csd_programs::{CRC32, Failure, Format, Framing, GUNZIP, INFLATE, Program, Sizes, Skips};

use super::unpack::{self, Lengths};
use super::{Boundary, MAX_PACKED_BYTES, MAX_PLAIN_BYTES, PACKED, PLAIN, Stretch};
use crate::job::Error;
use crate::job::engine::{CpuEngine, Engine, Fault, Region, Step};
use crate::job::lanes::{Flow, Lanes, Turns};
use crate::job::relay::Turn;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Baton {
    at: Boundary,
    /// What the member there claims, if it is one for a unit.
    header: Option<Sizes>,
}

/// The last bytes of a member: for gzip, its CRC-32 and its length.
type Trailer = [u8; TRAILER_BYTES];

/// The members of one turn, which are at the start of the packed buffer.
struct Loaded {
    /// What they claim together.
    lengths: Lengths,
    trailers: Vec<Trailer>,
    next: Baton,
}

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
    let end = lanes.run_in(
        Turns::MayWiden,
        &[packed, plain],
        max_lanes,
        Baton { at, header },
        |engine, turn| stretch.turn(engine, turn, at.packed),
    )?;
    Ok(end.at)
}

fn suits(header: Sizes, bytes_left: u64) -> bool {
    u64::from(header.member_bytes) <= bytes_left.min(MAX_PACKED_BYTES as u64)
        && header.input_bytes as usize <= MAX_PLAIN_BYTES
}

impl Stretch<'_> {
    /// Unit 0 was at `origin` in the source.
    fn turn(
        &self,
        engine: &mut dyn Engine,
        turn: &mut Turn<'_, Baton>,
        origin: u64,
    ) -> Flow<Baton> {
        let baton = turn.receive()?;
        let width = turn.width().min(self.max_units.saturating_sub(turn.unit()));
        if baton.header.is_none() || width == 0 {
            return Ok(end_at(baton, turn));
        }
        let loaded = match self.load(engine, baton, width) {
            // It may have read further than the members go.
            Err(Fault::File(_)) if width > 1 => return Err(Fault::TooWide),
            loaded => loaded?,
        };
        let next = loaded.next;
        turn.pass(next);
        let mean = (next.at.packed - origin).div_ceil(turn.unit() + width);
        turn.expect_units((self.end - origin).div_ceil(mean));

        let Some(plain) = self.expand(engine, &loaded)? else {
            if engine.node().is_some() && self.is_sound(baton, width)? {
                let name = self.decoder(&loaded).name;
                return Err(Fault::Engine(format!("{name} refused a sound member")));
            }
            return match width {
                1 => Ok(end_at(baton, turn)),
                _ => Err(Fault::TooWide),
            };
        };
        self.sink.store(engine, plain, baton.at.plain)?;
        self.source.meter.reach(next.at.packed);
        Ok(if turn.has_misled() {
            end_at(next, turn)
        } else {
            ControlFlow::Continue(())
        })
    }

    /// Loads `width` members, or those before the first that does not suit a unit.
    fn load(&self, engine: &mut dyn Engine, first: Baton, width: u64) -> Result<Loaded, Fault> {
        let mut loaded = Loaded {
            lengths: Lengths {
                packed: 0,
                plain: 0,
            },
            trailers: Vec::new(),
            next: first,
        };
        let all = self.end - first.at.packed;
        let mut filled = 0;
        for more in (0..width).rev() {
            let Baton {
                at,
                header: Some(header),
            } = loaded.next
            else {
                break;
            };
            let length = loaded.lengths.packed + header.member_bytes as usize;
            let end = all.min((length + HEADER_BYTES) as u64) as usize;
            let start = length.saturating_sub(TRAILER_BYTES) & !3;
            let mut chain = Vec::new();
            if filled < end {
                // The members to come are probably about as large, and a load costs more than its bytes.
                let guess = (header.member_bytes as usize * 9 / 8).min(MAX_PACKED_BYTES);
                let offset = filled & !3;
                filled = all.min((end + more as usize * guess) as u64) as usize;
                chain.push(Step::Load {
                    file: &self.source.file,
                    position: first.at.packed + offset as u64,
                    to: packed(offset..filled),
                });
            }
            chain.push(Step::Fetch {
                from: packed(start..end),
            });
            let seam = engine.run(&chain)?.swap_remove(chain.len() - 1).data;
            let (member, after) = seam.split_at(length - start);

            loaded
                .trailers
                .push(member.last_chunk().copied().unwrap_or_default());
            loaded.lengths.packed = length;
            loaded.lengths.plain += header.input_bytes as usize;
            let claim = self.format.sizes(after);
            loaded.next = Baton {
                header: claim.filter(|&next| suits(next, all - length as u64)),
                at: Boundary {
                    packed: at.packed + u64::from(header.member_bytes),
                    plain: at.plain + u64::from(header.input_bytes),
                    member_due: header.padded,
                },
            };
        }
        Ok(loaded)
    }

    fn decoder(&self, loaded: &Loaded) -> &'static Program {
        match (self.format, loaded.trailers.len()) {
            (Format::Gzip, 1) => &INFLATE,
            (format, _) => unpack::programs(format)[0],
        }
    }

    /// Decodes the members, unless the engine finds that they are not what their headers claim.
    fn expand(&self, engine: &mut dyn Engine, loaded: &Loaded) -> Result<Option<Region>, Fault> {
        if self.format == Format::Gzip {
            return inflate(engine, self.decoder(loaded), loaded);
        }
        let claimed = loaded.lengths;
        let used = unpack::run(engine, self.format, Skips::default(), claimed)?;
        Ok((used == Some(claimed)).then_some(Region::start_of(PLAIN, claimed.plain)))
    }

    /// The CPU's opinion of some members, which it reads for itself.
    fn is_sound(&self, first: Baton, width: u64) -> Result<bool, Fault> {
        let sizes = [MAX_PACKED_BYTES + HEADER_BYTES, MAX_PLAIN_BYTES];
        let mut cpu = CpuEngine::with_buffers(&sizes.map(|size| size * width as usize));
        let loaded = self.load(&mut cpu, first, width)?;
        Ok(self.expand(&mut cpu, &loaded)?.is_some())
    }
}

/// Ends the run at `baton`, or where the turn began if later turns may have stored before `baton`.
fn end_at(baton: Baton, turn: &Turn<'_, Baton>) -> ControlFlow<Baton> {
    ControlFlow::Break(match turn.promise() {
        Some((first, promised)) if promised.at.plain < baton.at.plain => first,
        _ => baton,
    })
}

fn packed(bytes: Range<usize>) -> Region {
    Region {
        buffer: PACKED,
        offset: bytes.start,
        length: bytes.len(),
    }
}

/// `program` checks each member's CRC, but only a separate run shows what its output holds afterwards.
fn inflate(
    engine: &mut dyn Engine,
    program: &'static Program,
    loaded: &Loaded,
) -> Result<Option<Region>, Fault> {
    let packed = Region::start_of(PACKED, loaded.lengths.packed);
    let plain = Region::start_of(PLAIN, loaded.lengths.plain);
    let cparams = if program.id == GUNZIP.id {
        Skips::default().cparams()
    } else {
        [Framing::Gzip.cparam1(), 0]
    };
    let chain = [
        Step::Execute {
            program,
            operands: &[packed, plain],
            cparams,
        },
        Step::Execute {
            program: &CRC32,
            operands: &[plain],
            cparams: [0, 0],
        },
    ];
    let claimed = (packed.length as u64) << 32 | plain.length as u64;
    let done = match engine.run(&chain) {
        Ok(done) if done[0].result == claimed => done,
        Ok(_) | Err(Fault::Program(_, Failure::InvalidInput | Failure::NoRoom)) => return Ok(None),
        Err(fault) => return Err(fault),
    };
    if done[1].result != u64::from(member::joint_crc(&loaded.trailers)) {
        return match loaded.trailers.len() {
            1 => Err(Fault::Program(program, Failure::Difference)),
            // One header may have claimed two members, and hidden a trailer.
            _ => Ok(None),
        };
    }
    Ok(Some(plain))
}

#[cfg(test)]
mod tests;
