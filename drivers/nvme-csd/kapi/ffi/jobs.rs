// SPDX-License-Identifier: GPL-2.0

//! Jobs on resident buffers.

use super::{handles::share, lent, slice};
use crate::{
    chain::{
        buffer::Operand,
        op::{Length, Op},
    },
    file::Target,
    kapi::{
        answer::{self, Answer},
        c,
        compute::Stripe,
        job::{Done, Expect, Job, Mark},
    },
    sys::{
        without_io,
        workers::{KERNEL, KERNEL_FILES},
    },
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
            // SAFETY: These are the caller's arguments.
            let (job, marks) = unsafe { build(device, steps, count) }?;
            job.submit(move |answer| caller.finish(answer, &marks))
        });
        if let Err(error) = started {
            caller.finish(Err(error.into()), &[]);
        }
    }

    fn nvme_csd_barrier() {
        KERNEL.flush();
        KERNEL_FILES.flush();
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
    /// `marks` has an entry for each of the caller's steps, if the job is done.
    fn finish(self, answer: Answer<Done>, marks: &[Mark]) {
        let code = answer::count(&answer);
        // The job is dropped first, so that the callback finds its memory and quota returned.
        if let Ok(job) = answer {
            for (n, &mark) in marks.iter().enumerate() {
                // SAFETY: By the invariant the steps are still ours, and `n` is one of them.
                let step = unsafe { &mut *self.steps.add(n) };
                step.result = job.result(mark);
                step.digest.sha256 = job.digest(mark);
            }
            drop(job);
        }
        if let Some(done) = self.done {
            // SAFETY: By the invariant this is the one call that the caller expects.
            unsafe { done(self.context, code) };
        }
    }
}

/// # Safety
///
/// These are the arguments of `nvme_csd_submit`, and the job is not used after its callback.
unsafe fn build(
    device: *mut c::nvme_csd_device,
    steps: *const c::nvme_csd_step,
    count: u32,
) -> Result<(Job, KVec<Mark>)> {
    if !(1..=c::NVME_CSD_MAX_STEPS).contains(&count) {
        return Err(EINVAL);
    }
    // SAFETY: The caller of the API holds the device, and has `count` steps.
    let (device, steps) = unsafe { (share(device)?, slice(steps, count as usize)?) };
    let (mut job, mut marks) = (Job::new(device)?, KVec::new());
    for step in steps {
        // INVARIANT: By the requirement.
        marks.push(Fields(step).add_to(&mut job)?, GFP_KERNEL)?;
    }
    Ok((job, marks))
}

/// # Invariants
///
/// This is a step of an `nvme_csd_submit` in progress, so the pointers that its action reads are
/// null or valid, and its memory stays valid until the job is delivered.
struct Fields<'a>(&'a c::nvme_csd_step);

impl Fields<'_> {
    fn add_to(&self, job: &mut Job) -> Result<Mark> {
        let step = self.0;
        let (to, from) = (
            |job: &Job| self.view(job, &step.to),
            |job: &Job| self.view(job, &step.from),
        );
        // SAFETY: By the invariant.
        let memory = || unsafe { lent(&step.memory) };
        let (stripe, position) = (Stripe::new(step.stripe), u64::try_from(step.position));
        match step.action {
            c::NVME_CSD_COPY_IN => job.copy_in(to(job)?, &memory()?),
            c::NVME_CSD_COPY_OUT => job.copy_out(memory()?, from(job)?, Length::Whole),
            c::NVME_CSD_COPY => job.push(Op::copy(from(job)?, to(job)?)?, Expect::Anything),
            c::NVME_CSD_ZERO => {
                // SAFETY: By the invariant.
                let buffer = unsafe { share(step.to.buffer) }?;
                job.zero(buffer, step.to.offset as u64, step.to.size as u64)
            }
            c::NVME_CSD_LOAD => job.load(to(job)?, self.target(job)?, position?),
            c::NVME_CSD_STORE => job.store(from(job)?, self.target(job)?, position?),
            c::NVME_CSD_IS_ZERO => job.is_zero(from(job)?),
            c::NVME_CSD_COMPRESS => job.compress(to(job)?, from(job)?, step.level),
            c::NVME_CSD_DECOMPRESS => job.decompress(to(job)?, from(job)?),
            c::NVME_CSD_CHECKSUM => job.checksum(step.algorithm, from(job)?),
            c::NVME_CSD_GENERATE => job.generate(stripe?, &self.columns(job, stripe?)?),
            c::NVME_CSD_COMPARE => job.compare(stripe?, &self.columns(job, stripe?)?),
            c::NVME_CSD_REBUILD => job.rebuild(stripe?, &self.columns(job, stripe?)?, step.lost),
            _ => Err(EINVAL),
        }
    }

    /// `view` is one that the action reads.
    fn view(&self, job: &Job, view: &c::nvme_csd_view) -> Result<Operand> {
        // SAFETY: By the invariant.
        let buffer = unsafe { share(view.buffer) }?;
        job.operand(buffer, view.offset as u64, view.size as u64)
    }

    fn columns(&self, job: &Job, stripe: Stripe) -> Result<KVec<Operand>> {
        let mut columns = KVec::with_capacity(stripe.columns(), GFP_KERNEL)?;
        // SAFETY: By the invariant there is a view for each column.
        for view in unsafe { slice(self.0.columns, stripe.columns()) }? {
            columns.push(self.view(job, view)?, GFP_KERNEL)?;
        }
        Ok(columns)
    }

    fn target(&self, job: &Job) -> Result<Arc<Target>> {
        // SAFETY: By the invariant.
        let bound = unsafe { share(self.0.target) }?;
        if !Arc::ptr_eq(&bound.device, &job.device) {
            return Err(EXDEV);
        }
        Ok(bound.target.clone())
    }
}
