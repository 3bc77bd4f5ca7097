// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which namespaces can use each other's data, and the two logs that say so. It never changes.

use super::{Namespace, Namespaces};
use crate::nvme::fields::put;

const COMPUTE: u32 = 1;
pub(crate) const MEMORY: u32 = 2;
const BLOCKS: u32 = 3;
/// Block namespaces that no other namespace reaches.
const APART: u32 = 4;

/// The members of a group reach each other only if an association lists it alone.
const ASSOCIATIONS: [&[u32]; 3] = [&[COMPUTE, MEMORY], &[MEMORY], &[MEMORY, BLOCKS]];

impl Namespace {
    /// Its reachability group (RGRPID).
    pub(crate) fn group(&self) -> u32 {
        match self {
            Self::Compute(_) => COMPUTE,
            Self::Memory(_) => MEMORY,
            Self::Block(disk) if disk.is_reachable() => BLOCKS,
            Self::Block(_) => APART,
        }
    }
}

impl Namespaces {
    pub(crate) fn group_log(&self, with_members: bool) -> Vec<u8> {
        let groups = (COMPUTE..=APART).filter_map(|group| {
            let members = self.iter().filter(|(_, it)| it.group() == group);
            let nsids: Vec<_> = members.map(|(nsid, _)| nsid).collect();
            (!nsids.is_empty()).then_some((group, nsids))
        });
        log(groups, 0, with_members)
    }
}

pub(crate) fn association_log(with_members: bool) -> Vec<u8> {
    /// RAC: reachable, with no claim about speed.
    const REACHABLE: u8 = 1;
    let associations = (1..).zip(ASSOCIATIONS.map(<[u32]>::to_vec));
    log(associations, REACHABLE, with_members)
}

/// Both logs list identifiers with their members.
fn log(lists: impl Iterator<Item = (u32, Vec<u32>)>, byte_16: u8, with_members: bool) -> Vec<u8> {
    let mut log = vec![0; 16];
    for (id, mut members) in lists {
        if !with_members {
            members.clear();
        }
        let mut descriptor = [0; 32];
        put(&mut descriptor, 0, id.to_le_bytes());
        put(&mut descriptor, 4, (members.len() as u32).to_le_bytes());
        descriptor[16] = byte_16;
        log[8] += 1;
        log.extend(descriptor);
        log.extend(members.into_iter().flat_map(u32::to_le_bytes));
    }
    log
}
