// SPDX-License-Identifier: GPL-2.0

//! A chain for another module: building it, running it, and handing back what it gave.

use super::{answer::Answer, c, devices::Device};
use crate::{
    align::Align,
    chain::{
        self,
        buffer::{Buffer, Operand},
        op::{FileRange, Length, Op},
        Context, Step,
    },
    failure::{Failure, Outcome},
    file::{transfer::host_buffer, Target},
    module_parameters,
    quota::Charge,
    sys::{
        file::Access,
        for_writeback, in_reclaim,
        memory::Lent,
        workers::{Pool, KERNEL, KERNEL_FILES},
    },
};
use kernel::{
    prelude::*,
    sync::{Arc, SetOnce},
};

/// What a result has to be for the job to go on.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    Anything,
    Zero,
    /// The same as the one before.
    Previous,
    /// A length of at most this, in the low 32 bits. It becomes the result.
    Length(u64),
    /// Anything, but the one before stands in for it.
    KeepPrevious,
}

struct Note {
    expect: Expect,
    /// Where the data of a store to memory goes.
    destination: Option<Lent>,
    /// Whether that data is two digests, which have to agree.
    digests: bool,
    _staged: Option<Charge>,
}

impl Context for Note {
    fn judge(&self, result: u64, previous: u64) -> Outcome<u64> {
        let length = result & u64::from(u32::MAX);
        match self.expect {
            Expect::Anything => Ok(result),
            Expect::Zero if result == 0 => Ok(result),
            Expect::Previous if result == previous => Ok(result),
            Expect::Length(limit) if length <= limit => Ok(length),
            Expect::KeepPrevious => Ok(previous),
            _ => Err(Failure::Unconfirmed),
        }
    }
}

/// Names a step of a job, to ask for its result later.
#[derive(Clone, Copy)]
pub(super) struct Mark(usize);

pub(super) type Digest = [u8; 32];

pub(super) struct Job {
    pub(super) device: Arc<Device>,
    steps: KVVec<Step<Note>>,
    pool: &'static Pool,
    _slot: Charge,
}

/// A job all of whose steps succeeded, and whose output is in the caller's memory.
pub(super) struct Done(Job);

impl Job {
    pub(super) fn new(device: Arc<Device>) -> Result<Self> {
        device.controller.check_present()?;
        // Staging would come out of the reserves that reclaim itself lives on.
        if in_reclaim() {
            return Err(ENOMEM);
        }
        Ok(Self {
            _slot: device.charge_job()?,
            steps: KVVec::new(),
            pool: &KERNEL,
            device,
        })
    }

    /// A part of a buffer of this job's device.
    pub(super) fn operand(&self, buffer: Arc<Buffer>, offset: u64, length: u64) -> Result<Operand> {
        if !buffer.is_on(&self.device.controller) {
            return Err(EXDEV);
        }
        Operand::new(buffer, offset, length)
    }

    /// A new buffer that lives as long as the steps that use it.
    pub(super) fn scratch(&self, length: u64) -> Result<Operand> {
        Operand::new(self.device.allocate(length.max(1))?, 0, length)
    }

    pub(super) fn push(&mut self, op: Op, expect: Expect) -> Result<Mark> {
        self.push_noted(
            op,
            Note {
                expect,
                destination: None,
                digests: false,
                _staged: None,
            },
        )
    }

    fn push_noted(&mut self, op: Op, note: Note) -> Result<Mark> {
        self.steps.push(Step::new(op, note), GFP_KERNEL)?;
        Ok(Mark(self.steps.len() - 1))
    }

    /// Reclaiming for this could take longer than doing the work in software.
    fn stage(&self, length: u64) -> Result<(KVVec<u8>, Note)> {
        if length > c::NVME_CSD_MAX_BYTES.into() {
            return Err(E2BIG);
        }
        let note = Note {
            expect: Expect::Anything,
            destination: None,
            digests: false,
            _staged: Some(self.device.charge_staging(length)?),
        };
        Ok((host_buffer(length, GFP_NOWAIT)?, note))
    }

    pub(super) fn copy_in(&mut self, to: Operand, from: &Lent) -> Result<Mark> {
        if to.length() != from.size() {
            return Err(EINVAL);
        }
        let (mut data, note) = self.stage(to.length())?;
        from.read(&mut data);
        self.push_noted(Op::LoadMemory(to, data), note)
    }

    pub(super) fn copy_out(&mut self, to: Lent, from: Operand, length: Length) -> Result<Mark> {
        if to.size() != from.length() {
            return Err(EINVAL);
        }
        let (data, note) = self.stage(from.length())?;
        let destination = Some(to);
        self.push_noted(
            Op::StoreMemory(from, data, length),
            Note {
                destination,
                ..note
            },
        )
    }

    /// Fetches the digests at the two ends of `from`, for [`Done::digest`].
    pub(super) fn fetch_digests(&mut self, from: Operand) -> Result<Mark> {
        let (data, note) = self.stage(from.length())?;
        self.push_noted(
            Op::StoreMemory(from, data, Length::Whole),
            Note {
                digests: true,
                ..note
            },
        )
    }

    pub(super) fn zero(&mut self, buffer: Arc<Buffer>, offset: u64, length: u64) -> Result<Mark> {
        let start = Align::DWORD.down(offset);
        let keep = offset - start;
        let to = self.operand(buffer, start, length.saturating_add(keep))?;
        self.push(Op::Fill(to, keep), Expect::Anything)
    }

    pub(super) fn load(&mut self, to: Operand, target: Arc<Target>, position: u64) -> Result<Mark> {
        self.choose_pool(&target);
        let range = FileRange::new(target, Access::Read, position, to.length(), false)?;
        self.push(Op::LoadFile(to, range), Expect::Anything)
    }

    pub(super) fn store(
        &mut self,
        from: Operand,
        target: Arc<Target>,
        position: u64,
    ) -> Result<Mark> {
        self.choose_pool(&target);
        let range = FileRange::new(target, Access::Write, position, from.length(), false)?;
        self.push(Op::StoreFile(from, range, Length::Whole), Expect::Anything)
    }

    fn choose_pool(&mut self, target: &Target) {
        if !target.file.is_block_device() {
            self.pool = &KERNEL_FILES;
        }
    }

    /// Has a worker run the job and call `done`. If that cannot be, `done` is dropped uncalled.
    pub(super) fn submit(mut self, done: impl FnOnce(Answer<Done>) + Send + 'static) -> Result {
        chain::trace_submission(&self.device.controller, &self.steps);
        let pool = self.pool;
        let work = move || {
            self.run(|| false);
            done(self.deliver());
        };
        pool.spawn(work)
    }

    /// Runs the job, and waits for no longer than `call_timeout_ms`. It must have no store to a
    /// file, which could land after the caller has written something newer there.
    pub(super) fn wait(mut self) -> Answer<Done> {
        chain::trace_submission(&self.device.controller, &self.steps);
        let device = self.device.clone();
        // Whichever of the caller and the worker is last drops the mark.
        let overdue = Arc::new(SetOnce::new(), GFP_KERNEL)?;
        let abandoned = overdue.clone();
        let work = move || {
            self.run(|| SetOnce::as_ref(&abandoned).is_some());
            self
        };
        let timeout_ms = module_parameters::call_timeout_ms.value();
        let finished = KERNEL.call(work, |done| {
            done.wait_ms(timeout_ms).inspect_err(|_| {
                overdue.populate(device.mark_overdue());
            })
        });
        // Only the caller's own task writes to its memory, so nothing can after it has left.
        finished?.deliver()
    }

    fn run(&mut self, abandoned: impl Fn() -> bool) {
        for_writeback(|| chain::run(&self.device.controller, &mut self.steps, abandoned));
    }

    fn deliver(self) -> Answer<Done> {
        for step in &self.steps {
            step.outcome?;
            let data = stored(step);
            if step.context.digests && data.first_chunk::<32>() != data.last_chunk() {
                return Err(Failure::Unconfirmed.into());
            }
        }
        for step in &self.steps {
            if let Some(destination) = &step.context.destination {
                destination.write(stored(step));
            }
        }
        Ok(Done(self))
    }
}

/// What a step stored to memory.
fn stored(step: &Step<Note>) -> &[u8] {
    match (&step.op, step.outcome) {
        (Op::StoreMemory(_, data, _), Ok(length)) => {
            data.get(..length as usize).unwrap_or_default()
        }
        _ => &[],
    }
}

impl Done {
    pub(super) fn result(&self, mark: Mark) -> u64 {
        let step = self.0.steps.get(mark.0);
        step.and_then(|step| step.outcome.ok()).unwrap_or_default()
    }

    /// Zeros, unless `mark` is from [`Job::fetch_digests`].
    pub(super) fn digest(&self, mark: Mark) -> Digest {
        let step = self.0.steps.get(mark.0).filter(|step| step.context.digests);
        step.and_then(|step| stored(step).first_chunk().copied())
            .unwrap_or_default()
    }
}
