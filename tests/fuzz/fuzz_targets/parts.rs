// SPDX-License-Identifier: MIT OR Apache-2.0
//! See [`nvme_csd_fuzz::parts`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = nvme_csd_fuzz::parts(bytes);
});
