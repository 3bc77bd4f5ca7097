// SPDX-License-Identifier: MIT OR Apache-2.0

//! A command's data buffer, once a front end has found it.

use vm_memory::VolatileSlice;

/// Which way a command's data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The controller reads the buffer.
    FromHost,
    /// The controller writes the buffer.
    ToHost,
}

/// Spans of memory, in order. The host may change them at any time, so they are only ever copied.
pub struct Buffer<'a>(pub Vec<VolatileSlice<'a>>);

impl Buffer<'_> {
    pub(crate) fn copy_to(&self, mut target: &mut [u8]) {
        for span in &self.0 {
            let copied = span.copy_to(target);
            target = &mut target[copied..];
        }
    }

    pub(crate) fn copy_from(&self, mut source: &[u8]) {
        for span in &self.0 {
            span.copy_from(source);
            source = source.get(span.len()..).unwrap_or_default();
        }
    }
}
