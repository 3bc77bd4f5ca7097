// SPDX-License-Identifier: MIT OR Apache-2.0
//! A Huffman code of deflate (RFC 1951, 3.2.2), made from the length of each symbol's code word.

const MAX_BITS: usize = 15;
const MAX_SYMBOLS: usize = 288;
/// What bits that are no code word decode to. It is greater than any symbol.
const NO_SYMBOL: usize = 0xfff;

/// `TABLE` is a power of two. The words that fit an index into that are decoded by one lookup.
pub(super) struct Code<const TABLE: usize> {
    /// A symbol above 4 bits of length; 0 for bits that start no word so short.
    table: [u16; TABLE],
    /// How many words have each length.
    counts: [u16; MAX_BITS + 1],
    /// In the order of their words.
    symbols: [u16; MAX_SYMBOLS],
    is_complete: bool,
}

impl<const TABLE: usize> Code<TABLE> {
    /// A length of 0 means that the symbol is not used. As in zlib, a code must use up all bit
    /// patterns, unless it has no word or a single one of one bit.
    pub(super) fn new(lengths: &[u8]) -> Option<Self> {
        let mut counts = [0; MAX_BITS + 1];
        for &length in lengths.iter().filter(|&&length| length > 0) {
            *counts.get_mut(usize::from(length))? += 1;
        }
        // For each length: its next word, and the place of that among the symbols.
        let mut next = [(0_u32, 0); MAX_BITS + 1];
        let (mut word, mut words) = (0, 0);
        for length in 1..=MAX_BITS {
            word *= 2;
            next[length] = (word, words);
            word += u32::from(counts[length]);
            words += usize::from(counts[length]);
        }
        let is_complete = word == 1 << MAX_BITS;
        if !(is_complete || words <= 1 && words == usize::from(counts[1])) {
            return None;
        }
        let (mut table, mut symbols) = ([0; TABLE], [0; MAX_SYMBOLS]);
        for (symbol, &length) in (0..).zip(lengths).filter(|(_, length)| **length > 0) {
            let (word, place) = &mut next[usize::from(length)];
            *symbols.get_mut(*place)? = symbol;
            if 1 << length <= TABLE {
                // A stream has a word's most significant bit first.
                let first = (word.reverse_bits() >> (32 - length)) as usize;
                for entry in table[first..].iter_mut().step_by(1 << length) {
                    *entry = symbol << 4 | u16::from(length);
                }
            }
            (*word, *place) = (*word + 1, *place + 1);
        }
        Some(Self {
            table,
            counts,
            symbols,
            is_complete,
        })
    }

    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// The symbol that `bits` start with, and the length of its word.
    #[inline(always)]
    pub(super) fn decode(&self, bits: u64) -> (usize, u64) {
        match self.table[bits as usize % TABLE] {
            0 => self.decode_long(bits),
            entry => ((entry >> 4).into(), (entry & 15).into()),
        }
    }

    /// The words of one length are consecutive numbers, so this needs only their counts.
    #[cold]
    fn decode_long(&self, bits: u64) -> (usize, u64) {
        let (mut rank, mut shorter) = (0, 0);
        for length in 1..=MAX_BITS {
            let count = usize::from(self.counts[length]);
            rank = 2 * rank + (bits >> (length - 1) & 1) as usize;
            if rank < count {
                return (self.symbols[shorter + rank].into(), length as u64);
            }
            (rank, shorter) = (rank - count, shorter + count);
        }
        (NO_SYMBOL, 1)
    }
}
