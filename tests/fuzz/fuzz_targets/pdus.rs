// SPDX-License-Identifier: MIT OR Apache-2.0
//! See [`nvme_csd_fuzz::pdus`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: nvme_csd_fuzz::ignore_sigpipe(), |bytes: &[u8]| {
    _ = nvme_csd_fuzz::pdus(bytes);
});
