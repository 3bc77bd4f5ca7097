// SPDX-License-Identifier: MIT OR Apache-2.0
//! The arguments of one run.

use crate::Failure;

/// What an Execute Program command gives a program.
#[derive(Debug)]
pub struct Call<'call, 'memory> {
    /// The whole ranges, range 1 first.
    pub ranges: &'call mut [&'memory mut [u8]],
    /// The command's CPARAM1.
    pub cparam1: u64,
    /// The command's CPARAM2.
    pub cparam2: u64,
    /// The program data: each range's exact length, or nothing.
    pub data: &'call [u8],
}

impl<'call> Call<'call, '_> {
    /// Cuts the ranges to their exact lengths, for a program with `N` ranges and no data of its
    /// own. Each is shorter than 4 GiB, so its length fits half a result.
    pub(crate) fn into_exact<const N: usize>(self) -> Result<[&'call mut [u8]; N], Failure> {
        let ranges: &mut [_; N] = self.ranges.try_into().or(Err(Failure::InvalidField))?;
        let mut ranges = ranges.each_mut().map(|range| &mut **range);
        if ranges.iter().any(|r| u32::try_from(r.len()).is_err()) {
            return Err(Failure::InvalidField);
        }
        if self.data.is_empty() {
            return Ok(ranges);
        }
        if self.data.len() != 4 * N {
            return Err(Failure::InvalidField);
        }
        for (range, length) in ranges.iter_mut().zip(self.data.as_chunks().0) {
            *range = std::mem::take(range)
                .get_mut(..u32::from_le_bytes(*length) as usize)
                .ok_or(Failure::InvalidField)?;
        }
        Ok(ranges)
    }
}
