// SPDX-License-Identifier: GPL-2.0

//! Adds the programs of `Documentation/programs.md` to a job, each with a second run that checks it.
//!
//! Without the check, a filesystem would find a wrong output only when it next reads the record,
//! and by then it no longer has the input.

use super::{
    buffer::Operand,
    devices::Device,
    job::{Delivery, Digest, Job, MAX_BYTES},
    op::{Execute, Length, Op},
    program::Code,
    Expect,
};
use crate::{
    controller::Controller,
    sys::checksums::{sha256_finish, SHA256_STATE_BYTES},
};
use kernel::prelude::*;

/// The identifiers differ from this only in their lowest byte.
const FIRST_ID: u64 = 0x0243_5344_0000_0000;
const DEFLATE: u64 = FIRST_ID | 0x01;
const INFLATE: u64 = FIRST_ID | 0x02;
const DEFLATE_CHECK: u64 = FIRST_ID | 0x03;
const SHA256: u64 = FIRST_ID | 0x06;
const PARITY_GENERATE: u64 = FIRST_ID | 0x07;
const PARITY_CHECK: u64 = FIRST_ID | 0x08;
const PARITY_REBUILD: u64 = FIRST_ID | 0x09;
const FLETCHER4: u64 = FIRST_ID | 0x0a;
const IS_ZERO: u64 = FIRST_ID | 0x0b;
const BLOCK_CRC32C: u64 = FIRST_ID | 0x0c;
const ZSTD: u64 = FIRST_ID | 0x20;
const ZSTD_CHECK: u64 = FIRST_ID | 0x21;
pub(super) const SEQUENCE: u64 = FIRST_ID | 0x40;
pub(super) const COMPRESS_BATCH: u64 = FIRST_ID | 0x41;
pub(super) const COMPRESS_BATCH_CHECK: u64 = FIRST_ID | 0x42;

const ZLIB: u64 = 1;
/// A device that returns no results would otherwise pass for one that makes empty streams.
const MIN_STREAM_BYTES: u64 = 8;
const FIRST_CHUNK: u64 = 1;
const LAST_CHUNK: u64 = 2;
const DIGEST_BYTES: u64 = size_of::<Digest>() as u64;
pub(crate) const MAX_COLUMNS: u32 = 64;

pub(super) fn is_built_in(id: u64) -> bool {
    id >> 8 == FIRST_ID >> 8
}

/// A compressed format, numbered as compress-batch expects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Zlib = 0,
    Zstd = 1,
}

/// A format, and one of its levels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Codec {
    format: Format,
    level: u32,
}

impl Codec {
    pub(crate) fn new(format: Format, level: u32) -> Result<Self> {
        let levels = match format {
            Format::Zlib => 1..=9,
            Format::Zstd => 1..=19,
        };
        let codec = Self { format, level };
        levels.contains(&level).then_some(codec).ok_or(EINVAL)
    }

    /// CPARAM1 of a compressor and of its check, which share the bits of `framing`.
    fn cparams(self, framing: u64) -> [u64; 2] {
        [framing | (u64::from(self.level) << 8), framing]
    }

    pub(super) fn batch_cparams(self) -> [u64; 2] {
        self.cparams(self.format as u64)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Checksum {
    Fletcher4Le,
    Fletcher4Be,
    Sha256,
}

impl Checksum {
    /// Whether the two outputs of [`Job::checksum`], at the ends of `outputs`, agree.
    pub(super) fn is_confirmed(self, outputs: &[u8]) -> bool {
        let second = match self {
            Self::Sha256 => outputs.last_chunk().and_then(sha256_finish),
            _ => outputs.last_chunk().copied(),
        };
        outputs.first_chunk() == second.as_ref()
    }
}

/// A kind of parity, numbered as the parity programs expect.
#[derive(Clone, Copy)]
pub(crate) enum Scheme {
    Cauchy = 0,
    RaidZ = 1,
    Raid6 = 2,
}

/// A scheme with its numbers of data and parity columns. Each is from 1 to 63.
#[derive(Clone, Copy)]
pub(crate) struct Stripe {
    scheme: Scheme,
    data: u32,
    parity: u32,
}

impl Stripe {
    pub(crate) fn new(scheme: Scheme, data: u32, parity: u32) -> Result<Self> {
        let max_parity = match scheme {
            Scheme::Cauchy => u32::MAX,
            Scheme::RaidZ => 3,
            Scheme::Raid6 => 2,
        };
        if data == 0
            || !(1..=max_parity).contains(&parity)
            || data.saturating_add(parity) > MAX_COLUMNS
        {
            return Err(EINVAL);
        }
        Ok(Self {
            scheme,
            data,
            parity,
        })
    }

    pub(crate) fn columns(self) -> usize {
        (self.data + self.parity) as usize
    }

    /// Has a bit set for each parity column.
    pub(crate) fn parity_columns(self) -> u64 {
        ((1 << self.parity) - 1) << self.data
    }

    fn cparam(self, lost: u64) -> [u64; 2] {
        [self.scheme as u64 | (u64::from(self.data) << 8), lost]
    }
}

/// What a caller needs of a device.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// Any of the programs that a job's steps run.
    Jobs,
    /// The program that checks the copies of a one-call function.
    Calls,
}

impl Need {
    pub(super) fn is_met_by(self, controller: &Controller) -> bool {
        let wanted = match self {
            Self::Jobs => DEFLATE..=IS_ZERO,
            Self::Calls => BLOCK_CRC32C..=BLOCK_CRC32C,
        };
        let epoch = controller.latest_epoch();
        let mut ids = epoch.programs.iter().filter_map(|program| program.id);
        ids.any(|id| wanted.contains(&id))
    }
}

impl Device {
    /// A run of a built-in program. Its parameter block is the exact length of each range, and then
    /// `rest`.
    pub(super) fn prepare(
        &self,
        program: u64,
        cparam: [u64; 2],
        ranges: &[Operand],
        rest: &[u8],
    ) -> Result<Execute> {
        let mut operands = KVec::with_capacity(ranges.len(), GFP_KERNEL)?;
        let mut params = KVec::with_capacity(4 * ranges.len() + rest.len(), GFP_KERNEL)?;
        for range in ranges {
            let length = u32::try_from(range.length())?;
            params.extend_from_slice(&length.to_le_bytes(), GFP_KERNEL)?;
            // The device takes no empty range, so a dummy stands in for one.
            let operand = match length {
                0 => self.scratch(1)?,
                _ => range.clone(),
            };
            operands.push(operand, GFP_KERNEL)?;
        }
        params.extend_from_slice(rest, GFP_KERNEL)?;
        let code = Code::BuiltIn(program);
        Execute::new(&self.controller, code, cparam, operands, &params)
    }
}

impl Job {
    fn prepare(&self, program: u64, cparam: [u64; 2], ranges: &[Operand]) -> Result<Execute> {
        self.device.prepare(program, cparam, ranges, &[])
    }

    fn execute(
        &mut self,
        program: u64,
        cparam: [u64; 2],
        on: &[Operand],
        expect: Expect,
    ) -> Result {
        self.push(Op::Execute(self.prepare(program, cparam, on)?), expect)
    }

    /// For a program whose only output is its result.
    fn execute_twice(&mut self, program: u64, cparam: [u64; 2], ranges: &[Operand]) -> Result {
        self.execute(program, cparam, ranges, Expect::Anything)?;
        self.execute(program, cparam, ranges, Expect::Previous)
    }

    /// The result is the length of the stream.
    pub(crate) fn compress(&mut self, to: Operand, from: Operand, codec: Codec) -> Result {
        let (program, check, [cparam1, check_cparam1]) = match codec.format {
            Format::Zlib => (DEFLATE, DEFLATE_CHECK, codec.cparams(ZLIB)),
            Format::Zstd => (ZSTD, ZSTD_CHECK, codec.cparams(0)),
        };
        let (fits, ranges) = (Expect::Length(MIN_STREAM_BYTES, to.length()), [from, to]);
        self.execute(program, [cparam1, 0], &ranges, fits)?;
        self.outputs_are_written();
        self.execute(check, [check_cparam1, 0], &ranges, Expect::Previous)
    }

    /// The result is the length of the output.
    pub(crate) fn decompress(&mut self, to: Operand, from: Operand) -> Result {
        let fits = Expect::Length(0, to.length());
        self.execute(INFLATE, [ZLIB, 0], &[from.clone(), to.clone()], fits)?;
        self.outputs_are_written();
        let mut check = self.prepare(DEFLATE_CHECK, [ZLIB, 0], &[to, from])?;
        check.first_param_from_result = true;
        self.push(Op::Execute(check), Expect::KeepPrevious)
    }

    /// Computes the digest twice, into the two ends of one buffer. The last step fetches both.
    ///
    /// The second run of SHA-256 leaves the last block to the CPU. The two outputs then have nothing
    /// in common, so even a device that damages both in the same way is caught.
    pub(crate) fn checksum(&mut self, algorithm: Checksum, from: Operand) -> Result {
        let (program, cparam1, second_bytes) = match algorithm {
            Checksum::Fletcher4Le => (FLETCHER4, [0, 0], DIGEST_BYTES),
            Checksum::Fletcher4Be => (FLETCHER4, [1, 1], DIGEST_BYTES),
            Checksum::Sha256 => {
                let chunks = [FIRST_CHUNK | LAST_CHUNK, FIRST_CHUNK];
                (SHA256, chunks, SHA256_STATE_BYTES as u64)
            }
        };
        let limits = self.device.controller.namespaces.compute_limits;
        let second = limits.range_unit.up(DIGEST_BYTES);
        let outputs = self.device.scratch(second + second_bytes)?;
        let parts = [(0, DIGEST_BYTES), (second, second_bytes)];
        for (cparam1, (offset, bytes)) in cparam1.into_iter().zip(parts) {
            let ranges = [from.clone(), outputs.part(offset, bytes)?];
            self.execute(program, [cparam1, 0], &ranges, Expect::Zero)?;
        }
        self.outputs_are_written();
        self.fetch(outputs, Length::Whole, Delivery::CompareDigests(algorithm))
    }

    /// A run that writes to the last range the CRC-32C of each other one that is not empty.
    pub(super) fn crc32c_of_each(&self, ranges: &[Operand]) -> Result<Execute> {
        self.prepare(BLOCK_CRC32C, [MAX_BYTES, 0], ranges)
    }

    pub(crate) fn is_zero(&mut self, from: Operand) -> Result {
        self.execute_twice(IS_ZERO, [0; 2], &[from])
    }

    /// The result has a bit for each parity column that is wrong.
    pub(crate) fn compare(&mut self, stripe: Stripe, columns: &[Operand]) -> Result {
        self.execute_twice(PARITY_CHECK, stripe.cparam(0), columns)
    }

    /// Rebuilds the columns that have their bit set in `lost`. With `None` it generates the parity.
    pub(crate) fn encode(
        &mut self,
        stripe: Stripe,
        columns: &[Operand],
        lost: Option<u64>,
    ) -> Result {
        let (program, lost) = lost.map_or((PARITY_GENERATE, 0), |lost| (PARITY_REBUILD, lost));
        self.execute(program, stripe.cparam(lost), columns, Expect::Zero)?;
        self.outputs_are_written();
        self.execute(PARITY_CHECK, stripe.cparam(0), columns, Expect::Zero)
    }
}
