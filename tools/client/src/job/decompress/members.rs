// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding the members that record their sizes. A chunk is one member, or several if it is large.
//!
//! A worker loads its members together with the next one's header, and fetches only the bytes where
//! they meet. So the next chunk can start while this one is decoded, and no block is read into host
//! memory.

use std::ops::ControlFlow;

use nvme_csd_programs::member::{self, HEADER_BYTES, TRAILER_BYTES};
use nvme_csd_programs::{CRC32, Failure, Format, Framing, GUNZIP, INFLATE, Program, Sizes, Skips};

use super::output::Output;
use super::unpack::{self, Lengths};
use super::{Boundary, MAX_PACKED_BYTES, MAX_PLAIN_BYTES, PACKED, PLAIN, Round, most_packed};
use crate::backend::{Backend, CpuBackend, Fault, Region, Step};
use crate::job::{Error, bare, consumer};
use crate::pipeline::{Flow, HEAD, LARGE, Pipeline, TAIL, Ticket};

/// What is loaded after a member: an empty one, which is passed over, and the next header.
const LOOKAHEAD_BYTES: usize = member::MAX_EMPTY_BYTES + HEADER_BYTES;
const LARGEST: Lengths = Lengths {
    packed: MAX_PACKED_BYTES,
    plain: MAX_PLAIN_BYTES,
};

#[derive(Clone, Copy)]
struct Cursor {
    at: Boundary,
    /// What the member there claims, if that fits the buffers.
    header: Option<Sizes>,
    /// The largest member that does.
    largest: Lengths,
}

/// The last bytes of a member: for gzip, its CRC-32 and its length.
type Trailer = [u8; TRAILER_BYTES];

/// The members of one chunk, which are at the start of the packed buffer.
struct Loaded {
    /// What they claim together.
    lengths: Lengths,
    trailers: Vec<Trailer>,
    next: Cursor,
}

/// Decodes from `at`, where `first` is claimed, for as long as members are what they claim.
pub(super) fn decode(
    pipeline: &mut Pipeline<'_>,
    round: &Round<'_>,
    at: Boundary,
    first: Sizes,
) -> Result<Boundary, Error> {
    let left = round.end - at.packed;
    if !suits(first, LARGEST, left) {
        return Ok(at);
    }
    let is_alone = u64::from(first.member_bytes) == left;
    let buffers = |largest: Lengths| {
        let packed = left.min((largest.packed + LOOKAHEAD_BYTES) as u64) as usize;
        let plain = is_alone.then_some(first.input_bytes as usize);
        round.output.buffers(packed, plain.unwrap_or(largest.plain))
    };
    // A small device takes members like the first. A larger one ends the run, and starts the next.
    let like_first = Lengths {
        packed: most_packed(first.input_bytes as usize).max(first.member_bytes as usize),
        plain: first.input_bytes as usize,
    };
    let mut choices = [LARGEST, like_first].into_iter();
    let fitting = choices.find(|&largest| pipeline.fits(&buffers(largest)));
    let largest = fitting.unwrap_or(LARGEST);
    let large = Vec::from_iter(buffers(largest).iter().map(|bytes| bytes * LARGE as usize));
    let is_stream = round.source.is_pipe() || !round.output.is_rewritable();
    let header = Some(first);
    let mut cursor = Cursor {
        at,
        header,
        largest,
    };
    if !is_stream && pipeline.suits_large_chunks(round.members_left(cursor), &large) {
        cursor = round.run(pipeline, &large, cursor, LARGE)?;
    }
    // Large chunks stop before one that has a bad member. Single members show which that is.
    if cursor.header.is_some() {
        cursor = round.run(pipeline, &buffers(largest), cursor, 1)?;
    }
    Ok(cursor.at)
}

fn suits(header: Sizes, largest: Lengths, bytes_left: u64) -> bool {
    u64::from(header.member_bytes) <= bytes_left.min(largest.packed as u64)
        && header.input_bytes as usize <= largest.plain
}

impl Round<'_> {
    /// About as many as there are, if the others are like the one at `cursor`.
    fn members_left(&self, cursor: Cursor) -> u64 {
        let each = cursor
            .header
            .map_or(u32::MAX, |header| header.member_bytes.max(1));
        (self.end - cursor.at.packed).div_ceil(each.into())
    }

    /// Decodes chunks of at most `most` members.
    fn run(
        &self,
        pipeline: &mut Pipeline<'_>,
        buffers: &[usize],
        start: Cursor,
        most: u64,
    ) -> Result<Cursor, Error> {
        let chunks = self.members_left(start).min(self.max_chunks());
        pipeline.run(buffers, chunks, start, |backend, ticket| {
            self.process(backend, ticket, start.at.packed, most)
        })
    }

    /// Chunk 0 was at `origin` in the source.
    fn process(
        &self,
        backend: &mut dyn Backend,
        ticket: &mut Ticket<'_, Cursor>,
        origin: u64,
        most: u64,
    ) -> Flow<Cursor> {
        let cursor = ticket.receive()?;
        let stop = Ok(ControlFlow::Break(cursor));
        let is_wanted = self.output.wants(cursor.at.plain);
        if cursor.header.is_none() || ticket.index() >= self.max_chunks() || !is_wanted {
            return stop;
        }
        let is_large = ticket.index() >= HEAD && self.members_left(cursor) >= TAIL + most;
        let count = if is_large && !is_bare(backend) {
            most
        } else {
            1
        };
        ticket.weight = count as f64 / most as f64;
        let loaded = match self.load(backend, cursor, count) {
            // It may have read further than the members go.
            Err(Fault::File(_)) if count > 1 => return stop,
            loaded => loaded?,
        };
        let next = loaded.next.at;
        // A faulty device may have shown false headers to an earlier attempt. Later chunks would
        // then store at wrong positions, perhaps over this one.
        if ticket.pass(loaded.next)?.at != next {
            return stop;
        }
        let mean = (next.packed - origin).div_ceil(ticket.index() + 1);
        ticket.expect_chunks((self.end - origin).div_ceil(mean).min(self.max_chunks()));

        let position = cursor.at.plain;
        let skip = match self.output {
            Output::Sink(_) => 0,
            Output::Consumer(it) => it.skip(position),
        };
        let Some(plain) = self.expand(backend, &loaded, skip)? else {
            if backend.node().is_some() && self.is_sound(cursor, count)? {
                let name = self.decoder(&loaded).name;
                return Err(Fault::Backend(format!("{name} refused a sound member")));
            }
            return stop;
        };
        match self.output {
            Output::Sink(sink) => backend.store(plain, sink, position)?,
            Output::Consumer(it) => {
                consumer::give(it, backend, (plain, position), || ticket.wait_for_earlier())?;
            }
        }
        self.source.meter.reach(next.packed);
        Ok(ControlFlow::Continue(()))
    }

    /// Loads `count` members, or those before the first that does not fit the buffers.
    fn load(&self, backend: &mut dyn Backend, first: Cursor, count: u64) -> Result<Loaded, Fault> {
        let mut loaded = Loaded {
            lengths: Lengths::default(),
            trailers: Vec::new(),
            next: first,
        };
        let packed = |bytes| Region::start_of(PACKED, 0).part(bytes);
        let all = self.end - first.at.packed;
        let mut filled = 0;
        for more in (0..count).rev() {
            let (at, Some(header)) = (loaded.next.at, loaded.next.header) else {
                break;
            };
            let length = (at.packed - first.at.packed) as usize + header.member_bytes as usize;
            let end = all.min((length + LOOKAHEAD_BYTES) as u64) as usize;
            let start = length.saturating_sub(TRAILER_BYTES) & !3;
            let mut chain = Vec::new();
            if filled < end {
                // The members to come are probably about as large, and a load costs more than its bytes.
                let guess = (header.member_bytes as usize * 9 / 8).min(first.largest.packed);
                let offset = filled & !3;
                filled = all.min((end + more as usize * guess) as u64) as usize;
                let position = first.at.packed + offset as u64;
                chain.push(Step::Load(
                    &self.source.file,
                    position,
                    packed(offset..filled),
                ));
            }
            chain.push(Step::Fetch(packed(start..end)));
            let fetched = backend.run(&chain)?.swap_remove(chain.len() - 1).data;
            let (member, mut after) = fetched.split_at(length - start);

            let trailer = member.last_chunk().copied();
            loaded.trailers.push(trailer.unwrap_or_default());
            loaded.lengths.packed = length;
            loaded.lengths.plain += header.input_bytes as usize;
            let mut at = at.after(header.member_bytes, header.input_bytes, header.padded);
            // It starts off a block, so a load of its own would go through host memory.
            if let Some(empty) =
                member::leading_empty(after).filter(|_| self.format == Format::Gzip)
            {
                at = at.after(empty.member_bytes, 0, empty.is_padded());
                after = &after[empty.member_bytes as usize..];
            }
            let claim = self.format.sizes(after);
            let header = claim.filter(|&next| suits(next, first.largest, self.end - at.packed));
            loaded.next = Cursor {
                at,
                header,
                ..first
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

    /// Decodes the members to `skip` bytes into their buffer, unless the backend finds that they are
    /// not what their headers claim.
    fn expand(
        &self,
        backend: &mut dyn Backend,
        loaded: &Loaded,
        skip: usize,
    ) -> Result<Option<Region>, Fault> {
        if skip > 0 && is_bare(backend) {
            let why = "its inflate cannot decode a range that starts within a dword";
            return Err(Fault::Unsuitable(why.into()));
        }
        if skip == 0 && self.format == Format::Gzip {
            return inflate(backend, self.decoder(loaded), loaded);
        }
        let (claimed, plain) = (loaded.lengths, skip as u8);
        let used = unpack::run(backend, self.format, Skips { packed: 0, plain }, claimed)?;
        let bytes = Region::start_of(PLAIN, 0).part(skip..skip + claimed.plain);
        Ok((used == Some(claimed)).then_some(bytes))
    }

    /// Whether the CPU, which reads the members for itself, can decode them.
    fn is_sound(&self, first: Cursor, count: u64) -> Result<bool, Fault> {
        let sizes = [first.largest.packed + LOOKAHEAD_BYTES, first.largest.plain];
        let mut cpu =
            CpuBackend::beside(&self.source.file, &sizes.map(|size| size * count as usize))?;
        let loaded = self.load(&mut cpu, first, count)?;
        Ok(self.expand(&mut cpu, &loaded, 0)?.is_some())
    }
}

/// Whether its inflate is a vendor's, which takes one bare stream at a time.
fn is_bare(backend: &dyn Backend) -> bool {
    backend
        .profile()
        .is_some_and(|it| it.framing(&INFLATE).is_some())
}

/// `program` checks each member's CRC, but only a separate run shows what its output holds afterwards.
fn inflate(
    backend: &mut dyn Backend,
    program: &'static Program,
    loaded: &Loaded,
) -> Result<Option<Region>, Fault> {
    let packed = Region::start_of(PACKED, loaded.lengths.packed);
    let plain = Region::start_of(PLAIN, loaded.lengths.plain);
    if let (true, &[trailer]) = (is_bare(backend), &loaded.trailers[..]) {
        return Ok(bare::decompress(backend, packed, trailer, plain)?.then_some(plain));
    }
    let cparams = if program.id == GUNZIP.id {
        Skips::default().cparams()
    } else {
        [Framing::Gzip.cparam1(), 0]
    };
    let chain = [
        Step::Execute(program, &[packed, plain], cparams),
        Step::Execute(&CRC32, &[plain], [0, 0]),
    ];
    let claimed = (packed.length as u64) << 32 | plain.length as u64;
    let done = match backend.run(&chain) {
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
