// SPDX-License-Identifier: GPL-2.0

//! The controllers that other modules can use, and the choice among them.

use super::{
    batch::Waiting,
    buffer::{Buffer, Operand},
    builtin::Need,
};
use crate::{
    controller::Controller,
    quota::{Charge, Quota},
    sys::{in_reclaim, without_io},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{global_lock, Arc, Mutex},
};

/// Host memory for all callers of one device. It bounds what a stalled device can tie up.
const MAX_STAGED_BYTES: u64 = 128 << 20;
const MAX_JOBS: u64 = 256;

global_lock! {
    // SAFETY: `init` is the first thing that the module does.
    unsafe(uninit) static DEVICES: Mutex<KVec<Arc<Device>>> = KVec::new();
}

/// A controller, and the share of it that all other modules have together.
#[pin_data]
pub(crate) struct Device {
    pub(crate) controller: Arc<Controller>,
    memory: Arc<Quota>,
    pub(super) staged: Arc<Quota>,
    jobs: Arc<Quota>,
    /// Jobs whose callers gave up waiting. [`pick`] avoids the device while there are any.
    pub(super) overdue: Arc<Quota>,
    #[pin]
    pub(super) waiting: Mutex<Waiting>,
}

/// Called once, before anything else in this file.
#[allow(unsafe_code)]
pub(crate) fn init() {
    // SAFETY: The module's `init` calls this once.
    unsafe { DEVICES.init() };
}

pub(crate) fn add(controller: &Arc<Controller>) -> Result {
    let device = try_pin_init!(Device {
        controller: controller.clone(),
        memory: Quota::new(controller.memory_share())?,
        staged: Quota::new(MAX_STAGED_BYTES)?,
        jobs: Quota::new(MAX_JOBS)?,
        overdue: Quota::new(MAX_JOBS)?,
        waiting <- new_mutex!(Waiting::default()),
    });
    let device = Arc::pin_init(device, GFP_KERNEL)?;
    Ok(without_io(|| DEVICES.lock().push(device, GFP_KERNEL))?)
}

/// Forgets the controllers that are gone. Each is dropped outside the lock, as that can sleep long.
pub(crate) fn prune() {
    loop {
        let mut devices = DEVICES.lock();
        let Some(index) = devices
            .iter()
            .position(|device| device.controller.is_gone())
        else {
            return;
        };
        let _device = devices.remove(index);
        if devices.is_empty() {
            // A static is never dropped, so this is what frees the vector before unloading.
            *devices = KVec::new();
        }
        drop(devices);
    }
}

/// The least busy device that has the built-in programs. One with an overdue job is skipped, so a
/// stall delays only one call.
pub(crate) fn pick(need: Need) -> Result<Arc<Device>> {
    let devices = DEVICES.lock();
    let present = || devices.iter().filter(|device| !device.controller.is_gone());
    let suitable = present().filter(|device| need.is_met_by(&device.controller));
    let load = |device: &Device| (device.overdue.used(), device.jobs.used());
    match suitable.min_by_key(|device| load(device)) {
        None if present().next().is_some() => Err(EOPNOTSUPP),
        None => Err(ENODEV),
        Some(device) if device.overdue.used() > 0 => Err(ETIMEDOUT),
        Some(device) => Ok(device.clone()),
    }
}

impl Device {
    /// Counts one more call or job, unless there can be none now.
    pub(super) fn admit(&self) -> Result<Charge> {
        self.controller.check_present()?;
        // A task in direct reclaim would allocate from the reserves that reclaim itself needs.
        if in_reclaim() {
            return Err(ENOMEM);
        }
        self.jobs.charge(1).ok_or(EDQUOT)
    }

    /// A new buffer that lives as long as the steps that use it.
    pub(super) fn scratch(&self, length: u64) -> Result<Operand> {
        Operand::new(self.allocate(length.max(1))?, 0, length)
    }

    pub(crate) fn allocate(&self, size: u64) -> Result<Arc<Buffer>> {
        self.controller.check_present()?;
        let buffer = Buffer::uncleared(&self.controller, size, &self.memory)?;
        Ok(Arc::new(buffer, GFP_KERNEL)?)
    }
}
