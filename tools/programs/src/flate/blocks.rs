// SPDX-License-Identifier: MIT OR Apache-2.0
//! A deflate decoder that stops after each block, and says at which bit.
//!
//! zlib-rs tells that only through its C interface.

use std::ffi::c_int;

use libz_rs_sys::{
    Z_BLOCK, Z_BUF_ERROR, Z_OK, inflate, inflateEnd, inflateInit2_, inflatePrime,
    inflateSetDictionary, z_stream, zlibVersion,
};

use super::WINDOW_BITS;

/// The parts of `data_type`, which zlib sets after each call.
const UNUSED_BITS: c_int = 63;
const IN_FINAL_BLOCK: c_int = 64;
const AFTER_BLOCK: c_int = 128;

/// Decodes a raw stream.
///
/// # Invariants
///
/// `state` is initialised for inflate, and stays at its address.
pub(super) struct BlockDecoder<'a> {
    state: Box<z_stream>,
    stream: &'a [u8],
    read: usize,
}

/// The end of a block.
#[derive(Clone, Copy)]
pub(super) struct BlockEnd {
    /// The first bit of the stream after it.
    pub(super) bit: u64,
    /// Whether the block had BFINAL set.
    pub(super) is_final: bool,
}

impl<'a> BlockDecoder<'a> {
    /// For the block that starts at `bit` of `stream`, after blocks that decode to `before`.
    pub(super) fn at(stream: &'a [u8], bit: u64, before: &[u8]) -> Option<Self> {
        let (first, used) = (*stream.get((bit / 8) as usize)?, (bit % 8) as c_int);
        let window = &before[before.len().saturating_sub(1 << WINDOW_BITS)..];
        let (mut state, raw) = (Box::<z_stream>::default(), -c_int::from(WINDOW_BITS));
        let size = size_of::<z_stream>() as c_int;
        // SAFETY: `state` is a default `z_stream`, and the version and the size are the library's.
        let status = unsafe { inflateInit2_(&mut *state, raw, zlibVersion(), size) };
        let read = (bit / 8) as usize + 1;
        let mut decoder = (status == Z_OK).then(|| Self {
            state,
            stream,
            read,
        })?;
        let state = &mut *decoder.state;
        // SAFETY: `state` is initialised, and `window` is readable for its length. It is copied.
        let statuses = unsafe {
            [
                inflateSetDictionary(state, window.as_ptr(), window.len() as _),
                inflatePrime(state, 8 - used, c_int::from(first) >> used),
            ]
        };
        (statuses == [Z_OK; 2]).then_some(decoder)
    }

    /// Decodes until `output` is full or a block ends, and gives the number of bytes written. `None`
    /// if the stream is invalid or is cut off. Do not call it after the final block.
    pub(super) fn step(&mut self, output: &mut [u8]) -> Option<(usize, Option<BlockEnd>)> {
        let (state, input) = (&mut *self.state, &self.stream[self.read..]);
        (state.next_in, state.avail_in) = (input.as_ptr(), input.len().try_into().ok()?);
        (state.next_out, state.avail_out) = (output.as_mut_ptr(), output.len().try_into().ok()?);
        // SAFETY: `state` is initialised, and was just given two slices that outlive the call.
        let status = unsafe { inflate(state, Z_BLOCK) };
        self.read += input.len() - state.avail_in as usize;
        let end = (state.data_type & AFTER_BLOCK != 0).then(|| BlockEnd {
            bit: 8 * self.read as u64 - (state.data_type & UNUSED_BITS) as u64,
            is_final: state.data_type & IN_FINAL_BLOCK != 0,
        });
        // zlib reports a lack of progress if an empty block ends within bits that it already holds.
        let is_sound =
            matches!(status, Z_OK | Z_BUF_ERROR) && (end.is_some() || state.avail_out == 0);
        is_sound.then_some((output.len() - state.avail_out as usize, end))
    }
}

impl Drop for BlockDecoder<'_> {
    fn drop(&mut self) {
        // SAFETY: `state` is initialised, and is not used again.
        unsafe { inflateEnd(&mut *self.state) };
    }
}
