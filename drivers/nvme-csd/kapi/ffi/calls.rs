// SPDX-License-Identifier: GPL-2.0

//! The one-call functions.

use super::{answered, lent, slice};
use crate::{
    chain::buffer::Operand,
    kapi::{
        c,
        compute::Stripe,
        job::{Job, Mark},
        one_call,
    },
    sys::memory::Lent,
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
            let sha256 = one_call::checksum(algorithm, &unsafe { lent(&from) }?)?;
            // SAFETY: The caller passes room for a digest.
            unsafe { digest.write(c::nvme_csd_digest { sha256 }) };
            Ok(())
        })
    }

    fn nvme_csd_generate(
        stripe: c::nvme_csd_stripe,
        columns: *const c::nvme_csd_memory,
    ) -> c::nvme_csd_answer {
        answered(|| {
            let stripe = Stripe::new(stripe)?;
            // SAFETY: These are the caller's arguments, used only during this call.
            one_call::generate(stripe, unsafe { lent_columns(stripe, columns) }?)
        })
    }

    fn nvme_csd_rebuild(
        stripe: c::nvme_csd_stripe,
        columns: *const c::nvme_csd_memory,
        lost: u64,
    ) -> c::nvme_csd_answer {
        answered(|| {
            let stripe = Stripe::new(stripe)?;
            // SAFETY: These are the caller's arguments, used only during this call.
            one_call::rebuild(stripe, unsafe { lent_columns(stripe, columns) }?, lost)
        })
    }
}

/// # Safety
///
/// The first three arguments are those of `nvme_csd_compress` or `nvme_csd_decompress`.
unsafe fn transform(
    to: &c::nvme_csd_memory,
    from: &c::nvme_csd_memory,
    size: *mut usize,
    step: impl FnOnce(&mut Job, Operand, Operand) -> Result<Mark>,
) -> c::nvme_csd_answer {
    answered(|| {
        // SAFETY: A job that is waited for uses the memory only before the wait returns.
        let (to, from) = unsafe { (lent(to)?, lent(from)?) };
        let length = one_call::transform(to, &from, step)?;
        // SAFETY: The caller passes room for a size.
        unsafe { size.write(length as usize) };
        Ok(())
    })
}

/// # Safety
///
/// `columns` has an entry for each column of `stripe`, which [`lent`] may be given.
unsafe fn lent_columns(stripe: Stripe, columns: *const c::nvme_csd_memory) -> Result<KVec<Lent>> {
    let mut all = KVec::with_capacity(stripe.columns(), GFP_KERNEL)?;
    // SAFETY: By the requirement.
    for column in unsafe { slice(columns, stripe.columns()) }? {
        // SAFETY: By the requirement.
        all.push(unsafe { lent(column) }?, GFP_KERNEL)?;
    }
    Ok(all)
}
