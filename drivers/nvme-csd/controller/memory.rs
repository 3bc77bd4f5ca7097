// SPDX-License-Identifier: GPL-2.0

//! Memory commands, split to the device's limits.
//!
//! Addresses and lengths are multiples of 4, inside an extent that the caller holds.

use super::namespaces::Namespaces;
use crate::{
    failure::Outcome,
    nvme::command::{copy_descriptor, Command},
    sys::{cmb::Span, namespace::Data},
};
use kernel::prelude::*;

/// Bounds the work of one command that moves no data, because a slow one resets the controller.
pub(super) const MAX_INTERNAL_BYTES: u32 = 64 << 20;

/// Cuts `length` bytes into offsets and lengths. `limit` is not 0.
pub(super) fn parts(length: u64, limit: u32) -> impl Iterator<Item = (u64, u32)> {
    let limit = u64::from(limit.max(1));
    (0..length.div_ceil(limit)).map(move |n| (n * limit, limit.min(length - n * limit) as u32))
}

impl Namespaces {
    /// `from` is contiguous, or starts on a page.
    pub(crate) fn write(&self, address: u64, from: &[u8]) -> Outcome {
        let limit = self.max_host_transfer;
        for ((offset, bytes), data) in
            parts(from.len() as u64, limit).zip(from.chunks(limit as usize))
        {
            let command = Command::memory_write(self.memory.nsid(), address + offset, bytes);
            self.to_memory(&command, Data::Out(data))?;
        }
        Ok(())
    }

    /// `to` is contiguous, or starts on a page.
    pub(crate) fn read(&self, address: u64, to: &mut [u8]) -> Outcome {
        let limit = self.max_host_transfer;
        for ((offset, bytes), data) in
            parts(to.len() as u64, limit).zip(to.chunks_mut(limit as usize))
        {
            let command = Command::memory_read(self.memory.nsid(), address + offset, bytes);
            self.to_memory(&command, Data::In(data))?;
        }
        Ok(())
    }

    pub(crate) fn write_from_cmb(&self, address: u64, from: Span<'_>) -> Outcome {
        self.with_cmb(Command::memory_write, address, from)
    }

    pub(crate) fn read_to_cmb(&self, address: u64, to: Span<'_>) -> Outcome {
        self.with_cmb(Command::memory_read, address, to)
    }

    fn with_cmb(
        &self,
        command: fn(u32, u64, u32) -> Command,
        address: u64,
        span: Span<'_>,
    ) -> Outcome {
        parts(span.len() as u64, self.max_cmb_transfer).try_for_each(|(offset, bytes)| {
            let data = span.get(offset as usize..offset as usize + bytes as usize)?;
            self.to_memory(
                &command(self.memory.nsid(), address + offset, bytes),
                Data::Cmb(data),
            )
        })
    }

    /// Uses Memory Fill, which the device must have.
    pub(super) fn fill(&self, address: u64, length: u64) -> Outcome {
        parts(length, MAX_INTERNAL_BYTES).try_for_each(|(offset, bytes)| {
            self.to_memory(
                &Command::memory_fill(self.memory.nsid(), address + offset, bytes),
                Data::None,
            )
        })
    }

    /// Uses Memory Copy, which must be enabled.
    pub(crate) fn copy(&self, from: u64, to: u64, length: u64) -> Outcome {
        let nsid = self.memory.nsid();
        let limit = self
            .memory_limits
            .max_copy_bytes
            .min(MAX_INTERNAL_BYTES.into()) as u32;
        parts(length, limit).try_for_each(|(offset, bytes)| {
            let source = copy_descriptor(nsid, from + offset, bytes);
            self.to_memory(
                &Command::memory_copy(nsid, to + offset, bytes),
                Data::Out(&source),
            )
        })
    }

    /// For a device without Memory Copy.
    pub(crate) fn copy_through_host(&self, from: u64, to: u64, length: u64) -> Outcome {
        parts(length, self.max_host_transfer).try_for_each(|(offset, bytes)| {
            let mut data = KVVec::zeroed(bytes as usize, GFP_KERNEL)?;
            self.read(from + offset, &mut data)?;
            self.write(to + offset, &data)
        })
    }
}
