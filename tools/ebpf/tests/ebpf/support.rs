// SPDX-License-Identifier: MIT OR Apache-2.0
//! Making programs, and running them in every mode.

use std::io::Write;
use std::process::{Command, Stdio};

use nvme_csd_ebpf::{Call, Fault, Image, Instruction, Mode, Object, Program};

pub const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// An instruction's fields: opcode, dst, src, offset and imm.
pub type Fields = (u8, u8, u8, i16, i32);

pub const EXIT: Fields = (0x95, 0, 0, 0, 0);

pub fn assemble(code: &[Fields]) -> Vec<u8> {
    let encode = |&(a, b, c, d, e): &Fields| Instruction::new(a, b, c, d, e).to_bytes();
    code.iter().flat_map(encode).collect()
}

pub fn image(code: &[Fields]) -> Image {
    Image::from_code(&assemble(code)).unwrap()
}

/// Runs an image in both modes, which must agree on the outcome and on the ranges.
#[track_caller]
pub fn run_with(image: &Image, ranges: &mut [Vec<u8>], data: &[u8]) -> Result<u64, Fault> {
    let compiled = if cfg!(target_arch = "x86_64") {
        Mode::Compiled
    } else {
        Mode::Fastest
    };
    let [first, second] = [Mode::Interpreted, compiled].map(|mode| {
        let mut ranges = ranges.to_vec();
        let outcome = Program::load(image, mode).unwrap().run(Call {
            ranges: &mut ranges.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>(),
            cparam1: 0,
            cparam2: 0,
            data,
        });
        (outcome, ranges)
    });
    assert_eq!(first, second);
    ranges.clone_from_slice(&first.1);
    first.0
}

#[track_caller]
pub fn run(image: &Image, memory: &[u8]) -> Result<u64, Fault> {
    run_with(image, &mut [memory.to_vec()], &[])
}

/// Compiles C with the rig's clang. Later options override the default ones.
pub fn clang(source: &str, options: &[&str]) -> Vec<u8> {
    let mut clang = Command::new(format!("{TOP}/qemu/enter"))
        .args([
            "clang", "-O2", "-target", "bpf", "-xc", "-c", "-", "-o", "-",
        ])
        .arg(format!("-I{TOP}/tools/ebpf/programs"))
        .args(options)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    write!(clang.stdin.take().unwrap(), "{source}").unwrap();
    let output = clang.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

/// Compiles and links C source, with the shipped header included in front of it.
pub fn object(source: &str, options: &[&str]) -> Object {
    let source = format!("#include <nvme_csd_bpf.h>\n{source}");
    Object::parse(&clang(&source, options)).unwrap()
}

pub fn entering(object: &Object, function: &str) -> Image {
    let entry = object.function(function).unwrap();
    Image::new(object.code(), object.data(), entry).unwrap()
}
