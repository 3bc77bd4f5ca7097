// SPDX-License-Identifier: MIT OR Apache-2.0
//! Bytes that do not compress, and are the same on every run. The tests of `csdctl` use this too.

pub fn noise(length: usize) -> Vec<u8> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let next = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 32) as u8
    };
    std::iter::repeat_with(next).take(length).collect()
}
