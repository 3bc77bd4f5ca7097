// SPDX-License-Identifier: GPL-2.0

//! Zeroes local memory, with or without Memory Fill.
//!
//! Without it the driver writes zeroes. It sends them from a CMB if it can, or else every buffer
//! that a peer-to-peer job allocates would cost its size in traffic through host memory.

use super::{memory::parts, namespaces::Namespaces, Controller};
use crate::{
    align::Align,
    cmb::{CmbPool, Window},
    failure::{Failure, Outcome},
    route::Reason,
    sys::without_io,
};
use core::ops::Range;
use kernel::prelude::*;

/// The most zeroes that are prepared, to be sent again and again. The CPU is slow to write a CMB.
const SOURCE_BYTES: u32 = 64 << 10;
/// The most that is zeroed before a window goes back to its pool, so that others get their turn.
const PART_BYTES: u32 = 4 << 20;

impl Controller {
    /// Zeroes whole dwords. Only a worker may call it, and it must not hold a window.
    pub(crate) fn fill(&self, address: u64, length: u64) -> Outcome {
        self.fill_with(self.pool.as_deref(), address, length)
    }

    /// Like [`Self::fill`], with another CMB than the controller's own.
    pub(crate) fn fill_with(&self, pool: Option<&CmbPool>, address: u64, length: u64) -> Outcome {
        let namespaces = &self.namespaces;
        if namespaces.commands.memory_fill {
            return namespaces.fill(address, length);
        }
        let mut pool = pool;
        for (offset, bytes) in parts(length, PART_BYTES) {
            let address = address + offset;
            let write = |window: &Window<'_>| namespaces.zero_from_cmb(window, address, bytes);
            match pool.map(|pool| without_io(|| pool.with_window(1, write))) {
                Some(outcome @ (Ok(()) | Err(Failure::Reset | Failure::Gone))) => outcome?,
                _ => {
                    pool = None;
                    namespaces.zero_from_host(address, bytes)?;
                }
            }
        }
        Ok(())
    }

    /// Like [`Self::fill`], for any bytes. The device only takes dwords, so the host rewrites those
    /// that are to be zeroed in part.
    pub(crate) fn zero(&self, bytes: Range<u64>) -> Outcome {
        let start = Align::DWORD.up(bytes.start).min(bytes.end);
        let end = Align::DWORD.down(bytes.end).max(start);
        for part in [bytes.start..start, end..bytes.end] {
            if !part.is_empty() {
                let address = Align::DWORD.down(part.start);
                let mut dword = KVec::zeroed(4, GFP_KERNEL)?;
                self.namespaces.read(address, &mut dword)?;
                let inside = (part.start - address) as usize..(part.end - address) as usize;
                dword.get_mut(inside).ok_or(ERANGE)?.fill(0);
                self.namespaces.write(address, &dword)?;
            }
        }
        self.fill(start, end - start)
    }
}

// `length` is a multiple of 4, and not 0.
impl Namespaces {
    fn zero_from_cmb(&self, window: &Window<'_>, address: u64, length: u32) -> Outcome {
        let zeroes = window.span()?;
        let offsets = (0..length.min(SOURCE_BYTES) as usize).step_by(size_of::<u64>());
        zeroes.write_qwords(offsets.map(|offset| (offset, 0)))?;
        for (offset, bytes) in parts(length.into(), SOURCE_BYTES) {
            self.write_from_cmb(address + offset, zeroes.get(0..bytes as usize)?)?;
        }
        // The route may not have had its proof yet, and a fetch that is lost can give all ones.
        let mut last = KVec::zeroed(4, GFP_KERNEL)?;
        self.read(address + u64::from(length) - 4, &mut last)?;
        if last != [0; 4] {
            return Err(Failure::NotP2p(Reason::CmbDead));
        }
        Ok(())
    }

    fn zero_from_host(&self, address: u64, length: u32) -> Outcome {
        let zeroes = KVVec::zeroed(length.min(SOURCE_BYTES) as usize, GFP_KERNEL)?;
        parts(length.into(), SOURCE_BYTES).try_for_each(|(offset, bytes)| {
            self.write(
                address + offset,
                zeroes.get(..bytes as usize).ok_or(ERANGE)?,
            )
        })
    }
}
