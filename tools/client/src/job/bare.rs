// SPDX-License-Identifier: MIT OR Apache-2.0
//! Writing and reading gzip members with a profile's programs, which know only bare deflate streams.
//!
//! The stream stays in local memory, and the host reads and writes only the few bytes around it. A
//! program's range has to start at a multiple of the device's alignment, and a transfer at a dword.

use nvme_csd_programs::member::{
    self, HEADER_BYTES, Header, MIN_EMPTY_BLOCKS_BYTES, TRAILER_BYTES, Wrapping, empty_blocks,
};
use nvme_csd_programs::{CRC32, DEFLATE, Failure, Framing, INFLATE};

use crate::backend::{Backend, Fault, Region, Step};

const DWORD: usize = 4;
const ZLIB_HEADER_BYTES: usize = 2;
const ZLIB_TRAILER_BYTES: usize = 4;
/// Room for what the host writes after a stream.
const AFTER_BYTES: usize = TRAILER_BYTES + member::MAX_EMPTY_BYTES + DWORD;

/// How a chunk is to be compressed.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    /// What the profile's deflate writes.
    pub(super) framing: Framing,
    pub(super) level: u8,
    pub(super) verify: bool,
    /// 0 for a file's last member.
    pub(super) pad_unit: usize,
}

/// The size of the buffer that [`compress`] needs for its output. A core that knows only the fixed
/// codes takes 9 bits for a byte.
pub(super) fn room(input_bytes: usize, pad_unit: usize, alignment: usize) -> usize {
    let stream = input_bytes + input_bytes / 8 + 64;
    stream_start(pad_unit, alignment) + (stream + AFTER_BYTES).next_multiple_of(DWORD)
}

/// The header and the padding go in front of the stream, once its length is known.
fn stream_start(pad_unit: usize, alignment: usize) -> usize {
    (HEADER_BYTES + pad_unit).next_multiple_of(alignment.max(DWORD))
}

/// Makes the members for `plain` somewhere in `room`, and says where. It overwrites `plain`.
pub(super) fn compress(
    backend: &mut dyn Backend,
    plain: Region,
    room: Region,
    how: Settings,
) -> Result<Region, Fault> {
    let start = stream_start(how.pad_unit, alignment(backend));
    if room.length < self::room(plain.length, how.pad_unit, alignment(backend)) {
        let why = "it needs larger buffers than the job's first device";
        return Err(Fault::Unsuitable(why.into()));
    }
    let output = room.part(start..room.length - AFTER_BYTES);
    let cparams = [how.framing.cparam1_with_level(how.level), 0];
    let checksum = Step::Execute(&CRC32, &[plain], [0, 0]);
    let done = backend.run(&[checksum, Step::Execute(&DEFLATE, &[plain, output], cparams)])?;
    let (crc, written) = (done[0].result, done[1].result as usize);
    let (head, tail) = match how.framing {
        Framing::Zlib => (ZLIB_HEADER_BYTES, ZLIB_TRAILER_BYTES),
        _ => (0, 0),
    };
    if !(head + tail + 1..=output.length).contains(&written) {
        let why = format!("deflate gave a wrong length, {written}");
        return Err(Fault::Backend(why));
    }
    let stream = output.part(head..written - tail);

    // The stream is decoded over its input, so that a chunk needs no third buffer.
    let checker = backend.profile().and_then(|it| it.framing(&INFLATE));
    let decodes = match checker {
        _ if !how.verify => true,
        Some(Framing::Zlib) => decodes_to(backend, output.part(0..written), Framing::Zlib, plain)?,
        _ => inflate(backend, stream, plain)?,
    };
    // Even unverified, the CRC is computed twice: a wrong one would lose an intact stream.
    if !decodes || backend.run(&[checksum])?[0].result != crc {
        return Err(Fault::Program(&DEFLATE, Failure::Difference));
    }

    let wrapping = Wrapping::new(plain.length, crc as u32, stream.length, head, how.pad_unit);
    let whole = Region::start_of(room.buffer, 0);
    let (first, end) = (
        stream.offset - wrapping.stream_offset,
        stream.offset + stream.length,
    );
    let padding = whole.part(first + HEADER_BYTES..stream.offset - head);
    if padding.length > 0 {
        backend.run(&[Step::Fill(padding)])?;
    }
    write_at(backend, whole, first, &wrapping.header)?;
    write_at(backend, whole, stream.offset - head, &[0; DWORD][..head])?;
    write_at(backend, whole, end, &wrapping.after)?;
    Ok(whole.part(first..end + wrapping.after.len()))
}

/// Decodes a member that records its sizes, and says whether it is sound and exactly fills `plain`.
/// It overwrites the member's header.
pub(super) fn decompress(
    backend: &mut dyn Backend,
    member: Region,
    trailer: [u8; TRAILER_BYTES],
    plain: Region,
) -> Result<bool, Fault> {
    let header = backend.fetch(member.part(0..HEADER_BYTES.min(member.length)))?;
    let header = Header::parse(&header).filter(|it| it.member_bytes as usize == member.length);
    let Some(header) = header else {
        return Ok(false);
    };
    let stream = member.part(header.stream_offset()..member.length - TRAILER_BYTES);
    if !inflate(backend, stream, plain)? {
        return Ok(false);
    }
    let crc = backend.run(&[Step::Execute(&CRC32, &[plain], [0, 0])])?[0].result;
    Ok(u64::from_le_bytes(trailer) == (plain.length as u64) << 32 | crc)
}

/// Decodes a raw stream that may start anywhere. If that is no place for a range, the stream is
/// extended backwards to one, with empty blocks.
fn inflate(backend: &mut dyn Backend, stream: Region, plain: Region) -> Result<bool, Fault> {
    let (unit, whole) = (alignment(backend), Region::start_of(stream.buffer, 0));
    let start = match stream.offset % unit {
        0 => stream.offset,
        _ => (stream.offset - MIN_EMPTY_BLOCKS_BYTES) / unit * unit,
    };
    write_at(backend, whole, start, &empty_blocks(stream.offset - start))?;
    let extended = whole.part(start..stream.offset + stream.length);
    decodes_to(backend, extended, Framing::Raw, plain)
}

fn decodes_to(
    backend: &mut dyn Backend,
    stream: Region,
    framing: Framing,
    plain: Region,
) -> Result<bool, Fault> {
    let run = Step::Execute(&INFLATE, &[stream, plain], [framing.cparam1(), 0]);
    match backend.run(&[run]) {
        Ok(done) => Ok(done[0].result == (stream.length as u64) << 32 | plain.length as u64),
        Err(Fault::Program(_, Failure::InvalidInput | Failure::NoRoom)) => Ok(false),
        Err(fault) => Err(fault),
    }
}

/// Writes at any offset of a buffer, and keeps the other bytes of the first and the last dword.
fn write_at(
    backend: &mut dyn Backend,
    buffer: Region,
    at: usize,
    bytes: &[u8],
) -> Result<(), Fault> {
    if bytes.is_empty() {
        return Ok(());
    }
    let (start, end) = (at / DWORD * DWORD, at + bytes.len());
    let mut dword = |offset: usize| match offset % DWORD {
        0 => Ok(Vec::new()),
        skip => backend.fetch(buffer.part(offset - skip..offset - skip + DWORD)),
    };
    let (first, last) = (dword(at)?, dword(end)?);
    let all = [&first[..at - start], bytes, &last[end % DWORD..]].concat();
    backend.run(&[Step::Put(&all, buffer.part(start..start + all.len()))])?;
    Ok(())
}

fn alignment(backend: &dyn Backend) -> usize {
    let of_device = backend.info().map_or(0, |info| info.alignment as usize);
    of_device.max(DWORD)
}

#[cfg(test)]
mod tests;
