// SPDX-License-Identifier: GPL-2.0

//! PCI functions, and notice of their unbinding.

use super::{namespace::Namespace, shim};
use core::ptr::{null_mut, NonNull};
use kernel::{bindings, error::to_result, prelude::*, types::Opaque};

/// A PCI function, which may have been removed since.
///
/// # Invariants
///
/// It owns a reference to the function.
#[derive(PartialEq, Eq)]
pub(crate) struct Function(NonNull<bindings::pci_dev>);

// SAFETY: The reference may be dropped from any task.
unsafe impl Send for Function {}
// SAFETY: The PCI core does its own locking.
unsafe impl Sync for Function {}

impl Function {
    /// # Safety
    ///
    /// The caller holds `function`.
    unsafe fn get(function: NonNull<bindings::pci_dev>) -> Self {
        // SAFETY: The caller holds it.
        unsafe { bindings::pci_dev_get(function.as_ptr()) };
        // INVARIANT: The reference was just taken.
        Self(function)
    }

    /// `None` on fabrics.
    pub(crate) fn of(namespace: &Namespace) -> Option<Self> {
        // SAFETY: The namespace holds its function.
        Some(unsafe { Self::get(namespace.function()?) })
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::pci_dev {
        self.0.as_ptr()
    }

    pub(crate) fn address(&self) -> &CStr {
        // SAFETY: `self` holds the function, which owns its name.
        unsafe { CStr::from_char_ptr(shim::csd_pci_name(self.as_ptr())) }
    }

    /// The other NVMe functions whose published memory this one reaches, and in how many hops.
    pub(crate) fn lenders(&self) -> impl Iterator<Item = (Self, u32)> + '_ {
        core::iter::successors(Self::next_lender(None), |last| {
            Self::next_lender(Some(last.clone()))
        })
        .filter(move |lender| lender != self)
        .filter_map(|lender| {
            // SAFETY: Both functions are held.
            let hops = unsafe { shim::csd_lender_distance(lender.as_ptr(), self.as_ptr()) };
            Some((lender, hops.try_into().ok()?))
        })
    }

    fn next_lender(last: Option<Self>) -> Option<Self> {
        let last = last.map_or(null_mut(), |it| core::mem::ManuallyDrop::new(it).as_ptr());
        // SAFETY: `last` is null, or a reference that the call takes over.
        // INVARIANT: The call returns a reference.
        NonNull::new(unsafe { shim::csd_next_lender(last) }).map(Self)
    }
}

impl Clone for Function {
    fn clone(&self) -> Self {
        // SAFETY: `self` holds it.
        unsafe { Self::get(self.0) }
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: By the invariant `self` owns a reference.
        unsafe { bindings::pci_dev_put(self.as_ptr()) };
    }
}

/// Hears that a driver is about to let go of a function, for good or for its removal.
pub(crate) trait Unbinding {
    /// The function's device lock is held from before this until the driver has gone.
    fn unbinding(function: &Function);
}

/// Reports every unbinding until it is dropped.
///
/// # Invariants
///
/// The block is registered with the PCI bus.
pub(crate) struct UnbindWatch(Pin<KBox<Opaque<bindings::notifier_block>>>);

// SAFETY: The block may be unregistered from any task.
unsafe impl Send for UnbindWatch {}
// SAFETY: No method takes `&self`.
unsafe impl Sync for UnbindWatch {}

impl UnbindWatch {
    pub(crate) fn start<T: Unbinding>() -> Result<Self> {
        let block = bindings::notifier_block {
            notifier_call: Some(notify::<T>),
            ..Default::default()
        };
        let block = KBox::pin(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block is filled in and pinned, and `drop` unregisters it.
        to_result(unsafe {
            bindings::bus_register_notifier(&raw const bindings::pci_bus_type, block.get())
        })?;
        // INVARIANT: It was just registered.
        Ok(Self(block))
    }
}

impl Drop for UnbindWatch {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is registered. No call runs once this returns.
        unsafe {
            bindings::bus_unregister_notifier(&raw const bindings::pci_bus_type, self.0.get())
        };
    }
}

/// # Safety
///
/// Only for the PCI bus's notifier chain to call.
unsafe extern "C" fn notify<T: Unbinding>(
    _block: *mut bindings::notifier_block,
    event: c_ulong,
    device: *mut c_void,
) -> c_int {
    if event == bindings::bus_notifier_event_BUS_NOTIFY_UNBIND_DRIVER as c_ulong {
        let device = device.cast::<bindings::device>();
        // SAFETY: A device on this bus is part of a function, which the driver core holds.
        let function = unsafe {
            let function = kernel::container_of!(device, bindings::pci_dev, dev);
            Function::get(NonNull::new_unchecked(function))
        };
        T::unbinding(&function);
    }
    bindings::NOTIFY_DONE as c_int
}
