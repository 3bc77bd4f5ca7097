// SPDX-License-Identifier: MIT OR Apache-2.0
//! The fletcher4 program.

use crate::{Call, Failure};

pub(crate) const SUMS_BYTES: usize = 32;

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let big_endian = match (call.cparam1, call.cparam2) {
        (order @ (0 | 1), 0) => order == 1,
        _ => return Err(Failure::InvalidField),
    };
    let [input, output] = call.into_exact()?;
    let (words, []) = input.as_chunks() else {
        return Err(Failure::InvalidField);
    };
    let output: &mut [u8; SUMS_BYTES] = output.first_chunk_mut().ok_or(Failure::NoRoom)?;
    let sums = if big_endian {
        sums(words, u32::from_be_bytes)
    } else {
        sums(words, u32::from_le_bytes)
    };
    output.copy_from_slice(sums.map(u64::to_le_bytes).as_flattened());
    Ok(0)
}

fn sums(words: &[[u8; 4]], read: impl Fn([u8; 4]) -> u32) -> [u64; 4] {
    let mut sums = [0_u64; 4];
    for &word in words {
        let mut carried = u64::from(read(word));
        for sum in &mut sums {
            *sum = sum.wrapping_add(carried);
            carried = *sum;
        }
    }
    sums
}
