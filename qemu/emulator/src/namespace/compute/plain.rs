// SPDX-License-Identifier: MIT OR Apache-2.0

//! The programs of the plain device, which behave like fixed-function hardware.
//!
//! They read no program data. CPARAM1 is the exact length of the input in range 1, the output may
//! fill range 2, and a failure has no cause.

use nvme_csd_programs::{CRC32, Call, DEFLATE, Framing, INFLATE, Output, Program};

#[derive(Clone, Copy)]
pub(super) enum PlainProgram {
    Copy,
    Fnv1a,
    Deflate,
    Inflate,
    Crc32,
}

impl PlainProgram {
    /// In order of their indexes.
    pub(super) const ALL: [Self; 5] = [
        Self::Copy,
        Self::Fnv1a,
        Self::Deflate,
        Self::Inflate,
        Self::Crc32,
    ];

    /// Returns the result, or `None` if the run failed.
    pub(super) fn run(self, call: Call<'_, '_>) -> Option<u64> {
        let (input, others) = call.ranges.split_first_mut()?;
        let input = input.get_mut(..usize::try_from(call.cparam1).ok()?)?;
        match (self, others, call.cparam2) {
            (Self::Copy, [output], 0) => {
                output.get_mut(..input.len())?.copy_from_slice(input);
                Some(call.cparam1)
            }
            (Self::Fnv1a, [], 0) => Some(fnv1a(input)),
            (Self::Deflate, [output], level) => {
                let cparam1 = Framing::Raw.cparam1_with_level(level.try_into().ok()?);
                run_built_in(&DEFLATE, &mut [input, output], cparam1)
            }
            (Self::Inflate, [output], 0) => {
                let result = run_built_in(&INFLATE, &mut [input, output], Framing::Raw.cparam1())?;
                // The high half is the number of bytes read, which this program does not report.
                Some(result & u64::from(u32::MAX))
            }
            (Self::Crc32, [], crc) => run_built_in(&CRC32, &mut [input], crc),
            _ => None,
        }
    }

    /// What a run wrote, given that it returned `result`.
    pub(super) fn output(self, result: u64) -> Option<Output> {
        let writes = matches!(self, Self::Copy | Self::Deflate | Self::Inflate);
        (writes && result > 0).then_some(Output {
            range: 1,
            bytes: result as usize,
        })
    }
}

fn run_built_in(program: &Program, ranges: &mut [&mut [u8]], cparam1: u64) -> Option<u64> {
    let call = Call {
        ranges,
        cparam1,
        cparam2: 0,
        data: &[],
    };
    program.run(call).ok()
}

fn fnv1a(input: &[u8]) -> u64 {
    const BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x100_0000_01b3;
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME);
    input.iter().fold(BASIS, step)
}
