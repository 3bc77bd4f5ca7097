// SPDX-License-Identifier: GPL-2.0

//! Statistics. They wrap around, and a reader sees no snapshot.

use crate::{codes, failure::Outcome, op::Op, route::Route, uapi};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// A counter for each code below `N`.
pub(crate) struct Tally<const N: usize>([Atomic<u64>; N]);

impl<const N: usize> Tally<N> {
    pub(crate) const fn new() -> Self {
        Self([const { Atomic::new(0) }; N])
    }

    pub(crate) fn add(&self, code: u32, amount: u64) {
        if let Some(counter) = self.0.get(code as usize) {
            counter.add(amount, Relaxed);
        }
    }

    pub(crate) fn read(&self) -> [u64; N] {
        self.0.each_ref().map(|counter| counter.load(Relaxed))
    }
}

static JOBS: Tally<4> = Tally::new();
static JOB_BYTES: Tally<4> = Tally::new();
static JOB_REASONS: Tally<32> = Tally::new();

/// Takes user space's word for a job.
pub(crate) fn count_job(job: &uapi::nvme_csd_job) -> Result {
    if job.path > uapi::NVME_CSD_PATH_CPU || job.reason > uapi::NVME_CSD_REASON_MERGING {
        return Err(EINVAL);
    }
    JOBS.add(job.path, 1);
    JOB_BYTES.add(job.path, job.bytes);
    JOB_REASONS.add(job.reason, 1);
    Ok(())
}

/// The operations of one controller.
pub(crate) struct Counters {
    operations: Tally<32>,
    file_bytes: Tally<4>,
    memory_bytes: Atomic<u64>,
    staged: Tally<32>,
}

impl Counters {
    pub(crate) const fn new() -> Self {
        Self {
            operations: Tally::new(),
            file_bytes: Tally::new(),
            memory_bytes: Atomic::new(0),
            staged: Tally::new(),
        }
    }

    pub(crate) fn count(&self, op: &Op, outcome: Outcome<u64>) {
        self.operations.add(codes::outcome(outcome), 1);
        let Ok(bytes) = outcome else { return };
        let (path, reason) = codes::path_and_reason(op.route());
        match (op, op.route()) {
            (Op::LoadMemory(..) | Op::StoreMemory(..), _) => self.memory_bytes.add(bytes, Relaxed),
            (_, Some(Route::Peer(_))) => self.file_bytes.add(path, bytes),
            (_, Some(Route::Host(_))) => {
                self.file_bytes.add(path, bytes);
                self.staged.add(reason, 1);
            }
            (_, None) => {}
        }
    }

    /// Fills in this controller's fields, and those of the jobs.
    pub(crate) fn read(&self, to: &mut uapi::nvme_csd_counters) {
        to.operations = self.operations.read();
        to.file_bytes = self.file_bytes.read();
        to.memory_bytes = self.memory_bytes.load(Relaxed);
        to.staged = self.staged.read();
        to.jobs = JOBS.read();
        to.job_bytes = JOB_BYTES.read();
        to.job_reasons = JOB_REASONS.read();
    }
}
