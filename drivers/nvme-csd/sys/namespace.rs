// SPDX-License-Identifier: GPL-2.0

//! A namespace of the inbox driver, and commands on its queues.

use super::{cmb::Span, pci::as_raw, shim};
use crate::{
    failure::Reply,
    nvme::command::{Command, Queue},
    route::Mapping,
};
use core::ptr::null_mut;
use kernel::{bindings, error::to_result, page::PAGE_SIZE, pci, prelude::*};

/// A namespace as one controller has it.
///
/// It outlives the device safely: commands then fail with `ENODEV`. Dropping it may sleep.
///
/// # Invariants
///
/// `raw` was filled by `csd_namespace_get`, and this owns its references.
pub(crate) struct Namespace {
    raw: shim::csd_namespace,
}

// SAFETY: The references may be dropped from any task.
unsafe impl Send for Namespace {}
// SAFETY: `raw` never changes, and the block layer does its own locking.
unsafe impl Sync for Namespace {}

/// Identifies a disk by its address, so it is unique only while the disk is allocated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DiskId(usize);

impl DiskId {
    pub(super) fn of(device: *mut bindings::device) -> Self {
        Self(device.addr())
    }
}

/// The data buffer of a command.
pub(crate) enum Data<'a> {
    None,
    Out(&'a [u8]),
    In(&'a mut [u8]),
    /// In the direction of the opcode.
    Cmb(Span<'a>),
}

impl Namespace {
    /// Gives `ENODEV` if `device` is no namespace.
    ///
    /// # Safety
    ///
    /// The caller is the block class's `add_dev` callback, and `device` is its argument.
    pub(super) unsafe fn from_added(device: *mut bindings::device) -> Result<Self> {
        let mut raw = shim::csd_namespace::default();
        // SAFETY: The function's requirement is this one's.
        to_result(unsafe { shim::csd_namespace_get(device, &mut raw) })?;
        // INVARIANT: The call succeeded.
        Ok(Self { raw })
    }

    pub(crate) fn disk(&self) -> DiskId {
        DiskId::of(self.raw.device)
    }

    /// The disk's sequence number, which is never reused.
    pub(crate) fn diskseq(&self) -> u64 {
        self.raw.diskseq
    }

    /// Whether the inbox driver has no use for it, as for a compute or memory namespace.
    pub(crate) fn is_unused(&self) -> bool {
        self.raw.is_unused
    }

    pub(crate) fn nsid(&self) -> u32 {
        self.raw.nsid
    }

    /// N of `/dev/nvmeN`.
    pub(crate) fn controller(&self) -> u32 {
        self.raw.controller
    }

    /// Controller numbers are reused, but a queue that we hold is not.
    pub(crate) fn shares_controller(&self, other: &Self) -> bool {
        self.raw.admin_queue == other.raw.admin_queue
    }

    /// The controller's PCI function. `None` on fabrics.
    pub(crate) fn function(&self) -> Option<&pci::Device> {
        // SAFETY: By the invariant the pointer is null, or a reference that `self` owns.
        // `pci::Device` wraps that structure transparently.
        unsafe { self.raw.function.cast::<pci::Device>().as_ref() }
    }

    /// The most that an I/O command moves: from contiguous memory, and from whole scattered pages.
    pub(crate) fn transfer_limits(&self) -> (u32, u32) {
        // SAFETY: By the invariant the queue is allocated.
        let limits = unsafe { shim::csd_queue_limits(self.raw.io_queue) };
        (limits.contiguous_bytes, limits.scattered_bytes)
    }

    /// Whether the controller is being reset or reconnected. It sleeps while the queue is frozen.
    pub(crate) fn is_recovering(&self) -> bool {
        // SAFETY: By the invariant the queue is allocated, and its controller's layout was checked.
        unsafe { shim::csd_is_recovering(self.raw.io_queue) }
    }

    /// Whether a process has its generic character device open, in any mount namespace. It sleeps
    /// while the queue is frozen.
    pub(crate) fn is_open(&self) -> Result<bool> {
        // SAFETY: By the invariant the queue is allocated, and is that of a namespace.
        let answer = unsafe { shim::csd_generic_is_open(self.raw.io_queue) };
        to_result(answer).map(|()| answer != 0)
    }

    /// Changes at each controller reset. It sleeps while the queue is frozen.
    pub(crate) fn reset_count(&self) -> Result<u64> {
        // This way is cheaper, and gives the same count whenever the other would not sleep.
        if let Ok(count) = self.live_reset_count() {
            return Ok(count);
        }
        let mut count = 0;
        // SAFETY: By the invariant the queue is allocated, and its controller's layout was checked.
        to_result(unsafe { shim::csd_reset_count(self.raw.io_queue, &mut count) })?;
        Ok(count)
    }

    /// The same, but it never waits: it fails with `EAGAIN` unless the controller is live, and with
    /// `ENODEV` once it takes no more I/O.
    pub(crate) fn live_reset_count(&self) -> Result<u64> {
        let mut count = 0;
        // SAFETY: By the invariant the references are held, and the controller's layout was checked.
        to_result(unsafe { shim::csd_namespace_live_reset_count(&self.raw, &mut count) })?;
        Ok(count)
    }

    /// The hops to the CMB of `cmb`. It fails with `EHOSTUNREACH` if Linux knows no route, and with
    /// `ENODEV` if the controller cannot do peer-to-peer DMA.
    pub(crate) fn distance(&self, cmb: &pci::Device) -> Result<u32> {
        // SAFETY: By the invariant the references are held, and so is `cmb`.
        let hops = unsafe { shim::csd_drive_distance(&self.raw, as_raw(cmb)) };
        u32::try_from(hops).map_err(|_| Error::from_errno(hops))
    }

    /// How the controller addresses the CMB that `span` is in. The span holds a page. `None` if
    /// that cannot be told just now.
    pub(crate) fn mapping(&self, span: Span<'_>) -> Result<Option<Mapping>> {
        let (cmb, page) = (as_raw(span.function()), span.get(0..PAGE_SIZE)?.as_ptr());
        // SAFETY: By the invariant the references are held. The span holds its function, and has a
        // page of that function's CMB at `page`.
        let mapping = unsafe { shim::csd_drive_mapping(&self.raw, cmb, page.cast()) };
        Ok(match mapping {
            shim::CSD_MAPPING_PHYSICAL => Some(Mapping::Physical),
            shim::CSD_MAPPING_TRANSLATED => Some(Mapping::Translated),
            shim::CSD_MAPPING_DIFFERENT => Some(Mapping::Different),
            _ => None,
        })
    }

    /// Sends a command and waits until the device is done with it, or was reset.
    ///
    /// Nothing interrupts the wait, so only workers call this. A time-out of 0 is the default.
    /// It fails with `EINVAL`, and sends nothing, unless `data` is as long as the command says.
    pub(crate) fn send(&self, command: &Command, data: Data<'_>, timeout_ms: u32) -> Reply {
        let mut raw = shim::csd_reply::default();
        let block_status = data.raw(command).and_then(|(address, length)| {
            let queue = match command.queue() {
                Queue::Admin => self.raw.admin_queue,
                Queue::Io => self.raw.io_queue,
            };
            let entry = command.to_le();
            // SAFETY: By the invariant the queue is allocated. `entry` is a whole command, which
            // transfers `length` bytes. `data` has that many, and stays borrowed until the device
            // is done with it, exclusively if the device may write to it.
            to_result(unsafe {
                shim::csd_execute(
                    queue,
                    entry.as_ptr(),
                    address.cast(),
                    length,
                    timeout_ms,
                    &mut raw,
                )
            })
        });
        Reply {
            cancelled: raw.cancelled,
            status: raw.status,
            block_status,
            result: raw.result,
        }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: By the invariant `self` owns these references, and it is not used again.
        unsafe { shim::csd_namespace_put(&self.raw) };
    }
}

impl Data<'_> {
    /// Refuses to let `command` write to shared memory, or transfer another length.
    fn raw(self, command: &Command) -> Result<(*mut u8, u32)> {
        let (address, length) = match self {
            Self::None => (null_mut(), 0),
            Self::Out(bytes) if command.sends_data() => (bytes.as_ptr().cast_mut(), bytes.len()),
            Self::Out(_) => return Err(EINVAL),
            Self::In(bytes) => (bytes.as_mut_ptr(), bytes.len()),
            Self::Cmb(span) => (span.as_ptr(), span.len()),
        };
        if length != command.data_bytes() {
            return Err(EINVAL);
        }
        Ok((address, length.try_into()?))
    }
}
