// SPDX-License-Identifier: MIT OR Apache-2.0
//! One backend's lease on local memory, and the check that no reset has emptied it.
//!
//! The lease starts with a header, which holds the parameter range and ends with a canary. The
//! buffers follow. As in the module, the canary catches a device that lost its memory before the
//! host noticed, and the inbox driver's count catches a reset that spared the memory.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::libc::EIO;
use nvme_csd_programs::parameter_range;

use crate::backend::Region;
use crate::device::Failure;
use crate::device::passthrough::{
    Command, Data, Device, Lease, Locks, MAX_PARAMS_BYTES, MemoryRange,
};
use crate::peer::{CmbPool, Resets, random};

const CANARY_BYTES: usize = 8;
/// The canary is read at least this often while there is work. The interval is shorter than any
/// system sleep, in which a device might lose its memory and keep its queues.
const CANARY_INTERVAL: Duration = Duration::from_millis(100);
const PAGE_BYTES: usize = 4096;

pub(super) struct Memory {
    pub(super) device: Arc<Device>,
    /// The most that one command moves.
    pub(super) max_transfer: usize,
    lease: Lease,
    buffers: Vec<Range<u64>>,
    canary: Vec<u8>,
    /// By the wall clock, which runs on while the system sleeps.
    canary_seen: SystemTime,
    /// For each path to the device, with its count when the lease began.
    resets: Vec<(Option<u64>, Resets)>,
    /// Whether every reset since then has raised one of the counts.
    counts_suffice: bool,
    /// What the parameter range holds.
    parameters: Vec<u8>,
    /// Data on its way through host memory. A command's part of it starts on a page.
    bounce: Vec<u8>,
    /// The CMBs that the device has passed a proof with, and their providers' counts of resets.
    pub(super) proofs: Vec<(Arc<CmbPool>, Option<u64>)>,
}

impl Memory {
    /// What a lease needs besides its buffers.
    pub(super) fn header_bytes(device: &Device) -> u64 {
        let bytes = parameter_range(&[]).len() + MAX_PARAMS_BYTES as usize + CANARY_BYTES;
        (bytes as u64).next_multiple_of(device.limits().range_unit.into())
    }

    /// Takes buffers of these sizes, which are whole range units; `None` if there is no room now.
    pub(super) fn lease(device: &Arc<Device>, sizes: &[u64]) -> Result<Option<Self>, Failure> {
        let header = Self::header_bytes(device);
        let lease = device.lease(header + sizes.iter().sum::<u64>());
        let Some(lease) =
            lease.map_err(|cause| Failure::Host(cause.raw_os_error().unwrap_or(EIO)))?
        else {
            return Ok(None);
        };
        let mut end = lease.range().start + header;
        let buffers = sizes.iter().map(|size| {
            end += size;
            end - size..end
        });
        // The counts come before the canary. A count rises as its reset begins, and PCIe commands
        // still complete for a moment after that, so it shows every loss only if it was read while
        // the controller was live.
        let controllers = device.found().controllers.iter().map(|it| Resets::of(it));
        let resets = Vec::from_iter(controllers.map(|resets| (resets.count(), resets)));
        let is_live = |(count, resets): &(Option<u64>, Resets)| {
            count.is_some() && resets.count_if_live() == *count
        };
        if !resets.iter().any(is_live) {
            return Err(Failure::Reset);
        }
        let counts_suffice = resets.iter().all(|it| it.1.are_counted() && is_live(it));
        let mut memory = Self {
            device: Arc::clone(device),
            max_transfer: device.max_transfer_bytes(),
            buffers: buffers.collect(),
            lease,
            canary: random(CANARY_BYTES),
            canary_seen: SystemTime::now(),
            resets,
            counts_suffice,
            parameters: Vec::new(),
            bounce: Vec::new(),
            proofs: Vec::new(),
        };
        memory.write(memory.canary_address(), &memory.canary.clone())?;
        Ok(Some(memory))
    }

    pub(super) fn locks(&self) -> &Locks {
        self.lease.locks()
    }

    /// Whether it has buffers of at least these sizes.
    pub(super) fn holds(&self, sizes: &[u64]) -> bool {
        let fits = |(buffer, &size): (&Range<u64>, &u64)| buffer.end - buffer.start >= size;
        self.buffers.len() >= sizes.len() && self.buffers.iter().zip(sizes).all(fits)
    }

    /// The addresses of all buffers together.
    pub(super) fn buffers(&self) -> Range<u64> {
        self.lease.range().start + Self::header_bytes(&self.device)..self.lease.range().end
    }

    /// The address of a region. No driver stands between this and another process's memory.
    pub(super) fn locate(&self, region: Region) -> u64 {
        let buffer = &self.buffers[region.buffer];
        let address = buffer.start + region.offset as u64;
        assert!(
            address + region.length as u64 <= buffer.end,
            "{region:?} is outside its buffer"
        );
        address
    }

    /// An operand, rounded up to range units. A device takes no empty range.
    pub(super) fn range(&self, operand: Region) -> MemoryRange {
        let unit = self.device.limits().range_unit as usize;
        let length = operand.length.max(1).next_multiple_of(unit);
        MemoryRange {
            nsid: self.device.memory().nsid(),
            start: self.locate(Region { length, ..operand }),
            bytes: length as u32,
        }
    }

    /// Fills the parameter range, unless it already holds `bytes`.
    pub(super) fn put_parameters(&mut self, bytes: Vec<u8>) -> Result<MemoryRange, Failure> {
        let range = MemoryRange {
            nsid: self.device.memory().nsid(),
            start: self.lease.range().start,
            bytes: (bytes.len() as u32).next_multiple_of(self.device.limits().range_unit),
        };
        if self.parameters != bytes {
            let address = self.scratch();
            self.write(address, &bytes)?;
            self.parameters = bytes;
        }
        Ok(range)
    }

    /// The address of a few bytes that may be overwritten now.
    pub(super) fn scratch(&mut self) -> u64 {
        self.parameters.clear();
        self.lease.range().start
    }

    /// Writes `bytes`, and zeros up to the next dword.
    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.write_with(address, bytes.len(), |offset, to| {
            to.copy_from_slice(&bytes[offset..][..to.len()]);
            Ok(())
        })
    }

    /// The same for `length` bytes that `produce` gives in parts, each with its offset.
    pub(super) fn write_with(
        &mut self,
        address: u64,
        length: usize,
        mut produce: impl FnMut(usize, &mut [u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let namespace = self.device.memory();
        for offset in (0..length).step_by(self.max_transfer) {
            let exact = self.max_transfer.min(length - offset);
            let part = aligned(&mut self.bounce, exact.next_multiple_of(4));
            produce(offset, &mut part[..exact])?;
            part[exact..].fill(0);
            let command =
                Command::memory_write(namespace.nsid(), address + offset as u64, part.len() as u32);
            namespace.send(&command, Data::Out(part))?;
        }
        Ok(())
    }

    pub(super) fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::with_capacity(length);
        for offset in (0..length).step_by(self.max_transfer) {
            let exact = self.max_transfer.min(length - offset);
            let (part, namespace) = (
                aligned(&mut self.bounce, exact.next_multiple_of(4)),
                self.device.memory(),
            );
            let command =
                Command::memory_read(namespace.nsid(), address + offset as u64, part.len() as u32);
            namespace.send(&command, Data::In(part))?;
            bytes.extend_from_slice(&part[..exact]);
        }
        Ok(bytes)
    }

    /// Fails if the device has been reset since the lease began.
    pub(super) fn check(&mut self) -> Result<(), Failure> {
        // This comes first because it waits for the end of a reset that is under way.
        let now = SystemTime::now();
        match self.read(self.canary_address(), CANARY_BYTES) {
            Ok(found) if found == self.canary => self.canary_seen = now,
            Ok(_) => return Err(Failure::Reset),
            Err(failure) => return Err(failure),
        }
        self.check_counts()
    }

    /// The same, right after a command that the device completed. After a reset it completes none
    /// until the host has set it up again, so the count alone will do, if the kernel has one.
    pub(super) fn check_after_command(&mut self) -> Result<(), Failure> {
        let is_recent = self
            .canary_seen
            .elapsed()
            .is_ok_and(|age| age < CANARY_INTERVAL);
        match is_recent && self.counts_suffice {
            true => self.check_counts(),
            false => self.check(),
        }
    }

    fn check_counts(&self) -> Result<(), Failure> {
        let is_same = self
            .resets
            .iter()
            .all(|(count, resets)| resets.count() == *count);
        is_same.then_some(()).ok_or(Failure::Reset)
    }

    fn canary_address(&self) -> u64 {
        self.buffers().start - CANARY_BYTES as u64
    }
}

/// `length` bytes of `room` that start on a page. Otherwise the longest would have a segment too many.
fn aligned(room: &mut Vec<u8>, length: usize) -> &mut [u8] {
    room.resize(room.len().max(length + PAGE_BYTES), 0);
    let skip = room.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
    &mut room[skip..][..length]
}
