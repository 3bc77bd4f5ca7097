// SPDX-License-Identifier: GPL-2.0

//! Memory that another module lends, which only the CPU ever touches.

use core::ptr::{copy_nonoverlapping, NonNull};
use kernel::{alloc::Flags, bindings, prelude::*};

/// # Invariants
///
/// The requirements of [`Self::new`] hold.
pub(crate) struct Lent {
    place: Place,
    size: usize,
}

#[derive(Clone, Copy)]
enum Place {
    Linear(*mut u8),
    Scattered(NonNull<bindings::scatterlist>),
}

// SAFETY: Kernel memory is the same for every task.
unsafe impl Send for Lent {}

impl Lent {
    /// Refuses a size that neither `address` nor `sg` provides for.
    ///
    /// # Safety
    ///
    /// `address` is null or has `size` bytes, and `sg` is null or a terminated list. That memory
    /// stays valid for every method call, and is writable if [`Self::write`] is called.
    pub(crate) unsafe fn new(
        address: *mut u8,
        sg: *mut bindings::scatterlist,
        size: usize,
    ) -> Result<Self> {
        let place = match NonNull::new(sg) {
            Some(list) if address.is_null() => {
                // SAFETY: It is a terminated list.
                if unsafe { bindings::sg_nents_for_len(sg, size as u64) } < 0 {
                    return Err(EINVAL);
                }
                Place::Scattered(list)
            }
            None if address.is_null() && size != 0 => return Err(EINVAL),
            _ => Place::Linear(address),
        };
        // INVARIANT: The caller promises it.
        Ok(Self { place, size })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size as u64
    }

    /// Copies as much as both sides have.
    pub(crate) fn read(&self, to: &mut [u8]) {
        // SAFETY: `to` is borrowed exclusively.
        unsafe { self.copy(to.as_mut_ptr(), to.len(), true) }
    }

    /// Adds all of it to `to`, which grows with `flags`.
    pub(crate) fn append_to(&self, to: &mut KVVec<u8>, flags: Flags) -> Result {
        to.reserve(self.size, flags)?;
        let spare = to.spare_capacity_mut().as_mut_ptr();
        // SAFETY: `to` is borrowed exclusively, and has room for `size` more bytes. The copy
        // initialises them all, since by the invariant the lent memory has that many.
        unsafe {
            self.copy(spare.cast(), self.size, true);
            to.inc_len(self.size);
        }
        Ok(())
    }

    /// Copies as much as both sides have.
    pub(crate) fn write(&self, from: &[u8]) {
        // SAFETY: `from` is borrowed, and only read.
        unsafe { self.copy(from.as_ptr().cast_mut(), from.len(), false) }
    }

    /// # Safety
    ///
    /// `ours` has `length` bytes apart from the lent ones, which are writable if `to_ours` is set.
    unsafe fn copy(&self, ours: *mut u8, length: usize, to_ours: bool) {
        let length = length.min(self.size);
        match self.place {
            _ if length == 0 => {}
            Place::Linear(theirs) => {
                let (from, to) = if to_ours {
                    (theirs, ours)
                } else {
                    (ours, theirs)
                };
                // SAFETY: Both have `length` bytes, by the invariant and the requirement.
                unsafe { copy_nonoverlapping(from, to, length) };
            }
            // SAFETY: The list is valid by the invariant, and `ours` by the requirement.
            Place::Scattered(list) => unsafe {
                let entries = bindings::sg_nents(list.as_ptr()) as c_uint;
                bindings::sg_copy_buffer(list.as_ptr(), entries, ours.cast(), length, 0, to_ours);
            },
        }
    }
}
