// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs a program on a stored range set, within limits that all processes share.
//!
//! A set lasts only for consecutive runs of one chain. One that a waiting worker kept would use up
//! MAXMEMRS. Worse, the device gives its RSID to someone else after a reset, and the worker's next
//! run would then write to that one's buffers.

use std::thread;
use std::time::{Duration, Instant};

use nix::libc::EBUSY;

use super::memory::Memory;
use crate::device::Failure;
use crate::device::passthrough::{
    Command, Data, Lock, MemoryRange, Slot, range_descriptors, status,
};

/// As long as a command may take before the inbox driver aborts it.
const PATIENCE: Duration = Duration::from_secs(30);
/// A run waits no longer than this for another process that makes room, which may be stopped.
const COURTESY: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const BUSY: Failure = Failure::Host(EBUSY);

/// A stored set, whose [`Lock::Set`] this backend holds.
pub(super) struct RangeSet {
    id: u16,
    ranges: Vec<MemoryRange>,
}

/// The RSID of a set of these ranges, which replaces `held` unless that has them; 0 for none.
pub(super) fn set_of(
    memory: &Memory,
    held: &mut Option<RangeSet>,
    ranges: Vec<MemoryRange>,
) -> Result<u16, Failure> {
    if let Some(set) = held.as_ref().filter(|set| set.ranges == ranges) {
        return Ok(set.id);
    }
    delete(memory, held)?;
    if ranges.is_empty() {
        return Ok(0);
    }
    let (mut pauses, mut swept) = (Pauses::up_to(PATIENCE), None::<Instant>);
    loop {
        let failure = match create(memory, &ranges) {
            Ok(id) => return Ok(held.insert(RangeSet { id, ranges }).id),
            Err(full @ Failure::Device(status::MAXIMUM_RANGE_SETS)) => full,
            // Some devices let no two sets overlap.
            Err(overlap @ Failure::Device(status::OVERLAPPING_RANGES)) if swept.is_none() => {
                overlap
            }
            Err(failure) => return Err(failure),
        };
        if swept.is_none_or(|at| at.elapsed() > SWEEP_INTERVAL) && sweep(memory)? {
            swept = Some(Instant::now());
        } else if !pauses.pause() {
            return Err(failure);
        }
    }
}

/// Deletes `held`, if there is one. That fails if it was gone, as it is after a reset.
pub(super) fn delete(memory: &Memory, held: &mut Option<RangeSet>) -> Result<(), Failure> {
    let Some(RangeSet { id, .. }) = held.take() else {
        return Ok(());
    };
    // Nobody creates a set meanwhile. So the RSID is unlocked before its next owner gets it, and this
    // never deletes the set of one who got it after a reset.
    let locks = memory.locks();
    let deleted = match Pauses::up_to(PATIENCE).until(|| locks.take(Lock::Sets)) {
        true => delete_id(memory, id),
        false => Err(BUSY),
    };
    locks.release(Lock::Set(id));
    locks.release(Lock::Sets);
    deleted
}

/// Runs the program at `index`, and activates it first if the device says that it has to.
pub(super) fn run(
    memory: &mut Memory,
    index: u16,
    set: u16,
    cparams: [u64; 2],
) -> Result<u64, Failure> {
    let command = Command::execute(memory.device.compute().nsid(), index, set, cparams);
    // Wait while another needs room, or overlapping runs could keep a program active for ever.
    Pauses::up_to(COURTESY).until(|| !memory.locks().is_held(Lock::Activation));
    match send(memory, &command) {
        Err(Failure::Device(status::PROGRAM_NOT_ACTIVATED)) => {}
        outcome => return outcome,
    }
    // A reset deactivates programs too, and then the set is no longer this backend's.
    memory.check()?;
    let locks = memory.locks();
    if !Pauses::up_to(PATIENCE).until(|| locks.take(Lock::Activation)) {
        return Err(BUSY);
    }
    // Held until the run ends, or two programs could evict each other for ever.
    locks.share(Lock::Active(index));
    let activated = activate(memory, index);
    locks.release(Lock::Activation);
    let outcome = activated.and_then(|()| send(memory, &command));
    locks.release(Lock::Active(index));
    outcome
}

fn create(memory: &Memory, ranges: &[MemoryRange]) -> Result<u16, Failure> {
    let (compute, locks) = (memory.device.compute(), memory.locks());
    let command = Command::create_range_set(compute.nsid(), ranges.len() as u8);
    if !Pauses::up_to(PATIENCE).until(|| locks.share(Lock::Sets)) {
        return Err(BUSY);
    }
    let created = compute.send(&command, Data::Out(&range_descriptors(ranges)));
    let created = created.map(|id| (id as u16, locks.take(Lock::Set(id as u16))));
    if let Ok((id, false)) = created {
        // Another had this RSID before a reset, and may be running a program on these ranges now. So
        // the buffers are spoilt, and must not go to a new owner before the set is gone. The other
        // cannot delete it first, and so learns of the reset when its own delete fails.
        let in_use = Err(Failure::Device(status::RANGE_SET_IN_USE));
        Pauses::up_to(PATIENCE).until(|| delete_id(memory, id) != in_use);
    }
    locks.release(Lock::Sets);
    let (id, is_ours) = created?;
    if is_ours {
        return Ok(id);
    }
    Pauses::up_to(COURTESY).until(|| !locks.is_held(Lock::Set(id)));
    Err(Failure::Reset)
}

/// Deletes the sets in this host's memory that nobody has locked, as a killed process leaves them.
/// It says `false` if it cannot look now.
fn sweep(memory: &Memory) -> Result<bool, Failure> {
    let (device, locks) = (&memory.device, memory.locks());
    if !locks.take(Lock::Sets) {
        return Ok(false);
    }
    let sets = device.compute().range_sets();
    for (id, first) in sets.iter().flatten() {
        if device.owns(first) && !locks.is_held(Lock::Set(*id)) {
            // The next try to create one shows whether this made room.
            let _ = delete_id(memory, *id);
        }
    }
    locks.release(Lock::Sets);
    sets.map(|_| true)
}

fn delete_id(memory: &Memory, id: u16) -> Result<(), Failure> {
    send(
        memory,
        &Command::delete_range_set(memory.device.compute().nsid(), id),
    )
    .map(drop)
}

/// Activates a program, in place of an idle one if the device has no room (MAXACT).
fn activate(memory: &Memory, index: u16) -> Result<(), Failure> {
    let compute = memory.device.compute();
    let set_active =
        |index, active| send(memory, &Command::set_active(compute.nsid(), index, active));
    // The device refuses to deactivate a program that is running.
    let evict = |slots: Vec<Slot>| {
        let mut active = slots
            .iter()
            .filter(|it| it.is_active)
            .map(|it| it.entry.index);
        active.any(|other| {
            !memory.locks().is_held(Lock::Active(other)) && set_active(other, false).is_ok()
        })
    };
    let mut pauses = Pauses::up_to(PATIENCE);
    loop {
        let full = match set_active(index, true) {
            Err(full @ Failure::Device(status::MAXIMUM_PROGRAMS_ACTIVATED)) => full,
            outcome => return outcome.map(drop),
        };
        // The whole list can have 4 MiB, so the device's own programs come first.
        let own = match memory.device.programs() {
            [first, .., last] => compute.program_slots(first.index, last.index)?,
            _ => Vec::new(),
        };
        let has_room = evict(own) || evict(compute.program_list()?);
        if !(has_room && pauses.has_time() || pauses.pause()) {
            return Err(full);
        }
    }
}

fn send(memory: &Memory, command: &Command) -> Result<u64, Failure> {
    memory.device.compute().send(command, Data::None)
}

/// Growing pauses between tries. A blocking lock would have no time limit.
struct Pauses {
    end: Instant,
    next: Duration,
}

impl Pauses {
    fn up_to(limit: Duration) -> Self {
        Self {
            end: Instant::now() + limit,
            next: FIRST_PAUSE,
        }
    }

    fn has_time(&self) -> bool {
        Instant::now() < self.end
    }

    /// Sleeps, unless the time is up.
    fn pause(&mut self) -> bool {
        let has_time = self.has_time();
        if has_time {
            thread::sleep(self.next);
            self.next = LONGEST_PAUSE.min(2 * self.next);
        }
        has_time
    }

    /// Whether `holds` became true in time.
    fn until(mut self, mut holds: impl FnMut() -> bool) -> bool {
        while !holds() {
            if !self.pause() {
                return false;
            }
        }
        true
    }
}
