// SPDX-License-Identifier: MIT OR Apache-2.0
//! Writes frames block by block: lz4 frames, and zstd frames that hold their content uncompressed.
//!
//! They record the content's size and checksum.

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

/// `compress` gives the length that it wrote. A block is stored unless that makes it shorter.
pub(super) fn lz4(
    input: &[u8],
    mut output: &mut [u8],
    compress: impl Fn(&[u8], &mut [u8]) -> Option<usize>,
) -> Option<usize> {
    const UNCOMPRESSED: u32 = 1 << 31;
    let room = output.len();
    // Version 1 with independent blocks, a size and a checksum; blocks of up to 1 MiB.
    let descriptor = [&[0x6c, 0x60], &(input.len() as u64).to_le_bytes()[..]].concat();
    let checksum = [(XxHash32::oneshot(0, &descriptor) >> 8) as u8];
    let header = [&[0x04, 0x22, 0x4d, 0x18], &descriptor[..], &checksum].concat();
    output.write_all(&header).ok()?;
    for block in input.chunks(LZ4_BLOCK_BYTES) {
        let length = output.split_off_mut(..4)?;
        let shorter = output.len().min(block.len() - 1);
        let field = match compress(block, &mut output[..shorter]) {
            Some(bytes) => output.split_off_mut(..bytes).map(|_| bytes as u32)?,
            None => output
                .write_all(block)
                .ok()
                .map(|()| block.len() as u32 | UNCOMPRESSED)?,
        };
        length.copy_from_slice(&field.to_le_bytes());
    }
    let end = [0, XxHash32::oneshot(0, input)].map(u32::to_le_bytes);
    output.write_all(end.as_flattened()).ok()?;
    Some(room - output.len())
}
