// SPDX-License-Identifier: MIT OR Apache-2.0
//! Seeded property tests.

use nvme_csd_programs::member::Header;
use nvme_csd_programs::{Framing, PROGRAMS};
use proptest::collection::vec;
use proptest::prelude::{Just, ProptestConfig, Strategy, any};
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use proptest::{prop_assert, prop_assert_eq, prop_oneof, proptest};

use crate::support::{FRAMINGS, check, deflate, inflate, run};

/// Runs of short patterns, which give both literals and matches.
fn data() -> impl Strategy<Value = Vec<u8>> {
    let piece = (vec(any::<u8>(), 0..40), 1..30_usize).prop_map(|(bytes, n)| bytes.repeat(n));
    vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

fn framing_and_unit() -> impl Strategy<Value = (Framing, u64)> {
    prop_oneof![
        (select(&FRAMINGS), Just(0)),
        (
            Just(Framing::Gzip),
            (0..=15).prop_map(|shift| 1_u64 << shift)
        ),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_deflate_writes_passes_the_check_and_inflates(
        input in data(),
        (framing, unit) in framing_and_unit(),
        level in 1..=9_u8,
    ) {
        let packed = deflate(framing, level, unit, &input);
        prop_assert_eq!(packed.len() as u64 % unit.max(1), 0);
        prop_assert_eq!(check(framing, unit, &input, &packed), Ok(packed.len() as u64));
        prop_assert_eq!(inflate(framing, &packed, input.len()), Ok((input, packed.len())));
    }

    #[test]
    fn a_damaged_stream_passes_the_check_only_if_it_still_inflates_to_the_input(
        input in data(),
        (framing, unit) in framing_and_unit(),
        damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut packed = deflate(framing, 6, unit, &input);
        for (index, byte) in damage {
            *index.get_mut(&mut packed) = byte;
        }
        let _ = Header::parse(&packed);
        let inflated = inflate(framing, &packed, input.len());
        if let Ok(length) = check(framing, unit, &input, &packed) {
            prop_assert_eq!(inflated, Ok((input, length as usize)));
        }
    }

    #[test]
    fn no_call_panics_or_writes_its_input(
        program in 0..PROGRAMS.len(),
        before in vec(vec(any::<u8>(), 0..80), 0..4),
        cparam1 in prop_oneof![0..4_u64, 0x600..0x604_u64, any::<u64>()],
        cparam2 in prop_oneof![3 => Just(0), 1 => 0..9_u64, 1 => any::<u64>()],
        exact in prop_oneof![Just(vec![]), vec(0..80_u32, 0..4), vec(any::<u32>(), 2)],
    ) {
        let mut memory = before.clone();
        let mut ranges: Vec<_> = memory.iter_mut().map(Vec::as_mut_slice).collect();
        let exact: Vec<_> = exact.into_iter().flat_map(u32::to_le_bytes).collect();
        let _ = run(&PROGRAMS[program], &mut ranges, [cparam1, cparam2], &exact);
        prop_assert!(memory.first() == before.first());
    }
}
