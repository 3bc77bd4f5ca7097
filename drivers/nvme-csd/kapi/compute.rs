// SPDX-License-Identifier: GPL-2.0

//! Runs the programs of `Documentation/programs.md`, each with a second run that checks it.
//!
//! A filesystem finds a wrong output only when it next reads the record, and by then the right one
//! is gone.

use super::{
    c,
    job::{Expect, Job, Mark},
};
use crate::{
    chain::{
        buffer::Operand,
        op::{Execute, Op},
        program::Code,
    },
    nvme::status::Status,
};
use kernel::prelude::*;

pub(super) const INVALID_FIELD: Status = Status(0x002);
pub(super) const NO_ROOM: Status = Status(0x701);
pub(super) const INVALID_INPUT: Status = Status(0x702);
pub(super) const DIFFERENCE: Status = Status(0x703);

const BUILT_IN: u64 = 0x0243_5344_0000_0000;
const ZLIB: u64 = 1;
const FIRST_AND_LAST_CHUNK: u64 = 3;
const DIGEST_BYTES: u64 = 32;

#[derive(Clone, Copy)]
enum Program {
    Deflate = 0x01,
    Inflate = 0x02,
    DeflateCheck = 0x03,
    Sha256 = 0x06,
    ParityGenerate = 0x07,
    ParityCheck = 0x08,
    ParityRebuild = 0x09,
    Fletcher4 = 0x0a,
    IsZero = 0x0b,
}

/// A shape of columns that the parity programs take.
#[derive(Clone, Copy)]
pub(super) struct Stripe {
    scheme: u64,
    pub(super) data: u32,
    pub(super) parity: u32,
}

impl Stripe {
    pub(super) fn new(raw: c::nvme_csd_stripe) -> Result<Self> {
        let (scheme, max_parity) = match raw.scheme {
            c::NVME_CSD_CAUCHY => (0, u32::MAX),
            c::NVME_CSD_RAIDZ => (1, 3),
            c::NVME_CSD_RAID6 => (2, 2),
            _ => return Err(EINVAL),
        };
        let (data, parity) = (raw.data, raw.parity);
        if data == 0
            || !(1..=max_parity).contains(&parity)
            || data.saturating_add(parity) > c::NVME_CSD_MAX_COLUMNS
        {
            return Err(EINVAL);
        }
        Ok(Self {
            scheme,
            data,
            parity,
        })
    }

    pub(super) fn columns(self) -> usize {
        (self.data + self.parity) as usize
    }

    fn cparam(self, second: u64) -> [u64; 2] {
        [self.scheme | (u64::from(self.data) << 8), second]
    }
}

impl Job {
    /// The parameter block is the exact length of each range.
    fn execute_op(
        &self,
        program: Program,
        cparam: [u64; 2],
        ranges: &[Operand],
    ) -> Result<Execute> {
        let (mut operands, mut lengths) = (KVec::new(), KVec::new());
        for range in ranges {
            let length = u32::try_from(range.length())?;
            lengths.extend_from_slice(&length.to_le_bytes(), GFP_KERNEL)?;
            // A range cannot be empty, though its exact length can be 0.
            let operand = if length == 0 {
                self.scratch(1)?
            } else {
                range.clone()
            };
            operands.push(operand, GFP_KERNEL)?;
        }
        Execute::new(
            &self.device.controller,
            Code::BuiltIn(BUILT_IN | program as u64),
            cparam,
            operands,
            &lengths,
        )
    }

    fn execute(
        &mut self,
        program: Program,
        cparam: [u64; 2],
        ranges: &[Operand],
        expect: Expect,
    ) -> Result<Mark> {
        let execute = self.execute_op(program, cparam, ranges)?;
        self.push(Op::Execute(execute), expect)
    }

    /// For a program whose only output is its result.
    fn execute_twice(
        &mut self,
        program: Program,
        cparam: [u64; 2],
        ranges: &[Operand],
    ) -> Result<Mark> {
        self.execute(program, cparam, ranges, Expect::Anything)?;
        self.execute(program, cparam, ranges, Expect::Previous)
    }

    /// The result is the length of the stream.
    pub(super) fn compress(&mut self, to: Operand, from: Operand, level: u32) -> Result<Mark> {
        if !(1..=9).contains(&level) {
            return Err(EINVAL);
        }
        let (fits, ranges) = (Expect::Length(to.length()), [from, to]);
        self.execute(
            Program::Deflate,
            [ZLIB | (u64::from(level) << 8), 0],
            &ranges,
            fits,
        )?;
        self.execute(Program::DeflateCheck, [ZLIB, 0], &ranges, Expect::Previous)
    }

    /// The result is the length of the output.
    pub(super) fn decompress(&mut self, to: Operand, from: Operand) -> Result<Mark> {
        let fits = Expect::Length(to.length());
        self.execute(
            Program::Inflate,
            [ZLIB, 0],
            &[from.clone(), to.clone()],
            fits,
        )?;
        let check = self.execute_op(Program::DeflateCheck, [ZLIB, 0], &[to, from])?;
        self.push(
            Op::Execute(check.with_first_param_from_result()),
            Expect::KeepPrevious,
        )
    }

    /// The mark is for [`super::job::Done::digest`].
    pub(super) fn checksum(
        &mut self,
        algorithm: c::nvme_csd_checksum,
        from: Operand,
    ) -> Result<Mark> {
        let (program, cparam1) = match algorithm {
            c::NVME_CSD_FLETCHER4_LE => (Program::Fletcher4, 0),
            c::NVME_CSD_FLETCHER4_BE => (Program::Fletcher4, 1),
            c::NVME_CSD_SHA256 => (Program::Sha256, FIRST_AND_LAST_CHUNK),
            _ => return Err(EINVAL),
        };
        let second = self
            .device
            .controller
            .namespaces
            .compute_limits
            .range_unit
            .up(DIGEST_BYTES);
        let digests = self.scratch(second + DIGEST_BYTES)?;
        for offset in [0, second] {
            let ranges = [from.clone(), digests.part(offset, DIGEST_BYTES)?];
            self.execute(program, [cparam1, 0], &ranges, Expect::Zero)?;
        }
        self.fetch_digests(digests)
    }

    pub(super) fn is_zero(&mut self, from: Operand) -> Result<Mark> {
        self.execute_twice(Program::IsZero, [0; 2], &[from])
    }

    pub(super) fn generate(&mut self, stripe: Stripe, columns: &[Operand]) -> Result<Mark> {
        self.execute(
            Program::ParityGenerate,
            stripe.cparam(0),
            columns,
            Expect::Zero,
        )?;
        self.execute(
            Program::ParityCheck,
            stripe.cparam(0),
            columns,
            Expect::Zero,
        )
    }

    /// The result has a bit for each parity column that is wrong.
    pub(super) fn compare(&mut self, stripe: Stripe, columns: &[Operand]) -> Result<Mark> {
        self.execute_twice(Program::ParityCheck, stripe.cparam(0), columns)
    }

    pub(super) fn rebuild(
        &mut self,
        stripe: Stripe,
        columns: &[Operand],
        lost: u64,
    ) -> Result<Mark> {
        self.execute(
            Program::ParityRebuild,
            stripe.cparam(lost),
            columns,
            Expect::Zero,
        )?;
        self.execute(
            Program::ParityCheck,
            stripe.cparam(0),
            columns,
            Expect::Zero,
        )
    }
}
