// SPDX-License-Identifier: MIT OR Apache-2.0
//! Programs of the largest size, in the shapes that are hardest to compile.

use nvme_csd_ebpf::MAX_INSTRUCTIONS;

use crate::support::{EXIT, Fields, image, run};

/// Makes the instruction with an index, given the distance to some other instruction.
type Shape = fn(usize, i16) -> Fields;

const SHAPES: [(&str, Shape); 7] = [
    ("loads", |i, _| (0x79, 2 + i as u8 % 8, 1, i as i16 % 56, 0)),
    ("atomics", |i, _| {
        (0xdb, 1, 2 + i as u8 % 8, i as i16 % 56, 0xf1)
    }),
    ("divisions", |i, _| (0x3f, i as u8 % 10, i as u8 % 7, 1, 0)),
    ("helpers", |_, _| (0x85, 0, 0, 0, 5)),
    ("calls", |_, far| (0x85, 0, 1, 0, far.into())),
    ("a tangle", |i, far| match i % 2 {
        0 => (0x2d, i as u8 % 10, i as u8 % 7, far, 0),
        _ => (0x0f, (i / 2) as u8 % 10, i as u8 % 9, 0, 0),
    }),
    ("nested loops", |i, _| {
        match (2 * i).checked_sub(MAX_INSTRUCTIONS) {
            Some(depth) => (0x2d, i as u8 % 10, i as u8 % 7, -2 - depth as i16, 0),
            None => (0x0f, i as u8 % 10, i as u8 % 9, 0, 0),
        }
    }),
];

#[test]
fn the_largest_programs_compile_and_agree_with_the_interpreter() {
    for (name, shape) in SHAPES {
        let far = |i: usize| (i * 2654435761 % 4093 * 2 % MAX_INSTRUCTIONS) as i16 - i as i16 - 1;
        let code = (0..MAX_INSTRUCTIONS - 1).map(|i| shape(i, far(i)));
        let image = image(&code.chain([EXIT]).collect::<Vec<_>>());
        let outcome = run(&image.with_budget(100_000).unwrap(), &[3; 64]);
        println!("{name}: {outcome:?}");
    }
}
