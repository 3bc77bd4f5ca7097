// SPDX-License-Identifier: MIT OR Apache-2.0
//! The table of programs.

use crate::{Call, Failure, crc32, flate};

/// A device-defined program.
#[derive(Debug)]
pub struct Program {
    /// Its unique identifier (PUID).
    pub id: u64,
    /// Its name in the manual.
    pub name: &'static str,
    run: fn(Call<'_, '_>) -> Result<u64, Failure>,
    output: fn(&Call<'_, '_>, u64) -> Option<Output>,
}

/// The bytes that a successful run wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output {
    /// An index into [`Call::ranges`], so 0 is range 1.
    pub range: usize,
    /// How many bytes, from the start of that range; never 0.
    pub bytes: usize,
}

impl Program {
    /// Runs the program on this thread and gives its 64-bit result. No input makes it panic.
    pub fn run(&self, call: Call<'_, '_>) -> Result<u64, Failure> {
        (self.run)(call)
    }

    /// What was written by a run of `call` that gave `result`, if anything.
    pub fn output(&self, call: &Call<'_, '_>, result: u64) -> Option<Output> {
        (self.output)(call, result)
    }

    /// The program with this identifier.
    pub fn find(id: u64) -> Option<&'static Self> {
        PROGRAMS.iter().find(|program| program.id == id)
    }
}

/// Every built-in program.
pub const PROGRAMS: &[Program] = &[DEFLATE, INFLATE, DEFLATE_CHECK, CRC32];

/// Compresses range 1 into range 2.
pub const DEFLATE: Program = Program {
    id: 0x0243_5344_0000_0001,
    name: "deflate",
    run: flate::deflate::run,
    output: start_of_range_2,
};

/// Decompresses range 1 into range 2.
pub const INFLATE: Program = Program {
    id: 0x0243_5344_0000_0002,
    name: "inflate",
    run: flate::inflate::run,
    output: start_of_range_2,
};

/// Checks that range 2 is what [`DEFLATE`] may write for range 1.
pub const DEFLATE_CHECK: Program = Program {
    id: 0x0243_5344_0000_0003,
    name: "deflate-check",
    run: flate::check::run,
    output: |_, _| None,
};

/// The CRC-32 of range 1.
pub const CRC32: Program = Program {
    id: 0x0243_5344_0000_0004,
    name: "crc32",
    run: crc32::run,
    output: |_, _| None,
};

fn start_of_range_2(call: &Call<'_, '_>, result: u64) -> Option<Output> {
    let bytes = (result as u32 as usize).min(call.ranges.get(1)?.len());
    (bytes > 0).then_some(Output { range: 1, bytes })
}
