// SPDX-License-Identifier: MIT OR Apache-2.0
//! Checks of what a device says about itself. They only read, so they are safe beside any driver.

use std::collections::{BTreeMap, BTreeSet};

use super::raw::{INVALID_FIELD, Raw, number, receive, refused, succeeds};
use super::{Miss, Outcome};
use crate::device::passthrough::{CSI_COMPUTE, Command, Occupant};

type Check = fn(&Raw) -> Outcome;

pub(super) const CHECKS: [(&str, Check); 6] = [
    ("commands", commands),
    ("limits", limits),
    ("memory-size", memory_size),
    ("memory-errors", memory_errors),
    ("program-list", program_list),
    ("reachability", reachability),
];

const MEMORY_FILL: u8 = 0x04;

pub(super) fn lacks_fill(raw: &Raw) -> bool {
    raw.memory.effects().is_ok_and(|it| !it.has_io(MEMORY_FILL))
}

fn commands(raw: &Raw) -> Outcome {
    let log = "the Commands Supported and Effects log";
    let compute = succeeds(&format!("{log} of CSI 04h"), raw.compute.effects())?;
    let memory = succeeds(&format!("{log} of CSI 03h"), raw.memory.effects())?;
    let required = [
        ("Execute Program", compute.has_io(0x01)),
        ("Program Activation Management", compute.has_admin(0x88)),
        ("Memory Range Set Management", compute.has_admin(0x89)),
        ("Memory Read", memory.has_io(0x02)),
        ("Memory Write", memory.has_io(0x05)),
    ];
    if let Some((name, _)) = required.iter().find(|(_, is_listed)| !is_listed) {
        return Err(format!("expected {name} in {log}, got an empty entry").into());
    }
    let optional = [
        ("Memory Fill", memory.has_io(MEMORY_FILL)),
        ("Memory Copy", memory.has_io(0x01)),
        ("Load Program", compute.has_admin(0x85)),
    ];
    let listed = optional.iter().filter(|(_, is_listed)| *is_listed);
    let names = ["those that are required"].into_iter();
    let names = Vec::from_iter(names.chain(listed.map(|&(name, _)| name)));
    Ok(format!("lists {}", names.join(", ")))
}

fn limits(raw: &Raw) -> Outcome {
    let data = raw.limits()?;
    let [maxact, maxmemrs, mrsg] = [0, 2, 4].map(|offset| number(&data, offset, 2));
    if mrsg > 20 {
        return Err(format!("expected a range unit (MRSG) of at most 2^20, got 2^{mrsg}").into());
    }
    let transfer = raw.memory.max_transfer_bytes() >> 10;
    if transfer < 8 {
        return Err(format!("expected transfers (MDTS) of 8 KiB, got {transfer} KiB").into());
    }
    Ok(format!(
        "MRSG {mrsg}, MAXMEMR {}, MAXMEMRS {maxmemrs}, MAXACT {maxact}, transfers of {transfer} KiB",
        data[6]
    ))
}

fn memory_size(raw: &Raw) -> Outcome {
    let size = raw.memory_bytes()?;
    if !(64 << 10..=1 << 48).contains(&size) {
        return Err(
            format!("expected a size (NSZE) of 64 KiB to 256 TiB, got {size} bytes").into(),
        );
    }
    if raw.is_shared()? {
        return Ok(format!(
            "{size} bytes, which other hosts may share, so none was read"
        ));
    }
    let what = format!("Memory Read of the last 4 of the {size} bytes that NSZE gives");
    succeeds(&what, raw.read(size / 4 * 4 - 4, 4))?;
    Ok(format!("{size} bytes"))
}

fn memory_errors(raw: &Raw) -> Outcome {
    let end = raw.memory_bytes()? / 4 * 4;
    for (what, address, bytes) in [
        ("from an odd address", 2, 4),
        ("of an odd length", 0, 6),
        ("from the end (NSZE)", end, 4),
        ("across the end (NSZE)", end.saturating_sub(4), 8),
        ("across 2^64", u64::MAX - 3, 8),
    ] {
        let what = format!("Memory Read {what}");
        refused(&what, &[INVALID_FIELD], raw.read(address, bytes))?;
    }
    Ok("refuses reads that are misaligned or out of bounds".into())
}

fn program_list(raw: &Raw) -> Outcome {
    let header = Command::log(0x82, CSI_COMPUTE, raw.compute.nsid(), 0, 64);
    let header = succeeds("log 82h", receive(&raw.compute, &header))?;
    let count = number(&header, 0, 4);
    if !(1..=1 << 16).contains(&count) {
        return Err(format!("expected 1 to 65536 entries (NUMD), got {count}").into());
    }
    let what = format!("reading the {count} entries that NUMD gives");
    // A read that only ends beyond a log succeeds, so the last entry gets one of its own.
    let last = Command::log(0x82, CSI_COMPUTE, raw.compute.nsid(), 64 * count, 64);
    succeeds(&what, receive(&raw.compute, &last))?;
    let slots = succeeds(&what, raw.compute.program_list())?;
    let own = slots
        .iter()
        .filter(|it| it.occupant == Occupant::DeviceDefined);
    let mut indexes = BTreeMap::new();
    for entry in own.clone().map(|slot| slot.entry) {
        if let Some(other) = entry.id.and_then(|id| indexes.insert(id, entry.index)) {
            let index = entry.index;
            return Err(
                format!("expected unique identifiers, got one at {other} and {index}").into(),
            );
        }
    }
    Ok(format!("{count} indexes, {} programs", own.count()))
}

/// Identify and the groups log must agree, or the host may ask for a copy that cannot be made.
fn reachability(raw: &Raw) -> Outcome {
    if raw.identify(0x01, 0, 0)?[134] & 1 == 0 {
        return Err(Miss::Absent(
            "not reported (CRCAP), so the host tries".into(),
        ));
    }
    let mut group_of = BTreeMap::new();
    for (group, members) in lists(raw, 0x1a)? {
        for nsid in members {
            let got = number(&raw.identify(0x08, nsid, 0)?, 20, 4);
            if got != u64::from(group) {
                let why =
                    format!("expected RGRPID {group} for NSID {nsid}, as in log 1Ah, got {got}");
                return Err(why.into());
            }
            group_of.insert(nsid, group);
        }
    }
    let group = |nsid| {
        let missing = || format!("expected NSID {nsid} in log 1Ah, got no group with it");
        group_of.get(&nsid).copied().ok_or_else(missing)
    };
    let pair = BTreeSet::from([group(raw.compute.nsid())?, group(raw.memory.nsid())?]);
    // The members of one group reach each other only if an association lists it alone.
    let joins = |groups: &BTreeSet<_>| match pair.len() {
        1 => *groups == pair,
        _ => groups.is_superset(&pair),
    };
    if !lists(raw, 0x1b)?.iter().any(|(_, groups)| joins(groups)) {
        let why = format!("expected log 1Bh to join compute and memory, groups {pair:?}, got none");
        return Err(why.into());
    }
    Ok(format!(
        "Identify and the logs agree on {} namespaces",
        group_of.len()
    ))
}

/// The descriptors of either reachability log: each identifier, with its members.
fn lists(raw: &Raw, log: u8) -> Result<Vec<(u32, BTreeSet<u32>)>, String> {
    let mut offset = 0;
    let mut next = |bytes: u64| {
        let command = Command::log(log, 0, 0, offset, bytes as u32);
        let what = format!("log {log:02X}h from byte {offset}");
        offset += bytes;
        succeeds(&what, receive(&raw.compute, &command))
    };
    let mut lists = Vec::new();
    for _ in 0..number(&next(16)?, 8, 2) {
        let descriptor = next(32)?;
        let members = match number(&descriptor, 4, 4) {
            0 => Vec::new(),
            count @ ..=1024 => next(4 * count)?,
            count => {
                let why = format!("expected at most 1024 members in log {log:02X}h, got {count}");
                return Err(why);
            }
        };
        let members = members.as_chunks().0.iter().copied();
        let id = number(&descriptor, 0, 4) as u32;
        lists.push((id, members.map(u32::from_le_bytes).collect()));
    }
    Ok(lists)
}
