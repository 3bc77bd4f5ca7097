// SPDX-License-Identifier: MIT OR Apache-2.0
//! The parity programs against ISA-L, the rules of ZFS and md, and every loss.

use nvme_csd_programs::parity::{Kernel, Scheme};
use nvme_csd_programs::{Failure, PARITY_CHECK, PARITY_GENERATE, PARITY_REBUILD, Program};
use proptest::collection::vec;
use proptest::prelude::{Just, ProptestConfig, Strategy};
use proptest::proptest;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use crate::support::{lengths, noise, output, python, run};

/// The bytes after each column's exact length, which a program must not change.
const GUARD: [u8; 5] = [0xa5; 5];

#[derive(Clone)]
struct Stripe {
    cparam1: u64,
    columns: Vec<Vec<u8>>,
}

impl Stripe {
    fn new(scheme: Scheme, data: &[Vec<u8>], m: usize) -> Self {
        let length = data.iter().map(Vec::len).max().unwrap();
        let mut stripe = Self {
            cparam1: scheme.cparam1(data.len() as u8),
            columns: [data, &vec![vec![0x5a; length]; m]].concat(),
        };
        assert_eq!(stripe.run(&PARITY_GENERATE, 0), Ok(0));
        assert!(stripe.columns.starts_with(data));
        stripe
    }

    fn run(&mut self, program: &Program, cparam2: u64) -> Result<u64, Failure> {
        let exact: Vec<_> = self.columns.iter().map(|c| c.len() as u32).collect();
        self.columns
            .iter_mut()
            .for_each(|column| column.extend(GUARD));
        let mut ranges: Vec<_> = self.columns.iter_mut().map(Vec::as_mut_slice).collect();
        let result = run(
            program,
            &mut ranges,
            [self.cparam1, cparam2],
            &lengths(&exact),
        );
        for (column, exact) in self.columns.iter_mut().zip(exact) {
            assert_eq!(column.split_off(exact as usize), GUARD);
        }
        result
    }

    fn assert_rebuilds(&self, lost: u64) {
        let mut damaged = self.clone();
        for (n, column) in damaged.columns.iter_mut().enumerate() {
            if lost >> n & 1 == 1 {
                column.fill(0xee);
            }
        }
        assert_eq!(damaged.run(&PARITY_REBUILD, lost), Ok(0));
        assert!(
            damaged.columns == self.columns,
            "{:#x} {lost:#b}",
            self.cparam1
        );
    }
}

/// Columns of these lengths, all different.
fn data(lengths: &[usize]) -> Vec<Vec<u8>> {
    let mut bytes = noise(lengths.iter().sum()).into_iter();
    lengths
        .iter()
        .map(|&length| bytes.by_ref().take(length).collect())
        .collect()
}

#[test]
fn the_manuals_bytes_come_out() {
    let data = [0x11, 0x82, 0xc3, 0xf4].map(|byte| vec![byte]);
    for (scheme, parity) in [
        (Scheme::Cauchy, &[0x5a, 0x5b][..]),
        (Scheme::RaidZ, &[0xa4, 0xd5, 0x23]),
        (Scheme::Raid6, &[0xa4, 0xd0]),
    ] {
        assert_eq!(
            Stripe::new(scheme, &data, parity.len()).columns[4..].concat(),
            parity
        );
    }
}

#[test]
fn cauchy_parity_is_isa_ls_for_every_shape() {
    const LENGTH: usize = 131;
    let data = data(&[LENGTH; 63]);
    let shapes = (1..64).flat_map(|k| (1..=64 - k).map(move |m| (k, m)));
    let ours = shapes.flat_map(|(k, m)| {
        Stripe::new(Scheme::Cauchy, &data[..k], m)
            .columns
            .split_off(k)
    });
    let script = format!(
        "from ctypes import CDLL, addressof, byref, c_void_p, create_string_buffer as buffer
isal = CDLL('libisal.so.2')
def columns(memory, count):
    return (c_void_p * count)(*(addressof(memory) + {LENGTH} * i for i in range(count)))
source = buffer(data)
for k in range(1, 64):
    for m in range(1, 65 - k):
        matrix, tables, parity = buffer((k + m) * k), buffer(32 * k * m), buffer({LENGTH} * m)
        isal.gf_gen_cauchy1_matrix(matrix, k + m, k)
        isal.ec_init_tables(k, m, byref(matrix, k * k), tables)
        isal.ec_encode_data({LENGTH}, k, m, tables, columns(source, k), columns(parity, m))
        emit(parity.raw)"
    );
    assert!(ours.collect::<Vec<_>>().concat() == python(&script, &data.concat()));
}

#[test]
fn raid_parity_follows_horners_rule_with_short_columns_as_zeros() {
    let data = data(&[700, 0, 700, 513, 1, 256, 699, 700, 0, 300, 0]);
    let double = |byte: u8| (byte << 1) ^ if byte > 0x7f { 0x1d } else { 0 };
    let rule = |columns: &[Vec<u8>], doublings| -> Vec<u8> {
        let byte = |at| {
            columns.iter().fold(0, |sum, column| {
                (0..doublings).fold(sum, |sum, _| double(sum)) ^ column.get(at).unwrap_or(&0)
            })
        };
        (0..700).map(byte).collect()
    };
    let raidz = Stripe::new(Scheme::RaidZ, &data, 3).columns;
    assert_eq!(raidz[11..], [0, 1, 2].map(|i| rule(&data, i)));
    let reversed: Vec<_> = data.iter().rev().cloned().collect();
    let md = Stripe::new(Scheme::Raid6, &data, 2).columns;
    assert_eq!(md[11..], [0, 1].map(|i| rule(&reversed, i)));
}

#[test]
fn every_loss_pattern_of_4_2_and_8_3_and_10_4_and_of_the_raid_schemes_rebuilds() {
    for (scheme, k, m) in [
        (Scheme::Cauchy, 4, 2),
        (Scheme::Cauchy, 8, 3),
        (Scheme::Cauchy, 10, 4),
        (Scheme::RaidZ, 12, 3),
        (Scheme::Raid6, 12, 2),
    ] {
        let stripe = Stripe::new(scheme, &data(&vec![300; k]), m);
        for lost in (0..1_u64 << (k + m)).filter(|lost| lost.count_ones() as usize <= m) {
            stripe.assert_rebuilds(lost);
        }
    }
}

#[test]
fn the_check_names_each_parity_column_that_differs_and_writes_nothing() {
    let stripe = Stripe::new(Scheme::Cauchy, &data(&[40_001, 20_000, 0]), 5);
    assert_eq!(stripe.clone().run(&PARITY_CHECK, 0), Ok(0));
    for (column, at, differing) in [(3, 0, 1), (4, 16_384, 2), (7, 40_000, 16), (1, 19_999, 31)] {
        let mut damaged = stripe.clone();
        damaged.columns[column][at] ^= 1;
        let before = damaged.columns.clone();
        assert_eq!(damaged.run(&PARITY_CHECK, 0), Ok(differing));
        assert!(damaged.columns == before);
    }
}

#[test]
fn every_kernel_that_this_host_can_run_agrees_with_the_portable_one() {
    let kernels = Kernel::available();
    println!(
        "kernels that this host can run, and so the only ones tested: {:?}",
        kernels.iter().map(|k| k.name).collect::<Vec<_>>()
    );
    // With 256 inputs every weight occurs. The odd start and lengths cover every kind of edge.
    let sizes: Vec<_> = (0..256)
        .map(|j| if j % 16 == 15 { 3 * j } else { 1100 })
        .collect();
    let data = data(&sizes);
    let inputs: Vec<_> = data.iter().map(|column| &column[1..]).collect();
    for count in 1..=9_u8 {
        let row = |i| (0..=255_u8).map(|j| j.wrapping_add(29 * i)).collect();
        let rows: Vec<_> = (0..count).map(row).collect();
        let multiply = |kernel: Kernel| {
            let mut memory: Vec<_> = (0..count)
                .map(|i| vec![0x5a; 1400 - usize::from(i)])
                .collect();
            let mut outputs: Vec<_> = memory.iter_mut().map(|c| &mut c[3..]).collect();
            kernel.multiply(&rows, &inputs, &mut outputs);
            memory
        };
        for &kernel in &kernels {
            assert!(
                multiply(kernel) == multiply(Kernel::PORTABLE),
                "{} {count}",
                kernel.name
            );
        }
    }
}

#[test]
fn wrong_shapes_are_invalid_fields() {
    let refused = |program, cparam1, cparam2, sizes: &[usize]| {
        let columns = data(sizes);
        Stripe { cparam1, columns }.run(program, cparam2) == Err(Failure::InvalidField)
    };
    for program in [&PARITY_GENERATE, &PARITY_CHECK, &PARITY_REBUILD] {
        assert!(!refused(program, 0x200, 0, &[8; 64]));
        assert!(!refused(program, 0x200, 0, &[0; 3]));
        for (cparam1, sizes) in [
            (0x200, &[8; 65][..]),
            (0x000, &[8; 3]),
            (0x300, &[8; 3]),
            (0x400, &[8; 3]),
            (0x203, &[8; 3]),
            (0x1_0200, &[8; 3]),
            (0x201, &[8; 6]),
            (0x202, &[8; 5]),
            (0x200, &[8, 9, 8]),
            (0x200, &[7, 7, 8, 7]),
            (0x200, &[]),
        ] {
            assert!(
                refused(program, cparam1, 0, sizes),
                "{cparam1:#x} {sizes:?}"
            );
        }
    }
    assert!(refused(&PARITY_GENERATE, 0x200, 1, &[8; 4]));
    assert!(refused(&PARITY_CHECK, 0x200, 1, &[8; 4]));
    assert!(refused(&PARITY_REBUILD, 0x200, 0b111, &[8; 4]));
    assert!(refused(&PARITY_REBUILD, 0x200, 0b1_0000, &[8; 4]));
}

#[test]
fn output_names_the_first_column_that_was_written() {
    let exact = [9, 0, 5, 9, 9];
    assert_eq!(output(&PARITY_GENERATE, [0x300, 0], &exact), Some((3, 9)));
    assert_eq!(
        output(&PARITY_REBUILD, [0x300, 0b110], &exact),
        Some((2, 5))
    );
    assert_eq!(output(&PARITY_REBUILD, [0x300, 0b010], &exact), None);
    assert_eq!(output(&PARITY_CHECK, [0x300, 0], &exact), None);
}

/// A scheme, the lengths of the data columns, m, and some lost columns.
fn losses() -> impl Strategy<Value = (Scheme, Vec<usize>, usize, Vec<usize>)> {
    let schemes = select(&[Scheme::Cauchy, Scheme::RaidZ, Scheme::Raid6]);
    let shapes = (schemes, 1..64_usize)
        .prop_flat_map(|(scheme, k)| (Just((scheme, k)), 1..=scheme.max_parity().min(64 - k)));
    shapes.prop_flat_map(|((scheme, k), m)| {
        let lost = subsequence((0..k + m).collect::<Vec<_>>(), 1..=m);
        (Just(scheme), vec(0..600_usize, k), Just(m), lost)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_shape_with_ragged_columns_rebuilds((scheme, sizes, m, lost) in losses()) {
        let stripe = Stripe::new(scheme, &data(&sizes), m);
        stripe.assert_rebuilds(lost.iter().map(|column| 1 << column).sum());
    }
}
