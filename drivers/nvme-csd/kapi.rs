// SPDX-License-Identifier: GPL-2.0

//! The API for other modules: a thin front on [`crate::chain`]. See `Documentation/kernel-api.md`.
//!
//! The exported functions turn C's pointers into safe types. They all have one safety requirement:
//! the caller keeps to `include/linux/nvme-csd.h`.

use crate::{
    chain::{
        builtin::{Checksum, Scheme, Stripe, MAX_COLUMNS},
        job::MAX_BYTES,
    },
    sys::memory::Lent,
};
use kernel::prelude::*;

/// Defines functions of the public header, and checks their signatures against it.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        /// # Safety
        ///
        /// The caller keeps to the public header.
        #[no_mangle]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? $body

        const _: [unsafe extern "C" fn($($type),*) $(-> $result)?; 2] = [$name, c::$name];
    )*};
}

mod answer;
mod calls;
mod handles;
mod jobs;

/// The public header, as bindgen reads it.
#[allow(dead_code, improper_ctypes, non_camel_case_types, unreachable_pub)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod c {
    use kernel::bindings::{file, scatterlist};

    include!(concat!(env!("NVME_CSD_GENERATED"), "/api_generated.rs"));
}

static_assert!(MAX_BYTES == c::NVME_CSD_MAX_BYTES as u64);
static_assert!(MAX_COLUMNS == c::NVME_CSD_MAX_COLUMNS);

fn parse_checksum(raw: c::nvme_csd_checksum) -> Result<Checksum> {
    match raw {
        c::NVME_CSD_FLETCHER4_LE => Ok(Checksum::Fletcher4Le),
        c::NVME_CSD_FLETCHER4_BE => Ok(Checksum::Fletcher4Be),
        c::NVME_CSD_SHA256 => Ok(Checksum::Sha256),
        _ => Err(EINVAL),
    }
}

fn parse_stripe(raw: c::nvme_csd_stripe) -> Result<Stripe> {
    let scheme = match raw.scheme {
        c::NVME_CSD_CAUCHY => Scheme::Cauchy,
        c::NVME_CSD_RAIDZ => Scheme::RaidZ,
        c::NVME_CSD_RAID6 => Scheme::Raid6,
        _ => return Err(EINVAL),
    };
    Stripe::new(scheme, raw.data, raw.parity)
}

/// # Safety
///
/// The caller of the API passed `memory`, and keeps it valid while the result is used.
unsafe fn lent(memory: &c::nvme_csd_memory) -> Result<Lent> {
    // SAFETY: The header describes the fields as `Lent::new` needs them.
    unsafe { Lent::new(memory.address.cast(), memory.sg, memory.size) }
}

/// Calls `parse` on each entry of a C array, and collects the results.
///
/// # Safety
///
/// `array` is null, or has `length` entries that nothing changes during the call.
unsafe fn parse_array<T, U>(
    array: *const T,
    length: usize,
    mut parse: impl FnMut(&T) -> Result<U>,
) -> Result<KVec<U>> {
    if array.is_null() {
        return Err(EINVAL);
    }
    let mut parsed = KVec::with_capacity(length, GFP_KERNEL)?;
    // SAFETY: By the requirement.
    for entry in unsafe { core::slice::from_raw_parts(array, length) } {
        parsed.push(parse(entry)?, GFP_KERNEL)?;
    }
    Ok(parsed)
}
