// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding deflate's blocks (RFC 1951), from any state to the next.
//!
//! An *item* is a block's header, a literal, a match or the end of a block. The position in the
//! input moves only past a whole item that is valid, so stopping never has anything to undo.

use super::code::Code;
use super::state::{LITERAL_SYMBOLS, Lengths, Phase, State, WINDOW_BYTES};

pub(super) const MAX_MATCH_BYTES: usize = 258;
const END_OF_BLOCK: usize = 256;
/// The symbols that a stream may use. The fixed codes have two more of each.
const VALID_LITERAL_SYMBOLS: usize = 286;
const VALID_DISTANCE_SYMBOLS: usize = 30;
/// The order in which a header gives the lengths of the code that its other lengths are in.
const HEADER_ORDER: [usize; 19] = [
    16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15,
];
/// A peek gives at least 57 bits, so after this many it still holds a whole code word.
const SPARE_BITS: u64 = 42;

/// For each symbol, its least value and its number of extra bits.
const MATCH_LENGTHS: [(u16, u8); VALID_LITERAL_SYMBOLS - END_OF_BLOCK - 1] = {
    let mut lengths = ranges(3, 4);
    lengths[lengths.len() - 1] = (MAX_MATCH_BYTES as u16, 0);
    lengths
};
const DISTANCES: [(u16, u8); VALID_DISTANCE_SYMBOLS] = ranges(1, 2);

const FIXED_LENGTHS: Lengths = {
    let (mut lengths, mut symbol) = ([5; _], 0);
    while symbol < LITERAL_SYMBOLS {
        lengths[symbol] = match symbol {
            144..256 => 9,
            256..280 => 7,
            _ => 8,
        };
        symbol += 1;
    }
    lengths
};

/// Consecutive ranges from `least`. After the first `2 * group`, each `group` has one more extra bit.
const fn ranges<const N: usize>(mut least: u16, group: usize) -> [(u16, u8); N] {
    let (mut ranges, mut symbol) = ([(0, 0); N], 0);
    while symbol < N {
        let extra_bits = (symbol / group).saturating_sub(1) as u8;
        ranges[symbol] = (least, extra_bits);
        (least, symbol) = (least + (1 << extra_bits), symbol + 1);
    }
    ranges
}

/// What is done with the decoded bytes. Every position is within the room.
pub(super) trait Output {
    fn room(&self) -> usize;

    fn put(&mut self, at: usize, bytes: &[u8]);

    /// Repeats what starts `distance` before `at`, which may run on into the bytes that this adds.
    fn repeat(&mut self, at: usize, distance: usize, length: usize);
}

pub(super) struct Writing<'a>(pub(super) &'a mut [u8]);

pub(super) struct Comparing<'a> {
    pub(super) expected: &'a [u8],
    pub(super) differs: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The bytes of input that are used up whole.
    pub(super) read: usize,
    pub(super) written: usize,
}

pub(super) struct Codes {
    lengths: Lengths,
    literals: Code<2048>,
    distances: Code<512>,
}

enum Stop {
    /// The stream has ended, or it needs more input or more room.
    Paused,
    Invalid,
}

#[derive(Clone, Copy)]
struct Bits<'a> {
    bytes: &'a [u8],
    /// It may pass the end, where the bits are zeros.
    position: u64,
}

struct Decoder<'a, O> {
    state: &'a mut State,
    input: Bits<'a>,
    output: &'a mut O,
    written: usize,
}

/// Decodes as far as it can, and updates all of `state` but what [`State::append`] does. `None` if
/// the very first item is invalid.
pub(super) fn decode(
    state: &mut State,
    bytes: &[u8],
    output: &mut impl Output,
) -> Option<Progress> {
    let start = u64::from(state.head.used_bits);
    let mut decoder = Decoder {
        state,
        input: Bits {
            bytes,
            position: start,
        },
        output,
        written: 0,
    };
    let mut codes = None;
    let stop = loop {
        if let Err(stop) = decoder.step(&mut codes) {
            break stop;
        }
    };
    let (position, written) = (decoder.input.position, decoder.written);
    state.head.used_bits = (position % 8) as u8;
    let read = (position / 8) as usize;
    let has_failed = matches!(stop, Stop::Invalid) && (position, written) == (start, 0);
    (!has_failed).then_some(Progress { read, written })
}

impl<'a, O: Output> Decoder<'a, O> {
    /// Decodes a block's header, or its content.
    fn step(&mut self, codes: &mut Option<Codes>) -> Result<(), Stop> {
        match self.state.head.phase {
            Phase::Header => return self.header(codes),
            Phase::Stored => self.stored()?,
            Phase::Coded => self.coded(Codes::cached(codes, &self.state.lengths)?)?,
            Phase::Ended => return Err(Stop::Paused),
        }
        let head = &mut self.state.head;
        head.phase = Phase::Header;
        if head.is_final {
            head.phase = Phase::Ended;
            self.input.align();
        }
        (head.is_final, self.state.lengths) = (false, [0; _]);
        Ok(())
    }

    fn header(&mut self, codes: &mut Option<Codes>) -> Result<(), Stop> {
        let mut input = self.input;
        let (is_final, kind) = (input.take(1) == 1, input.take(2));
        let block = match kind {
            0 => {
                input.align();
                let (length, complement) = (input.take(16) as u16, input.take(16) as u16);
                (length == !complement).then_some((Phase::Stored, length, [0; _]))
            }
            1 => Some((Phase::Coded, 0, FIXED_LENGTHS)),
            2 => input.code_lengths().map(|it| (Phase::Coded, 0, it)),
            _ => None,
        };
        input.expect_within()?;
        let (phase, pending, lengths) = block.ok_or(Stop::Invalid)?;
        if phase == Phase::Coded {
            Codes::cached(codes, &lengths)?;
        }
        let head = &mut self.state.head;
        (head.phase, head.is_final, head.pending) = (phase, is_final, pending);
        (self.input, self.state.lengths) = (input, lengths);
        Ok(())
    }

    fn stored(&mut self) -> Result<(), Stop> {
        let (rest, pending) = (self.input.rest(), &mut self.state.head.pending);
        let room = self.output.room() - self.written;
        let length = room.min(rest.len()).min(usize::from(*pending));
        self.output.put(self.written, &rest[..length]);
        self.written += length;
        self.input.position += 8 * length as u64;
        *pending -= length as u16;
        (*pending == 0).then_some(()).ok_or(Stop::Paused)
    }

    /// Succeeds at the end of the block.
    fn coded(&mut self, codes: &Codes) -> Result<(), Stop> {
        let head = &mut self.state.head;
        let (pending, distance) = (head.pending.into(), head.distance.into());
        (head.pending, head.distance) = (0, 0);
        if pending > 0 {
            self.copy(distance, pending)?;
        }
        let history = self.state.head.history_bytes();
        loop {
            let (symbol, mut input) = self.literals(codes)?;
            if symbol == END_OF_BLOCK {
                input.expect_within()?;
                self.input = input;
                return Ok(());
            }
            let found = input.finish_match(symbol, codes);
            input.expect_within()?;
            let found = found.filter(|&(_, distance)| distance <= history + self.written);
            let (length, distance) = found.ok_or(Stop::Invalid)?;
            if self.written == self.output.room() {
                return Err(Stop::Paused);
            }
            self.input = input;
            self.copy(distance, length)?;
        }
    }

    /// Decodes literals. Gives the first other symbol, and the input after that.
    #[inline(always)]
    fn literals(&mut self, codes: &Codes) -> Result<(usize, Bits<'a>), Stop> {
        loop {
            let (mut bits, limit) = (self.input.peek(), self.input.position + SPARE_BITS);
            while self.input.position <= limit {
                let (symbol, length) = codes.literals.decode(bits);
                let mut after = self.input;
                after.position += length;
                let Ok(literal) = u8::try_from(symbol) else {
                    return Ok((symbol, after));
                };
                after.expect_within()?;
                if self.written == self.output.room() {
                    return Err(Stop::Paused);
                }
                self.output.put(self.written, &[literal]);
                (self.input, self.written, bits) = (after, self.written + 1, bits >> length);
            }
        }
    }

    /// Writes a match, and leaves what does not fit to the next run.
    #[inline(always)]
    fn copy(&mut self, distance: usize, length: usize) -> Result<(), Stop> {
        let fitting = length.min(self.output.room() - self.written);
        let end = self.written + fitting;
        if distance > self.written {
            let earlier = &self.state.window[WINDOW_BYTES - (distance - self.written)..];
            let earlier = &earlier[..fitting.min(earlier.len())];
            self.output.put(self.written, earlier);
            self.written += earlier.len();
        }
        if self.written < end {
            (self.output).repeat(self.written, distance, end - self.written);
            self.written = end;
        }
        if fitting < length {
            let head = &mut self.state.head;
            (head.pending, head.distance) = ((length - fitting) as u16, distance as u16);
            return Err(Stop::Paused);
        }
        Ok(())
    }
}

impl Codes {
    pub(super) fn new(lengths: &Lengths) -> Option<Self> {
        let (literals, distances) = lengths.split_at(LITERAL_SYMBOLS);
        (literals[END_OF_BLOCK] > 0).then_some(Self {
            lengths: *lengths,
            literals: Code::new(literals)?,
            distances: Code::new(distances)?,
        })
    }

    /// A block with the fixed codes can be 10 bits long, so making them for each would take too long.
    fn cached<'a>(cache: &'a mut Option<Self>, lengths: &Lengths) -> Result<&'a Self, Stop> {
        if cache.as_ref().is_none_or(|it| it.lengths != *lengths) {
            *cache = Self::new(lengths);
        }
        cache.as_ref().ok_or(Stop::Invalid)
    }
}

impl<'a> Bits<'a> {
    /// From the byte that holds the next bit.
    #[inline(always)]
    fn rest(self) -> &'a [u8] {
        let rest = self.bytes.get((self.position / 8) as usize..);
        rest.unwrap_or_default()
    }

    #[inline(always)]
    fn peek(self) -> u64 {
        let rest = self.rest();
        let word = match rest.first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => (rest.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        word >> (self.position % 8)
    }

    fn take(&mut self, count: u8) -> usize {
        let value = low_bits(self.peek(), count);
        self.position += u64::from(count);
        value
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(8);
    }

    /// Whatever was read past the end means nothing, so it cannot be invalid either.
    #[inline(always)]
    fn expect_within(self) -> Result<(), Stop> {
        let is_within = self.position <= 8 * self.bytes.len() as u64;
        is_within.then_some(()).ok_or(Stop::Paused)
    }

    /// Reads what follows the first symbol of a match, and gives its length and its distance.
    #[inline(always)]
    fn finish_match(&mut self, symbol: usize, codes: &Codes) -> Option<(usize, usize)> {
        let (least, extra_bits) = *MATCH_LENGTHS.get(symbol - END_OF_BLOCK - 1)?;
        let bits = self.peek();
        let length = usize::from(least) + low_bits(bits, extra_bits);
        let (symbol, word_bits) = codes.distances.decode(bits >> extra_bits);
        let used = u64::from(extra_bits) + word_bits;
        self.position += used;
        let (least, extra_bits) = *DISTANCES.get(symbol)?;
        self.position += u64::from(extra_bits);
        let distance = usize::from(least) + low_bits(bits >> used, extra_bits);
        Some((length, distance))
    }

    /// Reads the rest of the header of a block that has codes of its own.
    fn code_lengths(&mut self) -> Option<Lengths> {
        let (literals, distances) = (self.take(5) + END_OF_BLOCK + 1, self.take(5) + 1);
        let given = self.take(4) + 4;
        if literals > VALID_LITERAL_SYMBOLS || distances > VALID_DISTANCE_SYMBOLS {
            return None;
        }
        let mut own = [0; HEADER_ORDER.len()];
        for &symbol in &HEADER_ORDER[..given] {
            own[symbol] = self.take(3) as u8;
        }
        let code = Code::<128>::new(&own).filter(Code::is_complete)?;
        let mut lengths: Lengths = [0; _];
        let mut count = 0_usize;
        while count < literals + distances {
            let (symbol, word_bits) = code.decode(self.peek());
            self.position += word_bits;
            let (times, length) = match symbol {
                16 => (3 + self.take(2), lengths[count.checked_sub(1)?]),
                17 => (3 + self.take(3), 0),
                18 => (11 + self.take(7), 0),
                length => (1, length as u8),
            };
            let repeated = lengths[..literals + distances].get_mut(count..count + times)?;
            repeated.fill(length);
            count += times;
        }
        // What follows the distances is zeros, and takes their place.
        lengths[literals..].rotate_right(LITERAL_SYMBOLS - literals);
        Some(lengths)
    }
}

#[inline(always)]
fn low_bits(bits: u64, count: u8) -> usize {
    (bits & ((1 << count) - 1)) as usize
}

impl Output for Writing<'_> {
    fn room(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
    }

    #[inline(always)]
    fn repeat(&mut self, mut at: usize, distance: usize, length: usize) {
        /// Most matches are short, and a copy of a fixed length needs no call.
        const SHORT: usize = 32;
        let (from, end) = (at - distance, at + length);
        if length <= distance.min(SHORT) && at + SHORT <= self.0.len() {
            return self.0.copy_within(from..from + SHORT, at);
        }
        // Each copy doubles what the next can take.
        while at < end {
            let step = (at - from).min(end - at);
            self.0.copy_within(from..from + step, at);
            at += step;
        }
    }
}

impl Output for Comparing<'_> {
    fn room(&self) -> usize {
        self.expected.len()
    }

    #[inline(always)]
    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.differs |= self.expected[at..][..bytes.len()] != *bytes;
    }

    #[inline(always)]
    fn repeat(&mut self, at: usize, distance: usize, length: usize) {
        self.put(at, &self.expected[at - distance..][..length]);
    }
}
