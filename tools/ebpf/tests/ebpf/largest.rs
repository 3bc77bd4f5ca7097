// SPDX-License-Identifier: MIT OR Apache-2.0
//! Programs of the largest sizes, in the shapes that are hardest to compile.

use nvme_csd_ebpf::MAX_INSTRUCTIONS;

use crate::support::{EXIT, Fields, image, run};

/// The longest program that the compiler optimises.
const OPTIMISED: usize = 4096;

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
        match (2 * (i % OPTIMISED)).checked_sub(OPTIMISED) {
            Some(depth) => (0x2d, i as u8 % 10, i as u8 % 7, -2 - depth as i16, 0),
            None => (0x0f, i as u8 % 10, i as u8 % 9, 0, 0),
        }
    }),
];

fn agree(shapes: &[(&str, Shape)], length: usize) {
    for (name, shape) in shapes {
        // A jump's offset has 16 bits.
        let reach = length.min(1 << 15);
        let far = |i: usize| ((i * 2654435761 % 16381 * 2 % reach) as i32 - i as i32 - 1) as i16;
        let code = (0..length - 1).map(|i| shape(i, far(i % reach)));
        let image = image(&code.chain([EXIT]).collect::<Vec<_>>());
        let start = std::time::Instant::now();
        let outcome = run(&image.with_budget(100_000).unwrap(), &[3; 64]);
        println!("{name}, {length}, {:?}: {outcome:?}", start.elapsed());
    }
}

#[test]
fn the_largest_optimised_programs_compile_and_agree_with_the_interpreter() {
    agree(&SHAPES, OPTIMISED);
}

#[test]
fn larger_programs_compile_and_agree_with_the_interpreter() {
    agree(&SHAPES, OPTIMISED + 1);
    agree(&SHAPES[5..6], MAX_INSTRUCTIONS);
}

#[test]
#[ignore]
fn measure() {
    agree(&SHAPES, MAX_INSTRUCTIONS);
}
