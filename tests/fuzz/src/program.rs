// SPDX-License-Identifier: MIT OR Apache-2.0
//! The built-in programs.

use nvme_csd_programs::{Call, DEFLATE, Failure, LZ4, PROGRAMS, Program, ZSTD};

use crate::choices::Choices;

pub fn run(
    program: &Program,
    memory: &mut [Vec<u8>],
    [cparam1, cparam2]: [u64; 2],
    data: &[u8],
) -> Result<u64, Failure> {
    let mut ranges: Vec<_> = memory.iter_mut().map(Vec::as_mut_slice).collect();
    let result = program.run(Call {
        ranges: &mut ranges,
        cparam1,
        cparam2,
        data,
    })?;
    let call = Call {
        ranges: &mut ranges,
        cparam1,
        cparam2,
        data,
    };
    if let Some(output) = program.output(&call, result) {
        assert!(output.bytes <= ranges[output.range].len());
    }
    Ok(result)
}

/// What a program that compresses writes.
pub fn compress(program: &Program, input: &[u8], cparams: [u64; 2]) -> Vec<u8> {
    let room = 2 * input.len() + 152 + cparams[1] as usize;
    let mut memory = [input.to_vec(), vec![0; room]];
    let length = run(program, &mut memory, cparams, &[]).unwrap();
    memory[1][..length as usize].to_vec()
}

/// No program panics, writes past an exact length, or lets what lies there change its result.
pub fn programs(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let program = &PROGRAMS[choices.within(0..PROGRAMS.len())];
    // Each program takes few of the parameters and ranges that some program does.
    (0..3).any(|_| call(program, choices))
}

fn call(program: &Program, choices: &mut Choices<'_>) -> bool {
    let low = choices.within(0..4) as u64;
    let any = [choices.number(), choices.number()];
    let cparams = [
        choices.of(&[
            0,
            0,
            0,
            0,
            0,
            low,
            0x100,
            0x100 | low,
            0x200 | low,
            0x1_0100 | low,
            any[0],
        ]),
        choices.of(&[0, 0, 0, 0, 0, 0, 16, any[1]]),
    ];

    let plain = choices.data();
    let (packer, framing) = choices.of(&[(&DEFLATE, low % 3), (&ZSTD, 0), (&LZ4, 0)]);
    let mut packed = compress(packer, &plain, [0x100 | framing, 0]);
    if choices.one_in(2) {
        choices.damage(&mut packed);
    }
    let mut inside = Vec::new();
    for _ in 0..choices.of(&[2, 2, 2, 1, 1, 3, 4, 6, 0]) {
        inside.push(match choices.within(0..5) {
            0 | 1 => plain.clone(),
            2 => packed.clone(),
            3 => vec![0; 4 * choices.within(0..4096)],
            _ => choices.bytes(104).to_vec(),
        });
    }
    let lengths = inside.iter().map(|range| range.len() as u32);
    let mut data: Vec<_> = lengths.flat_map(u32::to_le_bytes).collect();
    if choices.one_in(8) {
        choices.damage(&mut data);
        data.extend(choices.bytes(8));
        return run(program, &mut inside, cparams, &data).is_ok();
    }

    let [one, other] = [0x00, 0xff].map(|filler| {
        let pad = |range: &Vec<u8>| [&range[..], &[filler; 8]].concat();
        let mut memory: Vec<_> = inside.iter().map(pad).collect();
        let result = run(program, &mut memory, cparams, &data);
        assert!(memory.iter().all(|range| range.ends_with(&[filler; 8])));
        result
    });
    assert_eq!(one, other);
    one.is_ok()
}
