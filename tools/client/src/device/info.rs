// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a device says about itself.

use std::fmt;

use nvme_csd_sys::bindings::{
    NVME_CSD_FEATURE_DISCARD, NVME_CSD_TRANSPORT_FABRICS, NVME_CSD_TRANSPORT_PCIE, nvme_csd_info,
};

/// A device, and the limits of one open node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// N of `/dev/nvmeN`.
    pub controller: u32,
    /// The model, from Identify Controller.
    pub model: String,
    /// The serial number.
    pub serial: String,
    /// The firmware revision.
    pub firmware: String,
    /// How the host reaches it.
    pub transport: Transport,
    /// The PCI function, such as `0000:03:00.0`; empty on fabrics.
    pub address: String,
    /// The compute namespace in use.
    pub compute_nsid: u32,
    /// The memory namespace in use.
    pub memory_nsid: u32,
    /// Local memory that buffers are allocated from.
    pub memory_bytes: u64,
    /// The part of it that is not allocated now.
    pub memory_free: u64,
    /// The part of the CMB that the driver stages through; 0 without one.
    pub cmb_bytes: u64,
    /// Without a CMB of its own, the nearest PCI function whose CMB it can borrow.
    pub lender: Option<String>,
    /// Controller resets that the driver has noticed.
    pub resets: u64,
    /// A program's operands start at a multiple of this, and are rounded up to one.
    pub alignment: u32,
    /// The most that one command moves; the driver splits longer operations.
    pub max_transfer_bytes: u32,
    /// Limit on the sizes of this node's buffers, added up.
    pub max_memory_bytes: u64,
    /// Limit on the bytes of memory loads and stores that are submitted and not yet reaped.
    pub max_staged_bytes: u64,
    /// Limit on a program's operands.
    pub max_operands: u32,
    /// Limit on a program's parameter block.
    pub max_params_bytes: u32,
    /// Limit on the operations that are submitted and not yet reaped.
    pub max_ops: u32,
    /// Limit on this node's buffers.
    pub max_buffers: u32,
    /// Limit on this node's files.
    pub max_files: u32,
    /// Limit on this node's loaded programs; 0 if the device takes none.
    pub max_programs: u32,
    /// Limit on the size of each.
    pub max_program_bytes: u32,
    /// Whether the driver takes [`Op::discard`](super::Op::discard).
    pub can_discard: bool,
}

/// How the host reaches a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// PCI Express.
    Pcie,
    /// NVMe over Fabrics.
    Fabrics,
    /// One that is newer than this library.
    Unknown,
}

impl Info {
    pub(crate) fn from_raw(raw: &nvme_csd_info) -> Self {
        Self {
            controller: raw.controller,
            model: text(&raw.model),
            serial: text(&raw.serial),
            firmware: text(&raw.firmware),
            transport: match raw.transport {
                NVME_CSD_TRANSPORT_PCIE => Transport::Pcie,
                NVME_CSD_TRANSPORT_FABRICS => Transport::Fabrics,
                _ => Transport::Unknown,
            },
            address: text(&raw.address),
            compute_nsid: raw.compute_nsid,
            memory_nsid: raw.memory_nsid,
            memory_bytes: raw.memory_bytes,
            memory_free: raw.memory_free,
            cmb_bytes: raw.cmb_bytes,
            lender: Some(text(&raw.lender)).filter(|address| !address.is_empty()),
            resets: raw.resets,
            alignment: raw.alignment,
            max_transfer_bytes: raw.max_transfer_bytes,
            max_memory_bytes: raw.max_memory_bytes,
            max_staged_bytes: raw.max_staged_bytes,
            max_operands: raw.max_operands,
            max_params_bytes: raw.max_params_bytes,
            max_ops: raw.max_ops,
            max_buffers: raw.max_buffers,
            max_files: raw.max_files,
            max_programs: raw.max_programs,
            max_program_bytes: raw.max_program_bytes,
            can_discard: raw.features & u64::from(NVME_CSD_FEATURE_DISCARD) != 0,
        }
    }
}

/// The device chose these bytes and they may reach a terminal, so only printable ASCII passes.
pub(super) fn text(field: &[u8]) -> String {
    let bytes = field.iter().take_while(|&&byte| byte != 0);
    bytes
        .map(|&byte| match byte {
            b' '..=b'~' => char::from(byte),
            _ => char::REPLACEMENT_CHARACTER,
        })
        .collect()
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pcie => "pcie",
            Self::Fabrics => "fabrics",
            Self::Unknown => "unknown",
        })
    }
}
