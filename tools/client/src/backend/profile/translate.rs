// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running a step of a built-in program with the vendor's program that a profile maps to it.
//!
//! The step keeps the contract of `Documentation/programs.md`, with these restrictions: deflate and
//! inflate take only the vendor's framing, and inflate takes only a stream that fills its range.

use nvme_csd_programs::sha256::{FIRST, LAST};
use nvme_csd_programs::{Failure, INFLATE, member};

use super::{Mapping, Range, Role, Term, Value};
use crate::backend::{Backend, Fault, Region, Step};

impl Mapping {
    /// Gives the result that the built-in program would.
    pub(super) fn execute(
        &self,
        device: &mut dyn Backend,
        operands: &[Region],
        [cparam1, cparam2]: [u64; 2],
    ) -> Result<u64, Fault> {
        let has_its_framing = cparam1 & 0xff == self.framing.cparam1();
        let is_whole = cparam1 == FIRST | LAST;
        let name = self.role.program().name;
        match (self.role, operands, cparam2) {
            (Role::Deflate, &[input, output], 0) if has_its_framing => {
                self.run(device, input, output, cparam1).map(u64::from)
            }
            (Role::Inflate, &[input, output], 0) if has_its_framing => {
                self.inflate(device, input, output)
            }
            (Role::Crc32 | Role::Crc32c, &[input], 0) => self.crc(device, input, cparam1 as u32),
            (Role::Sha256, &[input, state], 0) if is_whole || self.keeps_state() => {
                self.run(device, input, state, cparam1).map(|_| 0)
            }
            (Role::Sha256, &[_, _], 0) => Err(Fault::Unsuitable(
                "its sha256 program takes only a file that fits in one chunk".into(),
            )),
            _ => Err(Fault::Unsuitable(format!(
                "its {name} program does not take this job's parameters"
            ))),
        }
    }

    pub(super) fn keeps_state(&self) -> bool {
        self.ranges.contains(&Range::State)
    }

    /// A vendor's inflate does not say where the stream ended. Bytes after its end would spoil a gzip
    /// member, so a first run has to show that the stream needs its last byte.
    fn inflate(
        &self,
        device: &mut dyn Backend,
        input: Region,
        output: Region,
    ) -> Result<u64, Fault> {
        let mut attempt = |length| match self.run(device, input.part(0..length), output, 0) {
            Err(Fault::Status(_)) => Ok(None),
            outcome => outcome.map(Some),
        };
        let invalid = Fault::Program(&INFLATE, Failure::InvalidInput);
        if input.length == 0 || attempt(input.length - 1)?.is_some() {
            return Err(invalid);
        }
        let written = attempt(input.length)?.ok_or(invalid)?;
        Ok((input.length as u64) << 32 | u64::from(written))
    }

    /// The host joins the CRC to that of the preceding data, so the program need not take that.
    fn crc(&self, device: &mut dyn Backend, input: Region, before: u32) -> Result<u64, Fault> {
        if input.length == 0 {
            return Ok(before.into());
        }
        let crc = self.run(device, input, input, 0)?;
        Ok(u64::from(match self.role {
            Role::Crc32c => crc32c::crc32c_combine(before, crc, input.length),
            _ => member::crc32_combine(before, crc, input.length),
        }))
    }

    /// One run. `flags` is the built-in program's CPARAM1.
    pub(super) fn run(
        &self,
        device: &mut dyn Backend,
        input: Region,
        output: Region,
        flags: u64,
    ) -> Result<u32, Fault> {
        let value = |value| match value {
            Value::Constant(number) => number,
            Value::InputBytes => input.length as u64,
            Value::OutputRoom => output.length as u64,
            Value::Level => flags >> 8 & 0xf,
            Value::First => u64::from(flags & FIRST != 0),
            Value::Last => u64::from(flags & LAST != 0),
            // Only a result holds these.
            Value::OutputBytes | Value::Crc => 0,
        };
        let add = |sum, &Term(term, shift): &Term| sum | value(term) << shift;
        let cparams = self.cparams.each_ref().map(|it| it.iter().fold(0, add));
        let region = |&range: &Range| if range == Range::Input { input } else { output };
        let ranges = Vec::from_iter(self.ranges.iter().map(region));
        let done = device.run(&[Step::Vendor(self.target, &ranges, cparams, &[])])?;
        Ok((done[0].result >> self.result_shift) as u32)
    }
}
