// SPDX-License-Identifier: MIT OR Apache-2.0
//! The helpers that are built-in programs.

use nvme_csd_programs::sha256::STATE_BYTES;
use nvme_csd_programs::{Call, FLETCHER4, Program, SHA256};

use crate::memory::Memory;
use crate::{Fault, FaultKind};

/// The most bytes that SHA-256 processes in addition to its input.
pub(super) const SHA256_PADDING: u64 = 128;
const FLETCHER4_BYTES: u64 = 32;

pub(super) fn crc32(before: u64, data: &[u8]) -> u64 {
    zlib_rs::crc32::crc32(before as u32, data).into()
}

pub(super) fn crc32c(before: u64, data: &[u8]) -> u64 {
    crc32c::crc32c_append(before as u32, data).into()
}

pub(super) fn sha256(memory: &mut Memory<'_>, arguments: [u64; 4]) -> Result<(), Fault> {
    run(&SHA256, STATE_BYTES as u64, memory, arguments)
}

pub(super) fn fletcher4(memory: &mut Memory<'_>, arguments: [u64; 4]) -> Result<(), Fault> {
    run(&FLETCHER4, FLETCHER4_BYTES, memory, arguments)
}

/// Runs a built-in program on copies, because it needs writable ranges that do not overlap.
fn run(
    program: &Program,
    state_bytes: u64,
    memory: &mut Memory<'_>,
    [state, data, size, cparam1]: [u64; 4],
) -> Result<(), Fault> {
    let mut input = memory.read(data, size)?.to_vec();
    let call = Call {
        ranges: &mut [&mut input, memory.write(state, state_bytes)?],
        cparam1,
        cparam2: 0,
        data: &[],
    };
    program.run(call).or(Err(FaultKind::Argument))?;
    Ok(())
}
