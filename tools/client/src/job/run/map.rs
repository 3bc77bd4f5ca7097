// SPDX-License-Identifier: MIT OR Apache-2.0
//! The entries that `csd_map_value` leaves in a chunk's output, in place of printed bytes.

/// After an entry's value come its key's length and the complement of that, and then its key.
const LENGTHS_BYTES: usize = 8;

/// One key and its value. A chunk may give the same key more than once.
pub(super) struct Entry<'a> {
    pub(super) key: &'a [u8],
    pub(super) value: &'a mut [u8],
}

impl<'a> Entry<'a> {
    /// Gives the first entry of `bytes` and what follows it, if they start with an entry.
    pub(super) fn split(bytes: &'a mut [u8], value_bytes: usize) -> Option<(Self, &'a mut [u8])> {
        let (value, rest) = bytes.split_at_mut_checked(value_bytes)?;
        let (lengths, rest) = rest.split_first_chunk_mut::<LENGTHS_BYTES>()?;
        let lengths = u64::from_le_bytes(*lengths);
        let length = Some(lengths as u32).filter(|&length| !length == (lengths >> 32) as u32)?;
        let (key, rest) = rest.split_at_mut_checked(length as usize)?;
        Some((Self { key, value }, rest))
    }
}
