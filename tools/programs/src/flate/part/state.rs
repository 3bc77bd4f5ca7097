// SPDX-License-Identifier: MIT OR Apache-2.0
//! The state between two runs, and its layout in local memory.

use super::blocks::{Codes, MAX_MATCH_BYTES};

/// How far back a match can reach.
pub(super) const WINDOW_BYTES: usize = 32 << 10;
pub(super) const LITERAL_SYMBOLS: usize = 288;
const DISTANCE_SYMBOLS: usize = 32;

/// The length of each code word of a block: those of literals and lengths, then those of distances.
pub(super) type Lengths = [u8; LITERAL_SYMBOLS + DISTANCE_SYMBOLS];

/// The first bytes of a state, which hold all that a host needs to know of it.
pub const HEAD_BYTES: usize = 20;
const CHECKED_BYTES: usize = HEAD_BYTES + size_of::<Lengths>() + WINDOW_BYTES;
/// The length of a state.
pub const STATE_BYTES: usize = CHECKED_BYTES + size_of::<u32>();

/// What comes next in the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Header = 0,
    Stored = 1,
    Coded = 2,
    Ended = 3,
}

/// The start of a state. The default is that of a stream that has not begun.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub(super) phase: Phase,
    /// Whether the block that it is in is the stream's last.
    pub(super) is_final: bool,
    /// How many bits of the next byte of input are used already.
    pub(super) used_bits: u8,
    /// What is still to be written of a stored block, or of a match.
    pub(super) pending: u16,
    /// That match's.
    pub(super) distance: u16,
    /// The CRC-32 of all output so far.
    pub crc: u32,
    /// The length of that output.
    pub total_bytes: u64,
}

pub(super) struct State {
    pub(super) head: Head,
    pub(super) lengths: Lengths,
    /// The latest output, at its end.
    pub(super) window: [u8; WINDOW_BYTES],
}

/// Whether a run would accept this state.
pub fn is_valid(state: &[u8]) -> bool {
    state.first_chunk().and_then(State::parse).is_some()
}

impl Head {
    /// `None` if `bytes` are too few, or do not start as any state does.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[phase, is_final, used_bits, 0, p0, p1, d0, d1], rest) = bytes.split_first_chunk()?
        else {
            return None;
        };
        let (crc, rest) = rest.split_first_chunk()?;
        let phases = [Phase::Header, Phase::Stored, Phase::Coded, Phase::Ended];
        let head = Self {
            phase: *phases.get(usize::from(phase))?,
            is_final: *[false, true].get(usize::from(is_final))?,
            used_bits,
            pending: u16::from_le_bytes([p0, p1]),
            distance: u16::from_le_bytes([d0, d1]),
            crc: u32::from_le_bytes(*crc),
            total_bytes: u64::from_le_bytes(*rest.first_chunk()?),
        };
        let (pending, distance) = (usize::from(head.pending), usize::from(head.distance));
        let is_consistent = match (head.phase, used_bits, pending, distance) {
            (Phase::Header, 0..8, 0, 0) | (Phase::Ended, 0, 0, 0) => !head.is_final,
            (Phase::Stored, 0, 1.., 0) | (Phase::Coded, 0..8, 0, 0) => true,
            (Phase::Coded, 0..8, 1..MAX_MATCH_BYTES, 1..) => distance <= head.history_bytes(),
            _ => false,
        };
        is_consistent.then_some(head)
    }

    /// Whether the stream's last block is over.
    pub fn has_ended(self) -> bool {
        self.phase == Phase::Ended
    }

    /// How much of the window is output.
    pub(super) fn history_bytes(self) -> usize {
        self.total_bytes.min(WINDOW_BYTES as u64) as usize
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            head: Head::default(),
            lengths: [0; _],
            window: [0; _],
        }
    }
}

impl State {
    /// The checksum only finds accidents, so each field is checked as well.
    pub(super) fn parse(bytes: &[u8; STATE_BYTES]) -> Option<Box<Self>> {
        let (checked, checksum) = bytes.split_at(CHECKED_BYTES);
        let (lengths, window) = checked[HEAD_BYTES..].split_first_chunk()?;
        let state = Box::new(Self {
            head: Head::parse(checked)?,
            lengths: *lengths,
            window: *window.first_chunk()?,
        });
        let has_sound_codes = match state.head.phase {
            Phase::Coded => Codes::new(lengths).is_some(),
            _ => *lengths == [0; _],
        };
        (has_sound_codes && checksum == libdeflater::crc32(checked).to_le_bytes()).then_some(state)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let head = self.head;
        let fields: [&[u8]; _] = [
            &[head.phase as u8, head.is_final.into(), head.used_bits, 0],
            &head.pending.to_le_bytes(),
            &head.distance.to_le_bytes(),
            &head.crc.to_le_bytes(),
            &head.total_bytes.to_le_bytes(),
            &self.lengths,
            &self.window,
        ];
        let mut bytes = fields.concat();
        bytes.extend(libdeflater::crc32(&bytes).to_le_bytes());
        bytes
    }

    /// Takes in a run's output.
    pub(super) fn append(&mut self, output: &[u8]) {
        self.head.crc = zlib_rs::crc32::crc32(self.head.crc, output);
        self.head.total_bytes = self.head.total_bytes.saturating_add(output.len() as u64);
        let latest = &output[output.len().saturating_sub(WINDOW_BYTES)..];
        self.window.copy_within(latest.len().., 0);
        self.window[WINDOW_BYTES - latest.len()..].copy_from_slice(latest);
    }
}
