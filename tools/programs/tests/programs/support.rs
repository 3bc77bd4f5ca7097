// SPDX-License-Identifier: MIT OR Apache-2.0
//! Short ways to call the programs, test data, and the rig's Python.

use std::io::Write;
use std::process::{Command, Stdio};

use nvme_csd_programs::{Call, DEFLATE, DEFLATE_CHECK, Failure, Framing, INFLATE, Program, member};

pub use crate::noise::noise;

pub const FRAMINGS: [Framing; 3] = [Framing::Raw, Framing::Zlib, Framing::Gzip];

pub fn run(
    program: &Program,
    ranges: &mut [&mut [u8]],
    [cparam1, cparam2]: [u64; 2],
    data: &[u8],
) -> Result<u64, Failure> {
    program.run(Call {
        ranges,
        cparam1,
        cparam2,
        data,
    })
}

/// A parameter block.
pub fn lengths(lengths: &[u32]) -> Vec<u8> {
    lengths.iter().flat_map(|n| n.to_le_bytes()).collect()
}

/// Range 2 as far as it was written, and the high half of the result.
pub fn write(
    program: &Program,
    input: &[u8],
    room: usize,
    cparams: [u64; 2],
) -> Result<(Vec<u8>, usize), Failure> {
    let mut output = vec![0xa5; room];
    let result = run(
        program,
        &mut [&mut input.to_vec(), &mut output],
        cparams,
        &[],
    )?;
    output.truncate(result as u32 as usize);
    Ok((output, (result >> 32) as usize))
}

/// What a compressor writes into an output of that size. Its result must be exactly that length.
pub fn pack(
    program: &Program,
    cparams: [u64; 2],
    input: &[u8],
    room: usize,
) -> Result<Vec<u8>, Failure> {
    let (output, high_half) = write(program, input, room, cparams)?;
    assert_eq!(high_half, 0);
    Ok(output)
}

/// What [`Program::output`] says of a run on ranges of 256 bytes with these exact lengths.
pub fn output(
    program: &Program,
    [cparam1, cparam2]: [u64; 2],
    exact: &[u32],
) -> Option<(usize, usize)> {
    let mut memory = vec![[0; 256]; exact.len()];
    let call = Call {
        ranges: &mut memory
            .iter_mut()
            .map(|range| &mut range[..])
            .collect::<Vec<_>>(),
        cparam1,
        cparam2,
        data: &lengths(exact),
    };
    let output = program.output(&call, 0)?;
    Some((output.range, output.bytes))
}

pub fn deflate(framing: Framing, level: u8, unit: u64, input: &[u8]) -> Vec<u8> {
    // Not zeros, so that the test notices padding that was skipped instead of written.
    let mut output = vec![0xa5; member::bound(input.len(), unit as usize)];
    let cparams = [framing.cparam1_with_level(level), unit];
    let written = run(
        &DEFLATE,
        &mut [&mut input.to_vec(), &mut output],
        cparams,
        &[],
    );
    output.truncate(written.unwrap() as usize);
    output
}

/// The decoded bytes, and how many were read.
pub fn inflate(framing: Framing, packed: &[u8], room: usize) -> Result<(Vec<u8>, usize), Failure> {
    let mut output = vec![0; room];
    let cparams = [framing.cparam1(), 0];
    let result = run(
        &INFLATE,
        &mut [&mut packed.to_vec(), &mut output],
        cparams,
        &[],
    )?;
    output.truncate(result as u32 as usize);
    Ok((output, (result >> 32) as usize))
}

pub fn check(framing: Framing, unit: u64, input: &[u8], packed: &[u8]) -> Result<u64, Failure> {
    let ranges = &mut [&mut input.to_vec()[..], &mut packed.to_vec()];
    run(&DEFLATE_CHECK, ranges, [framing.cparam1(), unit], &[])
}

pub fn text(length: usize) -> Vec<u8> {
    const WORDS: [&str; 7] = ["load ", "execute ", "store ", "the ", "buffer", ".\n", "a "];
    let words = noise(length)
        .into_iter()
        .map(|n| WORDS[usize::from(n) % WORDS.len()]);
    words.flat_map(str::bytes).take(length).collect()
}

/// Runs a script with `data` set to these bytes, and gives what it passes to `emit`.
pub fn python(script: &str, data: &[u8]) -> Vec<u8> {
    let prelude = "import sys, zlib, gzip\n\
                   data, emit = sys.stdin.buffer.read(), sys.stdout.buffer.write\n";
    let mut python = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../qemu/enter"))
        .args([
            "python3",
            "-W",
            "error",
            "-c",
            &format!("{prelude}{script}"),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    python.stdin.take().unwrap().write_all(data).unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

/// What Python's zlib calls the framing.
pub fn wbits(framing: Framing) -> i32 {
    match framing {
        Framing::Raw => -15,
        Framing::Zlib => 15,
        Framing::Gzip => 31,
    }
}
