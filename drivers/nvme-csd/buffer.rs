// SPDX-License-Identifier: GPL-2.0

//! Buffers in local memory, and the parts of them that operations name.

use crate::{
    align::Align,
    controller::Controller,
    failure::{Failure, Outcome},
    quota::{Charge, Quota},
    sys::without_io,
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// An extent of local memory that holds nothing of an earlier owner.
///
/// Every operation holds its buffers, so an extent is reused only once the device is done with it.
pub(crate) struct Buffer {
    reservation: Reservation,
    size: u64,
    /// It died if this is not the controller's epoch any more.
    epoch: u64,
}

/// An extent of whole range units, which may still hold an earlier owner's data.
struct Reservation {
    controller: Arc<Controller>,
    extent: Range<u64>,
    _charge: Charge,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.controller.extents.lock().free(&self.extent);
    }
}

impl Buffer {
    /// Sends commands, so it is for workers.
    pub(crate) fn allocate(
        controller: &Arc<Controller>,
        size: u64,
        quota: &Arc<Quota>,
    ) -> Outcome<Arc<Self>> {
        let length = controller.link.compute_limits.range_unit.up(size);
        let reservation = Reservation {
            _charge: quota.charge(length).ok_or(EDQUOT)?,
            extent: without_io(|| controller.extents.lock().allocate(length))?,
            controller: controller.clone(),
        };
        let clear = || {
            controller.guarded(|epoch| {
                controller.link.fill(reservation.extent.start, length)?;
                Ok(epoch.number)
            })
        };
        // The first try is how a reset of an idle device comes to light.
        let epoch = match clear() {
            Err(Failure::Reset) => clear(),
            outcome => outcome,
        }?;
        Ok(Arc::new(
            Self {
                reservation,
                size,
                epoch,
            },
            GFP_KERNEL,
        )?)
    }
}

/// A part of a buffer.
///
/// # Invariants
///
/// It starts on a dword and lies inside the buffer, as it does when rounded up to a dword.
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

    pub(crate) fn address(&self) -> u64 {
        self.buffer.reservation.extent.start + self.offset
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.buffer.epoch
    }

    /// Two operands that start on range units overlap just when they do after rounding up.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.address().max(other.address())
            < (self.address() + self.length).min(other.address() + other.length)
    }
}
