// SPDX-License-Identifier: MIT OR Apache-2.0
//! The crc32 program.

use crate::{Call, Failure};

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let (Ok(before), 0) = (u32::try_from(call.cparam1), call.cparam2) else {
        return Err(Failure::InvalidField);
    };
    let [input] = call.into_exact()?;
    Ok(zlib_rs::crc32::crc32(before, input).into())
}
