// SPDX-License-Identifier: MIT OR Apache-2.0
//! The table that ends a file in the Zstandard Seekable Format, version 0.1.0.

use nvme_csd_programs::{EMPTY_ZSTD_FRAME, Format, first_zstd_header_bytes, frame_offset};

use super::Error;
use crate::io::Source;

/// It is a skippable frame with this magic number.
const FRAME_MAGIC: u32 = 0x184d_2a5e;
const FOOTER_MAGIC: u32 = 0x8f92_eab1;
const HEADER_BYTES: u64 = 8;
/// The count of frames, the descriptor and the magic number.
const FOOTER_BYTES: u64 = 9;
/// In the descriptor: each entry also has a checksum.
const HAS_CHECKSUMS: u8 = 0x80;
const RESERVED: u8 = 0x7c;
/// The format's own library refuses more.
pub(super) const MAX_FRAMES: usize = 1 << 27;
const ENTRIES_IN_A_READ: u64 = 1 << 16;

/// The lengths of one frame. A skippable one holds nothing.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) packed: u32,
    pub(super) plain: u32,
}

/// The frames of a zstd member of ours with these lengths: those of its padding, and then its own.
/// `None` if its `head` does not agree.
pub(super) fn frames_of(head: &[u8], packed: usize, plain: usize) -> Option<Vec<Frame>> {
    let (packed, plain, mut frames) = (packed as u32, plain as u32, Vec::new());
    let Some(padding) = frame_offset(head).map(|bytes| bytes as u32) else {
        return Some(vec![Frame { packed, plain }]);
    };
    Format::Zstd
        .sizes(head)
        .filter(|it| it.member_bytes == packed)?;
    let empty = first_zstd_header_bytes(head).map_or(0, |_| EMPTY_ZSTD_FRAME.len() as u32);
    for (packed, plain) in [(empty, 0), (padding - empty, 0), (packed - padding, plain)] {
        frames.extend((packed > 0).then_some(Frame { packed, plain }));
    }
    Some(frames)
}

/// Its entries have no checksums, since each of our frames has its own.
pub(super) fn to_bytes(frames: &[Frame]) -> Vec<u8> {
    let count = frames.len() as u32;
    let entries = frames.iter().flat_map(|frame| [frame.packed, frame.plain]);
    let words = [FRAME_MAGIC, 8 * count + FOOTER_BYTES as u32].into_iter();
    let words = words.chain(entries).chain([count]);
    let bytes = words.flat_map(u32::to_le_bytes).chain([0]);
    bytes.chain(FOOTER_MAGIC.to_le_bytes()).collect()
}

/// If the source ends with a table, calls `visit` for each frame in it, and gives the table's offset.
pub(super) fn read(source: &Source, mut visit: impl FnMut(Frame)) -> Result<Option<u64>, Error> {
    let word = |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..].as_chunks().0[0]);
    let Some(footer_at) = source.size().checked_sub(FOOTER_BYTES) else {
        return Ok(None);
    };
    let mut footer = [0; FOOTER_BYTES as usize];
    source.file.read(footer_at, &mut footer)?;
    let entry_bytes = if footer[4] & HAS_CHECKSUMS == 0 {
        8
    } else {
        12
    };
    let table_bytes = u64::from(word(&footer, 0)) * entry_bytes;
    let is_footer = word(&footer, 5) == FOOTER_MAGIC && footer[4] & RESERVED == 0;
    let start = footer_at.checked_sub(HEADER_BYTES + table_bytes);
    let Some(start) = start.filter(|_| is_footer) else {
        return Ok(None);
    };
    let mut header = [0; HEADER_BYTES as usize];
    source.file.read(start, &mut header)?;
    if word(&header, 0) != FRAME_MAGIC || u64::from(word(&header, 4)) != table_bytes + FOOTER_BYTES
    {
        return Ok(None);
    }
    let step = ENTRIES_IN_A_READ * entry_bytes;
    for position in (start + HEADER_BYTES..footer_at).step_by(step as usize) {
        let mut entries = vec![0; step.min(footer_at - position) as usize];
        source.file.read(position, &mut entries)?;
        for entry in entries.chunks(entry_bytes as usize) {
            let (packed, plain) = (word(entry, 0), word(entry, 4));
            visit(Frame { packed, plain });
        }
    }
    Ok(Some(start))
}
