// SPDX-License-Identifier: GPL-2.0

//! Checks a job's copies to and from the device, by a CRC-32C of each on both sides.
//!
//! A program's own check compares the device's copies with each other, so it passes on a damaged
//! input, and cannot see what happens to the output afterwards. A filesystem would then put a good
//! checksum on bad data.
//!
//! The device takes its CRCs between the program and its check. Damage to a copy in local memory
//! then fails one of the two, whenever it happens. The host knows what the CRCs must be, so a
//! device that damages the output of every run fails too.

use super::{stored, Delivery, Job};
use crate::{
    chain::{
        buffer::Operand,
        op::{Length, Op},
        Expect,
    },
    sys::checksums::crc32c,
};
use core::ops::Range;
use kernel::prelude::*;

const CRC_BYTES: usize = 4;

struct Copied<'a> {
    operand: &'a Operand,
    length: Length,
    /// The host's side. That of an output is empty until the job has run.
    data: &'a [u8],
}

impl Job {
    /// The outputs and then the inputs. Only the first range of a run can have a length that is not
    /// known in advance, and only a lone output has one.
    fn copies(&self) -> impl Iterator<Item = Copied<'_>> {
        let outputs = self.steps.iter().filter_map(|step| match &step.op {
            _ if matches!(step.context, Some(Delivery::CompareCrcs(_))) => None,
            Op::StoreMemory(operand, _, length) => Some(Copied {
                operand,
                length: *length,
                data: stored(step),
            }),
            _ => None,
        });
        let inputs = self.steps.iter().filter_map(|step| match &step.op {
            Op::LoadMemory(operand, data) => Some(Copied {
                operand,
                length: Length::Whole,
                data: data.get(..operand.length() as usize)?,
            }),
            _ => None,
        });
        let all = Iterator::chain(outputs, inputs);
        all.filter(|copy| copy.operand.length() > 0)
    }

    /// Inserts the runs that take the CRCs, and appends the steps that fetch them. Returns how many
    /// it inserted, which is one unless the device takes few ranges.
    pub(super) fn check_copies(&mut self) -> Result<usize> {
        let limits = self.device.controller.namespaces.compute_limits;
        let per_run = (limits.max_ranges as usize).saturating_sub(1).max(1);
        let count = self.copies().count();
        for first in (0..count).step_by(per_run) {
            self.check_some(first..count.min(first + per_run))?;
        }
        Ok(count.div_ceil(per_run))
    }

    fn check_some(&mut self, which: Range<usize>) -> Result {
        let crcs = self.device.scratch((which.len() * CRC_BYTES) as u64)?;
        let (mut ranges, mut length_from_result) = (KVec::new(), false);
        for copy in self.copies().take(which.end).skip(which.start) {
            length_from_result |= matches!(copy.length, Length::FromResult);
            ranges.push(copy.operand.clone(), GFP_KERNEL)?;
        }
        ranges.push(crcs.clone(), GFP_KERNEL)?;
        let mut run = self.crc32c_of_each(&ranges)?;
        run.first_param_from_result = length_from_result;

        self.push(Op::Execute(run), Expect::KeepPrevious)?;
        let later = self.steps.get_mut(self.outputs_written..);
        later.ok_or(ERANGE)?.rotate_right(1);
        self.fetch(crcs, Length::Whole, Delivery::CompareCrcs(which))
    }

    pub(super) fn crcs_agree(&self, which: &Range<usize>, crcs: &[u8]) -> bool {
        let mut theirs = crcs.chunks(CRC_BYTES);
        let copies = self.copies().take(which.end).skip(which.start);
        copies
            .filter(|copy| !copy.data.is_empty())
            .all(|copy| theirs.next() == Some(&crc32c(copy.data).to_le_bytes()))
    }
}
