// SPDX-License-Identifier: GPL-2.0

//! Peer-to-peer memory in a controller memory buffer.

use super::{pci::as_raw, shim};
use core::{ops::Range, ptr::NonNull};
use kernel::{bindings, page::PAGE_SIZE, pci, prelude::*, sync::aref::ARef};

/// One allocation from a CMB. Unbinding the controller waits until it is dropped.
///
/// It is device memory, so no Rust reference ever points into it. Its pages have a reference count
/// of zero, so they go only to the block layer, which takes none.
///
/// # Invariants
///
/// `start` is a live allocation of `length` bytes from the pool of `function`, and `alias` is
/// a mapping of it that this owns. If `provider` is set, it is a reference to the NVMe controller of
/// that function.
pub(crate) struct Arena {
    function: ARef<pci::Device>,
    provider: Option<NonNull<bindings::device>>,
    start: NonNull<u8>,
    alias: NonNull<u8>,
    length: usize,
}

// SAFETY: The allocation may be freed from any task.
unsafe impl Send for Arena {}
// SAFETY: The fields never change, and the memory is only accessed as a device's.
unsafe impl Sync for Arena {}

/// A part of an [`Arena`].
///
/// # Invariants
///
/// The `length` bytes at `offset` lie inside the arena.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    arena: &'a Arena,
    offset: usize,
    length: usize,
}

/// Another function, locked so that the inbox driver stays bound to it.
///
/// # Invariants
///
/// `controller` came from `csd_provider_trylock` on `function`, and this owns its reference and lock.
pub(crate) struct LockedProvider<'a> {
    function: &'a pci::Device,
    controller: NonNull<bindings::device>,
}

impl<'a> LockedProvider<'a> {
    /// `None` if it has no NVMe controller, or is being bound, unbound or reset by the PCI core.
    pub(crate) fn try_lock(function: &'a pci::Device) -> Option<Self> {
        // SAFETY: The function is held.
        let controller = NonNull::new(unsafe { shim::csd_provider_trylock(as_raw(function)) })?;
        // INVARIANT: The call succeeded.
        Some(Self {
            function,
            controller,
        })
    }

    pub(crate) fn allocate(&self, length: usize) -> Option<Arena> {
        let mut arena = Arena::allocate(self.function, length)?;
        // SAFETY: `self` holds the controller.
        arena.provider = NonNull::new(unsafe { bindings::get_device(self.controller.as_ptr()) });
        Some(arena)
    }
}

impl Drop for LockedProvider<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant `self` owns the reference and the lock.
        unsafe {
            bindings::put_device(self.controller.as_ptr());
            shim::csd_provider_unlock(as_raw(self.function));
        }
    }
}

impl Arena {
    /// Takes `length` bytes of the CMB of `function`, if it offers that much to peers. `length`
    /// is in whole pages.
    pub(crate) fn allocate(function: &pci::Device, length: usize) -> Option<Self> {
        // SAFETY: The function is held.
        if length % PAGE_SIZE != 0 || !unsafe { shim::csd_pci_publishes(as_raw(function)) } {
            return None;
        }
        // SAFETY: The function is held, and a published one has a pool.
        let start = unsafe { bindings::pci_alloc_p2pmem(as_raw(function), length) };
        let start = NonNull::new(start)?;
        // SAFETY: These are whole pages of a CMB.
        let alias = unsafe { shim::csd_cmb_alias(start.as_ptr(), length) };
        let Some(alias) = NonNull::new(alias) else {
            // SAFETY: It was just allocated, and nothing has used it.
            unsafe { bindings::pci_free_p2pmem(as_raw(function), start.as_ptr(), length) };
            return None;
        };
        // INVARIANT: It was just allocated and mapped.
        Some(Self {
            start: start.cast(),
            alias: alias.cast(),
            function: function.into(),
            provider: None,
            length,
        })
    }

    pub(crate) fn function(&self) -> &pci::Device {
        &self.function
    }

    /// Turns the CMB on again, if a reset has turned it off.
    pub(crate) fn enable(&self) {
        // SAFETY: The function is held. It is an NVMe controller, and the allocation keeps its
        // driver from letting go of its registers.
        unsafe { shim::csd_cmb_enable(as_raw(&self.function)) };
    }

    /// Changes at each reset of the provider. `None` while that is not live, or if there is none.
    pub(crate) fn provider_resets(&self) -> Option<u64> {
        let mut count = 0;
        // SAFETY: By the invariant `self` holds the controller.
        let ret = unsafe { shim::csd_live_reset_count(self.provider?.as_ptr(), &mut count) };
        (ret == 0).then_some(count)
    }

    pub(crate) fn whole(&self) -> Span<'_> {
        // INVARIANT: The arena lies inside itself.
        Span {
            arena: self,
            offset: 0,
            length: self.length,
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if let Some(controller) = self.provider {
            // First, since the last reference calls into the driver that the allocation keeps loaded.
            // SAFETY: By the invariant `self` owns this reference.
            unsafe { bindings::put_device(controller.as_ptr()) };
        }
        let (function, start) = (as_raw(&self.function), self.start.as_ptr());
        // SAFETY: By the invariant this is a live allocation with its mapping, and no span of it
        // is left.
        unsafe {
            shim::csd_cmb_unalias(self.alias.as_ptr().cast());
            bindings::pci_free_p2pmem(function, start.cast(), self.length);
        }
    }
}

impl<'a> Span<'a> {
    pub(crate) fn function(self) -> &'a pci::Device {
        &self.arena.function
    }

    pub(crate) fn len(self) -> usize {
        self.length
    }

    pub(crate) fn get(self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.length {
            return Err(ERANGE);
        }
        // INVARIANT: The range lies inside `self`.
        Ok(Self {
            arena: self.arena,
            offset: self.offset + range.start,
            length: range.len(),
        })
    }

    pub(super) fn as_ptr(self) -> *mut u8 {
        self.arena.start.as_ptr().wrapping_add(self.offset)
    }

    /// The same bytes in a mapping that a filesystem may fill with `memset`.
    pub(super) fn alias(self) -> *mut u8 {
        self.arena.alias.as_ptr().wrapping_add(self.offset)
    }

    /// The address of an aligned `T` inside the span.
    fn word<T>(self, offset: usize) -> Result<*mut c_void> {
        let bytes = self.get(offset..offset.saturating_add(size_of::<T>()))?;
        let word = bytes.as_ptr().cast::<T>();
        word.is_aligned().then_some(word.cast()).ok_or(EINVAL)
    }

    /// Reads with the CPU, which is slow.
    pub(crate) fn read_dword(self, offset: usize) -> Result<[u8; 4]> {
        // SAFETY: The dword is aligned and inside the arena, which is mapped.
        Ok(unsafe { bindings::readl(self.word::<u32>(offset)?) }.to_le_bytes())
    }

    /// Writes with the CPU. It has arrived on return, and so before any device's next doorbell.
    pub(crate) fn write_dword(self, offset: usize, bytes: [u8; 4]) -> Result {
        // SAFETY: The dword is aligned and inside the arena, which is mapped.
        unsafe { bindings::writel(u32::from_le_bytes(bytes), self.word::<u32>(offset)?) };
        self.read_dword(offset).map(drop)
    }

    /// Like [`Self::read_dword`]. A qword is little-endian.
    pub(crate) fn read_qword(self, offset: usize) -> Result<u64> {
        // SAFETY: The qword is aligned and inside the arena, which is mapped.
        Ok(unsafe { bindings::readq(self.word::<u64>(offset)?) })
    }

    /// Like [`Self::write_dword`], for offsets and their values.
    pub(crate) fn write_qwords(self, qwords: impl IntoIterator<Item = (usize, u64)>) -> Result {
        for (offset, value) in qwords {
            // SAFETY: The qword is aligned and inside the arena, which is mapped.
            unsafe { bindings::writeq(value, self.word::<u64>(offset)?) };
        }
        self.read_qword(0).map(drop)
    }
}
