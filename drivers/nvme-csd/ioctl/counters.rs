// SPDX-License-Identifier: GPL-2.0

//! The ioctls that count jobs and read the counters.

use super::user;
use crate::{
    controller::{
        counters::{Tally, KERNEL_FALLBACKS, KERNEL_NO_ROOM, KERNEL_OK},
        Controller,
    },
    uapi,
};
use kernel::{prelude::*, sync::atomic::Relaxed};

static JOBS: Tally<4> = Tally::new();
static JOB_BYTES: Tally<4> = Tally::new();
static JOB_REASONS: Tally<32> = Tally::new();

/// Counts a job as user space reports it. The module cannot verify the report.
pub(super) fn count_job(job: &uapi::nvme_csd_job) -> Result {
    if job.path > uapi::NVME_CSD_PATH_CPU || job.reason > uapi::NVME_CSD_REASON_MERGING {
        return Err(EINVAL);
    }
    JOBS.add(job.path, 1);
    JOB_BYTES.add(job.path, job.bytes);
    JOB_REASONS.add(job.reason, 1);
    Ok(())
}

/// Gives the counters of `controller`, and those of the whole module.
pub(super) fn read(controller: &Controller, argument: UserPtr) -> Result {
    // It is too large for the stack.
    let mut bytes = KVec::zeroed(size_of::<uapi::nvme_csd_counters>(), GFP_KERNEL)?;
    let to = uapi::nvme_csd_counters::mut_from_bytes(&mut bytes).map_err(|_| EINVAL)?;
    let counters = &controller.counters;
    to.operations = counters.operations.read();
    to.file_bytes = counters.file_bytes.read();
    to.memory_bytes = counters.memory_bytes.load(Relaxed);
    to.staged = counters.staged.read();
    to.resets = controller.resets();
    to.jobs = JOBS.read();
    to.job_bytes = JOB_BYTES.read();
    to.job_reasons = JOB_REASONS.read();
    to.kernel_ok = KERNEL_OK.load(Relaxed);
    to.kernel_no_room = KERNEL_NO_ROOM.load(Relaxed);
    to.kernel_fallbacks = KERNEL_FALLBACKS.read();
    user::write(argument, to)
}
