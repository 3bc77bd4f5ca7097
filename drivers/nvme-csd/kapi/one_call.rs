// SPDX-License-Identifier: GPL-2.0

//! The calls that pick a device, copy in, compute and copy out, all in one job.

use super::{
    answer::Answer,
    c,
    compute::Stripe,
    devices,
    job::{Digest, Job, Mark},
};
use crate::{
    chain::{buffer::Operand, op::Length},
    sys::memory::Lent,
};
use kernel::prelude::*;

fn new_job() -> Result<Job> {
    Job::new(devices::pick()?)
}

fn room_for(job: &Job, memory: &Lent) -> Result<Operand> {
    if memory.size() > c::NVME_CSD_MAX_BYTES.into() {
        return Err(E2BIG);
    }
    job.scratch(memory.size())
}

fn copy_of(job: &mut Job, memory: &Lent) -> Result<Operand> {
    let operand = room_for(job, memory)?;
    job.copy_in(operand.clone(), memory)?;
    Ok(operand)
}

/// Gives the length of the output. `step` gets the output and the input, and results in that length.
pub(super) fn transform(
    to: Lent,
    from: &Lent,
    step: impl FnOnce(&mut Job, Operand, Operand) -> Result<Mark>,
) -> Answer<u64> {
    let mut job = new_job()?;
    let (output, input) = (room_for(&job, &to)?, copy_of(&mut job, from)?);
    let length = step(&mut job, output.clone(), input)?;
    job.copy_out(to, output, Length::FromResult)?;
    Ok(job.wait()?.result(length))
}

pub(super) fn checksum(algorithm: c::nvme_csd_checksum, from: &Lent) -> Answer<Digest> {
    let mut job = new_job()?;
    let input = copy_of(&mut job, from)?;
    let digest = job.checksum(algorithm, input)?;
    Ok(job.wait()?.digest(digest))
}

pub(super) fn generate(stripe: Stripe, columns: KVec<Lent>) -> Answer {
    // A stripe has from 1 to 63 columns of each kind.
    let parity = ((1 << stripe.parity) - 1) << stripe.data;
    write_columns(columns, parity, |job, columns| {
        job.generate(stripe, columns)
    })
}

pub(super) fn rebuild(stripe: Stripe, columns: KVec<Lent>, lost: u64) -> Answer {
    write_columns(columns, lost, |job, columns| {
        job.rebuild(stripe, columns, lost)
    })
}

/// Has `step` compute the columns that have their bit in `outputs` from the others.
fn write_columns(
    columns: KVec<Lent>,
    outputs: u64,
    step: impl FnOnce(&mut Job, &[Operand]) -> Result<Mark>,
) -> Answer {
    let is_output = |n: u32| outputs.checked_shr(n).is_some_and(|bits| bits & 1 != 0);
    let mut job = new_job()?;
    let mut operands = KVec::new();
    for (n, column) in (0..).zip(&columns) {
        let operand = if is_output(n) {
            room_for(&job, column)
        } else {
            copy_of(&mut job, column)
        };
        operands.push(operand?, GFP_KERNEL)?;
    }
    step(&mut job, &operands)?;
    for ((n, column), operand) in (0..).zip(columns).zip(operands) {
        if is_output(n) {
            job.copy_out(column, operand, Length::Whole)?;
        }
    }
    job.wait().map(|_| ())
}
