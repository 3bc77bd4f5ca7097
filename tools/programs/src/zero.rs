// SPDX-License-Identifier: MIT OR Apache-2.0
//! The is-zero and find-zeros programs.

use std::ops::Range;

use crate::{Call, Failure};

/// The compiler vectorises only a loop with no early exit, so each block of this size is scanned
/// whole.
const PIECE_BYTES: usize = 4096;

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    if call.cparam1 != 0 || call.cparam2 != 0 {
        return Err(Failure::InvalidField);
    }
    let [input] = call.into_exact()?;
    Ok(is_zero(input).into())
}

fn is_zero(bytes: &[u8]) -> bool {
    let is_zero = |piece: &[u8]| piece.iter().fold(0, |bits, byte| bits | byte) == 0;
    bytes.chunks(PIECE_BYTES).all(is_zero)
}

/// The parameters of find-zeros: which runs of zeros it looks for.
#[derive(Clone, Copy, Debug)]
pub struct ZeroRuns {
    /// A run is made of whole blocks of this size, which is not 0.
    pub block_bytes: u32,
    /// A shorter run does not count.
    pub min_bytes: u32,
    /// The offset of the first block.
    pub start: u32,
}

impl ZeroRuns {
    /// CPARAM1 and CPARAM2.
    pub fn cparams(self) -> [u64; 2] {
        let cparam2 = u64::from(self.min_bytes) << 32 | u64::from(self.start);
        [self.block_bytes.into(), cparam2]
    }

    /// The run that a result stands for.
    pub fn from_result(result: u64) -> Range<usize> {
        (result >> 32) as usize..result as u32 as usize
    }

    /// The first such run in `bytes`.
    pub fn first_in(self, bytes: &[u8]) -> Option<Range<usize>> {
        let mut run = self.start as usize..self.start as usize;
        let counts = |run: &Range<usize>| run.len() >= self.min_bytes.max(1) as usize;
        let block_bytes = self.block_bytes.max(1) as usize;
        for block in bytes.get(run.start..)?.chunks_exact(block_bytes) {
            let end = run.end + block_bytes;
            // Most blocks of data show it in their first bytes.
            let (head, rest) = block.split_at(block_bytes.min(16));
            if is_zero(head) && is_zero(rest) {
                run.end = end;
            } else if counts(&run) {
                break;
            } else {
                run = end..end;
            }
        }
        Some(run).filter(counts)
    }
}

pub(crate) fn find(call: Call<'_, '_>) -> Result<u64, Failure> {
    let runs = ZeroRuns {
        block_bytes: call.cparam1.try_into().or(Err(Failure::InvalidField))?,
        min_bytes: (call.cparam2 >> 32) as u32,
        start: call.cparam2 as u32,
    };
    let [input] = call.into_exact()?;
    if runs.block_bytes == 0 || u32::try_from(input.len()).is_err() {
        return Err(Failure::InvalidField);
    }
    let run = runs.first_in(input).unwrap_or_default();
    Ok((run.start as u64) << 32 | run.end as u64)
}
