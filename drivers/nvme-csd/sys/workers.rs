// SPDX-License-Identifier: GPL-2.0

//! The module's own workqueues. Work on a system queue could outlive the module's code.

use super::{event::Event, shim};
use core::{
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};
use kernel::{
    bindings, new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
    workqueue::Queue,
};

/// A workqueue that exists while [`Workers`] does.
pub(crate) struct Pool {
    name: &'static CStr,
    max_active: c_int,
    /// Any but `CSD_WQ_PLAIN` makes progress when no memory is left for a new thread.
    kind: u32,
    raw: AtomicPtr<bindings::workqueue_struct>,
}

/// Clients have limits of their own, so that those of a stalled device cannot take every worker.
const MAX_ACTIVE: c_int = 2048;

/// Binds and unbinds controllers.
pub(crate) static SCAN: Pool = Pool::new(c"nvme_csd_scan", 1, shim::CSD_WQ_PLAIN);
/// Runs the operations of open files.
pub(crate) static USER: Pool = Pool::new(c"nvme_csd", MAX_ACTIVE, shim::CSD_WQ_PLAIN);
/// Runs the jobs of other modules, which writeback may be waiting for.
pub(crate) static KERNEL: Pool = Pool::new(c"nvme_csd_kernel", MAX_ACTIVE, shim::CSD_WQ_RECLAIM);
/// Runs those that use a filesystem. It has a rescuer of its own, so that a filesystem that is
/// stuck cannot hold up the other jobs.
pub(crate) static KERNEL_FILES: Pool =
    Pool::new(c"nvme_csd_files", MAX_ACTIVE, shim::CSD_WQ_RECLAIM_FILES);

static POOLS: [&Pool; 4] = [&SCAN, &USER, &KERNEL, &KERNEL_FILES];

impl Pool {
    const fn new(name: &'static CStr, max_active: c_int, kind: u32) -> Self {
        let raw = AtomicPtr::new(null_mut());
        Self {
            name,
            max_active,
            kind,
            raw,
        }
    }

    pub(crate) fn queue(&self) -> &Queue {
        // SAFETY: `Workers` is the first thing that the module makes and the last that it drops.
        // By then every caller is unloaded or closed, and the only code of the module that adds
        // to this queue is work on it, which `destroy_workqueue` waits for.
        unsafe { Queue::from_raw(self.raw.load(Relaxed)) }
    }

    /// Waits for the work that was queued before the call.
    pub(crate) fn flush(&self) {
        // SAFETY: The queue exists, as in `queue`.
        unsafe { bindings::__flush_workqueue(self.raw.load(Relaxed)) };
    }

    /// Has a worker call `work`, and gives its result after `wait`. If the wait fails, the worker
    /// carries on and drops the result.
    pub(crate) fn call<T: Send + Unpin + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        wait: impl FnOnce(&Event) -> Result,
    ) -> Result<T> {
        let handover = Arc::pin_init(
            pin_init!(Handover {
                done <- Event::new(),
                result <- new_spinlock!(None),
            }),
            GFP_KERNEL,
        )?;
        let theirs = handover.clone();
        self.queue().try_spawn(GFP_KERNEL, move || {
            let result = work();
            *theirs.result.lock() = Some(result);
            theirs.done.signal();
        })?;
        wait(&handover.done)?;
        let result = handover.result.lock().take();
        result.ok_or(EIO)
    }
}

#[pin_data]
struct Handover<T> {
    #[pin]
    done: Event,
    #[pin]
    result: SpinLock<Option<T>>,
}

/// Owns the workqueues.
pub(crate) struct Workers(());

impl Workers {
    /// Called once, before anything else in the module.
    pub(crate) fn start() -> Result<Self> {
        let workers = Self(());
        for pool in POOLS {
            // SAFETY: The name is a C string.
            let raw = unsafe {
                shim::csd_alloc_workqueue(pool.name.as_char_ptr(), pool.kind, pool.max_active)
            };
            if raw.is_null() {
                return Err(ENOMEM);
            }
            pool.raw.store(raw, Relaxed);
        }
        Ok(workers)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for pool in POOLS {
            let raw = pool.raw.load(Relaxed);
            if !raw.is_null() {
                // SAFETY: `start` made the queue, and only its own work can still add to it.
                unsafe { bindings::destroy_workqueue(raw) };
            }
        }
    }
}
