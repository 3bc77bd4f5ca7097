// SPDX-License-Identifier: MIT OR Apache-2.0

//! From a command's data pointer, PRPs or an SGL, to the bus addresses of its buffer.

use super::dma::{AddressSpace, Extent};
use crate::nvme::fields::{u32_at, u64_at};
use crate::nvme::{Command, PAGE, Status, require};

const SGL_DESCRIPTOR_LEN: usize = 16;

/// Segments can form a loop, so a walk has to give up somewhere.
const MAX_SGL_DESCRIPTORS: usize = 1 << 16;

/// Extents in order, with neighbours joined.
#[derive(Default)]
struct Extents {
    list: Vec<Extent>,
    total: usize,
}

impl Extents {
    fn push(&mut self, address: u64, len: usize) {
        self.total += len;
        match self.list.last_mut() {
            Some(last) if last.address.checked_add(last.len as u64) == Some(address) => {
                last.len += len;
            }
            _ => self.list.push(Extent { address, len }),
        }
    }
}

pub(super) fn uses_sgl(command: &Command) -> bool {
    command.bits(0, 15, 14) != 0
}

/// Where the command's `len` bytes of data are.
pub(super) fn walk(
    memory: &AddressSpace,
    command: &Command,
    len: usize,
) -> Result<Vec<Extent>, Status> {
    let walk = if uses_sgl(command) {
        walk_sgl
    } else {
        walk_prps
    };
    walk(memory, command, len).map(|extents| extents.list)
}

fn offset_in_page(address: u64) -> usize {
    address as usize % PAGE
}

fn walk_prps(memory: &AddressSpace, command: &Command, len: usize) -> Result<Extents, Status> {
    let aligned = |address: u64, unit: usize| {
        let aligned = address.is_multiple_of(unit as u64);
        require(aligned, Status::INVALID_PRP_OFFSET).map(|()| address)
    };
    let mut extents = Extents::default();
    let first = aligned(command.qword(6), 4)?;
    extents.push(first, len.min(PAGE - offset_in_page(first)));
    match len - extents.total {
        0 => {}
        rest @ ..=PAGE => extents.push(aligned(command.qword(8), PAGE)?, rest),
        _ => {
            let mut list = aligned(command.qword(8), 8)?;
            let mut page = [0; PAGE];
            while extents.total < len {
                let needed = (len - extents.total).div_ceil(PAGE);
                let room = (PAGE - offset_in_page(list)) / 8;
                let entries = &mut page[..8 * needed.min(room)];
                memory.read_structure(list, entries)?;
                for (index, entry) in entries.chunks_exact(8).enumerate() {
                    let address = aligned(u64_at(entry, 0), PAGE)?;
                    if needed > room && index == room - 1 {
                        list = address;
                    } else {
                        extents.push(address, PAGE.min(len - extents.total));
                    }
                }
            }
        }
    }
    Ok(extents)
}

fn walk_sgl(memory: &AddressSpace, command: &Command, len: usize) -> Result<Extents, Status> {
    const DATA_BLOCK: u8 = 0x00;
    const SEGMENT: u8 = 0x20;
    const LAST_SEGMENT: u8 = 0x30;

    let mut extents = Extents::default();
    let mut budget = MAX_SGL_DESCRIPTORS;
    // The descriptor in the command is a segment of its own, which may or may not be the last.
    let mut segment = command.0[24..40].to_vec();
    let mut is_last = None;
    loop {
        let mut next = None;
        for descriptor in segment.chunks_exact(SGL_DESCRIPTOR_LEN) {
            require(next.is_none(), Status::INVALID_SGL_COUNT)?;
            let (address, len) = (u64_at(descriptor, 0), u32_at(descriptor, 8) as usize);
            match descriptor[15] {
                DATA_BLOCK => extents.push(address, len),
                kind @ (SEGMENT | LAST_SEGMENT) => next = Some((kind, Extent { address, len })),
                _ => return Err(Status::INVALID_SGL_TYPE),
            }
        }
        require(is_last != Some(next.is_some()), Status::INVALID_SGL_SEGMENT)?;
        let Some((kind, next)) = next else {
            require(extents.total == len, Status::INVALID_SGL_LENGTH)?;
            return Ok(extents);
        };
        let whole = next.len > 0 && next.len.is_multiple_of(SGL_DESCRIPTOR_LEN);
        require(whole, Status::INVALID_SGL_SEGMENT)?;
        let left = budget.checked_sub(next.len / SGL_DESCRIPTOR_LEN);
        budget = left.ok_or(Status::INVALID_SGL_COUNT)?;
        is_last = Some(kind == LAST_SEGMENT);
        segment.resize(next.len, 0);
        memory.read_structure(next.address, &mut segment)?;
    }
}
