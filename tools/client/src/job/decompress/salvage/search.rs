// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding the first member after damage.
//!
//! A magic number proves little: it can be chance, or start a compressed file that the source holds
//! in a stored block. So a member has to decode, and be followed by another or by the end.

use nvme_csd_programs::decode::Decoder;
use nvme_csd_programs::member::{HEADER_BYTES, MAX_PAD_UNIT};
use nvme_csd_programs::{Format, Sizes, skippable_bytes};

use crate::job::Error;
use crate::job::decompress::stream::Stream;
use crate::job::decompress::{MAX_PACKED_BYTES, USUAL_PAD_UNIT};

/// The search looks at this much at a time, and has as much again to try a member on.
const WINDOW_BYTES: usize = 8 << 20;
/// A member that decodes to this much is believed without waiting for its end.
const TRIAL_BYTES: u64 = 16 << 20;
/// The most that the trials in one window may read and write, so that no input makes them endless.
const BUDGET_BYTES: u64 = 32 * TRIAL_BYTES;
/// What starting a decoder counts as.
const TRIAL_COST_BYTES: u64 = 64 << 10;

/// Where decoding goes on, and what the search saw on its way there.
#[derive(Default)]
pub(super) struct Next {
    pub(super) offset: u64,
    /// Whether that is the end of the source.
    pub(super) is_end: bool,
    /// Whether the damaged member's header says that another starts there.
    pub(super) is_due: bool,
    /// What the member there claims, and what it holds.
    pub(super) sizes: Option<Sizes>,
    pub(super) plain_bytes: Option<u64>,
    /// The four bytes before it, with which a gzip member records its length.
    pub(super) last_word: u32,
    /// Whether it is a frame of ours, and only the skippable one before it was damaged.
    pub(super) follows_padding: bool,
    /// How much of what the search passed over was whole blocks of zeros.
    pub(super) zero_bytes: u64,
}

/// Decodes members on trial.
struct Trials {
    budget: u64,
    output: Vec<u8>,
    max_window_bytes: Option<u64>,
}

/// The format of a source whose very first bytes may be damaged.
pub(in crate::job::decompress) fn first_format(stream: &Stream<'_>) -> Result<Format, Error> {
    let bytes = stream.peek(0..2 * WINDOW_BYTES as u64)?;
    let (mut trials, is_whole) = (Trials::new(stream), bytes.len() < 2 * WINDOW_BYTES);
    let found = (0..bytes.len().min(WINDOW_BYTES)).find_map(|index| {
        let rest = &bytes[index..];
        let format = Format::of(rest)?;
        (index == 0 || trials.pass(format, rest, is_whole).is_some()).then_some(format)
    });
    Ok(found.unwrap_or(stream.format))
}

/// Finds what follows the member at which `stream` has failed.
pub(super) fn next(stream: &mut Stream<'_>, is_ours: bool) -> Result<Next, Error> {
    let mut next = match as_claimed(stream)? {
        Some(next) => next,
        None => scan(stream, is_ours)?,
    };
    let word = stream.peek(next.offset.saturating_sub(4)..next.offset)?;
    next.last_word = word.try_into().map_or(0, u32::from_le_bytes);
    Ok(next)
}

/// The end that the damaged member's own header gives, if that is credible.
fn as_claimed(stream: &Stream<'_>) -> Result<Option<Next>, Error> {
    let claim = stream.format.sizes(&stream.outer.head);
    let Some(claim) = claim.filter(|it| it.member_bytes as usize <= MAX_PACKED_BYTES) else {
        return Ok(None);
    };
    let offset = stream.outer.offset + u64::from(claim.member_bytes);
    if offset <= stream.earliest() {
        return Ok(None);
    }
    let bytes = stream.peek(offset - 1..offset + HEADER_BYTES as u64)?;
    let is_aligned = (claim.member_bytes as usize).is_multiple_of(USUAL_PAD_UNIT);
    let head = bytes.get(1..);
    let head = head.filter(|head| is_aligned || head.is_empty() || is_start(head));
    let sizes = head.and_then(|head| stream.format.sizes(head));
    Ok(head.map(|head| Next {
        offset,
        is_end: head.is_empty(),
        is_due: claim.padded,
        sizes,
        plain_bytes: sizes.map(|it| it.input_bytes.into()),
        ..Next::default()
    }))
}

fn scan(stream: &mut Stream<'_>, is_ours: bool) -> Result<Next, Error> {
    let (format, start) = (stream.format, stream.outer.offset);
    // A false length of a skippable frame may have led past sound members.
    let failed = match Format::of(&stream.inner.head) {
        Some(_) => stream.inner.offset,
        None => start,
    };
    let (mut from, mut zero_bytes) = ((failed + 1).max(stream.earliest()), 0);
    loop {
        stream.seek(from);
        let bytes = stream.peek(from..from + 2 * WINDOW_BYTES as u64)?;
        let (mut trials, is_whole) = (Trials::new(stream), bytes.len() < 2 * WINDOW_BYTES);
        let length = if is_whole { bytes.len() } else { WINDOW_BYTES };
        let found = (0..length).find_map(|index| {
            let rest = Some(&bytes[index..]).filter(|rest| is_start(rest))?;
            let distance = from + index as u64 - start;
            let plain_bytes = match format.sizes(rest) {
                Some(sizes) if distance.is_multiple_of(USUAL_PAD_UNIT as u64) => {
                    Some(sizes.input_bytes.into())
                }
                // Every gzip member of ours records its sizes.
                None if is_ours && format == Format::Gzip => return None,
                _ => trials.pass(format, rest, is_whole)?,
            };
            Some((index, distance, plain_bytes))
        });
        let passed = &bytes[..found.map_or(length, |(index, ..)| index)];
        let to_block = (start.wrapping_sub(from) % USUAL_PAD_UNIT as u64) as usize;
        let blocks = (passed.get(to_block..).unwrap_or_default()).chunks_exact(USUAL_PAD_UNIT);
        zero_bytes += (blocks.filter(|it| is_zeros(it)).count() * USUAL_PAD_UNIT) as u64;
        from += passed.len() as u64;
        if let Some((index, distance, plain_bytes)) = found {
            let sizes = format.sizes(&bytes[index..]);
            let padding = (distance as usize).checked_sub(HEADER_BYTES);
            let padding = padding.and_then(|bytes| passed.get(index.checked_sub(bytes)?..));
            let is_padding = |bytes: &[u8]| bytes.len() <= MAX_PAD_UNIT && is_zeros(bytes);
            return Ok(Next {
                offset: from,
                sizes,
                plain_bytes,
                follows_padding: format != Format::Gzip
                    && sizes.is_none()
                    && !distance.is_multiple_of(USUAL_PAD_UNIT as u64)
                    && is_padded(format, &bytes[index..], distance)
                    && padding.is_some_and(is_padding),
                zero_bytes,
                ..Next::default()
            });
        }
        if is_whole {
            return Ok(Next {
                offset: from.min(stream.source.size()),
                is_end: true,
                ..Next::default()
            });
        }
    }
}

/// Whether the frame that `bytes` start with ends a padded member, which began `distance` earlier.
fn is_padded(format: Format, bytes: &[u8], distance: u64) -> bool {
    let first = (distance.wrapping_neg() % USUAL_PAD_UNIT as u64) as usize;
    let mut ends = (first..bytes.len().min(MAX_PACKED_BYTES)).step_by(USUAL_PAD_UNIT);
    ends.any(|end| {
        format.sizes(&bytes[end..]).is_some() || Format::of(&bytes[end..]) == Some(format)
    })
}

fn is_start(bytes: &[u8]) -> bool {
    Format::of(bytes).is_some() || skippable_bytes(bytes).is_some()
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

impl Trials {
    fn new(stream: &Stream<'_>) -> Self {
        Self {
            budget: BUDGET_BYTES,
            output: vec![0; 256 << 10],
            max_window_bytes: stream.options.max_window_bytes,
        }
    }

    /// `Some` if `bytes` start with a member to go on from, and then its length if it was decoded
    /// to its end. `is_whole` says that the source ends with them.
    fn pass(&mut self, format: Format, mut bytes: &[u8], is_whole: bool) -> Option<Option<u64>> {
        if let Some(padding) = format.sizes(bytes).and(skippable_bytes(bytes)) {
            bytes = bytes.get(padding as usize..)?;
        }
        Format::of(bytes).filter(|&found| found == format)?;
        self.budget = self.budget.checked_sub(TRIAL_COST_BYTES)?;
        let (mut decoder, mut decoded) = (Decoder::streaming(format, self.max_window_bytes), 0);
        while decoded < TRIAL_BYTES {
            let advance = decoder.step(bytes, &mut self.output).ok()?;
            let cost = (advance.read + advance.written) as u64;
            self.budget = self.budget.saturating_sub(cost);
            (bytes, decoded) = (&bytes[advance.read..], decoded + advance.written as u64);
            if advance.ended {
                let is_last = is_whole && is_zeros(bytes);
                return (is_last || is_start(bytes) || bytes.is_empty()).then_some(Some(decoded));
            } else if advance.is_stuck() {
                return (!is_whole && decoded > 0).then_some(None);
            }
        }
        Some(None)
    }
}
