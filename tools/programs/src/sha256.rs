// SPDX-License-Identifier: MIT OR Apache-2.0
//! The sha256 program: the padding and the state between chunks, around `sha2`'s block function.

use std::slice;

use sha2::block_api::compress256;

use crate::{Call, Failure, Output};

/// In CPARAM1: this chunk starts the message, so the state is ignored.
pub const FIRST: u64 = 1 << 0;
/// In CPARAM1: this chunk ends the message, so the digest is written instead of the state.
pub const LAST: u64 = 1 << 1;
/// The length of a digest.
pub const DIGEST_BYTES: usize = 32;
/// The length of the state between two chunks.
pub const STATE_BYTES: usize = DIGEST_BYTES + COUNT_BYTES + BLOCK_BYTES;

const COUNT_BYTES: usize = 8;
const BLOCK_BYTES: usize = 64;

struct State {
    words: [u32; 8],
    /// The number of bytes hashed so far. Those after the last whole block are in `pending`.
    count: u64,
    pending: [u8; BLOCK_BYTES],
}

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let flags = call.cparam1;
    if flags & !(FIRST | LAST) != 0 || call.cparam2 != 0 {
        return Err(Failure::InvalidField);
    }
    let [input, room] = call.into_exact()?;
    let needed = if flags == FIRST | LAST {
        DIGEST_BYTES
    } else {
        STATE_BYTES
    };
    let room = room.get_mut(..needed).ok_or(Failure::NoRoom)?;
    let mut state = match flags & FIRST {
        0 => State::parse(room).ok_or(Failure::NoRoom)?,
        _ => State::INITIAL,
    };
    state.absorb(input);
    if flags & LAST == 0 {
        room.copy_from_slice(&state.to_bytes());
    } else {
        room[..DIGEST_BYTES].copy_from_slice(state.finish().as_flattened());
    }
    Ok(0)
}

pub(crate) fn output(call: &Call<'_, '_>) -> Option<Output> {
    let last = call.cparam1 & LAST != 0;
    Output::new(1, if last { DIGEST_BYTES } else { STATE_BYTES })
}

impl State {
    /// FIPS 180-4, section 5.3.3.
    const INITIAL: Self = Self {
        words: [
            0x6a09_e667,
            0xbb67_ae85,
            0x3c6e_f372,
            0xa54f_f53a,
            0x510e_527f,
            0x9b05_688c,
            0x1f83_d9ab,
            0x5be0_cd19,
        ],
        count: 0,
        pending: [0; BLOCK_BYTES],
    };

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (words, rest) = bytes.split_first_chunk::<DIGEST_BYTES>()?;
        let (count, rest) = rest.split_first_chunk()?;
        Some(Self {
            words: std::array::from_fn(|i| u32::from_be_bytes(words.as_chunks().0[i])),
            count: u64::from_le_bytes(*count),
            pending: *rest.first_chunk()?,
        })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let words = self.words.map(u32::to_be_bytes);
        let waiting = &self.pending[..self.waiting()];
        let mut bytes = [words.as_flattened(), &self.count.to_le_bytes(), waiting].concat();
        bytes.resize(STATE_BYTES, 0);
        bytes
    }

    fn waiting(&self) -> usize {
        (self.count % BLOCK_BYTES as u64) as usize
    }

    fn absorb(&mut self, mut input: &[u8]) {
        let waiting = self.waiting();
        self.count = self.count.wrapping_add(input.len() as u64);
        if waiting > 0 {
            let (head, rest) = input.split_at(input.len().min(BLOCK_BYTES - waiting));
            self.pending[waiting..][..head.len()].copy_from_slice(head);
            if waiting + head.len() < BLOCK_BYTES {
                return;
            }
            compress256(&mut self.words, slice::from_ref(&self.pending));
            input = rest;
        }
        let (blocks, tail) = input.as_chunks();
        compress256(&mut self.words, blocks);
        self.pending[..tail.len()].copy_from_slice(tail);
    }

    fn finish(mut self) -> [[u8; 4]; 8] {
        let bits = self.count.wrapping_mul(8);
        self.absorb(&[0x80]);
        let zeros = (2 * BLOCK_BYTES - COUNT_BYTES - self.waiting()) % BLOCK_BYTES;
        self.absorb(&[0; BLOCK_BYTES][..zeros]);
        self.absorb(&bits.to_be_bytes());
        self.words.map(u32::to_be_bytes)
    }
}
