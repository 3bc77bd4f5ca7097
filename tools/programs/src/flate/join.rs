// SPDX-License-Identifier: MIT OR Apache-2.0
//! The deflate-join program, which turns gzip members into a part of one long member.
//!
//! A stream can go on into the next once its last block is no longer marked as final. Only decoding
//! shows where that block starts, so the program does the work of deflate-check on the way, and
//! costs little more.

use std::ops::Range;

use super::blocks::BlockDecoder;
use super::check;
use crate::member::{self, EMPTY_BLOCK, Header, MIN_EMPTY_BLOCKS_BYTES, TRAILER_BYTES};
use crate::unpack::PIECE;
use crate::{Call, Failure, Members, Output};

/// In CPARAM1 of deflate-join: the last member ends the deflate stream.
pub const ENDS_STREAM: u64 = 1;
/// The length of the CRC-32 that deflate-join writes after its part.
pub const JOIN_CRC_BYTES: usize = 4;

/// BFINAL and BTYPE.
const BLOCK_HEADER_BITS: u64 = 3;
/// LEN and NLEN of a stored block that holds nothing.
const EMPTY_LENGTHS: &[u8] = EMPTY_BLOCK.split_at(1).1;

/// A block, by the bit of its stream and the byte of its stream's content at which it starts.
#[derive(Clone, Copy, Default)]
struct Block {
    bit: u64,
    plain: usize,
}

/// One member's deflate stream.
struct Stream<'a> {
    content: &'a [u8],
    /// Where it is in range 2, before the run.
    from: Range<usize>,
    last: Block,
    /// Its exact length.
    bits: u64,
}

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let (members, ends) = (Members::parse(call.cparam2)?, call.cparam1 == ENDS_STREAM);
    if call.cparam1 & !ENDS_STREAM != 0 {
        return Err(Failure::InvalidField);
    }
    let mut ranges = call.into_all_exact()?;
    let (original, packed, header): (&[u8], &mut [u8], &[u8]) = match &mut ranges[..] {
        [original, packed] => (original, packed, &[]),
        [original, packed, header] => (original, packed, header),
        _ => return Err(Failure::InvalidField),
    };
    let (streams, crc) = examine(members, original, packed).ok_or(Failure::Difference)?;

    // Where each stream goes, with the empty blocks after it.
    let (mut places, mut length) = (Vec::new(), header.len());
    let open = streams.len() - usize::from(ends);
    for (index, stream) in streams.iter().enumerate() {
        let start = length;
        length = match index < open {
            true => padded(start + stream.open_bytes(), members.pad_unit as usize),
            false => start + stream.from.len(),
        };
        places.push(start..length);
    }
    let output = packed.get_mut(..length + JOIN_CRC_BYTES);
    output.ok_or(Failure::NoRoom)?;

    // In this order, no stream overwrites one that has yet to move.
    let all = streams.iter().zip(&places);
    let back = all.clone().filter(|(it, to)| to.start <= it.from.start);
    let forth = all.clone().filter(|(it, to)| to.start > it.from.start);
    for (stream, to) in back.chain(forth.rev()) {
        packed.copy_within(stream.from.clone(), to.start);
    }
    packed[..header.len()].copy_from_slice(header);
    for (stream, to) in all.take(open) {
        let opened = stream.open(&mut packed[to.clone()]);
        opened.ok_or(Failure::Difference)?;
    }
    let joint = member::crc32(crc, &packed[..length]);
    packed[length..][..JOIN_CRC_BYTES].copy_from_slice(&joint.to_le_bytes());
    Ok(length as u64 | u64::from(crc) << 32)
}

pub(crate) fn output(call: &Call<'_, '_>, result: u64) -> Option<Output> {
    let written = (result as u32 as usize).saturating_add(JOIN_CRC_BYTES);
    Output::new(1, written.min(call.ranges.get(1)?.len()))
}

/// Checks the members as deflate-check does, and gives their streams and the CRC-32 of `original`.
fn examine<'a>(
    members: Members,
    original: &'a [u8],
    packed: &[u8],
) -> Option<(Vec<Stream<'a>>, u32)> {
    let (mut streams, mut trailers) = (Vec::new(), Vec::new());
    members.each(original, |content, at| {
        let member = &packed[at..];
        let start = at + Header::parse(member)?.stream_offset();
        let length = check::gzip(members.pad_unit as usize, content, member, |stream| {
            let (last, bits) = decode(stream, Block::default(), content, true)?;
            let from = start..start + bits.div_ceil(8) as usize;
            streams.push(Stream {
                content,
                from: from.clone(),
                last,
                bits,
            });
            Some(from.len())
        })?;
        trailers.push(*member[..length].last_chunk::<TRAILER_BYTES>()?);
        Some(length)
    })?;
    Some((streams, member::joint_crc(&trailers)))
}

/// Decodes from `block` on, and compares the result with the rest of `content`. Gives the last block
/// and the bit after it. Unless the stream `is_closed` by a final block, it must have none, and its
/// blocks must fill it exactly.
fn decode(
    stream: &[u8],
    mut block: Block,
    content: &[u8],
    is_closed: bool,
) -> Option<(Block, u64)> {
    let (before, mut rest) = content.split_at(block.plain);
    let mut decoder = BlockDecoder::at(stream, block.bit, before)?;
    PIECE.with_borrow_mut(|piece| {
        loop {
            let (written, end) = decoder.step(piece)?;
            rest = rest.strip_prefix(&piece[..written])?;
            let Some(end) = end else { continue };
            if end.is_final || end.bit == 8 * stream.len() as u64 {
                return (end.is_final == is_closed && rest.is_empty()).then_some((block, end.bit));
            }
            (block.bit, block.plain) = (end.bit, content.len() - rest.len());
        }
    })
}

/// The first multiple of `unit` that empty blocks can reach from `end`.
fn padded(end: usize, unit: usize) -> usize {
    match unit == 0 || end.is_multiple_of(unit) {
        true => end,
        false => (end + MIN_EMPTY_BLOCKS_BYTES).next_multiple_of(unit),
    }
}

impl Stream<'_> {
    /// Its length with the empty stored block that takes it to a byte boundary.
    fn open_bytes(&self) -> usize {
        (self.bits + BLOCK_HEADER_BITS).div_ceil(8) as usize + EMPTY_LENGTHS.len()
    }

    /// Makes the last block an ordinary one, and fills the rest of `place` with empty blocks. Then it
    /// decodes all that it has changed, since the stream was checked before the change.
    fn open(&self, place: &mut [u8]) -> Option<()> {
        let (stream, padding) = place.split_at_mut(self.open_bytes());
        let (blocks, lengths) = stream.split_at_mut(stream.len() - EMPTY_LENGTHS.len());
        blocks[(self.last.bit / 8) as usize] &= !(1 << (self.last.bit % 8));
        let (partial, zeros) = blocks[(self.bits / 8) as usize..].split_first_mut()?;
        *partial &= (1 << (self.bits % 8)) - 1;
        zeros.fill(0);
        lengths.copy_from_slice(EMPTY_LENGTHS);
        padding.copy_from_slice(&member::empty_blocks(padding.len()));
        decode(place, self.last, self.content, false).map(drop)
    }
}
