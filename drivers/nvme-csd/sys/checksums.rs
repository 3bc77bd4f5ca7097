// SPDX-License-Identifier: GPL-2.0

//! The kernel's own checksums, to compare with a device's.

use super::shim;

pub(crate) const SHA256_STATE_BYTES: usize = size_of::<shim::csd_sha256_state>();

pub(crate) fn crc32c(data: &[u8]) -> u32 {
    // SAFETY: It reads only the bytes of `data`.
    unsafe { shim::csd_crc32c(data.as_ptr(), data.len()) }
}

/// The digest of a message that ends where the sha256 program wrote `state`. There is none if the
/// state has anything but zeros after the message's last bytes.
pub(crate) fn sha256_finish(state: &[u8; SHA256_STATE_BYTES]) -> Option<[u8; 32]> {
    let (count, pending) = state.get(32..)?.split_first_chunk()?;
    let unused = pending.get((u64::from_le_bytes(*count) % 64) as usize..)?;
    let mut digest = [0; 32];
    // SAFETY: The structure is only bytes, of which any are valid, and `digest` has room.
    unsafe { shim::csd_sha256_finish(state.as_ptr().cast(), digest.as_mut_ptr()) };
    unused.iter().all(|&byte| byte == 0).then_some(digest)
}
