// SPDX-License-Identifier: MIT OR Apache-2.0
//! Checks of the commands that change a device's state. They lease all of its local memory, so that
//! no job runs meanwhile.

use std::ops::Range;

use super::raw::{INVALID_FIELD, Raw, number, refused, succeeds};
use super::sample::{compare, noise};
use super::{Miss, Outcome, cmb};
use crate::device::Failure;
use crate::device::passthrough::status::{
    INVALID_MEMORY_NAMESPACE, INVALID_PROGRAM_INDEX, MAXIMUM_PROGRAMS_ACTIVATED, NO_PROGRAM,
    OVERLAPPING_RANGES, PROGRAM_NOT_ACTIVATED,
};
use crate::device::passthrough::{
    Command, Data, Device, Found, Lease, Lock, MemoryRange, Occupant, is_module_loaded,
    range_descriptors,
};

const INVALID_RANGE_SET: u16 = 0x18c;
const INVALID_RANGE_SET_ID: u16 = 0x18d;
const MAXIMUM_RANGES: u16 = 0x191;

type Check = fn(&Raw, &Range<u64>) -> Outcome;

pub(super) fn run(
    device: &Found,
    raw: Result<&Raw, &Miss>,
    report: &mut impl FnMut(&str, Outcome),
) {
    let raw = raw.map_err(Miss::clone);
    let lease = raw.clone().and_then(|_| lease_all(device));
    let memory = lease.as_ref().map(Lease::range).map_err(Miss::clone);
    let checks: [(_, Check); 3] = [
        ("addressing", addressing),
        ("range-sets", range_sets),
        ("activation", activation),
    ];
    for (name, check) in checks {
        report(
            name,
            memory
                .clone()
                .and_then(|memory| check(raw.clone()?, &memory)),
        );
    }
    report(
        "cmb",
        raw.and_then(|raw| cmb::check(device, raw, memory.ok())),
    );
}

fn lease_all(device: &Found) -> Result<Lease, Miss> {
    if is_module_loaded() {
        return Err(Miss::Skipped(
            "it needs the nvme_csd module unloaded".into(),
        ));
    }
    let leased = Device::open(device.node()).and_then(|it| it.lease(it.info()?.memory_bytes));
    match leased {
        // Another process would otherwise take the range sets of these checks for leaked ones.
        Ok(Some(lease)) if lease.locks().share(Lock::Sets) => Ok(lease),
        Ok(_) => Err(Miss::Skipped("a job is using the device".into())),
        Err(cause) => Err(Miss::Skipped(cause.to_string())),
    }
}

/// Writes to both ends and at every power of two, and then reads, which finds an address bit that
/// is ignored.
fn addressing(raw: &Raw, memory: &Range<u64>) -> Outcome {
    let powers = (2..48).map(|bit| memory.start + (1 << bit));
    let last = memory.end.saturating_sub(4);
    let inside = powers.take_while(|&address| address < last);
    let addresses = Vec::from_iter([memory.start].into_iter().chain(inside).chain([last]));
    for &address in &addresses {
        let what = format!("Memory Write at {address:#x}");
        succeeds(&what, raw.write(address, &noise(address, 4)))?;
    }
    for &address in &addresses {
        let what = format!("Memory Read at {address:#x}");
        compare(
            &what,
            &noise(address, 4),
            &succeeds(&what, raw.read(address, 4))?,
        )?;
    }
    Ok(format!(
        "{} addresses up to {last:#x} are distinct",
        addresses.len()
    ))
}

fn range_sets(raw: &Raw, memory: &Range<u64>) -> Outcome {
    let (compute, limits) = (&raw.compute, raw.limits()?);
    let unit = 1_u32 << number(&limits, 4, 2).clamp(2, 20);
    let at = |start| MemoryRange {
        nsid: raw.memory.nsid(),
        start,
        bytes: unit,
    };
    let create = |ranges: &[MemoryRange]| {
        let command = Command::create_range_set(compute.nsid(), ranges.len() as u8);
        compute.send(&command, Data::Out(&range_descriptors(ranges)))
    };
    let delete = |set| {
        compute.send(
            &Command::delete_range_set(compute.nsid(), set as u16),
            Data::None,
        )
    };

    let first = at(memory.start);
    let set = succeeds("creating a set", create(&[first]))?;
    let listed = compute.range_sets();
    succeeds("deleting that set", delete(set))?;
    if set as u16 == 0 || !succeeds("log 84h", listed)?.contains(&(set as u16, first)) {
        return Err(
            format!("expected the new set, RSID {set}, in log 84h, got no such entry").into(),
        );
    }
    refused("deleting it again", &[INVALID_RANGE_SET_ID], delete(set))?;

    let refuses = |what: &str, statuses: &[u16], ranges: &[MemoryRange]| {
        let created = create(ranges).map(delete);
        refused(&format!("creating a set with {what}"), statuses, created)
    };
    let most = u64::from(limits[6]);
    if most != 1 {
        refuses(
            "ranges that overlap",
            &[OVERLAPPING_RANGES],
            &[first, first],
        )?;
    }
    let elsewhere = MemoryRange {
        nsid: compute.nsid(),
        ..first
    };
    refuses(
        "the compute namespace as MNSID",
        &[INVALID_MEMORY_NAMESPACE],
        &[elsewhere],
    )?;
    let beyond = raw.memory_bytes()?.checked_next_multiple_of(unit.into());
    let beyond = [at(beyond.unwrap_or(u64::MAX))];
    refuses(
        "a range past the end",
        &[INVALID_RANGE_SET, INVALID_FIELD],
        &beyond,
    )?;

    let starts = memory
        .clone()
        .step_by(unit as usize)
        .take(most as usize + 1);
    let ranges = Vec::from_iter(starts.map(at));
    if (1..128).contains(&most) && ranges.len() as u64 > most {
        let full = create(&ranges[1..]).and_then(delete);
        succeeds(
            &format!("creating a set with MAXMEMR, {most}, ranges"),
            full,
        )?;
        refuses(
            "more ranges than MAXMEMR",
            &[MAXIMUM_RANGES, INVALID_FIELD],
            &ranges,
        )?;
    }
    Ok("creates, lists and deletes a set, and refuses bad ones".into())
}

/// It leaves the same programs active that were.
fn activation(raw: &Raw, _: &Range<u64>) -> Outcome {
    let before = active(raw)?;
    let deactivate_all = || {
        active(raw)?.into_iter().try_for_each(|index| {
            succeeds(
                &format!("deactivating index {index}"),
                set_active(raw, index, false),
            )
        })
    };
    let outcome = deactivate_all()
        .map_err(Miss::Fail)
        .and_then(|()| activate_some(raw));
    let restored = deactivate_all().and_then(|()| {
        before.into_iter().try_for_each(|index| {
            succeeds(
                &format!("activating index {index} again"),
                set_active(raw, index, true),
            )
        })
    });
    outcome.and_then(|detail| Ok(restored.map(|()| detail)?))
}

/// Starts with no program active.
fn activate_some(raw: &Raw) -> Outcome {
    let slots = succeeds("log 82h", raw.compute.program_list())?;
    let own = slots
        .iter()
        .filter(|it| it.occupant == Occupant::DeviceDefined);
    let own = Vec::from_iter(own.map(|slot| slot.entry.index));
    let execute = |index| {
        let command = Command::execute(raw.compute.nsid(), index, 0, [0; 2]);
        raw.compute.send(&command, Data::None)
    };
    // FFFFh stands for all indexes.
    if let Ok(unused @ ..=0xfffe) = u16::try_from(slots.len()) {
        let statuses = [INVALID_PROGRAM_INDEX, NO_PROGRAM, INVALID_RANGE_SET];
        let what = format!("index {unused}, which is past the list");
        refused(
            &format!("activating {what}"),
            &statuses,
            set_active(raw, unused, true),
        )?;
        refused(&format!("running {what}"), &statuses[..2], execute(unused))?;
    }
    let Some(&first) = own.first() else {
        return Err(Miss::Absent("it has no program of its own".into()));
    };
    let what = format!("running index {first} while it is inactive");
    refused(&what, &[PROGRAM_NOT_ACTIVATED], execute(first))?;

    let most = match number(&raw.limits()?, 0, 2) as usize {
        0 => own.len(),
        most => most.min(own.len()),
    };
    let (wanted, rest) = own.split_at(most);
    for &index in wanted {
        succeeds(
            &format!("activating index {index}"),
            set_active(raw, index, true),
        )?;
    }
    if let Some(&index) = rest.first() {
        let what = format!("activating more than MAXACT, {most}, programs");
        refused(
            &what,
            &[MAXIMUM_PROGRAMS_ACTIVATED],
            set_active(raw, index, true),
        )?;
    }
    match active(raw)? {
        got if got == wanted => Ok(format!("{most} of {} programs at once", own.len())),
        got => Err(format!("expected log 82h to show {wanted:?} as active, got {got:?}").into()),
    }
}

fn active(raw: &Raw) -> Result<Vec<u16>, String> {
    let slots = succeeds("log 82h", raw.compute.program_list())?.into_iter();
    let active = slots.filter(|it| it.is_active && it.occupant != Occupant::Empty);
    Ok(active.map(|slot| slot.entry.index).collect())
}

fn set_active(raw: &Raw, index: u16, active: bool) -> Result<(), Failure> {
    let command = Command::set_active(raw.compute.nsid(), index, active);
    raw.compute.send(&command, Data::None).map(drop)
}
