// SPDX-License-Identifier: MIT OR Apache-2.0
//! Test data that is the same in every run, so that a failure can be repeated.

/// Bytes that do not compress. Each `seed` gives others.
pub(super) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut state = (2 * seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let words = std::iter::repeat_with(|| {
        // Marsaglia's xorshift64.
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.to_le_bytes()
    });
    words.flatten().take(length).collect()
}

/// Bytes that compress as text does.
pub(super) fn text(length: usize) -> Vec<u8> {
    const WORDS: [&str; 8] = [
        "range ", "program ", "local ", "memory ", "of ", "the ", "runs.\n", "a ",
    ];
    let picks = noise(0, length).into_iter();
    let words = picks.flat_map(|pick| WORDS[usize::from(pick) % WORDS.len()].bytes());
    words.take(length).collect()
}

/// Says where `got` first differs from `expected`, if it does.
pub(super) fn compare(what: &str, expected: &[u8], got: &[u8]) -> Result<(), String> {
    let mut pairs = expected.iter().zip(got).enumerate();
    match pairs.find(|(_, (expected, got))| expected != got) {
        Some((at, (expected, got))) => Err(format!(
            "expected {expected:#04x} at byte {at} of {what}, got {got:#04x}"
        )),
        None if expected.len() == got.len() => Ok(()),
        None => Err(format!(
            "expected {} bytes of {what}, got {}",
            expected.len(),
            got.len()
        )),
    }
}
