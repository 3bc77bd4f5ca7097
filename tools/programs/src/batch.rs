// SPDX-License-Identifier: MIT OR Apache-2.0
//! The compress-batch program and its check: many records, each compressed by itself.

use crc32c::crc32c;

use crate::{Call, Failure, Framing, Program, SKIP_INCOMPRESSIBLE, program};

/// Bits 7:0 of CPARAM1 for zlib streams.
pub const ZLIB: u64 = 0;
/// The same for zstd frames.
pub const ZSTD: u64 = 1;
/// The same for gzip members.
pub const GZIP: u64 = 2;
/// The same for lz4 frames.
pub const LZ4: u64 = 3;
/// The most records in a batch.
pub const MAX_RECORDS: usize = 256;
/// The output starts with a header for each record: its stream's length, and the CRC-32C of the
/// record and of the stream.
pub const HEADER_BYTES: usize = 12;

/// A record, and the most that its stream may take.
type Record<'a> = (&'a mut [u8], usize);

/// The compressor, its check, and the bits of CPARAM1 that they share.
fn codec(format: u64) -> Result<(&'static Program, &'static Program, u64), Failure> {
    match format {
        ZLIB => Ok((
            &program::DEFLATE,
            &program::DEFLATE_CHECK,
            Framing::Zlib.cparam1(),
        )),
        GZIP => Ok((
            &program::DEFLATE,
            &program::DEFLATE_CHECK,
            Framing::Gzip.cparam1(),
        )),
        ZSTD => Ok((&program::ZSTD, &program::ZSTD_CHECK, 0)),
        LZ4 => Ok((&program::LZ4, &program::LZ4_CHECK, 0)),
        _ => Err(Failure::InvalidField),
    }
}

/// The length of each stream, from the headers. It is 0 for one that did not fit its room.
pub fn lengths(headers: &[u8]) -> impl Iterator<Item = usize> {
    let length = |&[a, b, c, d, ..]: &[u8; HEADER_BYTES]| u32::from_le_bytes([a, b, c, d]) as usize;
    headers.as_chunks().0.iter().map(length)
}

pub(crate) fn compress(call: Call<'_, '_>) -> Result<u64, Failure> {
    let settings = call.cparam1 & (0xff00 | SKIP_INCOMPRESSIBLE);
    let (program, _, framing) = codec(call.cparam1 & !settings)?;
    let (records, output) = parse(call)?;
    let mut end = HEADER_BYTES * records.len();
    for (index, (record, room)) in records.into_iter().enumerate() {
        let place = output.get_mut(end..end + room.next_multiple_of(4));
        let place = place.ok_or(Failure::NoRoom)?;
        let length = match run(program, framing | settings, record, &mut place[..room]) {
            Err(Failure::NoRoom) => 0,
            length => length?,
        };
        place[length..length.next_multiple_of(4)].fill(0);
        let header = header_of(record, &place[..length]);
        output[HEADER_BYTES * index..][..HEADER_BYTES].copy_from_slice(header.as_flattened());
        end += length.next_multiple_of(4);
    }
    Ok(end as u64)
}

pub(crate) fn check(call: Call<'_, '_>) -> Result<u64, Failure> {
    let (_, program, framing) = codec(call.cparam1)?;
    let (records, mut output) = parse(call)?;
    let mut end = HEADER_BYTES * records.len();
    let headers = output.split_off_mut(..end).ok_or(Failure::Difference)?;
    let headers = headers.chunks(HEADER_BYTES).zip(lengths(headers));
    for ((record, room), (header, length)) in records.into_iter().zip(headers) {
        let padded = (length <= room).then(|| output.split_off_mut(..length.next_multiple_of(4)));
        let (stream, padding) = padded
            .flatten()
            .ok_or(Failure::Difference)?
            .split_at_mut(length);
        let is_sound = padding.iter().all(|&byte| byte == 0)
            && header == header_of(record, stream).as_flattened()
            && (length == 0 || run(program, framing, record, stream) == Ok(length));
        if !is_sound {
            return Err(Failure::Difference);
        }
        end += length.next_multiple_of(4);
    }
    Ok(end as u64)
}

/// The records of range 1, and range 2.
fn parse<'a>(call: Call<'a, '_>) -> Result<(Vec<Record<'a>>, &'a mut [u8]), Failure> {
    const INVALID: Failure = Failure::InvalidField;
    let has_cparam2 = call.cparam2 != 0;
    let (ranges, list) = call.into_exact_and_rest()?;
    let [mut input, output] = ranges.try_into().or(Err(INVALID))?;
    let (list, stray) = list.as_chunks::<8>();
    if has_cparam2 || !stray.is_empty() || !(1..=MAX_RECORDS).contains(&list.len()) {
        return Err(INVALID);
    }
    let record = |&entry: &[u8; 8]| {
        let entry = u64::from_le_bytes(entry);
        let (length, room) = (entry as u32 as usize, (entry >> 32) as usize);
        let padded = input.split_off_mut(..length.checked_next_multiple_of(4)?)?;
        Some((&mut padded[..length], room))
    };
    let records = list.iter().map(record).collect::<Option<_>>();
    Ok((records.ok_or(INVALID)?, output))
}

fn run(
    program: &Program,
    cparam1: u64,
    record: &mut [u8],
    stream: &mut [u8],
) -> Result<usize, Failure> {
    let result = program.run(Call {
        ranges: &mut [record, stream],
        cparam1,
        cparam2: 0,
        data: &[],
    });
    result.map(|length| length as usize)
}

fn header_of(record: &[u8], stream: &[u8]) -> [[u8; 4]; 3] {
    [stream.len() as u32, crc32c(record), crc32c(stream)].map(u32::to_le_bytes)
}
