// SPDX-License-Identifier: MIT OR Apache-2.0
//! A deflate stream, decoded in parts.

use std::io::Write;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use nvme_csd_programs::inflate_part::{FIRST, HEAD_BYTES, Head, STATE_BYTES};
use nvme_csd_programs::{CRC32, Failure, Framing, INFLATE, INFLATE_PART, INFLATE_PART_CHECK};

use crate::choices::Choices;
use crate::program::run;

/// Damage can make a stream of any length.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// No block's header is longer.
const MAX_ITEM_BYTES: usize = 600;

/// One run, which its check must accept: the output, the bytes read, and the state.
fn part(state: &[u8], input: &[u8], room: usize) -> Result<(Vec<u8>, usize, Vec<u8>), Failure> {
    let cparams = [if state.is_empty() { FIRST } else { 0 }, 0];
    let (output, after) = (vec![0; room], vec![0; STATE_BYTES]);
    let mut memory = [input.to_vec(), output, state.to_vec(), after];
    let result = run(&INFLATE_PART, &mut memory, cparams, &[])?;
    memory.swap(0, 1);
    memory[0].truncate(result as u32 as usize);
    let checked = run(&INFLATE_PART_CHECK, &mut memory, cparams, &[]);
    assert_eq!(checked, Ok(result));
    let [output, .., after] = memory;
    Ok((output, (result >> 32) as usize, after))
}

/// Inflate-part accepts just what zlib does, wherever its runs end. No state makes it panic.
pub fn parts(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let level = Compression::new(choices.within(0..10) as u32);
    let mut encoder = DeflateEncoder::new(Vec::new(), level);
    for _ in 0..choices.within(1..4) {
        encoder.write_all(&choices.data()).unwrap();
        encoder.flush().unwrap();
    }
    let mut packed = encoder.finish().unwrap();
    match choices.within(0..5) {
        0 => {}
        1 => packed.truncate(choices.within(0..packed.len())),
        2 => packed = choices.bytes(64).to_vec(),
        _ => {
            let from = choices.of(&[0, packed.len() / 2]);
            choices.damage(&mut packed[from..]);
        }
    }
    let mut memory = [packed.clone(), vec![0; MAX_OUTPUT_BYTES]];
    let theirs = match run(&INFLATE, &mut memory, [Framing::Raw.cparam1(), 0], &[]) {
        Err(Failure::NoRoom) => return false,
        result => result.map(|it| (&memory[1][..it as u32 as usize], (it >> 32) as usize)),
    };

    let (mut state, mut read, mut decoded) = (Vec::new(), 0, Vec::new());
    while !Head::parse(&state).is_some_and(Head::has_ended) {
        let end = (read + MAX_ITEM_BYTES + choices.within(0..999)).min(packed.len());
        let room = 1 + choices.within(0..999) + decoded.len() / 4;
        match part(&state, &packed[read..end], room) {
            Ok((output, more, next)) if more > 0 || next != state => {
                decoded.extend(output);
                (state, read) = (next, read + more);
            }
            _ => {
                assert!(theirs.is_err());
                return false;
            }
        }
        let mut forged = state[..STATE_BYTES - 4].to_vec();
        choices.damage(&mut forged[..HEAD_BYTES + 320]);
        let crc = run(&CRC32, &mut [forged.clone()], [0, 0], &[]).unwrap();
        forged.extend((crc as u32).to_le_bytes());
        let _ = part(&forged, &packed[read..end], room);
    }
    assert!(theirs == Ok((&decoded, read)));
    true
}
