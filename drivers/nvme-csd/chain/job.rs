// SPDX-License-Identifier: GPL-2.0

//! A chain that another module has asked for. Writeback may be waiting for it.

use super::{
    buffer::{Buffer, Operand},
    builtin::Checksum,
    devices::Device,
    op::{FileRange, Length, Op},
    Expect, Step,
};
use crate::{
    align::Align,
    failure::{Failure, Outcome},
    file::Target,
    module_parameters,
    quota::Charge,
    sys::{
        for_writeback,
        memory::Lent,
        workers::{Pool, KERNEL, KERNEL_FILES},
    },
};
use core::ops::Range;
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{Arc, SetOnce},
};

mod copies;

/// The most of the caller's memory that one step copies.
pub(crate) const MAX_BYTES: u64 = 16 << 20;
/// Reclaiming memory for a copy could take longer than doing the work in software.
pub(super) const STAGING_FLAGS: Flags = GFP_NOWAIT;

pub(crate) type Digest = [u8; 32];

/// What happens to the data that a step has stored to memory, once all steps have run.
pub(super) enum Delivery {
    /// It is copied to the caller's memory.
    Copy(Lent),
    /// It starts with a digest, and the job fails unless its end confirms that.
    CompareDigests(Checksum),
    /// It has the device's CRCs of these of the job's copies, which must equal the host's.
    CompareCrcs(Range<usize>),
}

pub(crate) struct Job {
    pub(crate) device: Arc<Device>,
    steps: KVVec<Step<Option<Delivery>>>,
    /// The index of the first step after the last program's outputs are written.
    outputs_written: usize,
    pool: &'static Pool,
    /// The job's charges to its device: one for itself, and those for its host memory.
    charges: KVec<Charge>,
}

impl Job {
    pub(crate) fn new(device: Arc<Device>) -> Result<Self> {
        let (admitted, mut charges) = (device.admit()?, KVec::new());
        charges.push(admitted, GFP_KERNEL)?;
        Ok(Self {
            device,
            steps: KVVec::new(),
            outputs_written: 0,
            pool: &KERNEL,
            charges,
        })
    }

    /// A part of `buffer`, which must be on this job's device.
    pub(crate) fn operand(&self, buffer: Arc<Buffer>, offset: u64, length: u64) -> Result<Operand> {
        if !buffer.is_on(&self.device.controller) {
            return Err(EXDEV);
        }
        Operand::new(buffer, offset, length)
    }

    /// A new buffer of the size of `memory`.
    pub(crate) fn room_for(&self, memory: &Lent) -> Result<Operand> {
        self.device.scratch(check_size(memory.size())?)
    }

    /// A new buffer, with a step that copies `memory` into it.
    pub(crate) fn copy_of(&mut self, memory: &Lent) -> Result<Operand> {
        let operand = self.room_for(memory)?;
        self.copy_in(operand.clone(), memory)?;
        Ok(operand)
    }

    pub(crate) fn push(&mut self, op: Op, expect: Expect) -> Result {
        Ok(self.steps.push(Step::new(op, expect, None), GFP_KERNEL)?)
    }

    /// Notes that the steps from here on only check the outputs, and fetch them.
    pub(super) fn outputs_are_written(&mut self) {
        self.outputs_written = self.steps.len();
    }

    /// Charges the device for the host memory that a copy of `operand` needs.
    fn charge_staging(&mut self, operand: &Operand) -> Result {
        let charge = self.device.staged.charge(check_size(operand.length())?);
        Ok(self.charges.push(charge.ok_or(EDQUOT)?, GFP_KERNEL)?)
    }

    pub(crate) fn copy_in(&mut self, to: Operand, from: &Lent) -> Result {
        if to.length() != from.size() {
            return Err(EINVAL);
        }
        self.charge_staging(&to)?;
        let read = |data: &mut [u8]| {
            from.read(data);
            Ok(())
        };
        self.push(Op::load_memory(to, STAGING_FLAGS, read)?, Expect::Anything)
    }

    pub(crate) fn copy_out(&mut self, to: Lent, from: Operand, length: Length) -> Result {
        if to.size() != from.length() {
            return Err(EINVAL);
        }
        self.fetch(from, length, Delivery::Copy(to))
    }

    pub(super) fn fetch(&mut self, from: Operand, length: Length, delivery: Delivery) -> Result {
        self.charge_staging(&from)?;
        let op = Op::store_memory(from, STAGING_FLAGS, length)?;
        let step = Step::new(op, Expect::Anything, Some(delivery));
        Ok(self.steps.push(step, GFP_KERNEL)?)
    }

    /// Zeroes any bytes, although an operand has to start on a dword.
    pub(crate) fn zero(&mut self, buffer: Arc<Buffer>, offset: u64, length: u64) -> Result {
        let start = Align::DWORD.down(offset);
        let keep = offset - start;
        let to = self.operand(buffer, start, length.saturating_add(keep))?;
        self.push(Op::Fill(to, keep), Expect::Anything)
    }

    /// A position in `target`, for a load or store of this job. A job that uses a filesystem runs
    /// on a workqueue of its own.
    pub(crate) fn file_range(&mut self, target: Arc<Target>, position: u64) -> FileRange {
        if !target.file.is_block_device() {
            self.pool = &KERNEL_FILES;
        }
        FileRange::new(target, position, false)
    }

    /// The index of the step that was added last, for [`Self::output`].
    pub(crate) fn last_step(&self) -> usize {
        self.steps.len().saturating_sub(1)
    }

    /// The result and the digest of a step that has run. The digest is zeros except for a checksum.
    pub(crate) fn output(&self, index: usize) -> (u64, Digest) {
        let Some(step) = self.steps.get(index) else {
            return Default::default();
        };
        let digest = match step.context {
            Some(Delivery::CompareDigests(_)) => stored(step).first_chunk().copied(),
            _ => None,
        };
        (step.outcome.unwrap_or(0), digest.unwrap_or_default())
    }

    /// Has a worker run the job and call `done`. If this fails, `done` is dropped uncalled.
    pub(crate) fn submit(mut self, done: impl FnOnce(Outcome<Self>) + Send + 'static) -> Result {
        super::trace_submission(&self.device.controller, &self.steps);
        self.pool.spawn(move || {
            self.run(|| false);
            done(self.deliver());
        })
    }

    /// Waits until all jobs submitted so far have ended, and their `done` has returned.
    pub(crate) fn flush_all() {
        KERNEL.flush();
        KERNEL_FILES.flush();
    }

    /// Runs a job that copies in, runs one program and copies out. It checks those copies, and
    /// returns the output of the last step.
    ///
    /// It waits at most `call_timeout_ms`, so the job must not store to a file: that could land
    /// after the caller has written newer data.
    pub(crate) fn wait(mut self) -> Outcome<(u64, Digest)> {
        let last = self.last_step() + self.check_copies()?;
        super::trace_submission(&self.device.controller, &self.steps);
        let device = self.device.clone();
        // Set on a time-out. The device stays overdue until caller and worker have both dropped it.
        let overdue = Arc::new(SetOnce::new(), GFP_KERNEL)?;
        let abandoned = overdue.clone();
        let work = move || {
            self.run(|| SetOnce::as_ref(&abandoned).is_some());
            self
        };
        let timeout_ms = module_parameters::call_timeout_ms.value();
        let finished = KERNEL.call(work, |done| {
            done.wait_ms(timeout_ms).inspect_err(|_| {
                overdue.populate(device.overdue.charge(1));
            })
        });
        // The caller's own task writes to its memory, so nothing can once the call has returned.
        Ok(finished?.deliver()?.output(last))
    }

    fn run(&mut self, abandoned: impl Fn() -> bool) {
        for_writeback(|| super::run(&self.device.controller, &mut self.steps, abandoned));
    }

    /// Writes to the caller's memory, but only if every step and every check has succeeded.
    fn deliver(self) -> Outcome<Self> {
        for step in &self.steps {
            step.outcome?;
            let is_confirmed = match &step.context {
                Some(Delivery::CompareDigests(algorithm)) => algorithm.is_confirmed(stored(step)),
                Some(Delivery::CompareCrcs(copies)) => self.crcs_agree(copies, stored(step)),
                Some(Delivery::Copy(_)) | None => true,
            };
            if !is_confirmed {
                return Err(Failure::Unconfirmed);
            }
        }
        for step in &self.steps {
            if let Some(Delivery::Copy(destination)) = &step.context {
                destination.write(stored(step));
            }
        }
        Ok(self)
    }
}

fn check_size(bytes: u64) -> Result<u64> {
    (bytes <= MAX_BYTES).then_some(bytes).ok_or(E2BIG)
}

/// The data that a step has stored to memory.
fn stored<T>(step: &Step<T>) -> &[u8] {
    match (&step.op, step.outcome) {
        (Op::StoreMemory(_, data, _), Ok(length)) => data.get(..length as usize).unwrap_or(&[]),
        _ => &[],
    }
}
