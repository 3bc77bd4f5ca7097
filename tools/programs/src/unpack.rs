// SPDX-License-Identifier: MIT OR Apache-2.0
//! Gunzip, unzstd, unlz4 and their checks: programs that decode many members or frames in one run.

use std::cell::RefCell;

use crate::decode::{Decoder, is_open_ended};
use crate::frame::skippable_bytes;
use crate::{Call, Failure, Format, Output};

/// The check compares this much decoded data at a time, while it is still in the CPU cache.
const PIECE_BYTES: usize = 256 << 10;

thread_local! {
    pub(crate) static PIECE: RefCell<Vec<u8>> = RefCell::new(vec![0; PIECE_BYTES]);
}

/// The bytes to skip at the start of each range. They let a host keep its transfers aligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skips {
    /// In the range that holds compressed data.
    pub packed: u8,
    /// In the range that holds uncompressed data.
    pub plain: u8,
}

impl Skips {
    /// CPARAM1 and CPARAM2 for a decoding program or its check.
    pub const fn cparams(self) -> [u64; 2] {
        [self.packed as u64 | (self.plain as u64) << 8, 0]
    }

    pub(crate) fn parse(call: &Call<'_, '_>) -> Result<Self, Failure> {
        let (Ok(field), 0) = (u16::try_from(call.cparam1), call.cparam2) else {
            return Err(Failure::InvalidField);
        };
        let [packed, plain] = field.to_le_bytes();
        Ok(Self { packed, plain })
    }
}

pub(crate) fn run(format: Format, call: Call<'_, '_>) -> Result<u64, Failure> {
    let skips = Skips::parse(&call)?;
    let [packed, plain] = call.into_exact()?;
    let (packed, plain) = (after(packed, skips.packed)?, after(plain, skips.plain)?);
    let mut decoder = Decoder::new(format);
    let (mut read, mut written) = decode(&mut decoder, packed, plain)?;
    while let Ok((more_read, more)) = decode(&mut decoder, &packed[read..], &mut plain[written..]) {
        (read, written) = (read + more_read, written + more);
    }
    Ok(written as u64 | (read as u64) << 32)
}

pub(crate) fn check(format: Format, call: Call<'_, '_>) -> Result<u64, Failure> {
    let skips = Skips::parse(&call)?;
    let [plain, packed] = call.into_exact()?;
    let (plain, packed) = (after(plain, skips.plain)?, after(packed, skips.packed)?);
    let mut decoder = Decoder::new(format);
    let (mut read, mut rest) = (0, &*plain);
    while read < packed.len() {
        read += find_frame(format, &packed[read..]).ok_or(Failure::Difference)?;
        let (more, left) =
            compare(&mut decoder, &packed[read..], rest).ok_or(Failure::Difference)?;
        (read, rest) = (read + more, left);
    }
    let result = plain.len() as u64 | (read as u64) << 32;
    rest.is_empty().then_some(result).ok_or(Failure::Difference)
}

pub(crate) fn output(call: &Call<'_, '_>, result: u64) -> Option<Output> {
    let written = Some(result as u32 as usize).filter(|&bytes| bytes > 0)?;
    let end = usize::from(Skips::parse(call).ok()?.plain) + written;
    Output::new(1, end.min(call.ranges.get(1)?.len()))
}

pub(crate) fn after(range: &mut [u8], skip: u8) -> Result<&mut [u8], Failure> {
    range.get_mut(skip.into()..).ok_or(Failure::InvalidField)
}

/// The offset of the frame after any skippable ones, if it is one that a program can decode.
fn find_frame(format: Format, packed: &[u8]) -> Option<usize> {
    let mut rest = packed;
    while let Some(bytes) = skippable_bytes(rest).filter(|_| format != Format::Gzip) {
        rest = rest.get(bytes.try_into().ok()?..)?;
    }
    (Format::of(rest) == Some(format) && !is_open_ended(rest)).then(|| packed.len() - rest.len())
}

/// Decodes one frame, and returns the numbers of bytes read and written.
fn decode(
    decoder: &mut Decoder,
    packed: &[u8],
    plain: &mut [u8],
) -> Result<(usize, usize), Failure> {
    let mut read = find_frame(decoder.format(), packed).ok_or(Failure::InvalidInput)?;
    let mut written = 0;
    loop {
        // A full output differs from truncated input in that the decoder would write one more byte.
        let full = written == plain.len();
        let room = if full {
            &mut [0]
        } else {
            &mut plain[written..]
        };
        let advance = decoder.step(&packed[read..], room);
        let advance = advance.ok().filter(|advance| !advance.is_stuck());
        let advance = advance.ok_or(Failure::InvalidInput)?;
        if full && advance.written > 0 {
            return Err(Failure::NoRoom);
        }
        (read, written) = (read + advance.read, written + advance.written);
        if advance.ended {
            return Ok((read, written));
        }
    }
}

/// If `packed` starts with a frame that decodes to the start of `plain`: the frame's length, and
/// the rest of `plain`.
pub(crate) fn compare<'a>(
    decoder: &mut Decoder,
    packed: &[u8],
    mut plain: &'a [u8],
) -> Option<(usize, &'a [u8])> {
    find_frame(decoder.format(), packed).filter(|&offset| offset == 0)?;
    let mut read = 0;
    PIECE.with_borrow_mut(|piece| {
        loop {
            let advance = decoder.step(&packed[read..], piece).ok();
            let advance = advance.filter(|advance| !advance.is_stuck())?;
            plain = plain.strip_prefix(&piece[..advance.written])?;
            read += advance.read;
            if advance.ended {
                return Some((read, plain));
            }
        }
    })
}
