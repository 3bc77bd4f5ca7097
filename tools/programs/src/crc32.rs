// SPDX-License-Identifier: MIT OR Apache-2.0
//! The crc32, crc32c and block-crc32c programs.

use crate::{Call, Failure, Output};

const CRC_BYTES: usize = 4;

pub(crate) fn gzip(call: Call<'_, '_>) -> Result<u64, Failure> {
    append(call, zlib_rs::crc32::crc32)
}

pub(crate) fn castagnoli(call: Call<'_, '_>) -> Result<u64, Failure> {
    append(call, crc32c::crc32c_append)
}

fn append(call: Call<'_, '_>, crc: fn(u32, &[u8]) -> u32) -> Result<u64, Failure> {
    let (Ok(before), 0) = (u32::try_from(call.cparam1), call.cparam2) else {
        return Err(Failure::InvalidField);
    };
    let [input] = call.into_exact()?;
    Ok(crc(before, input).into())
}

pub(crate) fn blocks(call: Call<'_, '_>) -> Result<u64, Failure> {
    let block_bytes = block_bytes(&call).ok_or(Failure::InvalidField)?;
    let written = table(&call).map_or(0, |table| table.bytes);
    let mut ranges = call.into_all_exact()?;
    let Some((room, inputs @ [_, ..])) = ranges.split_last_mut() else {
        return Err(Failure::InvalidField);
    };
    let table = room.get_mut(..written).ok_or(Failure::NoRoom)?;
    let blocks = inputs.iter().flat_map(|input| input.chunks(block_bytes));
    for (entry, block) in table.as_chunks_mut::<CRC_BYTES>().0.iter_mut().zip(blocks) {
        *entry = crc32c::crc32c(block).to_le_bytes();
    }
    Ok(crc32c::crc32c(table).into())
}

/// What block-crc32c writes.
pub(crate) fn table(call: &Call<'_, '_>) -> Option<Output> {
    let block_bytes = block_bytes(call)?;
    let last = call.ranges.len().checked_sub(1)?;
    let blocks = (0..last).map(|input| Some(call.exact_length(input)?.div_ceil(block_bytes)));
    Output::new(
        last,
        blocks.sum::<Option<usize>>()?.saturating_mul(CRC_BYTES),
    )
}

fn block_bytes(call: &Call<'_, '_>) -> Option<usize> {
    match (u32::try_from(call.cparam1), call.cparam2) {
        (Ok(bytes @ 1..), 0) => Some(bytes as usize),
        _ => None,
    }
}
