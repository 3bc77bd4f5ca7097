// SPDX-License-Identifier: MIT OR Apache-2.0
//! The gzip member of `Documentation/format.md`.

/// The bytes from a member's start to its padding. A reader needs only these to find the next
/// member.
pub const HEADER_BYTES: usize = 24;

/// Bytes of CRC-32 and input size that end a member.
pub const TRAILER_BYTES: usize = 8;

/// The largest padding unit. It is also the largest block size of a Linux filesystem.
pub const MAX_PAD_UNIT: usize = 64 << 10;

/// Magic, deflate, FEXTRA alone, no time, no level hint, unknown system.
const FIXED: [u8; 10] = [0x1f, 0x8b, 8, 4, 0, 0, 0, 0, 0, 255];
const SUBFIELD_ID: [u8; 2] = *b"CS";
const SUBFIELD_HEADER_BYTES: u16 = 4;
const SIZES_BYTES: u16 = 8;
/// The extra field has a 16-bit length, so it holds at most 13 bytes less than [`MAX_PAD_UNIT`].
const MAX_PADDING: usize = (u16::MAX - SUBFIELD_HEADER_BYTES - SIZES_BYTES) as usize;
/// A stored deflate block that holds nothing and is not final.
pub(crate) const EMPTY_BLOCK: [u8; 5] = [0, 0, 0, 0xff, 0xff];
/// The same after an empty block with the fixed codes.
const TWO_EMPTY_BLOCKS: [u8; 6] = [2, 0, 0, 0, 0xff, 0xff];
/// From this length on, [`empty_blocks`] can make any.
pub const MIN_EMPTY_BLOCKS_BYTES: usize = 20;
const EMPTY_BLOCKS: &[u8] = [EMPTY_BLOCK; 3].as_flattened();
const _: () = assert!(MAX_PADDING + EMPTY_BLOCKS.len() >= MAX_PAD_UNIT);

/// A final deflate block that holds nothing.
const EMPTY_STREAM: [u8; 2] = [3, 0];
const MIN_EMPTY_BYTES: usize = HEADER_BYTES + EMPTY_STREAM.len() + TRAILER_BYTES;
/// The longest empty member that a [`Wrapping`] adds.
pub const MAX_EMPTY_BYTES: usize = MIN_EMPTY_BYTES + 20;

/// The sizes in a member's header. If read from a file, they are unverified until the member has
/// been decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The length of the whole member.
    pub member_bytes: u32,
    /// The length of what it decodes to.
    pub input_bytes: u32,
    padding: u16,
}

impl Header {
    /// Parses the header at the start of `bytes`. Returns `None` if it is truncated or not in this
    /// format.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let [.., x0, x1, _, _, _, _, m0, m1, m2, m3, i0, i1, i2, i3] = *bytes;
        let extra_bytes = u16::from_le_bytes([x0, x1]);
        let header = Self {
            member_bytes: u32::from_le_bytes([m0, m1, m2, m3]),
            input_bytes: u32::from_le_bytes([i0, i1, i2, i3]),
            padding: extra_bytes.checked_sub(SUBFIELD_HEADER_BYTES + SIZES_BYTES)?,
        };
        let holds_a_stream = header.member_bytes as usize > header.stream_offset() + TRAILER_BYTES;
        (holds_a_stream && header.to_bytes() == *bytes).then_some(header)
    }

    /// The header for a deflate stream, with 1 to `unit` bytes of padding that make the member a
    /// multiple of `unit`, or none if that is 0. `None` if a size does not fit its field.
    pub(crate) fn new(input_bytes: usize, stream_bytes: usize, unit: usize) -> Option<Self> {
        let bare = stream_bytes.checked_add(HEADER_BYTES + TRAILER_BYTES)?;
        let padding = Some(padding(stream_bytes, unit)).filter(|&bytes| bytes <= MAX_PADDING)?;
        Some(Self {
            member_bytes: bare.checked_add(padding)?.try_into().ok()?,
            input_bytes: input_bytes.try_into().ok()?,
            padding: padding as u16,
        })
    }

    /// Whether the member is padded. In a complete file, that means that another member follows.
    pub fn is_padded(self) -> bool {
        self.padding > 0
    }

    /// Where the deflate stream starts.
    pub fn stream_offset(self) -> usize {
        HEADER_BYTES + usize::from(self.padding)
    }

    pub(crate) fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let subfield_bytes = SIZES_BYTES + self.padding;
        let mut bytes = [0; HEADER_BYTES];
        bytes[..10].copy_from_slice(&FIXED);
        bytes[10..12].copy_from_slice(&(SUBFIELD_HEADER_BYTES + subfield_bytes).to_le_bytes());
        bytes[12..14].copy_from_slice(&SUBFIELD_ID);
        bytes[14..16].copy_from_slice(&subfield_bytes.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.member_bytes.to_le_bytes());
        bytes[20..].copy_from_slice(&self.input_bytes.to_le_bytes());
        bytes
    }
}

/// What makes a member of a deflate stream that cannot be moved, since it is in a device's memory.
///
/// A transfer from there starts at a dword, so the padding alone cannot make up for a stream of any
/// length. An empty member after this one does the rest.
#[derive(Debug)]
pub struct Wrapping {
    /// The member's first bytes. Zeros follow them, up to the stream.
    pub header: [u8; HEADER_BYTES],
    /// Where the stream starts in the member.
    pub stream_offset: usize,
    /// What follows the stream: the trailer, and the empty member if one is needed.
    pub after: Vec<u8>,
}

impl Wrapping {
    /// For a stream that starts `skew` bytes after a dword. The whole is a multiple of `unit`, which
    /// is a power of two from 64 to [`MAX_PAD_UNIT`], or 0 at the end of a file. Sizes are below 2 GiB.
    pub fn new(
        input_bytes: usize,
        crc: u32,
        stream_bytes: usize,
        skew: usize,
        unit: usize,
    ) -> Self {
        let lengths = [0].into_iter().chain(MIN_EMPTY_BYTES + 1..=MAX_EMPTY_BYTES);
        let mut choices = lengths.map(|empty| (padding(stream_bytes + empty, unit), empty));
        let (padding, empty_bytes) = match unit {
            // A padded member cannot be the last.
            0 => (skew, if skew > 0 { MIN_EMPTY_BYTES } else { 0 }),
            _ => choices
                .find(|&(padding, _)| padding % 4 == skew && padding <= MAX_PADDING)
                .expect("one in four has the skew, and the longest of those leaves little padding"),
        };
        let header = Header {
            member_bytes: (HEADER_BYTES + padding + stream_bytes + TRAILER_BYTES) as u32,
            input_bytes: input_bytes as u32,
            padding: padding as u16,
        };
        let mut after = [crc, header.input_bytes].map(u32::to_le_bytes).concat();
        after.extend(empty(empty_bytes).unwrap_or_default());
        Self {
            header: header.to_bytes(),
            stream_offset: header.stream_offset(),
            after,
        }
    }
}

/// The header of the empty member that `bytes` start with, if it is one that a [`Wrapping`] adds.
/// Such a member is sound, and needs no decoding.
pub fn leading_empty(bytes: &[u8]) -> Option<Header> {
    let header = Header::parse(bytes)?;
    let whole = empty(header.member_bytes as usize)?;
    bytes.starts_with(&whole).then_some(header)
}

fn empty(length: usize) -> Option<Vec<u8>> {
    let padding = length.checked_sub(MIN_EMPTY_BYTES);
    let padding = padding.filter(|_| length <= MAX_EMPTY_BYTES)?;
    let header = Header {
        member_bytes: length as u32,
        input_bytes: 0,
        padding: padding as u16,
    };
    let parts: [&[u8]; 4] = [
        &header.to_bytes(),
        &vec![0; padding],
        &EMPTY_STREAM,
        &trailer(&[]),
    ];
    Some(parts.concat())
}

fn padding(stream_bytes: usize, unit: usize) -> usize {
    match unit {
        0 => 0,
        _ => unit - (HEADER_BYTES + stream_bytes + TRAILER_BYTES) % unit,
    }
}

/// The empty blocks, if any, to put before a deflate stream so that the remaining padding fits in
/// the extra field.
pub(crate) fn stream_prefix(stream_bytes: usize, unit: usize) -> &'static [u8] {
    if padding(stream_bytes, unit) > MAX_PADDING {
        EMPTY_BLOCKS
    } else {
        &[]
    }
}

/// Deflate blocks that hold nothing, are not final, and take exactly `length` bytes. That must be 0,
/// or at least [`MIN_EMPTY_BLOCKS_BYTES`].
pub fn empty_blocks(length: usize) -> Vec<u8> {
    let sixes = TWO_EMPTY_BLOCKS.repeat(length % EMPTY_BLOCK.len());
    let fives = EMPTY_BLOCK.repeat((length - sixes.len()) / EMPTY_BLOCK.len());
    [sixes, fives].concat()
}

/// An upper bound on the size of the member for `input_bytes`, padded to a multiple of `unit`.
pub const fn bound(input_bytes: usize, unit: usize) -> usize {
    // Input that does not compress goes in stored blocks: 5 bytes more for each 5,000 or more.
    let stream_bytes = input_bytes + input_bytes / 512 + 32;
    HEADER_BYTES + unit + stream_bytes + TRAILER_BYTES
}

/// The CRC-32 of the decoded content of consecutive members, computed from their trailers.
pub fn joint_crc(trailers: &[[u8; TRAILER_BYTES]]) -> u32 {
    trailers.iter().fold(0, |before, &trailer| {
        let fields = u64::from_le_bytes(trailer);
        crc32_combine(before, fields as u32, (fields >> 32) as usize)
    })
}

/// The CRC-32 of `bytes` after data whose CRC-32 is `before`.
pub fn crc32(before: u32, bytes: &[u8]) -> u32 {
    zlib_rs::crc32::crc32(before, bytes)
}

/// The CRC-32 of two consecutive parts, from that of each.
pub fn crc32_combine(first: u32, second: u32, second_bytes: usize) -> u32 {
    zlib_rs::crc32::crc32_combine(first, second, second_bytes as u64)
}

pub(crate) fn trailer(input: &[u8]) -> [u8; TRAILER_BYTES] {
    (u64::from(libdeflater::crc32(input)) | (input.len() as u64) << 32).to_le_bytes()
}
