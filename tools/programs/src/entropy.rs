// SPDX-License-Identifier: MIT OR Apache-2.0
//! Detects input that is not worth compressing, from the frequencies of its bytes.
//!
//! The measure is collision entropy, which reflects how rarely two bytes are equal. It is never
//! above the Shannon entropy, and needs only integers, so every host and device gets the same
//! result.

/// In CPARAM1 of deflate, zstd and lz4: store input that looks random, without trying to compress it.
pub const SKIP_INCOMPRESSIBLE: u64 = 1 << 16;

/// Each block has its own histogram, so that a little text stands out among much random data.
const BLOCK_BYTES: usize = 64 << 10;
/// Shorter input gives an unreliable estimate, and is cheap to compress anyway.
const MIN_INPUT_BYTES: usize = 4096;

/// Whether at most 33 in 8,192 pairs of bytes are equal, which is an entropy of 7.956 bits a byte.
/// In uniformly random data, 32 in 8,192 are equal.
pub(crate) fn looks_random(input: &[u8]) -> bool {
    let mut blocks = input.chunks(BLOCK_BYTES);
    let all: u64 = blocks.clone().map(|block| pairs(block.len() as u64)).sum();
    // Most compressible input exceeds this within its first few blocks, which ends the scan early.
    let budget = all * 33 / 8192;
    let spend = |left: u64, block| left.checked_sub(equal_pairs(block));
    input.len() >= MIN_INPUT_BYTES && blocks.try_fold(budget, spend).is_some()
}

fn pairs(count: u64) -> u64 {
    count * count.saturating_sub(1) / 2
}

fn equal_pairs(block: &[u8]) -> u64 {
    // Use several tables, so that an increment does not depend on the previous one.
    let mut tables = [[0_u32; 256]; 4];
    let (groups, rest) = block.as_chunks::<4>();
    let mut count = |bytes: &[u8]| {
        for (table, &byte) in tables.iter_mut().zip(bytes) {
            let count = &mut table[usize::from(byte)];
            *count = count.wrapping_add(1);
        }
    };
    groups.iter().for_each(|group| count(group));
    count(rest);
    let total = |value: usize| tables.iter().map(|table| u64::from(table[value])).sum();
    (0..256).map(total).map(pairs).sum()
}
