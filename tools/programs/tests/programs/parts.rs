// SPDX-License-Identifier: MIT OR Apache-2.0
//! Inflate-part and its check, on streams from Python's zlib.

use nvme_csd_programs::inflate_part::{FIRST, Head, STATE_BYTES};
use nvme_csd_programs::{CRC32, Failure, INFLATE_PART, INFLATE_PART_CHECK};

use crate::support::{noise, python, run, text};

/// One run, and its check: the output, the bytes read, and the state.
fn part(state: &[u8], input: &[u8], room: usize) -> Result<(Vec<u8>, usize, Vec<u8>), Failure> {
    let cparams = [if state.is_empty() { FIRST } else { 0 }, 0];
    let (input, before) = (&mut input.to_vec()[..], &mut state.to_vec()[..]);
    let (mut output, mut after) = (vec![0xa5; room], vec![0xa5; STATE_BYTES]);
    let ranges = &mut [&mut *input, &mut output, &mut *before, &mut after];
    let result = run(&INFLATE_PART, ranges, cparams, &[])?;
    output.truncate(result as u32 as usize);
    let ranges = &mut [&mut output, input, before, &mut after[..]];
    assert_eq!(run(&INFLATE_PART_CHECK, ranges, cparams, &[]), Ok(result));
    Ok((output, (result >> 32) as usize, after))
}

fn crc32(bytes: &[u8]) -> u32 {
    run(&CRC32, &mut [&mut bytes.to_vec()], [0, 0], &[]).unwrap() as u32
}

#[test]
fn every_kind_of_block_decodes_wherever_the_runs_end() {
    // The last has symbols so rare that their code words are 15 bits long.
    let skewed = noise(200_000);
    let skewed =
        (skewed.as_chunks().0.iter()).map(|&it| u16::from_le_bytes(it).leading_zeros() as u8);
    let far = noise(32_500).repeat(2);
    let plain = [text(70_001), far, vec![0; 70_000], skewed.collect()].concat();
    let script = "
for level, strategy in (0, 0), (1, 0), (9, 0), (6, zlib.Z_FIXED), (6, zlib.Z_HUFFMAN_ONLY), (6, zlib.Z_RLE):
    z = zlib.compressobj(level, 8, -15, 9, strategy)
    s = z.compress(data[:999]) + z.flush(zlib.Z_SYNC_FLUSH) + z.compress(data[999:]) + z.flush()
    emit(len(s).to_bytes(4, 'little') + s)";
    let streams = python(script, &plain);
    let mut rest = &streams[..];
    for _ in 0..6 {
        let (length, more) = rest.split_first_chunk().unwrap();
        let stream;
        (stream, rest) = more.split_at(u32::from_le_bytes(*length) as usize);
        let input = [stream, b"trailer"].concat();
        for (most_input, room) in [(1 << 20, 1 << 20), (1 << 20, 4099), (1021, 40_000)] {
            let (mut state, mut read, mut decoded) = (Vec::new(), 0, Vec::new());
            while !Head::parse(&state).is_some_and(Head::has_ended) {
                let end = input.len().min(read + most_input);
                let (output, more, next) = part(&state, &input[read..end], room).unwrap();
                assert!(next != state || more > 0);
                decoded.extend(output);
                (state, read) = (next, read + more);
            }
            let head = Head::parse(&state).unwrap();
            assert!(decoded == plain && read == stream.len());
            assert_eq!(
                (head.crc, head.total_bytes),
                (crc32(&plain), plain.len() as u64)
            );
        }
    }
}

/// The example of `Documentation/programs.md`: `a`, and a match of 9 bytes at a distance of 1.
const EXAMPLE: [u8; 4] = [0x4b, 0x84, 0x03, 0x00];

#[test]
fn the_state_is_laid_out_as_the_manual_says() {
    assert_eq!(
        python("emit(zlib.decompress(data, -15))", &EXAMPLE),
        [b'a'; 10]
    );
    let (output, read, state) = part(&[], &EXAMPLE, 4).unwrap();
    assert_eq!((&output[..], read), (&b"aaaa"[..], 2));
    let fields: [&[u8]; _] = [
        b"\x02\x01\x07\x00\x06\x00\x01\x00\x45\xe5\x98\xad\x04\0\0\0\0\0\0\0",
        &[8; 144],
        &[9; 112],
        &[7; 24],
        &[8; 8],
        &[5; 32],
        &[0; 32_764],
        b"aaaa",
    ];
    let checked = fields.concat();
    assert!(state == [&checked[..], &crc32(&checked).to_le_bytes()].concat());
    assert_eq!(state.len(), 33_112);
    let (output, read, state) = part(&state, &EXAMPLE[2..], 9).unwrap();
    assert_eq!((&output[..], read, state[0]), (&b"aaaaaa"[..], 2, 3));
}

#[test]
fn a_run_stops_before_what_is_invalid_and_the_next_fails() {
    // `a`, and then a match at a distance of 2.
    let stream = [0x4b, 0x84, 0x43, 0x00];
    let (output, read, state) = part(&[], &stream, 99).unwrap();
    assert_eq!(output, b"a");
    assert_eq!(
        part(&state, &stream[read..], 99),
        Err(Failure::InvalidInput)
    );
    // Input that ends within the match is not invalid.
    assert_eq!(part(&state, &stream[read..2], 99), Ok((vec![], 0, state)));
}

#[test]
fn a_damaged_state_is_refused_and_a_forged_one_is_harmless() {
    let (_, read, state) = part(&[], &EXAMPLE, 4).unwrap();
    let mut outcomes = [0; 2];
    for (byte, flip) in (0..340)
        .chain([33_107])
        .flat_map(|at| [(at, 1), (at, 0x82)])
    {
        let mut state = state.clone();
        state[byte] ^= flip;
        assert_eq!(
            part(&state, &EXAMPLE[read..], 9),
            Err(Failure::InvalidField)
        );
        let (checked, checksum) = state.split_at_mut(STATE_BYTES - 4);
        checksum.copy_from_slice(&crc32(checked).to_le_bytes());
        outcomes[usize::from(part(&state, &EXAMPLE[read..], 999).is_ok())] += 1;
    }
    assert!(outcomes[0] > 600 && outcomes[1] > 20, "{outcomes:?}");
}

#[test]
fn the_check_finds_any_flipped_bit_of_the_output() {
    let (output, _, state) = part(&[], &EXAMPLE, 10).unwrap();
    for byte in 0..output.len() {
        // The state is made to agree with the wrong output.
        let (mut output, mut state) = (output.clone(), state.clone());
        output[byte] ^= 1;
        state[8..12].copy_from_slice(&crc32(&output).to_le_bytes());
        let (checked, checksum) = state.split_at_mut(STATE_BYTES - 4);
        checked[STATE_BYTES - 14..].copy_from_slice(&output);
        checksum.copy_from_slice(&crc32(checked).to_le_bytes());
        let ranges = &mut [&mut output[..], &mut { EXAMPLE }, &mut [], &mut state];
        let outcome = run(&INFLATE_PART_CHECK, ranges, [FIRST, 0], &[]);
        assert_eq!(outcome, Err(Failure::Difference));
    }
}
