// SPDX-License-Identifier: MIT OR Apache-2.0
//! The block-sha256 program.

use sha2::{Digest, Sha256};

use crate::sha256::DIGEST_BYTES;
use crate::{Call, Failure, Output};

/// Each block costs at least 64 bytes of hashing, so this minimum bounds the time that a run takes.
const MIN_BLOCK_BYTES: u32 = 512;

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let (block_bytes, kept) = parameters(&call).ok_or(Failure::InvalidField)?;
    let written = table(&call).map_or(0, |table| table.bytes);
    let [input, room] = call.into_exact()?;
    let table = room.get_mut(..written).ok_or(Failure::NoRoom)?;
    for (entry, block) in table.chunks_mut(kept).zip(input.chunks(block_bytes)) {
        entry.copy_from_slice(&Sha256::digest(block)[..kept]);
    }
    Ok(crc32c::crc32c(table).into())
}

/// What it writes.
pub(crate) fn table(call: &Call<'_, '_>) -> Option<Output> {
    let (block_bytes, kept) = parameters(call)?;
    Output::new(1, call.exact_length(0)?.div_ceil(block_bytes) * kept)
}

/// The length of a block, and how much of each digest is kept.
fn parameters(call: &Call<'_, '_>) -> Option<(usize, usize)> {
    match (u32::try_from(call.cparam1), usize::try_from(call.cparam2)) {
        (Ok(block @ MIN_BLOCK_BYTES..), Ok(kept @ 4..=DIGEST_BYTES)) if kept % 4 == 0 => {
            Some((block as usize, kept))
        }
        _ => None,
    }
}
