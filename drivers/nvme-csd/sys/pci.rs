// SPDX-License-Identifier: GPL-2.0

//! What `kernel::pci` lacks: the providers of peer-to-peer memory, and notice of an unbinding.

use super::shim;
use core::ptr::{self, null_mut, NonNull};
use kernel::{bindings, error::to_result, pci, prelude::*, sync::aref::ARef, types::Opaque};

/// `pci::Device` is a transparent wrapper of the C structure, but keeps its own accessor private.
pub(super) fn as_raw(device: &pci::Device) -> *mut bindings::pci_dev {
    ptr::from_ref(device).cast_mut().cast()
}

/// The other NVMe functions whose published memory `client` reaches, and in how many hops.
pub(crate) fn providers(
    client: &pci::Device,
) -> impl Iterator<Item = (ARef<pci::Device>, u32)> + '_ {
    core::iter::successors(next_provider(None), |last| {
        next_provider(Some(last.clone()))
    })
    .filter(move |provider| !ptr::eq(&**provider, client))
    .filter_map(|provider| {
        // SAFETY: Both functions are held.
        let hops = unsafe { shim::csd_provider_distance(as_raw(&provider), as_raw(client)) };
        Some((provider, hops.try_into().ok()?))
    })
}

fn next_provider(last: Option<ARef<pci::Device>>) -> Option<ARef<pci::Device>> {
    let last = last.map_or(null_mut(), |last| ARef::into_raw(last).as_ptr().cast());
    // SAFETY: `last` is null, or a reference that the call takes over.
    let next = NonNull::new(unsafe { shim::csd_next_provider(last) })?;
    // SAFETY: The call returned a reference, and `pci::Device` wraps that structure transparently.
    Some(unsafe { ARef::from_raw(next.cast()) })
}

/// Hears that a driver is about to let go of a function, for good or for its removal.
pub(crate) trait Unbinding {
    /// The function's device lock is held from before this until the driver has gone.
    fn unbinding(function: &pci::Device);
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
        // SAFETY: A device on this bus is part of a function, which the driver core holds for the
        // call. `pci::Device` wraps that structure transparently.
        T::unbinding(unsafe { &*kernel::container_of!(device, bindings::pci_dev, dev).cast() });
    }
    bindings::NOTIFY_DONE as c_int
}
