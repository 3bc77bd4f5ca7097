// SPDX-License-Identifier: MIT OR Apache-2.0
//! Seeded mutation of a description.

use proptest::collection::vec;
use proptest::prelude::{ProptestConfig, any};
use proptest::test_runner::RngSeed;
use proptest::{prop_assert, prop_assert_eq, prop_oneof, proptest};

use super::{BODY_BYTES, Flaw, Identity, Layout, PAGE_BYTES, Page};
use crate::job::ec::span::{Spacing, Span};

fn sample() -> Page {
    let identity = Identity {
        id: [7; 16],
        layout: Layout::new(4, 2, 1_000_003).unwrap(),
        name: "log".into(),
    };
    identity.describe(5)
}

/// The sample with these bytes changed, and a checksum to match.
fn forged(changes: impl IntoIterator<Item = (usize, u8)>) -> Page {
    let mut page = sample();
    changes.into_iter().for_each(|(at, byte)| page[at] = byte);
    let crc = crc32c::crc32c(&page[..BODY_BYTES]);
    page[BODY_BYTES..].copy_from_slice(&crc.to_le_bytes());
    page
}

#[test]
fn every_flipped_bit_is_seen() {
    let mut page = sample();
    assert!(Identity::parse(&page).is_ok());
    for bit in 0..8 * PAGE_BYTES {
        page[bit / 8] ^= 1 << (bit % 8);
        let flaw = if bit < 64 {
            Flaw::NoMagic
        } else {
            Flaw::Checksum
        };
        assert_eq!(Identity::parse(&page), Err(flaw));
        page[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn each_field_that_breaks_the_format_is_named() {
    assert_eq!(Identity::parse(&forged([(8, 3)])), Err(Flaw::Version(3)));
    for (at, byte, field) in [
        (8, 2, "compression, unit or end"),
        (12, 1, "matrix"),
        (13, 0, "k, m or length"),
        (14, 0, "k, m or length"),
        (14, 61, "k, m or length"),
        (23, 0x40, "k, m or length"),
        (15, 6, "index"),
        (26, 2, "block size"),
        (28, 0, "name"),
        (28, 4, "name"),
        (31, 0xff, "name"),
        (49, b'/', "name"),
        (4091, 1, "padding"),
    ] {
        assert_eq!(
            Identity::parse(&forged([(at, byte)])),
            Err(Flaw::Invalid(field)),
            "{at}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_forged_description_is_refused_or_stays_within_bounds(
        changes in vec((8..56_usize, prop_oneof![any::<u8>(), 0..70_u8]), 1..5),
    ) {
        let page = forged(changes);
        if let Ok((identity, index)) = Identity::parse(&page) {
            let layout = identity.layout;
            prop_assert_eq!(identity.describe(index), page);
            prop_assert!(index < layout.shards() && i64::try_from(layout.shard_bytes()).is_ok());
            let buffers = Span::new(layout, Spacing::widest(layout), 0).buffers();
            prop_assert!(buffers.iter().sum::<usize>() < 25 << 20);
        }
    }
}
