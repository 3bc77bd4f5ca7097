// SPDX-License-Identifier: GPL-2.0

//! The core: runs chains of operations on a device. Both fronts come through here.

pub(crate) mod batch;
pub(crate) mod buffer;
pub(crate) mod builtin;
pub(crate) mod codes;
pub(crate) mod devices;
pub(crate) mod job;
pub(crate) mod op;
pub(crate) mod program;
mod sequence;

use crate::{
    controller::{epoch::Epoch, Controller},
    failure::{Failure, Outcome},
    route::Route,
    sys::trace,
};
use kernel::{error::code::ERANGE, sync::atomic::Relaxed};
use op::Op;

/// An operation, how it ended, and whatever its front end keeps with it.
pub(crate) struct Step<T> {
    pub(crate) op: Op,
    expect: Expect,
    pub(crate) outcome: Outcome<u64>,
    pub(crate) context: T,
}

/// What a step's result must be for the rest of its chain to run.
#[derive(Clone, Copy)]
pub(crate) enum Expect {
    Anything,
    Zero,
    /// The result of the step before.
    Previous,
    /// A length from the first to the second, in the low 32 bits. The step's result becomes that.
    Length(u64, u64),
    /// Anything. The step passes on the result of the step before instead of its own.
    KeepPrevious,
}

impl Expect {
    fn check(self, result: u64, previous: u64) -> Outcome<u64> {
        let length = result & u64::from(u32::MAX);
        match self {
            Self::Anything => Ok(result),
            Self::Zero if result == 0 => Ok(result),
            Self::Previous if result == previous => Ok(result),
            Self::Length(least, most) if (least..=most).contains(&length) => Ok(length),
            Self::KeepPrevious => Ok(previous),
            _ => Err(Failure::Unconfirmed),
        }
    }
}

impl<T> Step<T> {
    pub(crate) fn new(op: Op, expect: Expect, context: T) -> Self {
        Self {
            op,
            expect,
            outcome: Err(Failure::Canceled),
            context,
        }
    }
}

/// For a front end to call when it accepts a chain.
pub(crate) fn trace_submission<T>(controller: &Controller, steps: &[Step<T>]) {
    for Step { op, .. } in steps {
        let length = op.operands().first().map_or(0, |operand| operand.length());
        let program = op.program().unwrap_or(0);
        trace::submit(controller.number(), op, codes::opcode(op), length, program);
    }
}

/// Counts and traces a step that has ended.
fn record(controller: &Controller, op: &Op, outcome: Outcome<u64>) {
    let (counters, code) = (&controller.counters, codes::outcome(outcome));
    let (path, reason) = codes::path_and_reason(op.route());
    counters.operations.add(code, 1);
    match (outcome, op, op.route()) {
        (Ok(bytes), Op::LoadMemory(..) | Op::StoreMemory(..), _) => {
            counters.memory_bytes.add(bytes, Relaxed)
        }
        (Ok(bytes), _, Some(route)) => {
            counters.file_bytes.add(path, bytes);
            if matches!(route, Route::Host(_)) {
                counters.staged.add(reason, 1);
            }
        }
        _ => {}
    }
    let result = outcome.unwrap_or(0);
    trace::complete(
        controller.number(),
        op,
        codes::opcode(op),
        code,
        result,
        path,
    );
}

/// Runs `steps` in order, until one fails or `abandoned` says that no one wants the rest.
///
/// It waits for the device without limit, so only a worker may call it.
pub(crate) fn run<T>(controller: &Controller, steps: &mut [Step<T>], abandoned: impl Fn() -> bool) {
    if !abandoned() {
        run_guarded(controller, steps, abandoned);
    }
    for step in steps {
        record(controller, &step.op, step.outcome);
    }
}

fn run_guarded<T>(controller: &Controller, steps: &mut [Step<T>], abandoned: impl Fn() -> bool) {
    // The verdict fails the whole chain. A step's own failure is recorded only in that step.
    let work = |epoch: &Epoch| {
        let mut operands = steps.iter().flat_map(|step| step.op.operands());
        if operands.any(|operand| operand.epoch() != epoch.number) {
            // The buffer died in an earlier reset, which must not end the current epoch too.
            return Ok(Err(Failure::Reset));
        }
        let (mut rest, mut previous) = (&mut *steps, 0);
        while !rest.is_empty() && !abandoned() {
            controller.check_present()?;
            let count = run_first(controller, epoch, rest, previous);
            let (ended, later) = rest.split_at_mut_checked(count).ok_or(ERANGE)?;
            match ended.iter().try_fold(0, |_, step| step.outcome) {
                Ok(result) => (rest, previous) = (later, result),
                Err(lost @ (Failure::Reset | Failure::Gone)) => return Err(lost),
                Err(_) => break,
            }
        }
        let is_vouched_for =
            |step: &Step<T>| step.outcome.is_ok_and(|it| !step.op.needs_canary(it));
        Ok(Ok(steps.iter().all(is_vouched_for)))
    };
    let verdict = controller.guarded_cheaply_if(work, |vouched| matches!(vouched, Ok(true)));
    if let Err(failure) | Ok(Err(failure)) = verdict {
        steps
            .iter_mut()
            .for_each(|step| step.outcome = Err(failure));
    }
}

/// Runs the first step, or the first few if one command can do them all. Gives their number.
fn run_first<T>(
    controller: &Controller,
    epoch: &Epoch,
    steps: &mut [Step<T>],
    previous: u64,
) -> usize {
    if let Some(count) = sequence::run(controller, epoch, steps) {
        return count;
    }
    op::share_window(controller, epoch, steps);
    if let Some(step) = steps.first_mut() {
        let outcome = step.op.run(controller, epoch, previous);
        step.outcome = outcome.and_then(|result| step.expect.check(result, previous));
    }
    1
}
