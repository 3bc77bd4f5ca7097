// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decisions, drawn from a fuzzer's bytes. When those run out, every decision is the plainest one.

use std::ops::Range;

pub struct Choices<'a>(pub &'a [u8]);

impl<'a> Choices<'a> {
    /// At most `most` of the bytes, as they are.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap()
    }

    fn integer(&mut self, width: usize) -> u64 {
        let bytes = self.bytes(width).iter().rev();
        bytes.fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }

    pub fn within(&mut self, range: Range<usize>) -> usize {
        let width = range.len().ilog2() as usize / 8 + 1;
        range.start + self.integer(width) as usize % range.len()
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.within(0..times) == times - 1
    }

    pub fn of<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.within(0..options.len())]
    }

    /// Mostly the values at which checks change their minds.
    pub fn number(&mut self) -> u64 {
        match self.within(0..12) {
            0..5 => 0,
            5 | 6 => self.integer(1) % 9,
            7 => 4 * self.integer(1),
            8 => (self.integer(1) % 3) << 16 | self.integer(1),
            9 | 10 => (1_u64 << self.within(0..64)).wrapping_sub(self.of(&[0, 1, 2, 4])),
            _ => self.integer(8),
        }
    }

    /// Runs of short patterns, which compress to both literals and matches.
    pub fn data(&mut self) -> Vec<u8> {
        let mut data = Vec::new();
        for _ in 0..self.within(0..6) {
            let length = self.within(0..24);
            data.extend(self.bytes(length).repeat(self.within(1..100)));
        }
        data
    }

    /// Changes up to three bytes, and says whether it changed any.
    pub fn damage(&mut self, bytes: &mut [u8]) -> bool {
        let before = bytes.to_vec();
        for _ in 0..self.within(1..4).min(bytes.len()) {
            // Headers are at the start, and a small part of the whole.
            let reach = self.of(&[32, usize::MAX]).min(bytes.len());
            bytes[self.within(0..reach)] ^= self.integer(1) as u8;
        }
        bytes != before
    }

    /// One of `words`, or now and then any text.
    pub fn word(&mut self, words: &[&str]) -> String {
        if !self.one_in(12) {
            return self.of(words).into();
        }
        let length = self.within(0..24);
        String::from_utf8_lossy(self.bytes(length)).into()
    }
}
