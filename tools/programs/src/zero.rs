// SPDX-License-Identifier: MIT OR Apache-2.0
//! The is-zero program.

use crate::{Call, Failure};

/// The compiler vectorises only a loop with no early exit, so each block of this size is scanned
/// whole.
const PIECE_BYTES: usize = 4096;

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    if call.cparam1 != 0 || call.cparam2 != 0 {
        return Err(Failure::InvalidField);
    }
    let [input] = call.into_exact()?;
    let is_zero = |piece: &[u8]| piece.iter().fold(0, |bits, byte| bits | byte) == 0;
    Ok(input.chunks(PIECE_BYTES).all(is_zero).into())
}
