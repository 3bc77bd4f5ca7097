// SPDX-License-Identifier: MIT OR Apache-2.0

//! A controller memory buffer.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use vm_memory::VolatileSlice;

use crate::sys::{self, Mapping};

/// The base address of a disabled window. A real base is never odd.
const CLOSED: u64 = u64::MAX;

/// The two ways in which a CMB has an address.
#[derive(Clone, Copy)]
pub(super) enum Window {
    /// Where other functions find it: its BAR.
    Bus,
    /// Where its own controller finds it: CMBMSC.
    Controller,
}

/// Memory that the guest maps through a BAR, and that every emulated function can reach.
pub struct Cmb {
    file: File,
    mapping: Mapping,
    bases: [AtomicU64; 2],
}

impl Cmb {
    /// A zeroed buffer. `len` is a power of two, at least 1 MiB.
    pub fn new(len: u64) -> io::Result<Self> {
        let file = sys::memory_file(len)?;
        Ok(Self {
            mapping: Mapping::shared(&file, 0, len)?,
            file,
            bases: [CLOSED.into(), CLOSED.into()],
        })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn len(&self) -> u64 {
        self.mapping.len() as u64
    }

    pub(super) fn place(&self, window: Window, base: Option<u64>) {
        self.bases[window as usize].store(base.unwrap_or(CLOSED), Ordering::Release);
    }

    /// Up to `len` bytes from `address`, if that is inside `window`.
    pub(super) fn decode(
        &self,
        window: Window,
        address: u64,
        len: usize,
    ) -> Option<VolatileSlice<'_>> {
        match self.bases[window as usize].load(Ordering::Acquire) {
            CLOSED => None,
            base => self.mapping.span(address.checked_sub(base)?, len),
        }
    }

    pub(super) fn erase(&self) {
        if let Err(error) = sys::punch_hole(&self.file, 0, self.len()) {
            eprintln!("nvme-csd-emulator: cannot erase a CMB: {error}");
        }
    }
}
