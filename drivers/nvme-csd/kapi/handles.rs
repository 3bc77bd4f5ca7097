// SPDX-License-Identifier: GPL-2.0

//! Devices, buffers and targets, each of which C holds as one reference of an [`Arc`].

use super::{answer, c};
use crate::{
    chain::{
        buffer::Buffer,
        builtin::Need,
        devices::{self, Device},
    },
    file::{proof::Evidence, Caching, Target},
    route::Route,
    sys::{event::Event, file::DataFile, without_io},
};
use core::ptr::null_mut;
use kernel::{
    bindings,
    fs::File,
    prelude::*,
    sync::{Arc, ArcBorrow},
};

/// A target, and the device that its route was checked for.
pub(super) struct BoundTarget {
    pub(super) device: Arc<Device>,
    pub(super) target: Arc<Target>,
}

/// An opaque C type, a pointer to which is null or comes from [`give`].
pub(super) trait Handle {
    type Object: 'static;
}

impl Handle for c::nvme_csd_device {
    type Object = Device;
}

impl Handle for c::nvme_csd_buffer {
    type Object = Buffer;
}

impl Handle for c::nvme_csd_target {
    type Object = BoundTarget;
}

/// Null counts as a fallback, since the caller will now do the work itself.
fn give<H: Handle>(object: Result<Arc<H::Object>>) -> *mut H {
    object
        .map(|object| object.into_raw().cast_mut().cast())
        .unwrap_or_else(|error| {
            answer::count(Err(error.into()));
            null_mut()
        })
}

/// # Safety
///
/// `handle` is null, or has not been given up.
pub(super) unsafe fn share<H: Handle>(handle: *const H) -> Result<Arc<H::Object>> {
    if handle.is_null() {
        return Err(EINVAL);
    }
    // SAFETY: It is from `into_raw`, and its reference is still held.
    Ok(unsafe { ArcBorrow::from_raw(handle.cast::<H::Object>()) }.into())
}

/// # Safety
///
/// `handle` is null, or has not been given up and is not used again.
unsafe fn give_up<H: Handle>(handle: *mut H) {
    if !handle.is_null() {
        // SAFETY: It is from `into_raw`, and this takes its reference.
        drop(unsafe { Arc::from_raw(handle.cast::<H::Object>()) });
    }
}

export! {
    fn nvme_csd_get() -> *mut c::nvme_csd_device {
        give(devices::pick(Need::Jobs))
    }

    fn nvme_csd_put(device: *mut c::nvme_csd_device) {
        // SAFETY: The caller gives it up.
        unsafe { give_up(device) }
    }

    fn nvme_csd_alignment(device: *const c::nvme_csd_device) -> usize {
        // SAFETY: The caller holds it.
        let device = unsafe { share(device) };
        device.map_or(1, |device| device.controller.namespaces.compute_limits.range_unit.bytes() as usize)
    }

    fn nvme_csd_alloc(device: *mut c::nvme_csd_device, size: usize) -> *mut c::nvme_csd_buffer {
        // SAFETY: The caller holds it.
        let device = unsafe { share(device) };
        give(device.and_then(|device| without_io(|| device.allocate(size as u64))))
    }

    fn nvme_csd_size(buffer: *const c::nvme_csd_buffer) -> usize {
        // SAFETY: The caller holds it.
        unsafe { share(buffer) }.map_or(0, |buffer| buffer.size() as usize)
    }

    fn nvme_csd_free(buffer: *mut c::nvme_csd_buffer) {
        // SAFETY: The caller gives it up.
        unsafe { give_up(buffer) }
    }

    fn nvme_csd_target_get(
        device: *mut c::nvme_csd_device,
        file: *mut bindings::file,
    ) -> *mut c::nvme_csd_target {
        if file.is_null() {
            return give(Err(EINVAL));
        }
        // SAFETY: The caller holds both. The driver never uses the file's position, which is all
        // that a call of `fdget_pos` in progress could conflict with.
        let (device, file) = unsafe { (share(device), File::from_raw_file(file)) };
        give(device.and_then(|device| {
            let patience = crate::module_parameters::call_timeout_ms.value();
            let file = DataFile::new(file.into())?;
            let wait = |done: &Event| done.wait_ms(patience);
            let (caching, evidence) = (Caching::All, Evidence::Recorded);
            let target = Target::new(&device.controller, file, caching, evidence, || Ok(()), wait)?;
            Ok(Arc::new(BoundTarget { device, target }, GFP_KERNEL)?)
        }))
    }

    fn nvme_csd_target_p2p_unit(target: *const c::nvme_csd_target) -> usize {
        // SAFETY: The caller holds it.
        match unsafe { share(target) }.map(|bound| bound.target.route()) {
            Ok(Route::Peer(peer)) => peer.write_unit.bytes() as usize,
            _ => 0,
        }
    }

    fn nvme_csd_target_put(target: *mut c::nvme_csd_target) {
        // SAFETY: The caller gives it up.
        unsafe { give_up(target) }
    }
}
