// SPDX-License-Identifier: MIT OR Apache-2.0
//! The LZ4 frame format and its legacy form, around lz4_flex's decoder of blocks.
//!
//! That crate's own frame reader is not used, because it accepts a file that is truncated between
//! two blocks as complete.

use std::hash::Hasher;
use std::mem;
use std::ops::Range;

use twox_hash::XxHash32;

use super::{
    Advance, BAD_CHECKSUM, BAD_HEADER, BAD_LENGTH, DICTIONARY, INVALID, NO_MEMORY, Refusal,
};

const MAGIC: u32 = 0x184d_2204;
pub(super) const LEGACY_MAGIC: u32 = 0x184c_2102;
const LEGACY_BLOCK_BYTES: usize = 8 << 20;
const MAX_LEGACY_PACKED_BYTES: usize = LEGACY_BLOCK_BYTES + LEGACY_BLOCK_BYTES / 255 + 16;
/// How far back a block can refer.
const WINDOW_BYTES: usize = 64 << 10;

// The bits of a descriptor's first byte.
const VERSION_MASK: u8 = 0xc2;
const VERSION: u8 = 0x40;
const INDEPENDENT: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY_ID: u8 = 0x01;
/// The bit in a block's length that marks the block as uncompressed.
const STORED: u32 = 1 << 31;

/// The part of a frame that comes next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Magic,
    Flags,
    Descriptor([u8; 2]),
    BlockLength,
    Block {
        bytes: usize,
        stored: bool,
    },
    Checksum,
}

#[derive(Default)]
pub(super) struct Frames {
    frame: Frame,
    /// The bytes received so far, if the next part is split across several inputs.
    gathered: Vec<u8>,
    block: Vec<u8>,
    /// The range of `block` that has been decoded but not yet returned.
    pending: Range<usize>,
}

#[derive(Default)]
struct Frame {
    next: Part,
    legacy: bool,
    flags: u8,
    max_block_bytes: usize,
    claimed_bytes: Option<u64>,
    decoded_bytes: u64,
    hash: XxHash32,
    window: Vec<u8>,
    /// The bytes read since the first short block of a legacy frame. `lz4 -l` fills every block but
    /// the last, and Linux's build appends a size that looks like the length of another.
    past_short_block: Option<u64>,
    /// Whether a block came after that one, so that its writer has other habits.
    has_short_blocks: bool,
}

impl Frames {
    /// One that has zeros before its first frame.
    pub(super) fn with_prefix() -> Self {
        let mut frames = Self::default();
        frames.frame.window = vec![0; WINDOW_BYTES];
        frames
    }

    pub(super) fn bytes_past_likely_end(&self) -> Option<u64> {
        self.frame.past_short_block
    }

    pub(super) fn step(&mut self, input: &[u8], output: &mut [u8]) -> Result<Advance, Refusal> {
        let mut advance = Advance::default();
        if let (Part::Block { bytes, stored }, []) = (self.frame.next, input)
            && stored
            && !self.gathered.is_empty()
        {
            // The data is cut off, and what there is of an uncompressed block needs no decoding.
            self.block = mem::take(&mut self.gathered);
            self.pending = 0..self.block.len().min(bytes);
        }
        if !self.pending.is_empty() {
            advance.written = self.pending.len().min(output.len());
            let piece = &self.block[self.pending.start..][..advance.written];
            output[..piece.len()].copy_from_slice(piece);
            self.pending.start += piece.len();
            return Ok(advance);
        }
        if self.frame.legacy && self.frame.next == Part::BlockLength && self.gathered.is_empty() {
            // A legacy frame ends at a value that is no valid block length, or at the end of the
            // input. A few zeros there are padding.
            let length = input
                .first_chunk()
                .map(|&bytes| u32::from_le_bytes(bytes) as usize);
            advance.ended = length.map_or(input.iter().all(|&byte| byte == 0), |length| {
                !(1..=MAX_LEGACY_PACKED_BYTES).contains(&length)
            });
        }
        if !advance.ended {
            let wanted = self.frame.part_bytes();
            advance.read = input.len().min(wanted - self.gathered.len());
            let was_past = self.frame.past_short_block;
            let mut gathered = mem::take(&mut self.gathered);
            if advance.read == wanted {
                advance.ended = self.take(&input[..wanted])?;
            } else {
                let missing = wanted - gathered.len();
                gathered.try_reserve_exact(missing).or(Err(NO_MEMORY))?;
                gathered.extend_from_slice(&input[..advance.read]);
                if gathered.len() == wanted {
                    advance.ended = self.take(&gathered)?;
                    gathered.clear();
                }
            }
            self.gathered = gathered;
            if let (Some(_), Some(past)) = (was_past, &mut self.frame.past_short_block) {
                *past += advance.read as u64;
            }
        }
        if advance.ended {
            let frame = mem::take(&mut self.frame);
            if frame
                .claimed_bytes
                .is_some_and(|bytes| bytes != frame.decoded_bytes)
            {
                return Err(BAD_LENGTH);
            }
        }
        Ok(advance)
    }

    /// Consumes the whole next part, and returns whether it was the frame's last.
    fn take(&mut self, part: &[u8]) -> Result<bool, Refusal> {
        let frame = &mut self.frame;
        frame.next = match frame.next {
            Part::Magic => match last_word(part) {
                MAGIC => Part::Flags,
                LEGACY_MAGIC => {
                    (frame.legacy, frame.flags) = (true, INDEPENDENT);
                    frame.max_block_bytes = LEGACY_BLOCK_BYTES;
                    Part::BlockLength
                }
                _ => return Err(BAD_HEADER),
            },
            Part::Flags => {
                frame.flags = part[0];
                Part::Descriptor([part[0], part[1]])
            }
            Part::Descriptor(start) => {
                frame.describe(start, part)?;
                Part::BlockLength
            }
            Part::BlockLength => match last_word(part) {
                0 if frame.has(CONTENT_CHECKSUM) => Part::Checksum,
                0 => return Ok(true),
                STORED if !frame.has(BLOCK_CHECKSUMS) => Part::BlockLength,
                length => frame.block_of(length)?,
            },
            Part::Block { bytes, stored } => {
                let packed = &part[..bytes];
                if frame.has(BLOCK_CHECKSUMS) && XxHash32::oneshot(0, packed) != last_word(part) {
                    return Err(BAD_CHECKSUM);
                }
                if self.block.len() < frame.max_block_bytes {
                    self.block = zeros(frame.max_block_bytes)?;
                }
                self.pending = 0..frame.decode(packed, stored, &mut self.block)?;
                if frame.legacy && !frame.has_short_blocks {
                    frame.has_short_blocks = frame.past_short_block.is_some();
                    let is_short = self.pending.len() < LEGACY_BLOCK_BYTES;
                    frame.past_short_block = (is_short && !frame.has_short_blocks).then_some(0);
                }
                Part::BlockLength
            }
            Part::Checksum if frame.hash.finish_32() == last_word(part) => return Ok(true),
            Part::Checksum => return Err(BAD_CHECKSUM),
        };
        Ok(false)
    }
}

impl Frame {
    fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The length of the next part; never 0.
    fn part_bytes(&self) -> usize {
        let field = |flag, bytes| if self.has(flag) { bytes } else { 0 };
        match self.next {
            Part::Flags => 2,
            Part::Descriptor(_) => field(CONTENT_SIZE, 8) + field(DICTIONARY_ID, 4) + 1,
            Part::Block { bytes, .. } => bytes + field(BLOCK_CHECKSUMS, 4),
            Part::Magic | Part::BlockLength | Part::Checksum => 4,
        }
    }

    fn describe(&mut self, start: [u8; 2], rest: &[u8]) -> Result<(), Refusal> {
        let (&checksum, fields) = rest.split_last().ok_or(BAD_HEADER)?;
        let hash = XxHash32::oneshot(0, &[&start, fields].concat());
        let [flags, size] = start;
        if flags & VERSION_MASK != VERSION || size & 0xcf != 0x40 || (hash >> 8) as u8 != checksum {
            return Err(BAD_HEADER);
        }
        if self.has(DICTIONARY_ID) {
            return Err(DICTIONARY);
        }
        self.max_block_bytes = 1 << (8 + 2 * (size >> 4));
        self.claimed_bytes = fields.first_chunk().map(|&size| u64::from_le_bytes(size));
        Ok(())
    }

    fn block_of(&self, length: u32) -> Result<Part, Refusal> {
        let (bytes, stored) = ((length & !STORED) as usize, length & STORED != 0);
        let most = if self.legacy && !stored {
            MAX_LEGACY_PACKED_BYTES
        } else {
            self.max_block_bytes
        };
        (bytes <= most)
            .then_some(Part::Block { bytes, stored })
            .ok_or(INVALID)
    }

    fn decode(&mut self, packed: &[u8], stored: bool, room: &mut [u8]) -> Result<usize, Refusal> {
        let room = &mut room[..self.max_block_bytes];
        let length = if stored {
            room[..packed.len()].copy_from_slice(packed);
            packed.len()
        } else {
            lz4_flex::block::decompress_into_with_dict(packed, room, &self.window)
                .or(Err(INVALID))?
        };
        let plain = &room[..length];
        self.decoded_bytes += length as u64;
        if self.has(CONTENT_CHECKSUM) {
            self.hash.write(plain);
        }
        if !self.has(INDEPENDENT) {
            self.window
                .extend(&plain[length.saturating_sub(WINDOW_BYTES)..]);
            self.window
                .drain(..self.window.len().saturating_sub(WINDOW_BYTES));
        }
        Ok(length)
    }
}

pub(super) fn content_bytes(head: &[u8]) -> Option<u64> {
    let (&[flags, _], fields) = head
        .strip_prefix(&MAGIC.to_le_bytes())?
        .split_first_chunk()?;
    let size = fields.first_chunk().filter(|_| flags & CONTENT_SIZE != 0);
    size.map(|&size| u64::from_le_bytes(size))
}

fn zeros(bytes: usize) -> Result<Vec<u8>, Refusal> {
    super::can_allocate(bytes)
        .then(|| vec![0; bytes])
        .ok_or(NO_MEMORY)
}

fn last_word(part: &[u8]) -> u32 {
    part.last_chunk()
        .map_or(0, |&word| u32::from_le_bytes(word))
}
