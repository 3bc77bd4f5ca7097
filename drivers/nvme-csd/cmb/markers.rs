// SPDX-License-Identifier: GPL-2.0

//! Shows whether data that was sent to a CMB arrived.
//!
//! A PCIe write is posted: its sender never learns its fate, and completes the command all the
//! same. So the CPU first puts a random number at the start of every part that may travel by
//! itself. Where one is still there afterwards, so are the bytes of an earlier transfer.

use crate::sys::{cmb::Span, random};
use kernel::prelude::*;

const MARKER_BYTES: usize = size_of::<u64>();

pub(crate) struct Markers<'a> {
    span: Span<'a>,
    stride: usize,
    value: u64,
}

impl<'a> Markers<'a> {
    /// At each multiple of `stride`, and at the end. Both are multiples of 8.
    pub(crate) fn place(span: Span<'a>, stride: u32) -> Result<Self> {
        let markers = Self {
            span,
            stride: MARKER_BYTES.max(stride as usize),
            value: random(),
        };
        span.write_qwords(markers.offsets().map(|offset| (offset, markers.value)))?;
        Ok(markers)
    }

    /// Whether all that start in the first `bytes` have been overwritten.
    pub(crate) fn are_gone(&self, bytes: usize) -> Result<bool> {
        for offset in self.offsets().take_while(|&offset| offset < bytes) {
            if self.span.read_qword(offset)? == self.value {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        let last = self.span.len().checked_sub(MARKER_BYTES);
        Iterator::chain((0..self.span.len()).step_by(self.stride), last)
    }
}
