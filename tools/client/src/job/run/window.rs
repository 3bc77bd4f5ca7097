// SPDX-License-Identifier: MIT OR Apache-2.0
//! What one run is given: a chunk, and enough after it to end its last record.

use crate::error::program::{MAX_OUTPUT_BYTES, MAX_RECORD_BYTES};

const MIN_LOOKAHEAD_BYTES: u64 = 4 << 10;
const MIN_OUTPUT_BYTES: u64 = 64 << 10;

/// Where a program allows its input to be cut.
#[derive(Clone, Copy, Debug)]
pub(super) enum Records {
    None,
    Delimited(u8),
    Sized(u64),
}

pub(super) struct Window {
    /// Where it and its chunk start in the source.
    pub(super) position: u64,
    pub(super) length: usize,
    /// For delimited records, where the chunk ends in it. Otherwise where its first record starts.
    pub(super) mark: u64,
    /// Whether the source ends with it.
    pub(super) is_last: bool,
}

/// What the buffers allow for. It grows when a chunk needs more.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    /// How far a window may go past its chunk.
    pub(super) lookahead: u64,
    pub(super) output: u64,
}

impl Window {
    /// For the chunk of at most `chunk_bytes` at `position`, in a source of `size` bytes.
    pub(super) fn new(
        records: Records,
        position: u64,
        chunk_bytes: u64,
        lookahead: u64,
        size: u64,
    ) -> Self {
        let chunk_end = size.min(position + chunk_bytes);
        let (mark, end) = match records {
            Records::None => (position, chunk_end),
            Records::Delimited(_) => (chunk_end, chunk_end + lookahead),
            Records::Sized(bytes) => match position.next_multiple_of(bytes) {
                first if first < chunk_end => (first, chunk_end.next_multiple_of(bytes)),
                _ => (position, position),
            },
        };
        Self {
            position,
            length: (end.min(size) - position) as usize,
            mark: mark - position,
            is_last: end >= size,
        }
    }
}

impl Room {
    /// Enough for usual records, and for a program that gives out all of its input.
    pub(super) fn first(records: Records, chunk_bytes: u64) -> Self {
        let lookahead = match records {
            Records::None => 0,
            Records::Delimited(_) => MIN_LOOKAHEAD_BYTES.max(chunk_bytes / 64),
            Records::Sized(bytes) => bytes,
        };
        let output = MIN_OUTPUT_BYTES.max(chunk_bytes + lookahead);
        Self { lookahead, output }
    }

    pub(super) fn for_a_longer_record(self) -> Option<Self> {
        let lookahead = MAX_RECORD_BYTES.min(self.lookahead * 8);
        (lookahead > self.lookahead).then_some(Self { lookahead, ..self })
    }

    pub(super) fn for_more_output(self) -> Option<Self> {
        let output = MAX_OUTPUT_BYTES.min(self.output * 4);
        (output > self.output).then_some(Self { output, ..self })
    }
}
