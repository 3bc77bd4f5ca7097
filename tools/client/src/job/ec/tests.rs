// SPDX-License-Identifier: MIT OR Apache-2.0
//! Spans on a backend that misbehaves, and whole jobs on seeded shapes and damage.

mod endpoints;

use std::fs;
use std::path::PathBuf;

use nix::errno::Errno;
use nvme_csd_programs::Failure::Difference;
use nvme_csd_programs::{BLOCK_CRC32C, PARITY_GENERATE, PARITY_REBUILD, Program};
use proptest::prelude::{Just, ProptestConfig, Strategy};
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;
use proptest::{prop_assert, prop_oneof, proptest};

use super::decode::decode_span;
use super::layout::{BLOCK_BYTES, Layout};
use super::reader::Reader;
use super::span::{Spacing, Span};
use super::{Condition, Set, encode};
use crate::backend::{Backend, CpuBackend, Done, Fault, Faulty, Region, Step};
use crate::io::Scratch;
use crate::job::{ErrorKind, Options};

type Findings = Vec<(Option<usize>, Condition)>;

/// A file, and its shards.
struct Encoded {
    scratch: Scratch,
    content: Vec<u8>,
    shards: Vec<PathBuf>,
}

impl Encoded {
    fn new(k: u8, m: u8, length: usize) -> Self {
        let scratch = Scratch::new();
        let content: Vec<_> = (0..length).map(|i| (i * i / 1021 + i) as u8).collect();
        let src = scratch.file("src", &content);
        let outcome = encode(src.name(), k, m, &[scratch.path("")], &Options::default());
        let shards = outcome.unwrap().written;
        Self {
            scratch,
            content,
            shards,
        }
    }

    /// Decodes the first span from `shards`, in at most `attempts`. Gives the reader's findings,
    /// and what was stored.
    fn decode_with(
        &self,
        shards: &[PathBuf],
        attempts: usize,
        hook: impl FnMut(&mut CpuBackend, Step<'_>, &mut Done) -> Result<(), Fault> + Send,
    ) -> (Result<Findings, Fault>, Vec<u8>) {
        let set = Set::open(shards).unwrap();
        let (reader, out) = (Reader::new(&set), self.scratch.file("out", b""));
        let mut backend = Faulty::new(&[], hook);
        let mut attempt = || {
            backend
                .allocate(&first_span(set.layout()).buffers())
                .unwrap();
            let span = first_span(set.layout());
            decode_span(&mut backend, &reader, span, &data_shards(&set), &out)
        };
        let result = (1..attempts).fold(attempt(), |result, _| result.or_else(|_| attempt()));
        let findings = reader
            .findings()
            .into_iter()
            .map(|f| (f.index, f.condition));
        (
            result.map(|()| findings.collect()),
            fs::read(out.name()).unwrap(),
        )
    }
}

fn data_shards(set: &Set) -> Vec<usize> {
    (0..set.layout().k()).collect()
}

fn first_span(layout: Layout) -> Span {
    Span::new(layout, Spacing::widest(layout), 0)
}

/// A hook that spoils a few bytes of a buffer after each run of `culprit`.
fn spoil(
    culprit: &Program,
    buffer: usize,
) -> impl FnMut(&mut CpuBackend, Step<'_>, &mut Done) -> Result<(), Fault> {
    move |backend, step, _| {
        if matches!(step, Step::Execute(program, ..) if program.id == culprit.id) {
            let to = Region::start_of(buffer, 4);
            backend.run(&[Step::Put(b"oops", to)])?;
        }
        Ok(())
    }
}

#[test]
fn wrong_parity_fails_its_check() {
    let scratch = Scratch::new();
    let layout = Layout::new(2, 2, 5000).unwrap();
    let mut backend = Faulty::new(&first_span(layout).buffers(), spoil(&PARITY_GENERATE, 3));
    let src = scratch.file("src", &[1; 5000]);
    let span = first_span(layout);
    let result = encode::generate(&mut backend, &src, layout, span);
    assert!(matches!(result, Err(Fault::Program(_, Difference))));
}

#[test]
fn a_wrongly_rebuilt_block_is_never_stored() {
    let file = Encoded::new(4, 2, 100_000);
    let (result, stored) = file.decode_with(&file.shards[2..], 1, spoil(&PARITY_REBUILD, 1));
    assert!(result.is_err() && stored.is_empty());
}

#[test]
fn a_wrong_checksum_is_blamed_on_the_backend_and_not_on_the_shard() {
    let file = Encoded::new(4, 2, 100_000);
    let (result, _) = file.decode_with(&file.shards, 1, spoil(&BLOCK_CRC32C, 6));
    assert!(matches!(result, Err(Fault::Program(_, Difference))));
}

#[test]
fn a_block_that_the_backend_spoils_on_loading_is_not_blamed_on_the_shard() {
    let file = Encoded::new(4, 2, 100_000);
    let mut first = true;
    let (result, stored) = file.decode_with(&file.shards, 2, |backend, step, _| {
        if matches!(step, Step::Load(..)) && std::mem::take(&mut first) {
            let to = Region::start_of(0, 4);
            backend.run(&[Step::Put(b"oops", to)])?;
        }
        Ok(())
    });
    assert!(result.unwrap().is_empty() && stored == file.content);
}

#[test]
fn a_read_error_costs_only_its_block() {
    let file = Encoded::new(2, 1, 6 * BLOCK_BYTES);
    let layout = Layout::new(2, 1, file.content.len() as u64).unwrap();
    // Every shard has a block that cannot be read, each in another stripe.
    let (result, stored) = file.decode_with(&file.shards, 1, |_, step, _| match step {
        Step::Load(file, position, to)
            if (position..position + to.length as u64)
                .contains(&layout.block_offset(to.buffer as u64)) =>
        {
            Err(file.error(ErrorKind::io("read", Errno::EIO)).into())
        }
        _ => Ok(()),
    });
    assert_eq!(
        result.unwrap(),
        [0, 1, 2].map(|index| (Some(index), Condition::Damaged))
    );
    assert!(stored == file.content);
}

#[test]
fn a_span_that_is_retried_after_any_step_gives_the_same_file() {
    let file = Encoded::new(4, 2, 600_001);
    for failing in 1..=12 {
        let mut steps = 0;
        let (result, stored) = file.decode_with(&file.shards[1..], 2, |_, _, _| {
            steps += 1;
            if steps == failing {
                Err(Fault::Backend("reset".into()))
            } else {
                Ok(())
            }
        });
        assert_eq!(result.unwrap(), [(Some(0), Condition::Missing)]);
        assert!(steps > 12 && stored == file.content, "step {failing}");
    }
}

#[test]
fn overlapping_spans_store_each_byte_once_at_aligned_positions_and_count_damage_once() {
    // With 60 + 4 shards a span has four stripes, of which three are its own.
    for shard_bytes in [
        4096,
        3 * BLOCK_BYTES + 4096,
        6 * BLOCK_BYTES,
        7 * BLOCK_BYTES - 4096,
    ] {
        let file = Encoded::new(60, 4, 60 * shard_bytes - 5);
        let layout = Layout::new(60, 4, file.content.len() as u64).unwrap();
        let mut shard = fs::read(&file.shards[1]).unwrap();
        shard[layout.block_offset(3.min(layout.blocks() - 1)) as usize] ^= 1;
        fs::write(&file.shards[1], shard).unwrap();

        let set = Set::open(&file.shards).unwrap();
        let (reader, out) = (Reader::new(&set), file.scratch.file("out", b""));
        let mut stored = Vec::new();
        let hook = |_: &mut CpuBackend, step: Step<'_>, _: &mut Done| {
            if let Step::Store(from, _, position) = step
                && from.length > 0
            {
                stored.push((position, position + from.length as u64));
            }
            Ok(())
        };
        let mut backend = Faulty::new(&first_span(layout).buffers(), hook);
        for index in 0..layout.blocks().div_ceil(3) {
            let spacing = Spacing {
                overlaps: true,
                ..Spacing::widest(layout)
            };
            let span = Span::new(layout, spacing, index);
            decode_span(&mut backend, &reader, span, &data_shards(&set), &out).unwrap();
        }
        assert!(
            fs::read(out.name()).unwrap() == file.content,
            "{shard_bytes}"
        );
        stored.sort_unstable();
        assert!(
            stored
                .iter()
                .all(|(start, _)| start % BLOCK_BYTES as u64 == 0)
        );
        assert!(stored.windows(2).all(|pair| pair[0].1 <= pair[1].0));
        assert!(reader.findings()[0].detail.starts_with("bad blocks: 1 of"));
    }
}

/// k, m, a length, and for each of the first four stripes the shards that lose their block.
fn damage() -> impl Strategy<Value = (u8, u8, usize, Vec<Vec<usize>>)> {
    let shapes = prop_oneof![
        (1..8_u8, 1..5_u8),
        (1..64_u8).prop_flat_map(|k| (Just(k), 1..=64 - k))
    ];
    shapes.prop_flat_map(|(k, m)| {
        let lost = subsequence(
            (0..usize::from(k + m)).collect::<Vec<_>>(),
            0..=usize::from(m),
        );
        let length = prop_oneof![0..100_usize, 0..usize::from(k) * 5 * BLOCK_BYTES];
        (Just(k), Just(m), length, vec![lost; 4])
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_shape_decodes_and_repairs_while_no_stripe_lost_more_than_m((k, m, length, lost) in damage()) {
        let file = Encoded::new(k, m, length);
        let layout = Layout::new(k, m, length as u64).unwrap();
        let read_all = || file.shards.iter().map(|name| fs::read(name).unwrap()).collect::<Vec<_>>();
        let sound = read_all();
        let mut damaged = sound.clone();
        for (stripe, indices) in (0..layout.blocks()).zip(lost) {
            indices.into_iter().for_each(|index| damaged[index][layout.block_offset(stripe) as usize] ^= 1);
        }
        file.shards.iter().zip(damaged).for_each(|(name, bytes)| fs::write(name, bytes).unwrap());

        let (set, out) = (Set::open(&file.shards).unwrap(), file.scratch.path("out"));
        set.decode(&out, &Options::default()).unwrap();
        prop_assert!(fs::read(out).unwrap() == file.content);
        set.repair(None, &Options::default()).unwrap();
        prop_assert!(read_all() == sound);
    }
}
