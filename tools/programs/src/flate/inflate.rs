// SPDX-License-Identifier: MIT OR Apache-2.0
//! The inflate program.

use zlib_rs::{Inflate, InflateFlush, Status};

use super::{Framing, WINDOW_BITS};
use crate::{Call, Failure};

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let framing = Framing::parse(call.cparam1)?;
    if call.cparam2 != 0 {
        return Err(Failure::InvalidField);
    }
    let [input, output] = call.into_exact()?;
    let mut decoder = match framing {
        Framing::Raw => Inflate::new(false, WINDOW_BITS),
        Framing::Zlib => Inflate::new(true, WINDOW_BITS),
        Framing::Gzip => Inflate::new(true, 16 + WINDOW_BITS),
    };
    match decoder.decompress(input, output, InflateFlush::NoFlush) {
        Ok(Status::StreamEnd) => Ok(decoder.total_out() | decoder.total_in() << 32),
        Ok(_) => Err(why_stopped(decoder, input)),
        Err(_) => Err(Failure::InvalidInput),
    }
}

/// Distinguishes a full output from truncated input, by testing whether the decoder would write one
/// more byte.
fn why_stopped(mut decoder: Inflate, input: &[u8]) -> Failure {
    let written = decoder.total_out();
    let rest = &input[decoder.total_in() as usize..];
    let _ = decoder.decompress(rest, &mut [0], InflateFlush::NoFlush);
    if decoder.total_out() > written {
        Failure::NoRoom
    } else {
        Failure::InvalidInput
    }
}
