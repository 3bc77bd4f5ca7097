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
    /// The exact length of the range at `index`, or `None` if there is no such range or the length
    /// is too large. The length is less than 4 GiB, so it fits in half of a 64-bit result.
    pub(crate) fn exact_length(&self, index: usize) -> Option<usize> {
        let whole = u32::try_from(self.ranges.get(index)?.len()).ok()?;
        let exact = match self.data {
            [] => whole,
            data => u32::from_le_bytes(*data.as_chunks().0.get(index)?),
        };
        (exact <= whole).then_some(exact as usize)
    }

    /// Truncates the ranges to their exact lengths, for a program whose program data holds only
    /// those lengths.
    pub(crate) fn into_all_exact(self) -> Result<Vec<&'call mut [u8]>, Failure> {
        match self.into_exact_and_rest()? {
            (ranges, []) => Ok(ranges),
            _ => Err(Failure::InvalidField),
        }
    }

    /// Truncates the ranges likewise, and gives the program data that follows their lengths.
    pub(crate) fn into_exact_and_rest(
        self,
    ) -> Result<(Vec<&'call mut [u8]>, &'call [u8]), Failure> {
        let lengths = (0..self.ranges.len()).map(|index| self.exact_length(index));
        let lengths: Vec<_> = lengths
            .collect::<Option<_>>()
            .ok_or(Failure::InvalidField)?;
        let rest = self.data.get(4 * lengths.len()..).unwrap_or_default();
        let ranges = self.ranges.iter_mut().zip(lengths);
        let ranges = ranges.map(|(range, exact)| &mut range[..exact]);
        Ok((ranges.collect(), rest))
    }

    /// Truncates the ranges likewise, for a program that takes exactly `N` ranges.
    pub(crate) fn into_exact<const N: usize>(self) -> Result<[&'call mut [u8]; N], Failure> {
        let ranges = self.into_all_exact()?;
        ranges.try_into().or(Err(Failure::InvalidField))
    }
}
