// SPDX-License-Identifier: MIT OR Apache-2.0
//! The deflate-check program. Each helper returns a length, or `None` if it finds a difference.

use zlib_rs::{Inflate, InflateFlush, Status};

use super::{Framing, WINDOW_BITS, zlib_trailer};
use crate::member::{self, HEADER_BYTES, Header};
use crate::unpack::PIECE;
use crate::{Call, Failure};

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let framing = Framing::parse(call.cparam1)?;
    let members = framing.members(call.cparam2)?;
    let [original, packed] = call.into_exact()?;
    let length = match framing {
        Framing::Raw => raw(original, packed),
        Framing::Zlib => zlib(original, packed),
        Framing::Gzip => members.each(original, |original, at| {
            let unit = members.pad_unit as usize;
            gzip(unit, original, &packed[at..], |stream| {
                raw(original, stream)
            })
        }),
    };
    length.map(|bytes| bytes as u64).ok_or(Failure::Difference)
}

fn raw(original: &[u8], packed: &[u8]) -> Option<usize> {
    let mut decoder = Inflate::new(false, WINDOW_BITS);
    PIECE.with_borrow_mut(|piece| {
        loop {
            let done = decoder.total_out() as usize;
            let rest = &packed[decoder.total_in() as usize..];
            let status = decoder.decompress(rest, piece, InflateFlush::NoFlush);
            let expected = original.get(done..decoder.total_out() as usize)?;
            if !piece.starts_with(expected) {
                return None;
            }
            match status.ok()? {
                Status::StreamEnd => break,
                Status::Ok if expected.len() == piece.len() => {}
                Status::Ok | Status::BufError => return None,
            }
        }
        (decoder.total_out() == original.len() as u64).then_some(decoder.total_in() as usize)
    })
}

fn zlib(original: &[u8], packed: &[u8]) -> Option<usize> {
    let (_, rest) = packed
        .split_first_chunk()
        .filter(|(header, _)| is_zlib_header(**header))?;
    let stream_bytes = raw(original, rest)?;
    let after = rest[stream_bytes..].strip_prefix(&zlib_trailer(original))?;
    Some(packed.len() - after.len())
}

/// Accepts any header that inflate accepts, so that the check works on inflate's output too.
fn is_zlib_header(header: [u8; 2]) -> bool {
    let [method, flags] = header;
    let (is_deflate, has_dictionary) = (method & 0x8f == 8, flags & 0x20 != 0);
    is_deflate && !has_dictionary && u16::from_be_bytes(header).is_multiple_of(31)
}

/// `check_stream` does what [`raw`] does.
pub(super) fn gzip(
    unit: usize,
    original: &[u8],
    packed: &[u8],
    check_stream: impl FnOnce(&[u8]) -> Option<usize>,
) -> Option<usize> {
    let header = Header::parse(packed)?;
    let member = packed.get(..header.member_bytes as usize)?;
    let (front, rest) = member.split_at_checked(header.stream_offset())?;
    let stream_bytes = check_stream(rest)?;
    let framed = header == Header::new(original.len(), stream_bytes, unit)?
        && front[HEADER_BYTES..].iter().all(|&byte| byte == 0)
        && rest[stream_bytes..] == member::trailer(original);
    framed.then_some(member.len())
}
