// SPDX-License-Identifier: MIT OR Apache-2.0
//! The match-lines program: the lines of a text that a regular expression selects.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use memchr::{memchr, memchr_iter, memrchr};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind};

use crate::{Call, Failure, Output};

/// In CPARAM1: select the lines that do not match.
pub const INVERT: u64 = 1;
/// In CPARAM1: ASCII letters match in either case.
pub const IGNORE_CASE: u64 = 1 << 1;
/// In CPARAM1: count the selected lines, and do not write them.
pub const COUNT_ONLY: u64 = 1 << 2;
/// In CPARAM1: write before each line how many were passed over.
pub const NUMBERS: u64 = 1 << 3;

/// The longest pattern.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_NFA_BYTES: usize = 16 << 20;
const CACHE_BYTES: usize = 8 << 20;
/// A command cannot be cancelled, so no pattern may hold an engine for long.
const TIME_LIMIT: Duration = Duration::from_secs(2);
const HEADER_BYTES: usize = 16;

thread_local! {
    /// The last run's pattern and flags, compiled.
    static LAST: RefCell<Option<(Vec<u8>, u64, Matcher)>> = const { RefCell::new(None) };
}

/// A compiled pattern, with the flags of a run.
#[derive(Clone, Debug)]
pub struct Matcher {
    flags: u64,
    dfa: DFA,
    cache: Cache,
    /// Finds the literals that every match starts with, if there are a few.
    prefilter: Option<Prefilter>,
}

/// What the program writes.
#[derive(Debug, PartialEq, Eq)]
pub struct Selection<'a> {
    /// The count of line feeds in the input.
    pub line_feeds: u32,
    /// The count of selected lines.
    pub count: u32,
    /// The input through its first line feed, or all of it if it has none.
    pub first: &'a [u8],
    /// What follows its last line feed.
    pub last: &'a [u8],
    lines: &'a [u8],
}

/// The room that is enough for the output.
pub fn bound(input_bytes: usize, flags: u64) -> usize {
    HEADER_BYTES + input_bytes * if flags & NUMBERS == 0 { 1 } else { 2 }
}

/// The result of a run that wrote `output`.
pub fn result(pattern: &[u8], output: &[u8]) -> u64 {
    let checksum = crc32c::crc32c_append(crc32c::crc32c(pattern), output);
    (output.len() as u64) << 32 | u64::from(checksum)
}

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    let (flags, deadline) = (call.cparam1, Instant::now() + TIME_LIMIT);
    if flags >= NUMBERS << 1 || call.cparam2 != 0 {
        return Err(Failure::InvalidField);
    }
    let [input, pattern, room] = call.into_exact()?;
    let output = LAST.with_borrow_mut(|last| {
        let matcher = match last.take().filter(|it| it.0 == pattern && it.1 == flags) {
            Some((.., matcher)) => matcher,
            None => Matcher::new(pattern, flags)?,
        };
        let (.., matcher) = last.insert((pattern.to_vec(), flags, matcher));
        matcher.select(input, Some(deadline))
    })?;
    let room = room.get_mut(..output.len()).ok_or(Failure::NoRoom)?;
    room.copy_from_slice(&output);
    Ok(result(pattern, &output))
}

pub(crate) fn output(call: &Call<'_, '_>, result: u64) -> Option<Output> {
    Output::new(2, ((result >> 32) as usize).min(call.ranges.get(2)?.len()))
}

impl Matcher {
    /// It fails with [`Failure::NoRoom`] if the pattern is too large.
    pub fn new(pattern: &[u8], flags: u64) -> Result<Self, Failure> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(Failure::NoRoom);
        }
        let pattern = str::from_utf8(pattern).or(Err(Failure::InvalidInput))?;
        let bytewise = syntax::Config::new().unicode(false).utf8(false);
        let bytewise = bytewise.case_insensitive(flags & IGNORE_CASE != 0);
        let hir = syntax::parse_with(pattern, &bytewise).or(Err(Failure::InvalidInput))?;
        let limited = thompson::Config::new().nfa_size_limit(Some(MAX_NFA_BYTES));
        let nfa = thompson::Compiler::new()
            .configure(limited.utf8(false).which_captures(WhichCaptures::None))
            .build_from_hir(&hir);
        let cache = DFA::config().cache_capacity(CACHE_BYTES);
        let dfa = DFA::builder()
            .configure(cache.skip_cache_capacity_check(true))
            .build_from_nfa(nfa.or(Err(Failure::NoRoom))?);
        let dfa = dfa.or(Err(Failure::InvalidInput))?;
        let prefilter = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &hir);
        Ok(Self {
            flags,
            cache: dfa.create_cache(),
            dfa,
            prefilter: prefilter.filter(Prefilter::is_fast),
        })
    }

    /// Whether it selects this line, which has no line feed.
    pub fn selects(&mut self, line: &[u8]) -> bool {
        self.is_match(line, None) == Some(self.flags & INVERT == 0)
    }

    /// The program's output for `input`. It fails with [`Failure::NoRoom`] after the deadline.
    pub fn select(&mut self, input: &[u8], deadline: Option<Instant>) -> Result<Vec<u8>, Failure> {
        let (first, rest) = input.split_at(end_of_line(input));
        let (mut rest, last) = rest.split_at(start_of_last_line(rest));
        let mut output = [&[0; HEADER_BYTES], first, last].concat();
        let (flags, mut count, mut passed) = (self.flags, 0, 0);
        let mut take = |lines: &[u8], is_match: bool| {
            let line_feeds = || memchr_iter(b'\n', lines).count();
            if is_match == (flags & INVERT != 0) {
                passed += if flags & NUMBERS == 0 {
                    0
                } else {
                    line_feeds()
                };
                return;
            }
            count += line_feeds();
            match flags & (COUNT_ONLY | NUMBERS) {
                0 => output.extend(lines),
                NUMBERS => lines.split_inclusive(is_line_feed).for_each(|line| {
                    put_leb128(std::mem::take(&mut passed), &mut output);
                    output.extend(line);
                }),
                _ => {}
            }
        };
        while !rest.is_empty() {
            let candidate = self.prefilter.as_ref().map_or(0, |prefilter| {
                let found = prefilter.find(rest, (0..rest.len()).into());
                found.map_or(rest.len(), |literal| literal.start)
            });
            let (before, after) = rest.split_at(start_of_last_line(&rest[..candidate]));
            take(before, false);
            let line;
            (line, rest) = after.split_at(end_of_line(after));
            if let Some(text) = line.strip_suffix(b"\n") {
                take(line, self.is_match(text, deadline).ok_or(Failure::NoRoom)?);
            }
        }
        let line_feeds = memchr_iter(b'\n', input).count();
        let header = [line_feeds, count, first.len(), last.len()];
        let header = header.map(|word| (word as u32).to_le_bytes());
        output[..HEADER_BYTES].copy_from_slice(header.as_flattened());
        Ok(output)
    }

    /// Only a transition that is not in the cache takes long, so only that looks at the clock.
    fn is_match(&mut self, line: &[u8], deadline: Option<Instant>) -> Option<bool> {
        let (dfa, cache) = (&self.dfa, &mut self.cache);
        let mut state = dfa.start_state_forward(cache, &Input::new(line)).ok()?;
        for &byte in line {
            if state.is_tagged() {
                return Some(state.is_match());
            }
            state = match dfa.next_state_untagged(cache, state, byte) {
                known if !known.is_unknown() => known,
                _ if deadline.is_some_and(|deadline| Instant::now() > deadline) => return None,
                _ => dfa.next_state(cache, state, byte).ok()?,
            };
        }
        Some(state.is_match() || dfa.next_eoi_state(cache, state).ok()?.is_match())
    }
}

impl<'a> Selection<'a> {
    /// `None` if `output` is too short for what its header says.
    pub fn parse(output: &'a [u8]) -> Option<Self> {
        let (header, rest) = output.split_first_chunk::<HEADER_BYTES>()?;
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        let (first, rest) = rest.split_at_checked(word(2) as usize)?;
        let (last, lines) = rest.split_at_checked(word(3) as usize)?;
        Some(Self {
            line_feeds: word(0),
            count: word(1),
            first,
            last,
            lines,
        })
    }

    /// Each selected line with its line feed, and with [`NUMBERS`] its index among those after `first`.
    pub fn lines(&self, flags: u64) -> impl Iterator<Item = (u64, &'a [u8])> {
        let (mut rest, mut next) = (self.lines, 0);
        std::iter::from_fn(move || {
            if flags & NUMBERS != 0 {
                next += take_leb128(&mut rest)?;
            }
            let line = rest.split_off(..end_of_line(rest))?;
            next += 1;
            (!line.is_empty()).then_some((next - 1, line))
        })
    }
}

fn is_line_feed(byte: &u8) -> bool {
    *byte == b'\n'
}

fn end_of_line(text: &[u8]) -> usize {
    memchr(b'\n', text).map_or(text.len(), |at| at + 1)
}

fn start_of_last_line(text: &[u8]) -> usize {
    memrchr(b'\n', text).map_or(0, |at| at + 1)
}

fn put_leb128(mut number: usize, to: &mut Vec<u8>) {
    while number >= 0x80 {
        to.push(number as u8 | 0x80);
        number >>= 7;
    }
    to.push(number as u8);
}

fn take_leb128(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(5).position(|&byte| byte < 0x80)?;
    let groups = bytes.split_off(..=last)?.iter().rev();
    Some(groups.fold(0, |number, &group| number << 7 | u64::from(group & 0x7f)))
}
