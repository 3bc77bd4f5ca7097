// SPDX-License-Identifier: MIT OR Apache-2.0
//! The flag that has the compressors store input that looks random.

use nvme_csd_programs::{
    DEFLATE, DEFLATE_CHECK, Failure, Format, LZ4, LZ4_CHECK, Program, ZSTD, ZSTD_CHECK,
};

use crate::support::{noise, pack, run, text};

const SKIP: u64 = 1 << 16;
const LEVEL_1: u64 = 1 << 8;

/// Each compressor, with its check and its framing.
const KINDS: [(Format, &Program, &Program, u64); 5] = [
    (Format::Gzip, &DEFLATE, &DEFLATE_CHECK, 0),
    (Format::Gzip, &DEFLATE, &DEFLATE_CHECK, 1),
    (Format::Gzip, &DEFLATE, &DEFLATE_CHECK, 2),
    (Format::Zstd, &ZSTD, &ZSTD_CHECK, 0),
    (Format::Lz4, &LZ4, &LZ4_CHECK, 0),
];

/// Looks random but compresses well, so the output's size shows whether compression was attempted.
fn repeated_noise(length: usize) -> Vec<u8> {
    // Each 256 bytes have each value once.
    let mut values: Vec<_> = noise(256).into_iter().zip(0..=u8::MAX).collect();
    values.sort_unstable();
    values
        .iter()
        .map(|pair| pair.1)
        .cycle()
        .take(length)
        .collect()
}

fn is_stored(input: &[u8]) -> bool {
    pack(&LZ4, [SKIP | LEVEL_1, 0], input, 2 * input.len() + 64)
        .unwrap()
        .len()
        > input.len()
}

#[test]
fn what_looks_random_is_stored_within_the_bound_and_passes_the_check() {
    for (format, program, check, framing) in KINDS {
        let unit = if program.id == DEFLATE.id && framing != 2 {
            0
        } else {
            512
        };
        for length in [4096, 65_535, 65_536, 131_072, 131_073, (1 << 20) + 1] {
            let (mut input, room) = (repeated_noise(length), format.bound(length, unit as usize));
            let pack = |flag, room| pack(program, [flag | LEVEL_1 | framing, unit], &input, room);
            let mut stored = pack(SKIP, room).unwrap();
            let tried = pack(0, room).unwrap();
            assert!(stored.len() > length && tried.len() < length / 2);
            assert_eq!(pack(SKIP, stored.len() - 1), Err(Failure::NoRoom));
            let written = stored.len() as u64;
            let checked = run(check, &mut [&mut input, &mut stored], [framing, unit], &[]);
            assert_eq!(checked, Ok(written), "{} {length}", program.name);
        }
    }
}

#[test]
fn the_flag_changes_nothing_for_other_input() {
    for (format, program, _, framing) in KINDS {
        for input in [Vec::new(), repeated_noise(4095), text(200_000)] {
            let room = format.bound(input.len(), 0);
            let pack = |flag| pack(program, [flag | LEVEL_1 | framing, 0], &input, room).unwrap();
            assert!(pack(SKIP) == pack(0), "{}", program.name);
        }
    }
}

#[test]
fn the_threshold_is_the_documented_one() {
    // A block has 65,536 × 65,535 / 2 pairs, of which 33 in 8,192 are 8,650,620. With each value 256
    // times, 8,355,840 are equal. Making k values that occurred into one more adds 256² k (k + 1) / 2.
    let merged = |k: u8| -> Vec<_> {
        let block = repeated_noise(65_536).into_iter();
        block.map(|byte| byte.max(k)).collect()
    };
    assert!(is_stored(&merged(2)));
    assert!(!is_stored(&merged(3)));
}

#[test]
fn one_part_of_text_in_a_hundred_is_enough_to_try() {
    let mut input = repeated_noise(4 << 20);
    assert!(is_stored(&input));
    input[4_000_000..4_042_000].copy_from_slice(&text(42_000));
    assert!(!is_stored(&input));
}
