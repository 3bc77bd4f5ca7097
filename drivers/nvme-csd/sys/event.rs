// SPDX-License-Identifier: GPL-2.0

//! A completion with the waits that `kernel::sync::Completion` lacks.

use kernel::{bindings, error::to_result, prelude::*, time::msecs_to_jiffies, types::Opaque};

/// Something that happens once.
///
/// # Invariants
///
/// `raw` is initialised.
#[pin_data]
pub(crate) struct Event {
    #[pin]
    raw: Opaque<bindings::completion>,
}

// SAFETY: A completion belongs to no task.
unsafe impl Send for Event {}
// SAFETY: A completion does its own locking.
unsafe impl Sync for Event {}

impl Event {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    pub(crate) fn signal(&self) {
        // SAFETY: By the invariant it is initialised.
        unsafe { bindings::complete_all(self.raw.get()) };
    }

    /// Fails with `ETIMEDOUT`, and ignores signals.
    pub(crate) fn wait_ms(&self, timeout_ms: u32) -> Result {
        // SAFETY: By the invariant it is initialised.
        match unsafe {
            bindings::wait_for_completion_timeout(self.raw.get(), msecs_to_jiffies(timeout_ms))
        } {
            0 => Err(ETIMEDOUT),
            _ => Ok(()),
        }
    }

    /// Fails if the task gets a fatal signal first.
    pub(crate) fn wait_killable(&self) -> Result {
        // SAFETY: By the invariant it is initialised.
        to_result(unsafe { bindings::wait_for_completion_killable(self.raw.get()) })
    }
}
