// SPDX-License-Identifier: GPL-2.0

//! Notices namespaces as they come and go.
//!
//! The inbox driver has no notifier and hides its classes. But it adds a disk for each namespace
//! on every transport, which is hidden if it does not know the command set.

use super::{
    namespace::{DiskId, Namespace},
    shim,
};
use core::{
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{Arc, ArcBorrow},
    types::Opaque,
};

/// Hears of namespaces. Both calls hold a lock that every disk of the system needs, and may come
/// from reset work, so they must neither send a command nor wait for one.
pub(crate) trait Observer: Send + Sync + Sized + 'static {
    fn added(this: ArcBorrow<'_, Self>, namespace: Namespace);
    /// Called for every disk, not only for those that were added.
    fn removed(this: ArcBorrow<'_, Self>, disk: DiskId);
}

/// The C callbacks get no context, so there can be one watch at a time.
static CURRENT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// Reports the namespaces that exist when it is made, and their removal when it is dropped.
///
/// # Invariants
///
/// [`CURRENT`] points to the data of `_observer`, and `interface` is registered if `registered` is set.
pub(crate) struct Watch<T: Observer> {
    interface: Pin<KBox<Opaque<bindings::class_interface>>>,
    _observer: Arc<T>,
    registered: bool,
}

// SAFETY: The interface may be unregistered from any task.
unsafe impl<T: Observer> Send for Watch<T> {}
// SAFETY: No method takes `&self`.
unsafe impl<T: Observer> Sync for Watch<T> {}

impl<T: Observer> Watch<T> {
    pub(crate) fn start(observer: Arc<T>) -> Result<Self> {
        let interface = bindings::class_interface {
            // SAFETY: The function has no requirements.
            class: from_err_ptr(unsafe { shim::csd_block_class() }.cast_mut())?,
            add_dev: Some(add_dev::<T>),
            remove_dev: Some(remove_dev::<T>),
            ..Default::default()
        };
        let interface = KBox::pin(Opaque::new(interface), GFP_KERNEL)?;
        CURRENT
            .compare_exchange(
                null_mut(),
                Arc::as_ptr(&observer).cast_mut().cast(),
                Relaxed,
                Relaxed,
            )
            .map_err(|_| EBUSY)?;
        // INVARIANT: `CURRENT` was just set.
        let mut watch = Self {
            interface,
            _observer: observer,
            registered: false,
        };
        // SAFETY: The interface is filled in and pinned, and `drop` unregisters it.
        to_result(unsafe { bindings::class_interface_register(watch.interface.get()) })?;
        watch.registered = true;
        Ok(watch)
    }
}

impl<T: Observer> Drop for Watch<T> {
    fn drop(&mut self) {
        if self.registered {
            // SAFETY: By the invariant it is registered. No callback runs once this returns.
            unsafe { bindings::class_interface_unregister(self.interface.get()) };
        }
        CURRENT.store(null_mut(), Relaxed);
    }
}

/// # Safety
///
/// Only for the callbacks of a `Watch<T>`, and only until they return.
unsafe fn observer<'a, T>() -> ArcBorrow<'a, T> {
    // SAFETY: A callback runs only while a `Watch` is registered, whose invariant keeps `CURRENT`
    // valid. The class's mutex orders this load after the store.
    unsafe { ArcBorrow::from_raw(CURRENT.load(Relaxed).cast()) }
}

/// # Safety
///
/// Only for the driver core to call.
unsafe extern "C" fn add_dev<T: Observer>(device: *mut bindings::device) -> c_int {
    // SAFETY: This is the block class's `add_dev`.
    match unsafe { Namespace::from_added(device) } {
        // SAFETY: This is a callback.
        Ok(namespace) => T::added(unsafe { observer() }, namespace),
        Err(error) if error == ENODEV => {}
        Err(_) => {
            pr_err!("this kernel's NVMe driver is not the one that the module was built for\n")
        }
    }
    0
}

/// # Safety
///
/// Only for the driver core to call.
unsafe extern "C" fn remove_dev<T: Observer>(device: *mut bindings::device) {
    // SAFETY: This is a callback.
    T::removed(unsafe { observer() }, DiskId::of(device));
}
