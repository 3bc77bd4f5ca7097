// SPDX-License-Identifier: GPL-2.0

//! The kernel's own checksums, to compare with a device's.

use super::shim;

pub(crate) const SHA256_STATE_BYTES: usize = size_of::<shim::csd_sha256_state>();

pub(crate) fn crc32c(data: &[u8]) -> u32 {
    // SAFETY: It reads only the bytes of `data`.
    unsafe { shim::csd_crc32c(data.as_ptr(), data.len()) }
}

/// The digest of a message that ends where the sha256 program wrote `state`.
pub(crate) fn sha256_finish(state: &[u8; SHA256_STATE_BYTES]) -> [u8; 32] {
    let mut digest = [0; 32];
    // SAFETY: The structure is only bytes, of which any are valid, and `digest` has room.
    unsafe { shim::csd_sha256_finish(state.as_ptr().cast(), digest.as_mut_ptr()) };
    digest
}
