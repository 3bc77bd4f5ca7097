// SPDX-License-Identifier: MIT OR Apache-2.0
//! The parameter range: a parameter block in local memory, for a host that cannot set DLEN.

use crate::{Call, Failure};

/// The bit of CPARAM1 which says that the last range is a [`parameter_range`].
pub const PARAMETERS_IN_LAST_RANGE: u64 = 1 << 63;

/// An eBPF program may use every bit of CPARAM1, so the bit alone does not identify the range.
const SIGNATURE: [u8; 8] = *b"\x7fCSDPAR\0";

/// What the last range must start with, to stand for the program data `block`. The host pads it to
/// the range unit. `block` is shorter than 4 GiB, as any range is.
pub fn parameter_range(block: &[u8]) -> Vec<u8> {
    [&SIGNATURE[..], &(block.len() as u32).to_le_bytes(), block].concat()
}

impl Call<'_, '_> {
    /// If the call has a parameter range, returns the equivalent call with program data. Any other
    /// call is returned unchanged. A device does this before it runs a program.
    pub fn resolve_parameter_range(self) -> Result<Self, Failure> {
        let announced = self.data.is_empty() && self.cparam1 & PARAMETERS_IN_LAST_RANGE != 0;
        let is_signed = (self.ranges.last()).is_some_and(|last| last.starts_with(&SIGNATURE));
        if !(announced && is_signed) {
            return Ok(self);
        }
        let (last, ranges) = self.ranges.split_last_mut().ok_or(Failure::InvalidField)?;
        let after_signature = last[SIGNATURE.len()..].split_first_chunk();
        let (length, rest) = after_signature.ok_or(Failure::InvalidField)?;
        let data = rest.get(..u32::from_le_bytes(*length) as usize);
        Ok(Self {
            ranges,
            cparam1: self.cparam1 & !PARAMETERS_IN_LAST_RANGE,
            cparam2: self.cparam2,
            data: data.ok_or(Failure::InvalidField)?,
        })
    }
}
