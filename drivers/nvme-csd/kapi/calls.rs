// SPDX-License-Identifier: GPL-2.0

//! The one-call functions. Each makes a job that copies in, computes and copies out, or joins a batch.

use super::{answer, c, lent, parse_array, parse_checksum, parse_stripe};
use crate::{
    chain::{
        batch,
        buffer::Operand,
        builtin::{Codec, Format, Need},
        devices::{self, Device},
        job::Job,
        op::Length,
    },
    failure::Outcome,
    sys::{memory::Lent, without_io},
};
use kernel::{prelude::*, sync::Arc};

export! {
    fn nvme_csd_compress(
        to: c::nvme_csd_memory,
        from: c::nvme_csd_memory,
        level: c_uint,
        size: *mut usize,
    ) -> c::nvme_csd_answer {
        // SAFETY: These are the caller's arguments.
        unsafe { transform(&to, &from, size, compress(Format::Zlib, level)) }
    }

    fn nvme_csd_compress_zstd(
        to: c::nvme_csd_memory,
        from: c::nvme_csd_memory,
        level: c_uint,
        size: *mut usize,
    ) -> c::nvme_csd_answer {
        // SAFETY: These are the caller's arguments.
        unsafe { transform(&to, &from, size, compress(Format::Zstd, level)) }
    }

    fn nvme_csd_decompress(
        to: c::nvme_csd_memory,
        from: c::nvme_csd_memory,
        size: *mut usize,
    ) -> c::nvme_csd_answer {
        let decompress = |device, to, from: &Lent| in_a_job(device, to, from, Job::decompress);
        // SAFETY: These are the caller's arguments.
        unsafe { transform(&to, &from, size, decompress) }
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
/// The first three arguments are those of a function that compresses or decompresses. `work` does
/// not keep the memory that it is lent.
unsafe fn transform(
    to: &c::nvme_csd_memory,
    from: &c::nvme_csd_memory,
    size: *mut usize,
    work: impl FnOnce(Arc<Device>, Lent, &Lent) -> Outcome<u64>,
) -> c::nvme_csd_answer {
    answered(|| {
        // SAFETY: By the requirement the memory is used only during this call.
        let (to, from) = unsafe { (lent(to)?, lent(from)?) };
        let length = work(devices::pick(Need::Calls)?, to, &from)?;
        // SAFETY: The caller passes room for a size.
        unsafe { size.write(length as usize) };
        Ok(())
    })
}

fn compress(format: Format, level: u32) -> impl FnOnce(Arc<Device>, Lent, &Lent) -> Outcome<u64> {
    move |device, to, from| {
        let codec = Codec::new(format, level)?;
        if batch::takes(&device, from.size(), to.size()) {
            return batch::compress(&device, codec, &to, from);
        }
        in_a_job(device, to, from, |job, to, from| {
            job.compress(to, from, codec)
        })
    }
}

/// A job that is waited for uses the memory only before the wait returns.
fn in_a_job(
    device: Arc<Device>,
    to: Lent,
    from: &Lent,
    step: impl FnOnce(&mut Job, Operand, Operand) -> Result,
) -> Outcome<u64> {
    let mut job = Job::new(device)?;
    let (output, input) = (job.room_for(&to)?, job.copy_of(from)?);
    step(&mut job, output.clone(), input)?;
    job.copy_out(to, output, Length::FromResult)?;
    Ok(job.wait()?.0)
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
