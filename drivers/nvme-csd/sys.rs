// SPDX-License-Identifier: GPL-2.0

//! Safe types over the C interfaces that the `kernel` crate lacks.

pub(crate) mod checksums;
pub(crate) mod cmb;
pub(crate) mod event;
pub(crate) mod file;
pub(crate) mod memory;
pub(crate) mod module;
pub(crate) mod namespace;
pub(crate) mod node;
pub(crate) mod pci;
pub(crate) mod semaphore;
pub(crate) mod trace;
pub(crate) mod watch;
pub(crate) mod workers;

#[allow(dead_code, improper_ctypes, non_camel_case_types, unreachable_pub)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod shim {
    use kernel::bindings::{
        class, device, file, pci_dev, request_queue, semaphore, workqueue_struct,
    };

    include!(concat!(env!("NVME_CSD_GENERATED"), "/shim_generated.rs"));
}

/// Runs `work` so that its allocations start no I/O.
///
/// Writeback may be waiting for the device, so this is needed while holding any lock or window
/// that a command needs.
pub(crate) fn without_io<T>(work: impl FnOnce() -> T) -> T {
    with_flags(false, work)
}

/// Like [`without_io`], and `work` is not throttled for the dirty pages that it helps to clean.
pub(crate) fn for_writeback<T>(work: impl FnOnce() -> T) -> T {
    with_flags(true, work)
}

fn with_flags<T>(for_writeback: bool, work: impl FnOnce() -> T) -> T {
    // SAFETY: It only sets flags of the current task.
    let flags = unsafe { shim::csd_noio_save(for_writeback) };
    let result = work();
    // SAFETY: `flags` is from the call above, on this task.
    unsafe { shim::csd_noio_restore(flags) };
    result
}

/// A number that no user can predict.
pub(crate) fn random() -> u64 {
    // SAFETY: The function has no requirements.
    unsafe { kernel::bindings::get_random_u64() }
}

/// Whether the current task has `CAP_SYS_RESOURCE` in the initial user namespace.
pub(crate) fn may_exceed_limits() -> bool {
    // SAFETY: It only checks the credentials of the current task.
    unsafe { shim::csd_may_exceed_limits() }
}

/// Whether the current task is reclaiming memory, so that its allocations use up the reserves.
pub(crate) fn in_reclaim() -> bool {
    // SAFETY: It only reads a flag of the current task.
    unsafe { shim::csd_in_reclaim() }
}
