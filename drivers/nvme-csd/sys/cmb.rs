// SPDX-License-Identifier: GPL-2.0

//! Peer-to-peer memory in a controller memory buffer.

use super::namespace::Namespace;
use core::{ops::Range, ptr::NonNull};
use kernel::{bindings, prelude::*, sync::Arc};

/// One allocation from a CMB. Unbinding the controller waits until it is dropped.
///
/// It is device memory, so no Rust reference ever points into it. Its pages have a reference count
/// of zero, so they go only to the block layer, which takes none.
///
/// # Invariants
///
/// `start` is a live allocation of `length` bytes from the pool of `function`, which `_owner` holds.
pub(crate) struct Arena {
    _owner: Arc<Namespace>,
    function: NonNull<bindings::pci_dev>,
    start: NonNull<u8>,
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

impl Arena {
    /// Takes `length` bytes of the CMB of `owner`'s controller, if it offers that much to peers.
    pub(crate) fn allocate(owner: &Arc<Namespace>, length: usize) -> Option<Self> {
        let function = owner.function()?;
        // SAFETY: `owner` holds the function.
        let mut client = unsafe { &raw mut (*function.as_ptr()).dev };
        // A function is closest to itself, so this finds it if its memory is published at all.
        // SAFETY: `client` is an array of one valid device.
        let provider = unsafe { bindings::pci_p2pmem_find_many(&mut client, 1) };
        // SAFETY: The call returned a reference or null.
        unsafe { bindings::pci_dev_put(provider) };
        if provider != function.as_ptr() {
            return None;
        }

        // SAFETY: `owner` holds the function, and a published one has a pool.
        let start = unsafe { bindings::pci_alloc_p2pmem(function.as_ptr(), length) };
        // INVARIANT: It was just allocated.
        Some(Self {
            start: NonNull::new(start.cast())?,
            _owner: owner.clone(),
            function,
            length,
        })
    }

    pub(super) fn function(&self) -> *mut bindings::pci_dev {
        self.function.as_ptr()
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
        // SAFETY: By the invariant this is a live allocation, and no span of it is left.
        unsafe {
            bindings::pci_free_p2pmem(self.function(), self.start.as_ptr().cast(), self.length)
        };
    }
}

impl Span<'_> {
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

    fn dword(self, offset: usize) -> Result<*mut u32> {
        let dword = self
            .get(offset..offset.saturating_add(4))?
            .as_ptr()
            .cast::<u32>();
        dword.is_aligned().then_some(dword).ok_or(EINVAL)
    }

    /// Reads with the CPU, which is slow.
    pub(crate) fn read_dword(self, offset: usize) -> Result<[u8; 4]> {
        // SAFETY: The dword is aligned and inside the arena, which is mapped.
        Ok(unsafe { bindings::readl(self.dword(offset)?.cast()) }.to_le_bytes())
    }

    /// Writes with the CPU. PCIe keeps it ahead of a later doorbell of the same device.
    pub(crate) fn write_dword(self, offset: usize, bytes: [u8; 4]) -> Result {
        // SAFETY: The dword is aligned and inside the arena, which is mapped.
        unsafe { bindings::writel(u32::from_le_bytes(bytes), self.dword(offset)?.cast()) };
        Ok(())
    }
}
