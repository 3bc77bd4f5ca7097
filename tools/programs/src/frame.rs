// SPDX-License-Identifier: MIT OR Apache-2.0
//! The zstd and lz4 members of `Documentation/format.md`, and the programs that write and check them.

mod blocks;

use std::io::Write;

use lz4::block::CompressionMode;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use zstd_safe::{CCtx, CParameter};

use crate::decode::Decoder;
use crate::entropy::{SKIP_INCOMPRESSIBLE, looks_random};
use crate::member::HEADER_BYTES;
use crate::{Call, Failure, Format, Members, unpack};

/// One of the sixteen magic numbers of a skippable frame, which zstd and lz4 share.
const MAGIC: u32 = 0x184d_2a5c;
/// The size of a skippable frame's header, which holds its magic number and its length.
const SKIPPABLE_HEADER_BYTES: usize = 8;
/// A zstd frame that holds nothing: the magic, a content size of 0, and an empty last block.
pub const EMPTY_ZSTD_FRAME: [u8; 9] = [0x28, 0xb5, 0x2f, 0xfd, 0x20, 0, 1, 0, 0];

/// The length of the skippable frame at the start of `bytes`, if there is one.
pub fn skippable_bytes(bytes: &[u8]) -> Option<u64> {
    let [0x50..=0x5f, 0x2a, 0x4d, 0x18, length @ ..] = *bytes.first_chunk::<8>()? else {
        return None;
    };
    Some(SKIPPABLE_HEADER_BYTES as u64 + u64::from(u32::from_le_bytes(length)))
}

/// What replaces the header of a padded zstd member that starts a file, so that the file starts with
/// zstd's magic number. It has the same length and records the same sizes. `None` if `header` is not
/// one that the zstd program writes, or if its member holds 16 MiB or more.
pub fn first_zstd_header(header: &[u8]) -> Option<[u8; HEADER_BYTES]> {
    Header::parse(Format::Zstd, header)?.to_first_bytes()
}

/// If `bytes` start with a [`first_zstd_header`], the length of all that is before the member's frame.
pub fn first_zstd_header_bytes(bytes: &[u8]) -> Option<u64> {
    Header::parse_first(bytes).map(|header| header.frame_offset.into())
}

/// If `bytes` start with the padding of a zstd or lz4 member, where the member's frame starts.
pub fn frame_offset(bytes: &[u8]) -> Option<u64> {
    first_zstd_header_bytes(bytes).or(skippable_bytes(bytes))
}

/// The length of its content that the zstd or lz4 frame at the start of `bytes` records, if it does.
pub fn frame_content_bytes(bytes: &[u8]) -> Option<u64> {
    const HAS_CONTENT_SIZE: u8 = 1 << 3;
    match bytes {
        [0x04, 0x22, 0x4d, 0x18, flags, _, size @ ..] if flags & HAS_CONTENT_SIZE != 0 => {
            size.first_chunk().copied().map(u64::from_le_bytes)
        }
        _ if Format::of(bytes) == Some(Format::Zstd) => {
            zstd_safe::get_frame_content_size(bytes).ok()?
        }
        _ => None,
    }
}

pub(crate) const fn bound(input_bytes: usize, unit: usize) -> usize {
    HEADER_BYTES + unit + input_bytes + input_bytes / 256 + 128
}

/// The start of the skippable frame that pads a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    format: Format,
    /// Where the compressed frame starts.
    frame_offset: u32,
    pub(crate) member_bytes: u32,
    pub(crate) input_bytes: u32,
}

impl Header {
    fn new(format: Format, input_bytes: usize, frame_bytes: usize, unit: usize) -> Option<Self> {
        let member_bytes = (HEADER_BYTES + frame_bytes).next_multiple_of(unit);
        Some(Self {
            format,
            frame_offset: (member_bytes - frame_bytes).try_into().ok()?,
            member_bytes: member_bytes.try_into().ok()?,
            input_bytes: input_bytes.try_into().ok()?,
        })
    }

    pub(crate) fn parse(format: Format, bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        let header = Self {
            format,
            frame_offset: skippable_bytes(bytes)?.try_into().ok()?,
            member_bytes: word(4),
            input_bytes: word(5),
        };
        (header.holds_a_frame() && header.to_bytes() == *bytes).then_some(header)
    }

    /// The same for the form of [`first_zstd_header`].
    pub(crate) fn parse_first(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let [.., m0, m1, m2, m3, i0, i1, i2] = *bytes;
        let skippable = skippable_bytes(&bytes[EMPTY_ZSTD_FRAME.len()..])?;
        let header = Self {
            format: Format::Zstd,
            frame_offset: (EMPTY_ZSTD_FRAME.len() as u64 + skippable)
                .try_into()
                .ok()?,
            member_bytes: u32::from_le_bytes([m0, m1, m2, m3]),
            input_bytes: u32::from_le_bytes([i0, i1, i2, 0]),
        };
        (header.holds_a_frame() && header.to_first_bytes()? == *bytes).then_some(header)
    }

    fn holds_a_frame(self) -> bool {
        (HEADER_BYTES as u32..self.member_bytes).contains(&self.frame_offset)
    }

    fn to_first_bytes(self) -> Option<[u8; HEADER_BYTES]> {
        let [input_bytes @ .., 0] = self.input_bytes.to_le_bytes() else {
            return None;
        };
        let skipped = self.frame_offset - (EMPTY_ZSTD_FRAME.len() + SKIPPABLE_HEADER_BYTES) as u32;
        let words = [MAGIC, skipped, self.member_bytes].map(u32::to_le_bytes);
        let bytes = [&EMPTY_ZSTD_FRAME, words.as_flattened(), &input_bytes].concat();
        bytes.try_into().ok()
    }

    fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let words = [
            MAGIC.to_le_bytes(),
            (self.frame_offset - SKIPPABLE_HEADER_BYTES as u32).to_le_bytes(),
            *b"CSD.",
            if self.format == Format::Zstd {
                *b"zst\0"
            } else {
                *b"lz4\0"
            },
            self.member_bytes.to_le_bytes(),
            self.input_bytes.to_le_bytes(),
        ];
        let mut bytes = [0; HEADER_BYTES];
        bytes.copy_from_slice(words.as_flattened());
        bytes
    }
}

/// The zstd and lz4 programs.
pub(crate) fn compress(format: Format, call: Call<'_, '_>) -> Result<u64, Failure> {
    let members = Members::parse(call.cparam2)?;
    let may_skip = call.cparam1 & SKIP_INCOMPRESSIBLE != 0;
    let level = u8::try_from((call.cparam1 & !SKIP_INCOMPRESSIBLE) >> 8).ok();
    let level = level.filter(|level| call.cparam1 & 0xff == 0 && format.levels().contains(level));
    let level = level.ok_or(Failure::InvalidField)?;
    let [input, output] = call.into_exact()?;
    let unit = members.pad_unit as usize;
    let written = members.each(input, |input, at| {
        let level = Some(level).filter(|_| !(may_skip && looks_random(input)));
        member(format, level, unit, input, &mut output[at..])
    });
    written.map(|bytes| bytes as u64).ok_or(Failure::NoRoom)
}

/// The zstd-check and lz4-check programs.
pub(crate) fn check(format: Format, call: Call<'_, '_>) -> Result<u64, Failure> {
    let members = Members::parse(call.cparam2)?;
    if call.cparam1 != 0 {
        return Err(Failure::InvalidField);
    }
    let [original, packed] = call.into_exact()?;
    let length = members.each(original, |original, at| {
        checked_length(format, members.pad_unit as usize, original, &packed[at..])
    });
    length.map(|bytes| bytes as u64).ok_or(Failure::Difference)
}

/// If there is no level, the input is stored uncompressed.
fn member(
    format: Format,
    level: Option<u8>,
    unit: usize,
    input: &[u8],
    output: &mut [u8],
) -> Option<usize> {
    let frame_bytes = match (format, level) {
        (Format::Zstd, Some(level)) => zstd(level, input, output)?,
        (Format::Zstd, None) => blocks::stored_zstd(input, output)?,
        (_, Some(1)) => lz4(input, output)?,
        (_, Some(level)) => blocks::lz4(input, output, |block| lz4_hc(level, block))?,
        (_, None) => blocks::lz4(input, output, |_| None)?,
    };
    if unit == 0 {
        return Some(frame_bytes);
    }
    let header = Header::new(format, input.len(), frame_bytes, unit)?;
    let member = output.get_mut(..header.member_bytes as usize)?;
    let start = header.frame_offset as usize;
    member.copy_within(..frame_bytes, start);
    member[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
    member[HEADER_BYTES..start].fill(0);
    Some(member.len())
}

fn zstd(level: u8, input: &[u8], output: &mut [u8]) -> Option<usize> {
    let mut context = CCtx::try_create()?;
    let level = CParameter::CompressionLevel(level.into());
    for parameter in [level, CParameter::ChecksumFlag(true)] {
        context.set_parameter(parameter).ok()?;
    }
    context.compress2(output, input).ok()
}

fn lz4(input: &[u8], output: &mut [u8]) -> Option<usize> {
    let info = FrameInfo::new()
        .block_size(BlockSize::Max1MB)
        .block_mode(BlockMode::Independent)
        .content_size(Some(input.len() as u64))
        .content_checksum(true);
    let room = output.len();
    let mut encoder = FrameEncoder::with_frame_info(info, output);
    encoder.write_all(input).ok()?;
    Some(room - encoder.finish().ok()?.len())
}

/// One block, by liblz4's high-compression mode. lz4_flex has only the fast one.
fn lz4_hc(level: u8, block: &[u8]) -> Option<Vec<u8>> {
    let mode = CompressionMode::HIGHCOMPRESSION(level.into());
    lz4::block::compress(block, Some(mode), false).ok()
}

fn checked_length(format: Format, unit: usize, original: &[u8], packed: &[u8]) -> Option<usize> {
    let frame_bytes = |frame| {
        let (read, rest) = unpack::compare(&mut Decoder::new(format), frame, original)?;
        rest.is_empty().then_some(read)
    };
    if unit == 0 {
        return frame_bytes(packed);
    }
    let header = Header::parse(format, packed)?;
    let (front, frame) = packed.split_at_checked(header.frame_offset as usize)?;
    let framed = header == Header::new(format, original.len(), frame_bytes(frame)?, unit)?
        && front[HEADER_BYTES..].iter().all(|&byte| byte == 0);
    framed.then_some(header.member_bytes as usize)
}
