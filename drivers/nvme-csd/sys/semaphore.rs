// SPDX-License-Identifier: GPL-2.0

//! The kernel's counting semaphore.

use super::shim;
use kernel::{bindings, error::to_result, prelude::*, types::Opaque};

/// # Invariants
///
/// `raw` is initialised.
#[pin_data]
pub(crate) struct Semaphore {
    #[pin]
    raw: Opaque<bindings::semaphore>,
}

// SAFETY: A semaphore belongs to no task.
unsafe impl Send for Semaphore {}
// SAFETY: A semaphore does its own locking.
unsafe impl Sync for Semaphore {}

impl Semaphore {
    pub(crate) fn new(count: u16) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            raw <- Opaque::ffi_init(move |slot| unsafe { shim::csd_sema_init(slot, count.into()) }),
        })
    }

    /// Takes nothing, and fails, if the task gets a fatal signal first.
    pub(crate) fn down_killable(&self) -> Result {
        // SAFETY: By the invariant it is initialised.
        to_result(unsafe { bindings::down_killable(self.raw.get()) })
    }

    pub(crate) fn up(&self) {
        // SAFETY: By the invariant it is initialised.
        unsafe { bindings::up(self.raw.get()) };
    }
}
