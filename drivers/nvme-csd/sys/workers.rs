// SPDX-License-Identifier: GPL-2.0

//! The module's own workqueues. Work on a system queue could outlive the module's code.

use super::{event::Event, shim};
use core::{
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst},
};
use kernel::{
    bindings, new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
    time::{delay::fsleep, Delta},
    workqueue::{Queue, RawWorkItem},
};

/// A workqueue that exists while [`Workers`] does. Before and after that, it refuses work.
///
/// # Invariants
///
/// `raw` is null or a workqueue. That is destroyed only after `raw` was cleared and `users` was then
/// seen to be 0.
pub(crate) struct Pool {
    name: &'static CStr,
    max_active: c_int,
    /// Any but `CSD_WQ_PLAIN` makes progress when no memory is left for a new thread.
    kind: u32,
    raw: AtomicPtr<bindings::workqueue_struct>,
    users: AtomicUsize,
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
        Self {
            name,
            max_active,
            kind,
            raw: AtomicPtr::new(null_mut()),
            users: AtomicUsize::new(0),
        }
    }

    /// Calls `f` on the workqueue, which exists until `f` returns. Without one it gives `ENODEV`.
    fn with<T>(&self, f: impl FnOnce(*mut bindings::workqueue_struct) -> T) -> Result<T> {
        self.users.fetch_add(1, SeqCst);
        let raw = self.raw.load(SeqCst);
        let result = (!raw.is_null()).then(|| f(raw));
        self.users.fetch_sub(1, SeqCst);
        result.ok_or(ENODEV)
    }

    fn with_queue<T>(&self, f: impl FnOnce(&Queue) -> T) -> Result<T> {
        // SAFETY: The workqueue exists for the call, which the reference cannot outlive.
        self.with(|raw| f(unsafe { Queue::from_raw(raw) }))
    }

    /// Does nothing if `work` is already waiting to start, or if the module is being unloaded.
    pub(crate) fn enqueue(&self, work: impl RawWorkItem<0> + Send + 'static) {
        let _ = self.with_queue(|queue| drop(queue.enqueue(work)));
    }

    /// Has a worker call `work`. If that cannot be, `work` is dropped uncalled.
    pub(crate) fn spawn(&self, work: impl FnOnce() + Send + 'static) -> Result {
        Ok(self.with_queue(|queue| queue.try_spawn(GFP_KERNEL, work))??)
    }

    /// Waits for the work that was queued before the call.
    pub(crate) fn flush(&self) {
        // SAFETY: The workqueue exists for the call.
        let _ = self.with(|raw| unsafe { bindings::__flush_workqueue(raw) });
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
        self.spawn(move || {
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

/// Owns the workqueues. Dropping it waits for all work, and for the work that this adds.
///
/// # Invariants
///
/// At most one is ever made, and nothing else changes the pointer of a [`Pool`].
pub(crate) struct Workers(());

impl Workers {
    /// Fails with `EBUSY` on any call but the first.
    pub(crate) fn start() -> Result<Self> {
        static STARTED: AtomicBool = AtomicBool::new(false);
        if STARTED.swap(true, SeqCst) {
            return Err(EBUSY);
        }
        // INVARIANT: This is the first.
        let workers = Self(());
        for pool in POOLS {
            // SAFETY: The name is a C string.
            let raw = unsafe {
                shim::csd_alloc_workqueue(pool.name.as_char_ptr(), pool.kind, pool.max_active)
            };
            if raw.is_null() {
                return Err(ENOMEM);
            }
            pool.raw.store(raw, SeqCst);
        }
        Ok(workers)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for pool in POOLS {
            let raw = pool.raw.load(SeqCst);
            if raw.is_null() {
                continue;
            }
            // This comes first, so that a scan can still repeat itself.
            // SAFETY: By the invariant only `self` destroys the workqueue.
            unsafe { bindings::drain_workqueue(raw) };
            pool.raw.store(null_mut(), SeqCst);
            while pool.users.load(SeqCst) != 0 {
                fsleep(Delta::from_millis(1));
            }
            // SAFETY: No call has the pointer any more, and none can get it.
            unsafe { bindings::destroy_workqueue(raw) };
        }
    }
}
