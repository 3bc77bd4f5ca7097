// SPDX-License-Identifier: MIT OR Apache-2.0
//! Programs of your own, and the kinds of them that a device takes.

use std::sync::Arc;
use std::{fmt, io};

use nvme_csd_sys::bindings::{
    NVME_CSD_PROGRAM_HAS_ID, nvme_csd_program_entry, nvme_csd_program_type,
};

use super::Node;

/// A kind of program that a device can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProgramType {
    /// Its number (PTYPE). From C0h on, each vendor gives these meanings of its own.
    pub code: u8,
    /// The version of the type.
    pub version: u8,
    /// What else the device says of it (SPT).
    pub detail: [u8; 24],
}

/// An entry of a device's Program List.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProgramEntry {
    /// Its place in the list.
    pub index: u16,
    /// Its unique identifier, if it has one.
    pub id: Option<u64>,
    /// Its type (PTYPE), which is 0 for a device-defined program.
    pub kind: u8,
}

/// A program that an open node has loaded. Unlike a buffer, it survives a controller reset.
///
/// Dropping it unloads it, once the operations in flight on it have ended.
#[derive(Debug)]
pub struct Program {
    node: Arc<Node>,
    handle: u32,
}

impl ProgramEntry {
    pub(super) fn from_raw(raw: &nvme_csd_program_entry) -> Self {
        Self {
            index: raw.index as u16,
            id: (raw.flags & NVME_CSD_PROGRAM_HAS_ID != 0).then_some(raw.id),
            kind: raw.code as u8,
        }
    }
}

impl ProgramType {
    pub(super) fn from_raw(raw: &nvme_csd_program_type) -> Self {
        Self {
            code: raw.code,
            version: raw.version,
            detail: raw.detail,
        }
    }

    /// Whether it is eBPF, in this project's image format and with its helpers. The number alone
    /// would not say: other vendors use the same one for other things.
    pub fn is_ebpf(&self) -> bool {
        self.code >= 0xc0 && self.version == 1 && self.detail.starts_with(b"nvme-csd eBPF\0")
    }
}

impl fmt::Display for ProgramType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_ebpf() {
            return f.write_str("eBPF");
        }
        write!(f, "type {:#04x} version {}", self.code, self.version)
    }
}

impl Program {
    pub(super) fn new(node: &Arc<Node>, kind: &ProgramType, image: &[u8]) -> io::Result<Self> {
        Ok(Self {
            handle: node.load_program(kind.code, image)?,
            node: Arc::clone(node),
        })
    }

    /// `None` for another node's program, whose handle would name a wrong program on this one.
    pub(super) fn handle(&self, node: &Arc<Node>) -> Option<u32> {
        Arc::ptr_eq(node, &self.node).then_some(self.handle)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // It fails only for an unknown handle, and this value owns its handle.
        let _ = self.node.unload_program(self.handle);
    }
}
