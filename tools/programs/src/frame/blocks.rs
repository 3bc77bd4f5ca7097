// SPDX-License-Identifier: MIT OR Apache-2.0
//! Writes zstd and lz4 frames block by block, where no library does: frames that hold their content
//! uncompressed, and lz4 frames of the higher levels.
//!
//! Like the others, they record the content's size and checksum.

use std::io::Write;

use twox_hash::{XxHash32, XxHash64};

const ZSTD_BLOCK_BYTES: usize = 128 << 10;
const LZ4_BLOCK_BYTES: usize = 1 << 20;

/// The input must not be empty.
pub(super) fn stored_zstd(input: &[u8], mut output: &mut [u8]) -> Option<usize> {
    let room = output.len();
    let mut put = |bytes: &[u8]| output.write_all(bytes).ok();
    // The magic, flags for a 4-byte size and a checksum, and a window of one block.
    put(&[0x28, 0xb5, 0x2f, 0xfd, 0x84, 7 << 3])?;
    put(&u32::try_from(input.len()).ok()?.to_le_bytes())?;
    let mut blocks = input.chunks(ZSTD_BLOCK_BYTES).peekable();
    while let Some(block) = blocks.next() {
        // Bits 2:1 are 0 for a raw block.
        let header = (block.len() as u32) << 3 | u32::from(blocks.peek().is_none());
        put(&header.to_le_bytes()[..3])?;
        put(block)?;
    }
    put(&XxHash64::oneshot(0, input).to_le_bytes()[..4])?;
    Some(room - output.len())
}

/// A block is stored unless `compress` makes it shorter.
pub(super) fn lz4(
    input: &[u8],
    mut output: &mut [u8],
    compress: impl Fn(&[u8]) -> Option<Vec<u8>>,
) -> Option<usize> {
    const UNCOMPRESSED: u32 = 1 << 31;
    let room = output.len();
    let mut put = |bytes: &[u8]| output.write_all(bytes).ok();
    // Version 1 with independent blocks, a size and a checksum; blocks of up to 1 MiB.
    let descriptor = [&[0x6c, 0x60], &(input.len() as u64).to_le_bytes()[..]].concat();
    put(&[0x04, 0x22, 0x4d, 0x18])?;
    put(&descriptor)?;
    put(&[(XxHash32::oneshot(0, &descriptor) >> 8) as u8])?;
    for block in input.chunks(LZ4_BLOCK_BYTES) {
        let packed = compress(block).filter(|packed| packed.len() < block.len());
        let (block, flag) = packed
            .as_deref()
            .map_or((block, UNCOMPRESSED), |it| (it, 0));
        put(&(block.len() as u32 | flag).to_le_bytes())?;
        put(block)?;
    }
    put(&[0; 4])?;
    put(&XxHash32::oneshot(0, input).to_le_bytes())?;
    Some(room - output.len())
}
