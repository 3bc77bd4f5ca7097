// SPDX-License-Identifier: GPL-2.0

//! Jobs on resident buffers.

use super::{answer, c, handles::share, lent, parse_array, parse_checksum, parse_stripe};
use crate::{
    chain::{
        buffer::Operand,
        builtin::{Codec, Format},
        job::Job,
        op::{FileRange, Length, Op},
        Expect,
    },
    failure::Outcome,
    sys::without_io,
};
use kernel::{prelude::*, sync::Arc};

export! {
    fn nvme_csd_submit(
        device: *mut c::nvme_csd_device,
        steps: *mut c::nvme_csd_step,
        count: c_uint,
        done: c::nvme_csd_done_t,
        context: *mut c_void,
    ) {
        // INVARIANT: These are the caller's arguments, and only one of the two copies is used.
        let caller = Caller { steps, done, context };
        let started = without_io(|| {
            if !(1..=c::NVME_CSD_MAX_STEPS).contains(&count) || steps.is_null() {
                return Err(EINVAL);
            }
            // SAFETY: The caller holds the device.
            let mut job = Job::new(unsafe { share(device) }?)?;
            let add = |step: &_| {
                // INVARIANT: It is one of the caller's steps.
                CallerStep(step).add_to(&mut job)?;
                Ok(job.last_step())
            };
            // SAFETY: The caller passes `count` steps.
            let ends = unsafe { parse_array(steps, count as usize, add) }?;
            job.submit(move |outcome| caller.finish(outcome, &ends))
        });
        if let Err(error) = started {
            caller.finish(Err(error.into()), &[]);
        }
    }

    fn nvme_csd_barrier() {
        Job::flush_all();
    }
}

/// Where the outcome of a job goes.
///
/// # Invariants
///
/// The fields are arguments of one `nvme_csd_submit`, whose callback has not been called.
#[derive(Clone, Copy)]
struct Caller {
    steps: *mut c::nvme_csd_step,
    done: c::nvme_csd_done_t,
    context: *mut c_void,
}

// SAFETY: The header says that the callback comes from a worker.
unsafe impl Send for Caller {}

impl Caller {
    /// For each of the caller's steps, `ends` has the index of the job's last step for it.
    fn finish(self, outcome: Outcome<Job>, ends: &[usize]) {
        // This drops the job, so that the callback finds its memory and quota returned.
        let code = answer::count(outcome.map(|job| {
            for (n, &end) in ends.iter().enumerate() {
                // SAFETY: By the invariant the steps are still ours, and `n` is one of them.
                let step = unsafe { &mut *self.steps.add(n) };
                (step.result, step.digest.sha256) = job.output(end);
            }
        }));
        if let Some(done) = self.done {
            // SAFETY: By the invariant this is the one call that the caller expects.
            unsafe { done(self.context, code) };
        }
    }
}

/// # Invariants
///
/// This is a step of an `nvme_csd_submit` in progress, so the pointers that its action reads are
/// null or valid, and its memory stays valid until the job is delivered.
struct CallerStep<'a>(&'a c::nvme_csd_step);

impl CallerStep<'_> {
    fn add_to(&self, job: &mut Job) -> Result {
        let step = self.0;
        let to = |job: &Job| self.view(job, &step.to);
        let from = |job: &Job| self.view(job, &step.from);
        // SAFETY: By the invariant.
        let memory = || unsafe { lent(&step.memory) };
        let stripe = parse_stripe(step.stripe);
        match step.action {
            c::NVME_CSD_COPY_IN => job.copy_in(to(job)?, &memory()?),
            c::NVME_CSD_COPY_OUT => job.copy_out(memory()?, from(job)?, Length::Whole),
            c::NVME_CSD_COPY => job.push(Op::copy(from(job)?, to(job)?)?, Expect::Anything),
            c::NVME_CSD_ZERO => {
                // SAFETY: By the invariant.
                let buffer = unsafe { share(step.to.buffer) }?;
                job.zero(buffer, step.to.offset as u64, step.to.size as u64)
            }
            c::NVME_CSD_LOAD => {
                let load = Op::load_file(to(job)?, self.file_range(job)?)?;
                job.push(load, Expect::Anything)
            }
            c::NVME_CSD_STORE => {
                let store = Op::store_file(from(job)?, self.file_range(job)?, Length::Whole)?;
                job.push(store, Expect::Anything)
            }
            c::NVME_CSD_IS_ZERO => job.is_zero(from(job)?),
            c::NVME_CSD_COMPRESS => {
                job.compress(to(job)?, from(job)?, Codec::new(Format::Zlib, step.level)?)
            }
            c::NVME_CSD_DECOMPRESS => job.decompress(to(job)?, from(job)?),
            c::NVME_CSD_CHECKSUM => job.checksum(parse_checksum(step.algorithm)?, from(job)?),
            c::NVME_CSD_GENERATE => job.encode(stripe?, &self.columns(job)?, None),
            c::NVME_CSD_COMPARE => job.compare(stripe?, &self.columns(job)?),
            c::NVME_CSD_REBUILD => job.encode(stripe?, &self.columns(job)?, Some(step.lost)),
            _ => Err(EINVAL),
        }
    }

    /// `view` is one that the action reads.
    fn view(&self, job: &Job, view: &c::nvme_csd_view) -> Result<Operand> {
        // SAFETY: By the invariant.
        let buffer = unsafe { share(view.buffer) }?;
        job.operand(buffer, view.offset as u64, view.size as u64)
    }

    fn columns(&self, job: &Job) -> Result<KVec<Operand>> {
        let count = parse_stripe(self.0.stripe)?.columns();
        // SAFETY: By the invariant there is a view for each column.
        unsafe { parse_array(self.0.columns, count, |view| self.view(job, view)) }
    }

    fn file_range(&self, job: &mut Job) -> Result<FileRange> {
        // SAFETY: By the invariant.
        let bound = unsafe { share(self.0.target) }?;
        if !Arc::ptr_eq(&bound.device, &job.device) {
            return Err(EXDEV);
        }
        Ok(job.file_range(bound.target.clone(), self.0.position.try_into()?))
    }
}
