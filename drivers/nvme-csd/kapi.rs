// SPDX-License-Identifier: GPL-2.0

//! The API for other modules: the second front on [`crate::chain`].
//!
//! See `include/linux/nvme-csd.h` and `Documentation/kernel-api.md`.

mod answer;
mod compute;
pub(crate) mod devices;
#[allow(unsafe_code)]
mod ffi;
mod job;
mod one_call;

/// How often other modules were answered "done", "no room", and "unavailable" for each reason.
pub(crate) fn answers() -> (u64, u64, [u64; 16]) {
    let stats = answer::stats();
    (stats.ok, stats.no_room, stats.fallbacks)
}

/// The public header, as bindgen reads it.
#[allow(
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    unreachable_pub,
    unsafe_code
)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod c {
    use kernel::bindings::{file, scatterlist};

    include!(concat!(env!("NVME_CSD_GENERATED"), "/api_generated.rs"));
}
