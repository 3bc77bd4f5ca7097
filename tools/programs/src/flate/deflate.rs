// SPDX-License-Identifier: MIT OR Apache-2.0
//! The deflate program.

use std::cell::RefCell;

use libdeflater::{CompressionLvl, Compressor};

use super::{Framing, ZLIB_HEADER, zlib_trailer};
use crate::entropy::{SKIP_INCOMPRESSIBLE, looks_random};
use crate::member::{self, HEADER_BYTES, Header};
use crate::{Call, Failure};

const MAX_LEVEL: usize = 9;
/// The level at which libdeflate writes only stored blocks.
const STORE: usize = 0;

thread_local! {
    /// One compressor for each level, created on first use: each has several hundred KiB of tables.
    static COMPRESSORS: RefCell<[Option<Compressor>; MAX_LEVEL + 1]> = RefCell::default();
}

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let framing = Framing::parse(call.cparam1 & 0xff)?;
    let members = framing.members(call.cparam2)?;
    let may_skip = call.cparam1 & SKIP_INCOMPRESSIBLE != 0;
    let level = (call.cparam1 & !SKIP_INCOMPRESSIBLE) >> 8;
    if !(1..=MAX_LEVEL as u64).contains(&level) {
        return Err(Failure::InvalidField);
    }
    let [input, output] = call.into_exact()?;
    let written = members.each(input, |input, at| {
        let skips = may_skip && looks_random(input);
        let level = if skips { STORE } else { level as usize };
        let output = &mut output[at..];
        match framing {
            Framing::Raw => raw(level, input, output),
            Framing::Zlib => zlib(level, input, output),
            Framing::Gzip => gzip(level, members.pad_unit as usize, input, output),
        }
    });
    written.map(|bytes| bytes as u64).ok_or(Failure::NoRoom)
}

fn raw(level: usize, input: &[u8], output: &mut [u8]) -> Option<usize> {
    let setting = CompressionLvl::new(level as i32).ok()?;
    COMPRESSORS.with_borrow_mut(|compressors| {
        let compressor = compressors[level].get_or_insert_with(|| Compressor::new(setting));
        compressor.deflate_compress(input, output).ok()
    })
}

fn zlib(level: usize, input: &[u8], output: &mut [u8]) -> Option<usize> {
    let (header, rest) = output.split_first_chunk_mut()?;
    *header = ZLIB_HEADER;
    let stream_bytes = raw(level, input, rest)?;
    let trailer = zlib_trailer(input);
    *rest[stream_bytes..].first_chunk_mut()? = trailer;
    Some(ZLIB_HEADER.len() + stream_bytes + trailer.len())
}

fn gzip(level: usize, unit: usize, input: &[u8], output: &mut [u8]) -> Option<usize> {
    let stream_bytes = raw(level, input, output.get_mut(HEADER_BYTES..)?)?;
    let prefix = member::stream_prefix(stream_bytes, unit);
    let header = Header::new(input.len(), prefix.len() + stream_bytes, unit)?;
    let member = output.get_mut(..header.member_bytes as usize)?;
    // The padding comes before the stream but depends on its length, so the stream has to move.
    let start = header.stream_offset() + prefix.len();
    member.copy_within(HEADER_BYTES..HEADER_BYTES + stream_bytes, start);
    member[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
    member[HEADER_BYTES..header.stream_offset()].fill(0);
    member[header.stream_offset()..start].copy_from_slice(prefix);
    member[start + stream_bytes..].copy_from_slice(&member::trailer(input));
    Some(member.len())
}
