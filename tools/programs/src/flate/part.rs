// SPDX-License-Identifier: MIT OR Apache-2.0
//! Inflate-part and its check: decoding a deflate stream of any length in many runs.
//!
//! A run stops between any two bytes of output, and leaves a [`State`] that the next resumes from.
//! No library gives that state out, so the decoder is this module's own.

mod blocks;
mod code;
mod state;

use blocks::{Comparing, Progress, Writing};
use state::State;
pub use state::{HEAD_BYTES, Head, STATE_BYTES, is_valid};

use crate::unpack::after;
use crate::{Call, Failure, Output, Skips};

/// The bit of CPARAM1 which says that the stream starts here, so that there is no state to read.
pub const FIRST: u64 = 1 << 16;

/// The ranges of a run, after their skips.
struct Operands<'a> {
    /// Ranges 1 and 2.
    data: [&'a mut [u8]; 2],
    skips: Skips,
    before: Box<State>,
    after: &'a mut [u8; STATE_BYTES],
}

impl<'a> Operands<'a> {
    fn of(mut call: Call<'a, '_>) -> Result<Self, Failure> {
        let is_first = call.cparam1 & FIRST != 0;
        call.cparam1 &= !FIRST;
        let skips = Skips::parse(&call)?;
        let [first, second, before, after] = call.into_exact()?;
        let before = match is_first {
            true => Some(Box::default()),
            false => before.first_chunk().and_then(State::parse),
        };
        Ok(Self {
            data: [first, second],
            skips,
            before: before.ok_or(Failure::InvalidField)?,
            after: after.first_chunk_mut().ok_or(Failure::NoRoom)?,
        })
    }
}

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let mut operands = Operands::of(call)?;
    let (state, [packed, plain]) = (&mut operands.before, operands.data);
    let packed = after(packed, operands.skips.packed)?;
    let plain = after(plain, operands.skips.plain)?;
    let progress = blocks::decode(state, packed, &mut Writing(plain));
    let progress = progress.ok_or(Failure::InvalidInput)?;
    state.append(&plain[..progress.written]);
    operands.after.copy_from_slice(&state.to_bytes());
    Ok(result(progress))
}

pub(crate) fn check(call: Call<'_, '_>) -> Result<u64, Failure> {
    let mut operands = Operands::of(call)?;
    let (state, [plain, packed]) = (&mut operands.before, operands.data);
    let packed = after(packed, operands.skips.packed)?;
    let plain = after(plain, operands.skips.plain)?;
    let mut output = Comparing {
        expected: plain,
        differs: false,
    };
    let progress = blocks::decode(state, packed, &mut output).ok_or(Failure::Difference)?;
    state.append(plain);
    if output.differs || progress.written != plain.len() || state.to_bytes() != *operands.after {
        return Err(Failure::Difference);
    }
    Ok(result(progress))
}

pub(crate) fn output(call: &Call<'_, '_>, result: u64) -> Option<Output> {
    match result as u32 as usize {
        0 => Output::new(3, STATE_BYTES.min(call.ranges.get(3)?.len())),
        written => {
            let end = usize::from((call.cparam1 >> 8) as u8) + written;
            Output::new(1, end.min(call.ranges.get(1)?.len()))
        }
    }
}

fn result(progress: Progress) -> u64 {
    progress.written as u64 | (progress.read as u64) << 32
}
