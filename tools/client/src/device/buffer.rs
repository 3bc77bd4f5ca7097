// SPDX-License-Identifier: MIT OR Apache-2.0
//! Buffers in a device's local memory.

use std::io;
use std::sync::Arc;

use nvme_csd_sys::bindings::nvme_csd_operand;

use super::Node;

/// A buffer in the device's local memory. A controller reset kills it.
///
/// Dropping it frees it, once the operations in flight on it have ended.
#[derive(Debug)]
pub struct Buffer {
    node: Arc<Node>,
    handle: u32,
    size: u64,
}

/// A part of a [`Buffer`].
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    buffer: &'a Buffer,
    offset: u64,
    length: u64,
}

impl Buffer {
    pub(super) fn new(node: &Arc<Node>, size: u64) -> io::Result<Self> {
        Ok(Self {
            handle: node.alloc(size)?,
            node: Arc::clone(node),
            size,
        })
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// `length` bytes from `offset`, which is a multiple of 4, and for a program a multiple of
    /// [`Info::alignment`](super::Info::alignment). The driver checks both on submission.
    pub fn part(&self, offset: u64, length: u64) -> Operand<'_> {
        Operand {
            buffer: self,
            offset,
            length,
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // It fails only for an unknown handle, and this value owns its handle.
        let _ = self.node.free(self.handle);
    }
}

impl Operand<'_> {
    pub(super) fn length(&self) -> u64 {
        self.length
    }

    /// `None` for another node's buffer, whose handle would name a wrong buffer on this one.
    pub(super) fn to_raw(self, node: &Arc<Node>) -> Option<nvme_csd_operand> {
        Arc::ptr_eq(node, &self.buffer.node).then_some(nvme_csd_operand {
            buffer: self.buffer.handle,
            reserved: 0,
            offset: self.offset,
            length: self.length,
        })
    }
}
