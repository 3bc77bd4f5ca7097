// SPDX-License-Identifier: GPL-2.0

//! The Program List log (82h).

use super::{field, Invalid};

/// The size of the header, and of each descriptor.
const ENTRY_BYTES: usize = 64;
/// An index has 16 bits.
const MAX_PROGRAMS: u32 = 1 << 16;
/// To unload or deactivate this index is to do so to every program.
const ALL_PROGRAMS: u16 = u16::MAX;

const EMPTY: u8 = 0;
const DOWNLOADED: u8 = 1;
const DEVICE_DEFINED: u8 = 2;
const ACTIVE: u8 = 1 << 2;
const HAS_UNIQUE_ID: u8 = 1;

/// A device-defined program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Program {
    pub(crate) index: u16,
    pub(crate) type_code: u8,
    pub(crate) active: bool,
    pub(crate) id: Option<u64>,
}

/// The size of the log that begins with `header`.
pub(crate) fn log_bytes(header: &[u8]) -> Result<usize, Invalid> {
    match u32::from_le_bytes(field(header, 0)) {
        count @ 0..=MAX_PROGRAMS => Ok((count as usize + 1) * ENTRY_BYTES),
        _ => Err(Invalid("the Program List has over 65536 entries")),
    }
}

/// The device-defined programs in a whole log, by index. Downloaded ones are left out: they are
/// private to their owners, and anyone could claim an identifier for one.
pub(crate) fn programs(log: &[u8]) -> impl Iterator<Item = Program> + '_ {
    entries(log).filter_map(|(index, origin, descriptor)| {
        let [flags, type_code] = field(descriptor, 0);
        (origin == DEVICE_DEFINED).then(|| Program {
            index,
            type_code,
            active: flags & ACTIVE != 0,
            id: ((flags >> 3) & 7 == HAS_UNIQUE_ID)
                .then(|| u64::from_le_bytes(field(descriptor, 8))),
        })
    })
}

/// The indexes that hold an active program, of either origin.
pub(crate) fn active_indexes(log: &[u8]) -> impl Iterator<Item = u16> + '_ {
    entries(log).filter_map(|(index, origin, descriptor)| {
        let [flags] = field(descriptor, 0);
        (origin != EMPTY && flags & ACTIVE != 0).then_some(index)
    })
}

/// The indexes that hold no program, apart from the one that could not be unloaded by itself.
pub(crate) fn empty_indexes(log: &[u8]) -> impl Iterator<Item = u16> + '_ {
    let empty = entries(log).filter_map(|(index, origin, _)| (origin == EMPTY).then_some(index));
    empty.filter(|&index| index != ALL_PROGRAMS)
}

/// The indexes that hold a program from a host.
pub(crate) fn downloaded_indexes(log: &[u8]) -> impl Iterator<Item = u16> + '_ {
    entries(log).filter_map(|(index, origin, _)| (origin == DOWNLOADED).then_some(index))
}

/// Each index, what occupies it (PEOCC), and its descriptor.
fn entries(log: &[u8]) -> impl Iterator<Item = (u16, u8, &[u8])> {
    let descriptors = log.chunks_exact(ENTRY_BYTES).skip(1);
    (0..=u16::MAX).zip(descriptors).map(|(index, descriptor)| {
        let [flags] = field(descriptor, 0);
        (index, flags & 3, descriptor)
    })
}
