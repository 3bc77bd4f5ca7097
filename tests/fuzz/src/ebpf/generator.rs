// SPDX-License-Identifier: MIT OR Apache-2.0
//! Programs that mostly load, and that mostly get some way before they fault.

use nvme_csd::ebpf::{DATA_ADDRESS, Instruction};

use crate::choices::Choices;

/// It starts as range 1's address, and is seldom written.
const POINTER: u8 = 9;
const FRAME: u8 = 10;
const EXIT: Instruction = Instruction::new(0x95, 0, 0, 0, 0);

/// Some steps, and then a fold of every register into r0, so that a wrong value anywhere shows.
pub fn program(choices: &mut Choices<'_>) -> Vec<Instruction> {
    let steps: Vec<_> = (0..choices.within(1..48)).map(|_| step(choices)).collect();
    let mut code = vec![Instruction::new(0xbf, POINTER, 1, 0, 0)];
    let mut starts = Vec::new();
    for step in steps {
        starts.push(code.len());
        code.extend(step);
    }
    starts.push(code.len());
    for (number, &index) in starts.iter().enumerate().take(starts.len() - 1) {
        let backwards = choices.one_in(8);
        let mut distance = || {
            let target = choices.within(if backwards { 0 } else { number + 1 }..starts.len());
            starts[target] as i32 - index as i32 - 1
        };
        let first = &mut code[index];
        match first.opcode {
            0x06 | 0x85 => first.imm = distance(),
            opcode if opcode != EXIT.opcode && matches!(opcode & 7, 5 | 6) => {
                first.offset = distance() as i16;
            }
            _ => {}
        }
    }
    for register in 1..=FRAME {
        code.push(Instruction::new(0x27, 0, 0, 0, 0x2545_f491));
        code.push(Instruction::new(0x0f, 0, register, 0, 0));
    }
    code.push(EXIT);
    code
}

/// One that starts with a jump or a local call has no target yet.
fn step(choices: &mut Choices<'_>) -> Vec<Instruction> {
    let new = Instruction::new;
    match choices.within(0..64) {
        0..22 => vec![arithmetic(choices)],
        22..30 => constant(destination(choices), number(choices)),
        30..40 => vec![access(choices)],
        40..44 => {
            let ((base, offset), size) = (place(choices), size(choices));
            let value = destination(choices);
            let load = new(0x61 | size, value, base, offset, 0);
            vec![
                load,
                arithmetic(choices),
                new(0x63 | size, base, value, offset, 0),
            ]
        }
        44..54 => {
            let test = choices.of(&[1, 2, 3, 4, 5, 6, 7, 0xa, 0xb, 0xc, 0xd]) << 4;
            let (opcode, dst) = (test | choices.of(&[5, 6]), source(choices));
            vec![with_operand(choices, opcode, dst)]
        }
        54 => vec![new(choices.of(&[0x05, 0x06]), 0, 0, 0, 0)],
        55..58 => vec![new(0x85, 0, 1, 0, 0)],
        58 => vec![EXIT],
        59..63 => helper(choices),
        _ => {
            let bytes = choices.bytes(8).try_into();
            vec![
                bytes
                    .ok()
                    .filter(|_| choices.one_in(8))
                    .map_or(EXIT, Instruction::from_bytes),
            ]
        }
    }
}

fn arithmetic(choices: &mut Choices<'_>) -> Instruction {
    let (class, dst) = (choices.of(&[4, 7]), destination(choices));
    let new = Instruction::new;
    match choices.within(0..16) as u8 {
        0x8 => new(0x80 | class, dst, 0, 0, 0),
        0xd => new(
            choices.of(&[0xd4, 0xdc, 0xd7]),
            dst,
            0,
            0,
            choices.of(&[16, 32, 64]),
        ),
        0xe => {
            let bits = choices.of(&[8, 16, if class == 7 { 32 } else { 8 }]);
            new(0xb8 | class, dst, source(choices), bits, 0)
        }
        0xf => {
            let opcode = choices.of(&[0x30, 0x90]) | class;
            let unsigned = with_operand(choices, opcode, dst);
            Instruction {
                offset: 1,
                ..unsigned
            }
        }
        op => with_operand(choices, op << 4 | class, dst),
    }
}

fn access(choices: &mut Choices<'_>) -> Instruction {
    let ((base, offset), size) = (place(choices), size(choices));
    let new = Instruction::new;
    match choices.within(0..5) {
        0 => new(0x61 | size, destination(choices), base, offset, 0),
        1 => new(0x81 | size.min(0x10), destination(choices), base, offset, 0),
        2 => new(0x62 | size, base, 0, offset, number(choices) as i32),
        3 => new(0x63 | size, base, source(choices), offset, 0),
        _ => {
            let op = choices.of(&[0, 1, 0x40, 0x41, 0x50, 0x51, 0xa0, 0xa1, 0xe1, 0xf1]);
            new(
                choices.of(&[0xc3, 0xdb]),
                base,
                destination(choices),
                offset,
                op,
            )
        }
    }
}

fn helper(choices: &mut Choices<'_>) -> Vec<Instruction> {
    let number = choices.within(1..19) as i32;
    let pointers: &[u8] = match number {
        7 | 8 | 10 | 13 | 14 => &[1],
        9 | 11 | 17 | 18 => &[1, 2],
        12 => &[1, 3],
        15 | 16 => &[2],
        _ => &[],
    };
    let argument = |register| match (pointers.contains(&register), choices.within(0..16)) {
        (_, 0) => vec![Instruction::new(0xbf, register, source(choices), 0, 0)],
        (true, 1..3) => constant(register, DATA_ADDRESS),
        (true, 3..9) => vec![
            Instruction::new(0xbf, register, FRAME, 0, 0),
            Instruction::new(0x07, register, 0, 0, -128),
        ],
        (true, _) => vec![Instruction::new(0xbf, register, POINTER, 0, 0)],
        (false, _) => constant(register, choices.of(&[0, 1, 2, 3, 8, 24, 64, 65])),
    };
    let arguments = (1..=4).flat_map(argument);
    arguments
        .chain([Instruction::new(0x85, 0, 0, 0, number)])
        .collect()
}

fn with_operand(choices: &mut Choices<'_>, opcode: u8, dst: u8) -> Instruction {
    match choices.one_in(2) {
        true => Instruction::new(opcode | 8, dst, source(choices), 0, 0),
        false => Instruction::new(opcode, dst, 0, 0, number(choices) as i32),
    }
}

fn constant(dst: u8, value: u64) -> Vec<Instruction> {
    vec![
        Instruction::new(0x18, dst, 0, 0, value as i32),
        Instruction::new(0, 0, 0, 0, (value >> 32) as i32),
    ]
}

fn number(choices: &mut Choices<'_>) -> u64 {
    match choices.within(0..4) {
        0 => choices.of(&[
            -1,
            i64::MIN,
            i32::MIN.into(),
            i32::MAX.into(),
            31,
            32,
            63,
            64,
        ]) as u64,
        1 => choices.number().wrapping_neg(),
        _ => choices.number(),
    }
}

fn place(choices: &mut Choices<'_>) -> (u8, i16) {
    match choices.within(0..32) {
        0 => (choices.within(0..10) as u8, choices.number() as i16),
        1..12 => (FRAME, choices.of(&[-8, -9, -12, -16, -128, -512])),
        _ => (POINTER, choices.within(0..64) as i16 - 1),
    }
}

fn size(choices: &mut Choices<'_>) -> u8 {
    choices.of(&[0x00, 0x08, 0x10, 0x18])
}

fn source(choices: &mut Choices<'_>) -> u8 {
    choices.within(0..usize::from(FRAME) + 1) as u8
}

fn destination(choices: &mut Choices<'_>) -> u8 {
    let end = POINTER + u8::from(choices.one_in(16));
    choices.within(0..end.into()) as u8
}
