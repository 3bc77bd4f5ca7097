// SPDX-License-Identifier: GPL-2.0

//! Sends several steps of a chain as one run of the sequence program, if the device has that.
//!
//! A command costs the host more than a run on a few KiB costs the device. A sequence has only one
//! result, so it takes small writes and runs whose result must be 0, then at most one run with any
//! other result. If that is a length, a check that must repeat it may follow.

use super::{
    builtin::{is_built_in, SEQUENCE},
    op::{Execute, Op},
    program::Code,
    Expect, Step,
};
use crate::{
    align::Align,
    controller::{epoch::Epoch, programs::Selector, Controller},
    failure::Failure,
    nvme::command::{range_descriptor, DESCRIPTOR_BYTES},
};
use core::ops::Range;
use kernel::prelude::*;

const MAX_ENTRIES: usize = 16;
/// In place of a program's identifier: copy the entry's data to its operand, and zero the rest.
const WRITE: u64 = 0;
/// For CPARAM1: give the result's low half, and its complement as the high half. A length and its
/// check share one completion, which this guards as well as a second one would.
const WITH_COMPLEMENT: u64 = 1;
/// A longer write is not worth copying into the command.
const MAX_WRITE_BYTES: u64 = 8 << 10;
/// A longer run gains nothing, and several could add up to a time-out.
const MAX_RUN_BYTES: u64 = 4 << 20;
/// The size of an entry without its operands and its data, and of an operand.
const ENTRY_BYTES: usize = 36;
const OPERAND_BYTES: usize = 12;

/// A step, as an entry of the sequence.
enum Entry<'a> {
    Write(Range<u64>, &'a [u8]),
    Run(u64, &'a Execute, Expect),
}

impl<'a> Entry<'a> {
    fn of<T>(step: &'a Step<T>, epoch: &Epoch) -> Option<Self> {
        let write = |start: u64, end: u64, data| {
            let is_small = (1..=MAX_WRITE_BYTES).contains(&(end - start));
            is_small.then_some(Self::Write(start..end, data))
        };
        match &step.op {
            Op::LoadMemory(to, data) => {
                let length = Align::DWORD.up(to.length());
                let data = data.get(..length as usize)?;
                write(to.address(), to.address() + length, data)
            }
            Op::Fill(to, keep) => write(to.address() + keep, to.address() + to.length(), &[]),
            Op::Execute(run) => {
                let Code::BuiltIn(id) = run.program else {
                    return None;
                };
                let mut lengths = step.op.operands().iter().map(|it| it.length());
                let suits = is_built_in(id)
                    && id != SEQUENCE
                    && !run.first_param_from_result
                    // With no parameters, it may have a parameter range, which a sequence ignores.
                    && !(run.params().is_empty() && run.cparam[0] >> 63 != 0)
                    && lengths.try_fold(MAX_RUN_BYTES, u64::checked_sub).is_some()
                    && epoch.has_program(id);
                suits.then_some(Self::Run(id, run, step.expect))
            }
            _ => None,
        }
    }

    /// The addresses of its operands, as a program gets them.
    fn operands(&self, unit: Align) -> impl Iterator<Item = Range<u64>> + '_ {
        let (written, operands) = match self {
            Self::Write(to, _) => (Some(to.clone()), &[][..]),
            Self::Run(_, run, _) => (None, run.operands.as_slice()),
        };
        let operands = operands.iter();
        let operands = operands.map(move |it| it.address()..it.address() + unit.up(it.length()));
        Iterator::chain(written.into_iter(), operands)
    }

    fn data(&self) -> &[u8] {
        match self {
            Self::Write(_, data) => data,
            Self::Run(_, run, _) => run.params(),
        }
    }
}

/// Runs the first few of `steps`, and gives their number. `None` if they make no sequence.
pub(super) fn run<T>(
    controller: &Controller,
    epoch: &Epoch,
    steps: &mut [Step<T>],
) -> Option<usize> {
    let entries = entries(steps, epoch)?;
    let (count, (ranges, data)) = (entries.len(), encode(controller, &entries).ok()?);
    let is_checked = matches!(entries.last(), Some(Entry::Run(.., Expect::Previous)));
    drop(entries);
    let cparam = [if is_checked { WITH_COMPLEMENT } else { 0 }, 0];
    let outcome = match controller.execute(epoch, Selector::Id(SEQUENCE), cparam, ranges, &data) {
        Ok(both) if is_checked && (both >> 32) as u32 != !both as u32 => Err(Failure::Unconfirmed),
        Ok(both) if is_checked => Ok(both & u64::from(u32::MAX)),
        outcome => outcome,
    };
    for step in steps.iter_mut().take(count) {
        let written = step.op.operands().first().map_or(0, |it| it.length());
        step.outcome = match (&step.op, step.expect, outcome) {
            (Op::Execute(_), Expect::Zero, Ok(_)) => Ok(0),
            // The device has compared it with the result before.
            (Op::Execute(_), Expect::Previous, outcome) => outcome,
            (Op::Execute(_), expect, outcome) => outcome.and_then(|it| expect.check(it, 0)),
            (.., Ok(_)) => Ok(written),
            (.., Err(Failure::Device(status))) if status.is_of_program() => Ok(written),
            // The command may have failed before this write, or after.
            (.., Err(Failure::Device(_))) => step.op.run(controller, epoch, 0),
            (.., failure) => failure,
        };
        if step.outcome.is_err() {
            break;
        }
    }
    Some(count)
}

fn entries<'a, T>(steps: &'a [Step<T>], epoch: &Epoch) -> Option<KVec<Entry<'a>>> {
    let (mut count, mut has_run, mut last_result) = (0, false, None);
    let all = || steps.iter().map_while(|step| Entry::of(step, epoch));
    for entry in all().take(MAX_ENTRIES) {
        match (&entry, last_result) {
            (Entry::Write(..) | Entry::Run(.., Expect::Zero), None) => {}
            (Entry::Run(.., expect @ (Expect::Anything | Expect::Length(..))), None)
            | (Entry::Run(.., expect @ Expect::Previous), Some(Expect::Length(..))) => {
                last_result = Some(*expect)
            }
            _ => break,
        }
        has_run |= matches!(entry, Entry::Run(..));
        count += 1;
    }
    if count < 2 || !has_run || !epoch.has_program(SEQUENCE) {
        return None;
    }
    let mut entries = KVec::with_capacity(count, GFP_KERNEL).ok()?;
    for entry in all().take(count) {
        entries.push_within_capacity(entry).ok()?;
    }
    Some(entries)
}

/// The command's ranges, which cover all operands, and do not overlap.
fn ranges(entries: &[Entry<'_>], unit: Align) -> Result<KVec<Range<u64>>> {
    let mut ranges = KVec::<Range<u64>>::with_capacity(MAX_ENTRIES, GFP_KERNEL)?;
    for operand in entries.iter().flat_map(|entry| entry.operands(unit)) {
        let mut range = unit.down(operand.start)..unit.up(operand.end);
        let new = range.clone();
        ranges.retain(|other| {
            let overlaps = other.start < new.end && new.start < other.end;
            if overlaps {
                range = range.start.min(other.start)..range.end.max(other.end);
            }
            !overlaps
        });
        ranges.push(range, GFP_KERNEL)?;
    }
    Ok(ranges)
}

/// The number of ranges, and the command's data. It fails if those exceed the device's limits.
fn encode(controller: &Controller, entries: &[Entry<'_>]) -> Result<(u32, KVec<u8>)> {
    let namespaces = &controller.namespaces;
    let unit = namespaces.compute_limits.range_unit;
    let ranges = ranges(entries, unit)?;
    let size =
        |it: &Entry<'_>| ENTRY_BYTES + OPERAND_BYTES * it.operands(unit).count() + it.data().len();
    let bytes = ranges.len() * (DESCRIPTOR_BYTES + 4) + entries.iter().map(size).sum::<usize>();
    if ranges.len() > namespaces.compute_limits.max_ranges as usize
        || bytes > namespaces.max_host_transfer as usize
    {
        return Err(E2BIG);
    }

    let mut data = KVec::with_capacity(bytes, GFP_NOWAIT | __GFP_NOWARN)?;
    let mut put = |bytes: &[u8]| data.extend_from_slice(bytes, GFP_NOWAIT);
    let length = |range: &Range<u64>| u32::try_from(range.end - range.start);
    for range in &ranges {
        let nsid = namespaces.memory.nsid();
        put(&range_descriptor(nsid, range.start, length(range)?))?;
    }
    for range in &ranges {
        put(&length(range)?.to_le_bytes())?;
    }
    for entry in entries {
        let (program, [cparam1, cparam2], expect) = match entry {
            Entry::Write(..) => (WRITE, [0, 0], 0),
            Entry::Run(id, run, Expect::Zero) => (*id, run.cparam, 1),
            Entry::Run(id, run, Expect::Previous) => (*id, run.cparam, 2),
            Entry::Run(id, run, _) => (*id, run.cparam, 0),
        };
        let counts = [expect, entry.operands(unit).count(), entry.data().len()];
        put([program, cparam1, cparam2]
            .map(u64::to_le_bytes)
            .as_flattened())?;
        put(counts.map(|it| (it as u32).to_le_bytes()).as_flattened())?;
        for operand in entry.operands(unit) {
            let mut all = (0..).zip(&ranges);
            let (index, range) = all
                .find(|(_, it)| it.contains(&operand.start))
                .ok_or(ERANGE)?;
            let offset = length(&(range.start..operand.start))?;
            put([index, offset, length(&operand)?]
                .map(u32::to_le_bytes)
                .as_flattened())?;
        }
        put(entry.data())?;
    }
    Ok((ranges.len() as u32, data))
}
