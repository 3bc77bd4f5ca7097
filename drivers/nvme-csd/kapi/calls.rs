// SPDX-License-Identifier: GPL-2.0

//! The one-call functions. Each makes one job that copies in, computes and copies out.

use super::{answer, c, lent, parse_array, parse_checksum, parse_stripe};
use crate::{
    chain::{buffer::Operand, builtin::Need, devices, job::Job, op::Length},
    failure::Outcome,
    sys::without_io,
};
use kernel::prelude::*;

export! {
    fn nvme_csd_compress(
        to: c::nvme_csd_memory,
        from: c::nvme_csd_memory,
        level: c_uint,
        size: *mut usize,
    ) -> c::nvme_csd_answer {
        // SAFETY: These are the caller's arguments.
        unsafe { transform(&to, &from, size, |job, to, from| job.compress(to, from, level)) }
    }

    fn nvme_csd_decompress(
        to: c::nvme_csd_memory,
        from: c::nvme_csd_memory,
        size: *mut usize,
    ) -> c::nvme_csd_answer {
        // SAFETY: These are the caller's arguments.
        unsafe { transform(&to, &from, size, Job::decompress) }
    }

    fn nvme_csd_checksum(
        algorithm: c::nvme_csd_checksum,
        from: c::nvme_csd_memory,
        digest: *mut c::nvme_csd_digest,
    ) -> c::nvme_csd_answer {
        answered(|| {
            // SAFETY: The memory is used only during this call.
            let from = unsafe { lent(&from) }?;
            let mut job = Job::new(devices::pick(Need::Calls)?)?;
            let input = job.copy_of(&from)?;
            job.checksum(parse_checksum(algorithm)?, input)?;
            let (_, sha256) = job.wait()?;
            // SAFETY: The caller passes room for a digest.
            unsafe { digest.write(c::nvme_csd_digest { sha256 }) };
            Ok(())
        })
    }

    fn nvme_csd_generate(
        stripe: c::nvme_csd_stripe,
        columns: *const c::nvme_csd_memory,
    ) -> c::nvme_csd_answer {
        // SAFETY: These are the caller's arguments.
        answered(|| unsafe { encode(stripe, columns, None) })
    }

    fn nvme_csd_rebuild(
        stripe: c::nvme_csd_stripe,
        columns: *const c::nvme_csd_memory,
        lost: u64,
    ) -> c::nvme_csd_answer {
        // SAFETY: These are the caller's arguments.
        answered(|| unsafe { encode(stripe, columns, Some(lost)) })
    }
}

/// Runs a call for a task that may be in writeback, and counts its answer.
fn answered(call: impl FnOnce() -> Outcome) -> c::nvme_csd_answer {
    answer::count(without_io(call))
}

/// # Safety
///
/// The first three arguments are those of `nvme_csd_compress` or `nvme_csd_decompress`.
unsafe fn transform(
    to: &c::nvme_csd_memory,
    from: &c::nvme_csd_memory,
    size: *mut usize,
    step: impl FnOnce(&mut Job, Operand, Operand) -> Result,
) -> c::nvme_csd_answer {
    answered(|| {
        // SAFETY: A job that is waited for uses the memory only before the wait returns.
        let (to, from) = unsafe { (lent(to)?, lent(from)?) };
        let mut job = Job::new(devices::pick(Need::Calls)?)?;
        let (output, input) = (job.room_for(&to)?, job.copy_of(&from)?);
        step(&mut job, output.clone(), input)?;
        job.copy_out(to, output, Length::FromResult)?;
        let (length, _) = job.wait()?;
        // SAFETY: The caller passes room for a size.
        unsafe { size.write(length as usize) };
        Ok(())
    })
}

/// # Safety
///
/// The arguments are those of `nvme_csd_generate`, or with `lost` of `nvme_csd_rebuild`.
unsafe fn encode(
    stripe: c::nvme_csd_stripe,
    columns: *const c::nvme_csd_memory,
    lost: Option<u64>,
) -> Outcome {
    let stripe = parse_stripe(stripe)?;
    // SAFETY: The caller passes memory for each column, which is used only during this call.
    let columns = unsafe { parse_array(columns, stripe.columns(), |column| lent(column)) }?;
    let outputs = lost.unwrap_or(stripe.parity_columns());
    let is_output = |n: u32| outputs.checked_shr(n).is_some_and(|bits| bits & 1 != 0);

    let (mut job, mut operands) = (Job::new(devices::pick(Need::Calls)?)?, KVec::new());
    for (n, column) in (0..).zip(&columns) {
        let operand = if is_output(n) {
            job.room_for(column)
        } else {
            job.copy_of(column)
        };
        operands.push(operand?, GFP_KERNEL)?;
    }
    job.encode(stripe, &operands, lost)?;
    for ((n, column), operand) in (0..).zip(columns).zip(operands) {
        if is_output(n) {
            job.copy_out(column, operand, Length::Whole)?;
        }
    }
    job.wait().map(drop)
}
