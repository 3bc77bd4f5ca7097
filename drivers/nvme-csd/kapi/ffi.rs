// SPDX-License-Identifier: GPL-2.0

//! The exported functions. They turn C's pointers into safe types, and decide nothing.
//!
//! Each has the same safety requirement: the caller keeps to `include/linux/nvme-csd.h`.

use super::{
    answer::{self, Answer},
    c,
};
use crate::sys::{memory::Lent, without_io};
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

mod calls;
mod handles;
mod jobs;

export! {
    fn nvme_csd_read_stats(stats: *mut c::nvme_csd_stats) {
        // SAFETY: The caller passes room for the structure.
        unsafe { stats.write(answer::stats()) };
    }
}

/// Runs a call on behalf of someone who may be in writeback, and counts its answer.
fn answered(call: impl FnOnce() -> Answer) -> c::nvme_csd_answer {
    answer::count(&without_io(call))
}

/// # Safety
///
/// The caller of the API passed `memory`, and keeps it valid while the result is used.
unsafe fn lent(memory: &c::nvme_csd_memory) -> Result<Lent> {
    // SAFETY: The header describes the fields as `Lent::new` needs them.
    unsafe { Lent::new(memory.address.cast(), memory.sg, memory.size) }
}

/// # Safety
///
/// `array` is null, or has `length` entries that nothing changes during `'a`.
unsafe fn slice<'a, T>(array: *const T, length: usize) -> Result<&'a [T]> {
    if array.is_null() {
        return Err(EINVAL);
    }
    // SAFETY: By the requirement.
    Ok(unsafe { core::slice::from_raw_parts(array, length) })
}
