// SPDX-License-Identifier: MIT OR Apache-2.0
//! CRC-32C, SHA-256, Fletcher-4 and the test for zeros.

use nvme_csd_programs::BLOCK_SHA256;
use nvme_csd_programs::sha256::{FIRST, LAST, STATE_BYTES};
use nvme_csd_programs::{BLOCK_CRC32C, CRC32C, FLETCHER4, Failure, IS_ZERO, Program, SHA256};

use crate::support::{lengths, noise, output, python, run};

fn crc32c(before: u64, bytes: &[u8]) -> u64 {
    run(&CRC32C, &mut [&mut bytes.to_vec()], [before, 0], &[]).unwrap()
}

fn fletcher4(order: u64, bytes: &[u8]) -> Vec<u64> {
    let mut sums = [[0xa5; 8]; 4];
    let ranges = &mut [&mut bytes.to_vec(), sums.as_flattened_mut()];
    assert_eq!(run(&FLETCHER4, ranges, [order, 0], &[]), Ok(0));
    sums.map(u64::from_le_bytes).to_vec()
}

#[test]
fn crc32c_gives_the_standard_check_value_in_one_run_or_two() {
    assert_eq!(crc32c(0, b"123456789"), 0xe306_9283);
    assert_eq!(crc32c(crc32c(0, b"1234"), b"56789"), 0xe306_9283);
}

#[test]
fn block_crc32c_writes_the_crc_of_each_block_of_each_input_and_no_more() {
    let (mut a, mut b, mut table) = (noise(256), noise(356).split_off(100), [0xa5; 24]);
    let blocks = [&a[..100], &a[100..200], &a[200..201], &b[..100]];
    let expected = blocks.map(|block| (crc32c(0, block) as u32).to_le_bytes());
    let ranges = &mut [&mut a[..], &mut [7; 4], &mut b, &mut table];
    let with_room = |room| lengths(&[201, 0, 100, room]);
    assert_eq!(
        run(&BLOCK_CRC32C, ranges, [100, 0], &with_room(15)),
        Err(Failure::NoRoom)
    );
    let result = run(&BLOCK_CRC32C, ranges, [100, 0], &with_room(24));
    assert_eq!(result, Ok(crc32c(0, expected.as_flattened())));
    assert_eq!(table[..], [expected.as_flattened(), &[0xa5; 8]].concat());
}

#[test]
fn sha256_agrees_with_python_at_every_length_around_a_block() {
    let message = noise(200);
    let script = "import hashlib\nfor n in range(201): emit(hashlib.sha256(data[:n]).digest())";
    let digests = (0..=200).flat_map(|length| {
        let mut digest = [0xa5; 32];
        let ranges = &mut [&mut message.clone()[..], &mut digest];
        assert_eq!(
            run(&SHA256, ranges, [FIRST | LAST, 0], &lengths(&[length, 32])),
            Ok(0)
        );
        digest
    });
    assert_eq!(digests.collect::<Vec<_>>(), python(script, &message));
}

#[test]
fn sha256_is_the_same_wherever_the_chunks_are_cut() {
    let mut message = noise(150);
    let expected = python(
        "import hashlib\nemit(hashlib.sha256(data).digest())",
        &message,
    );
    for first in 0..=message.len() {
        for second in first..=message.len() {
            let mut state = [0xa5; STATE_BYTES];
            for (chunk, flags) in [(0..first, FIRST), (first..second, 0), (second..150, LAST)] {
                run(
                    &SHA256,
                    &mut [&mut message[chunk], &mut state],
                    [flags, 0],
                    &[],
                )
                .unwrap();
            }
            assert_eq!(state[..32], expected, "{first} {second}");
        }
    }
}

#[test]
fn block_sha256_writes_the_start_of_each_block_s_digest_and_no_more() {
    let mut input = noise(1100);
    let script = "import hashlib\nfor at in (0, 512, 1024): \
                  emit(hashlib.sha256(data[at:at + 512]).digest())";
    let digests = python(script, &input);
    for kept in [4, 16, 32] {
        let expected = Vec::from_iter(digests.chunks(32).flat_map(|it| it[..kept].to_vec()));
        let (mut table, cparams) = ([0xa5; 100], [512, kept as u64]);
        let result = run(&BLOCK_SHA256, &mut [&mut input, &mut table], cparams, &[]);
        assert_eq!(result, Ok(crc32c(0, &expected)));
        assert_eq!(table[..3 * kept], expected);
        assert!(table[3 * kept..].iter().all(|&byte| byte == 0xa5));
        let written = output(&BLOCK_SHA256, cparams, &[200, 100]);
        assert_eq!(written, Some((1, kept)));
    }
    let mut with = |cparams, room: usize| {
        let ranges = &mut [&mut input[..], &mut vec![0; room]];
        run(&BLOCK_SHA256, ranges, cparams, &[])
    };
    assert_eq!(with([512, 32], 95), Err(Failure::NoRoom));
    for wrong in [[511, 32], [1 << 32, 32], [512, 0], [512, 6], [512, 36]] {
        assert_eq!(with(wrong, 4096), Err(Failure::InvalidField), "{wrong:?}");
    }
}

#[test]
fn the_sha256_state_is_laid_out_as_the_manual_says() {
    let mut state = [0xa5; 104];
    run(
        &SHA256,
        &mut [&mut b"abc".to_owned(), &mut state],
        [FIRST, 0],
        &[],
    )
    .unwrap();
    assert_eq!(state[..4], [0x6a, 0x09, 0xe6, 0x67]);
    assert_eq!(
        state[32..],
        [&b"\x03\0\0\0\0\0\0\0abc"[..], &[0; 61]].concat()
    );
}

#[test]
fn fletcher4_reads_both_byte_orders_and_wraps() {
    assert_eq!(fletcher4(0, &[1, 0, 0, 0, 2, 0, 0, 0]), [3, 4, 5, 6]);
    assert_eq!(fletcher4(1, &[0, 0, 0, 1, 0, 0, 0, 2]), [3, 4, 5, 6]);
    assert_eq!(fletcher4(0, &[]), [0; 4]);
    // After n equal words, sum i is the word times the binomial coefficient (n + i, i + 1).
    let n = 1_u128 << 18;
    let sums = (0..4).scan(1, |binomial, i| {
        *binomial = *binomial * (n + i) / (i + 1);
        Some((*binomial * u128::from(u32::MAX)) as u64)
    });
    assert_eq!(fletcher4(0, &vec![0xff; 1 << 20]), sums.collect::<Vec<_>>());
}

#[test]
fn is_zero_sees_any_one_byte_within_the_exact_length() {
    let mut bytes = [0; 8200];
    for at in 0..bytes.len() {
        bytes[at] = 1 << (at % 8);
        let result = run(&IS_ZERO, &mut [&mut bytes], [0, 0], &lengths(&[8195]));
        assert_eq!(result, Ok((at >= 8195).into()));
        bytes[at] = 0;
    }
}

#[test]
fn find_zeros_gives_the_first_long_run_of_whole_blocks() {
    let mut bytes = [0; 200];
    (bytes[15], bytes[70]) = (1, 0x80);
    let mut find = |block: u64, least: u64, start: u64| {
        let (program, cparams) = (&nvme_csd_programs::FIND_ZEROS, [block, least << 32 | start]);
        run(program, &mut [&mut bytes], cparams, &lengths(&[195]))
    };
    assert_eq!(find(10, 0, 0), Ok(10));
    assert_eq!(find(10, 11, 0), Ok(20 << 32 | 70));
    assert_eq!(find(10, 51, 0), Ok(80 << 32 | 190));
    assert_eq!(find(10, 11, 71), Ok(71 << 32 | 191));
    assert_eq!(find(64, 0, 0), Ok(128 << 32 | 192));
    assert_eq!(find(10, 111, 0), Ok(0));
    assert_eq!(find(10, 0, 196), Ok(0));
    assert_eq!(find(0, 0, 0), Err(Failure::InvalidField));
    assert_eq!(find(1 << 32 | 10, 0, 0), Err(Failure::InvalidField));
}

#[test]
fn wrong_parameters_and_too_little_room_are_told_apart() {
    let failure = |program: &Program, cparams, sizes: &[usize]| {
        let mut memory: Vec<_> = sizes.iter().map(|&size| vec![0; size]).collect();
        let mut ranges: Vec<_> = memory.iter_mut().map(Vec::as_mut_slice).collect();
        run(program, &mut ranges, cparams, &[]).err()
    };
    let invalid = Some(Failure::InvalidField);
    for (program, cparam1, wrong, sizes) in [
        (&CRC32C, 0, 1 << 32, &[8][..]),
        (&IS_ZERO, 0, 1, &[8]),
        (&SHA256, FIRST | LAST, 7, &[8, 32]),
        (&SHA256, FIRST, 4, &[8, 104]),
        (&SHA256, LAST, 4, &[8, 104]),
        (&FLETCHER4, 1, 2, &[8, 32]),
        (&BLOCK_CRC32C, 4, 0, &[8, 8]),
    ] {
        assert_eq!(failure(program, [cparam1, 0], sizes), None);
        assert_eq!(failure(program, [wrong, 0], sizes), invalid);
        assert_eq!(failure(program, [cparam1, 1], sizes), invalid);
        assert_eq!(failure(program, [cparam1, 0], &sizes[1..]), invalid);
        if let &[input, room] = sizes {
            assert_eq!(
                failure(program, [cparam1, 0], &[input, room - 1]),
                Some(Failure::NoRoom)
            );
        }
    }
    assert_eq!(failure(&FLETCHER4, [0, 0], &[7, 32]), invalid);
}

#[test]
fn output_names_the_digest_the_state_the_sums_and_the_table() {
    assert_eq!(output(&SHA256, [FIRST, 0], &[9, 200]), Some((1, 104)));
    assert_eq!(output(&SHA256, [LAST, 0], &[9, 200]), Some((1, 32)));
    assert_eq!(output(&FLETCHER4, [0, 0], &[8, 200]), Some((1, 32)));
    assert_eq!(output(&BLOCK_CRC32C, [8, 0], &[9, 8, 200]), Some((2, 12)));
    assert_eq!(output(&CRC32C, [0, 0], &[9]), None);
    assert_eq!(output(&IS_ZERO, [0, 0], &[9]), None);
}
