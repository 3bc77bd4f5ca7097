// SPDX-License-Identifier: GPL-2.0

//! Buffers in local memory, and the parts of them that operations name.

use crate::{
    align::Align,
    controller::{
        epoch::{retry_after_reset, Epoch},
        Controller,
    },
    failure::Outcome,
    quota::{Charge, Quota},
    sys::without_io,
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// An extent of local memory, in whole range units.
///
/// Every operation holds its buffers, so an extent is reused only once the device is done with it.
pub(crate) struct Buffer {
    controller: Arc<Controller>,
    extent: Range<u64>,
    size: u64,
    /// The epoch of its contents. They are lost once the controller has a later one.
    epoch: u64,
    _charge: Charge,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.controller.extents.lock().free(&self.extent);
    }
}

impl Buffer {
    /// Sends no command, so the buffer holds an earlier owner's data. Not for user space.
    pub(crate) fn uncleared(
        controller: &Arc<Controller>,
        size: u64,
        quota: &Arc<Quota>,
    ) -> Result<Self> {
        let length = controller.namespaces.compute_limits.range_unit.up(size);
        Ok(Self {
            _charge: quota.charge(length).ok_or(EDQUOT)?,
            extent: without_io(|| controller.extents.lock().allocate(length))?,
            controller: controller.clone(),
            size,
            // Epochs are numbered by the resets before them.
            epoch: controller.resets(),
        })
    }

    /// Allocates a buffer and zeroes it. That waits for the device, so only a worker may call it.
    pub(crate) fn zeroed(
        controller: &Arc<Controller>,
        size: u64,
        quota: &Arc<Quota>,
    ) -> Outcome<Arc<Self>> {
        let mut buffer = Self::uncleared(controller, size, quota)?;
        let Range { start, end } = buffer.extent;
        let fill = |epoch: &Epoch| {
            controller.fill(start, end - start)?;
            Ok(epoch.number)
        };
        buffer.epoch = retry_after_reset(|| controller.guarded_cheaply_if(fill, |_| true))?;
        Ok(Arc::new(buffer, GFP_KERNEL)?)
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn is_on(&self, controller: &Arc<Controller>) -> bool {
        Arc::ptr_eq(&self.controller, controller)
    }
}

/// A part of a buffer.
///
/// # Invariants
///
/// It starts on a dword and lies inside the buffer, as it does when rounded up to a dword.
#[derive(Clone)]
pub(crate) struct Operand {
    buffer: Arc<Buffer>,
    offset: u64,
    length: u64,
}

impl Operand {
    pub(crate) fn new(buffer: Arc<Buffer>, offset: u64, length: u64) -> Result<Self> {
        if !Align::DWORD.divides(offset) {
            return Err(EINVAL);
        }
        if offset
            .checked_add(length)
            .is_none_or(|end| end > buffer.size)
        {
            return Err(ERANGE);
        }
        // INVARIANT: It was checked, and an extent is whole dwords.
        Ok(Self {
            buffer,
            offset,
            length,
        })
    }

    pub(crate) fn part(&self, offset: u64, length: u64) -> Result<Self> {
        if offset.saturating_add(length) > self.length {
            return Err(ERANGE);
        }
        Self::new(self.buffer.clone(), self.offset + offset, length)
    }

    pub(crate) fn address(&self) -> u64 {
        self.buffer.extent.start + self.offset
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.buffer.epoch
    }

    /// For operands that start on range units, rounding their lengths up cannot change the answer.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.address().max(other.address())
            < (self.address() + self.length).min(other.address() + other.length)
    }
}
