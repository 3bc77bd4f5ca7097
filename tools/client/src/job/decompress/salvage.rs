// SPDX-License-Identifier: MIT OR Apache-2.0
//! Going on after damage: where the next member starts, and how much output was lost before it.
//!
//! No format records a member's offset in the output. So later data is in its true place only if
//! the damage is known to be one member, and two sources agree on that member's length.

mod search;

use nvme_csd_programs::decode::{self, Refusal};
use nvme_csd_programs::member::TRAILER_BYTES;
use nvme_csd_programs::{Format, Sizes};
use search::Next;
pub(super) use search::first_format;

use super::stream::{Mark, Stream};
use super::{Boundary, MAX_PACKED_BYTES, MAX_PLAIN_BYTES, USUAL_PAD_UNIT};
use crate::io::Sink;
use crate::job::{Error, ErrorKind, LostLength, LostRange};

/// Damage can make a member decode to more than it held. This much of its end can still be dropped.
const HELD_BYTES: usize = 2 * MAX_PLAIN_BYTES;
/// A length that nothing confirms is taken for damaged, if it is this many times the compressed one.
const MAX_LIKELY_RATIO: u64 = 32;
/// The most that a BGZF block holds. Few lengths that are damaged are within it.
const MAX_BGZF_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Salvage {
    pub(super) lost: Vec<LostRange>,
    /// Of the member that the CPU is decoding: how much the sink has, and what came after that.
    written: u64,
    held: Vec<u8>,
    /// What the latest padded member of ours claimed to hold.
    usual_bytes: Option<u64>,
}

/// The part of the source from a failure to the next member.
struct Gap {
    /// Where the member that failed starts, with any padding.
    outer: Mark,
    /// Where its own frame starts.
    inner: Mark,
    /// Where the decoder stopped, and how much it had decoded.
    stop: u64,
    decoded_bytes: u64,
    /// Whether what it decoded has the right CRC-32, and only gzip's length after that is wrong.
    has_right_crc: bool,
    /// Whether the file is ours at this point.
    is_ours: bool,
    next: Next,
}

impl Salvage {
    /// Notes the sizes that a member claims.
    pub(super) fn observe(&mut self, sizes: Sizes) {
        if sizes.padded && sizes.input_bytes > 0 {
            self.usual_bytes = Some(sizes.input_bytes.into());
        }
    }

    /// Decodes the member that `stream` is looking at. If that fails, [`Self::recover`] decides
    /// what becomes of its last bytes.
    pub(super) fn member(
        &mut self,
        stream: &mut Stream<'_>,
        format: Format,
        sink: &Sink<'_>,
        at: Boundary,
    ) -> Result<Boundary, Error> {
        let mut member = stream.member(format, at);
        while let Some(bytes) = member.next_bytes()? {
            self.held.extend_from_slice(bytes);
            if self.held.len() >= 2 * HELD_BYTES {
                self.release(sink, at, HELD_BYTES)?;
            }
        }
        self.release(sink, at, self.held.len())?;
        Ok(Boundary {
            packed: stream.position(),
            plain: at.plain + std::mem::take(&mut self.written),
            member_due: false,
        })
    }

    /// Gives the sink the first `bytes` that are held of the member at `at`.
    fn release(&mut self, sink: &Sink<'_>, at: Boundary, bytes: usize) -> Result<(), Error> {
        sink.write(at.plain + self.written, &self.held[..bytes])?;
        self.held.drain(..bytes);
        self.written += bytes as u64;
        sink.commit(at.plain + self.written)
    }

    /// Passes over what made the job fail at `at`, and gives the boundary to go on from. It gives
    /// the error back if the source's content is not to blame, or if nothing at all can be decoded.
    pub(super) fn recover(
        &mut self,
        stream: &mut Stream<'_>,
        sink: &Sink<'_>,
        at: Boundary,
        error: Error,
    ) -> Result<Boundary, Error> {
        if !error.kind.is_undecodable() {
            return Err(error);
        }
        let (outer, inner, format) = (stream.outer, stream.inner, stream.format);
        let is_ours = at.member_due && at.packed > 0 || format.sizes(&outer.head).is_some();
        let gap = Gap {
            outer,
            inner,
            stop: stream.position(),
            decoded_bytes: self.written + self.held.len() as u64,
            has_right_crc: matches!(error.kind, ErrorKind::Damaged { format: Format::Gzip, why, .. }
                if Refusal::Damaged(why) == decode::BAD_LENGTH),
            is_ours,
            next: search::next(stream, is_ours)?,
        };
        if at.plain == 0 && gap.decoded_bytes == 0 && gap.next.is_end {
            return Err(error);
        }
        let (bytes, mut length) = gap.lost_bytes(format, self.usual_bytes);
        if bytes < self.written {
            length = LostLength::Guessed;
        }
        let bytes = bytes.max(self.written);
        let decoded_bytes = gap.decoded_bytes.min(bytes);
        self.held.truncate((decoded_bytes - self.written) as usize);
        // The zeros are written, since a chunk that followed a false header may have stored there.
        while self.written < bytes {
            let step = (bytes - self.written).min(2 * HELD_BYTES as u64) as usize;
            self.held.resize(step, 0);
            self.release(sink, at, step)?;
        }
        self.written = 0;
        self.lost.push(LostRange {
            source: outer.offset..gap.next.offset,
            output: at.plain..at.plain + bytes,
            decoded_bytes,
            length,
            why: error.kind.to_string(),
        });
        stream.resume_at(gap.next.offset);
        Ok(Boundary {
            packed: gap.next.offset,
            plain: at.plain + bytes,
            member_due: gap.next.is_due,
        })
    }
}

impl Gap {
    /// How much output it stands for.
    fn lost_bytes(&self, format: Format, usual_bytes: Option<u64>) -> (u64, LostLength) {
        let next = &self.next;
        if next.follows_padding && self.decoded_bytes == 0 {
            return (0, LostLength::Known);
        }
        let (packed, head) = (next.offset - self.outer.offset, &self.outer.head);
        let word = |index: usize| u32::from_le_bytes(head.as_chunks().0[index]);
        // The sizes may have survived damage to the rest of the header.
        let claim = format
            .sizes(head)
            .map(|it| (it.member_bytes, it.input_bytes));
        let (member_bytes, input_bytes) = claim.unwrap_or((word(4), word(5)));
        let claimed = (u64::from(member_bytes) == packed).then_some(input_bytes.into());
        let is_bgzf_block = head[12..14] == *b"BC" && u64::from(word(4) as u16) + 1 == packed;
        let trailer = next.offset.saturating_sub(TRAILER_BYTES as u64)..=next.offset;
        let decoded = trailer.contains(&self.stop).then_some(self.decoded_bytes);
        let decoded = decoded.filter(|&bytes| bytes > 0);
        let is_one_member = claimed.is_some() || is_bgzf_block || decoded.is_some();

        let recorded = match format {
            Format::Gzip => Some(next.last_word.into()),
            Format::Zstd | Format::Lz4 => decode::content_bytes(&self.inner.head),
        };
        // Zeros are the usual damage, so they confirm nothing.
        let own = [claimed, recorded, decoded].into_iter().flatten();
        let own = Vec::from_iter(own.filter(|&bytes| bytes > 0));
        let others = [usual_bytes, next.plain_bytes, Some(MAX_PLAIN_BYTES as u64)];
        let is_confirmed = |bytes: &u64| {
            own.iter().filter(|other| *other == bytes).count() > 1 || others.contains(&Some(*bytes))
        };
        let confirmed = (decoded.filter(|_| self.has_right_crc))
            .or(own.iter().copied().find(is_confirmed))
            .or(recorded.filter(|bytes| is_bgzf_block && (1..=MAX_BGZF_BYTES).contains(bytes)));
        match confirmed {
            Some(bytes) if is_one_member => (bytes, LostLength::Known),
            _ if next.is_end && !next.is_due => (self.decoded_bytes, LostLength::Unknown),
            _ if !is_one_member && (self.is_ours || next.sizes.is_some() && self.is_aligned()) => {
                (self.like_its_neighbours(usual_bytes), LostLength::Guessed)
            }
            _ => {
                let most = (MAX_LIKELY_RATIO * packed).max(2 * self.decoded_bytes);
                let is_likely = |&bytes: &u64| bytes <= most.max(MAX_PLAIN_BYTES as u64);
                let guess = confirmed.or(own.iter().copied().find(is_likely));
                (guess.unwrap_or(self.decoded_bytes), LostLength::Guessed)
            }
        }
    }

    fn is_aligned(&self) -> bool {
        (self.next.offset - self.outer.offset).is_multiple_of(USUAL_PAD_UNIT as u64)
    }

    /// For members of ours whose headers are gone. All but a file's last hold the same amount, and
    /// the search would have found any header after the first, unless zeros have replaced it.
    fn like_its_neighbours(&self, usual_bytes: Option<u64>) -> u64 {
        let (next, most) = (
            self.next.sizes.filter(|it| it.padded),
            MAX_PACKED_BYTES as u64,
        );
        let each = usual_bytes.or(next.map(|it| it.input_bytes.into()));
        let typical = next.map_or(most, |it| it.member_bytes.into());
        let hidden = self.next.zero_bytes.saturating_sub(1) / typical;
        let least = (self.next.offset - self.outer.offset).div_ceil(most);
        let each = each.unwrap_or(u64::MAX).min(MAX_PLAIN_BYTES as u64);
        least.max(1 + hidden) * each
    }
}
