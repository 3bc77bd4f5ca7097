// SPDX-License-Identifier: MIT OR Apache-2.0
//! The eBPF machine, mode against mode, and what makes programs for it.

mod generator;

use nvme_csd::ebpf::{Call, Image, Instruction, Mode, Object, Program, shipped};
use nvme_csd::job::UserProgram;

use crate::choices::Choices;

const BUDGET: u64 = 3000;
const COMPILED: Mode = if cfg!(target_arch = "x86_64") {
    Mode::Compiled
} else {
    Mode::Fastest
};

/// Both modes give a generated program the same outcome and leave the same bytes, and neither
/// writes past an exact length. It is accepted if it runs to its exit.
pub fn machine(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let read_only = u8::from(choices.one_in(16));
    let (data, memory) = (choices.bytes(24), choices.bytes(64));
    let code = generator::program(choices).into_iter();
    let code: Vec<_> = code.flat_map(Instruction::to_bytes).collect();
    Image::new(&code, data, 0).is_ok_and(|image| agree(image.with_read_only(read_only), memory))
}

/// A damaged object or image is refused with a message, or else runs alike in both modes.
pub fn objects(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let programs = shipped::PROGRAMS;
    let mut file = programs[choices.within(0..programs.len())].object.to_vec();
    let spoils_the_image = choices.one_in(4);
    if !spoils_the_image {
        spoil(choices, &mut file);
    }
    if let Err(error) = UserProgram::parse("fuzz.o", &file) {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
        return false;
    }
    let object = Object::parse(&file).unwrap();
    let entry = object.function(choices.of(&["csd_chunk", "csd_start", "csd_finish"]));
    let image = Image::new(object.code(), object.data(), entry.unwrap_or(0));
    let mut bytes = image.map_or(Vec::new(), |image| image.to_bytes());
    if spoils_the_image {
        choices.damage(&mut bytes);
    }
    let image = Image::parse(&bytes);
    image.map(|image| agree(image, choices.bytes(256))).is_ok()
}

fn spoil(choices: &mut Choices<'_>, file: &mut Vec<u8>) {
    for _ in 0..choices.within(1..5) {
        // The tables of symbols, relocations and sections are at the end.
        let start = choices.of(&[0, file.len() / 2]);
        let at = choices.within(start..file.len() - 8);
        match choices.of(&[1, 1, 2, 4, 8]) {
            1 => file[at] ^= 1 << choices.within(0..8),
            width => {
                let number = choices.number().to_le_bytes();
                file[at - at % width..][..width].copy_from_slice(&number[..width]);
            }
        }
    }
    if choices.one_in(16) {
        file.truncate(choices.within(0..file.len()));
    }
}

fn agree(image: Image, memory: &[u8]) -> bool {
    const GUARD: [u8; 16] = [0xa5; 16];
    const OUTPUT_BYTES: usize = 128;
    let image = image.with_budget(BUDGET).unwrap();
    let lengths = [memory.len() as u32, OUTPUT_BYTES as u32, 0x0102_0304];
    let [interpreted, compiled] = [Mode::Interpreted, COMPILED].map(|mode| {
        let mut buffers =
            [memory, &[0; OUTPUT_BYTES]].map(|exact| [&GUARD, exact, &GUARD].concat());
        let outcome = Program::load(&image, mode).unwrap().run(Call {
            ranges: &mut buffers.each_mut().map(|buffer| &mut buffer[GUARD.len()..]),
            cparam1: 3,
            cparam2: u64::MAX,
            data: lengths.map(u32::to_le_bytes).as_flattened(),
        });
        let is_guarded = |buffer: &Vec<u8>| buffer.starts_with(&GUARD) && buffer.ends_with(&GUARD);
        assert!(buffers.iter().all(is_guarded));
        (outcome, buffers)
    });
    assert_eq!(interpreted, compiled, "{image:x?}");
    interpreted.0.is_ok()
}
