// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory range sets, stored or inline.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ALL;
use crate::namespace::local_memory::{Span, overlap};
use crate::namespace::{Namespace, Namespaces};
use crate::nvme::fields::{put, u32_at, u64_at};
use crate::nvme::{Status, require};

pub(super) const DESCRIPTOR_LEN: usize = 32;

/// Ranges that exist, are aligned and do not overlap.
pub(super) struct RangeSet {
    descriptors: Vec<u8>,
    pub(super) spans: Vec<Span>,
}

impl RangeSet {
    /// `misplaced` is the status for a range that is not whole `unit`s of its namespace.
    pub(super) fn parse(
        namespaces: &Namespaces,
        descriptors: &[u8],
        unit: u64,
        misplaced: Status,
    ) -> Result<Self, Status> {
        let mut spans = Vec::new();
        for descriptor in descriptors.chunks_exact(DESCRIPTOR_LEN) {
            let nsid = u32_at(descriptor, 0);
            let Some(Namespace::Memory(memory)) = namespaces.get(nsid) else {
                return Err(Status::INVALID_MEMORY_NAMESPACE);
            };
            let len = u64::from(u32_at(descriptor, 4));
            let start = u64_at(descriptor, 8);
            require((start | len).is_multiple_of(unit), misplaced)?;
            spans.push(memory.locate(start, len).ok_or(misplaced)?);
        }
        require(!overlap(&spans), Status::OVERLAPPING_RANGES)?;
        Ok(Self {
            descriptors: descriptors.to_vec(),
            spans,
        })
    }
}

/// The stored sets, by identifier (RSID). Each unfinished run holds a clone of its set.
#[derive(Default)]
pub(super) struct RangeSets(BTreeMap<u16, Arc<RangeSet>>);

impl RangeSets {
    /// Stores `set` under the lowest free identifier.
    pub(super) fn create(&mut self, set: RangeSet, limit: u16) -> Result<u16, Status> {
        let id = (1..=limit.min(ALL - 1)).find(|id| !self.0.contains_key(id));
        let id = id.ok_or(Status::TOO_MANY_RANGE_SETS)?;
        self.0.insert(id, Arc::new(set));
        Ok(id)
    }

    pub(super) fn delete(&mut self, id: u16) -> Result<(), Status> {
        let exists = id == ALL || self.0.contains_key(&id);
        require(exists, Status::INVALID_RANGE_SET_ID)?;
        let doomed = if id == ALL { 0..=ALL } else { id..=id };
        let mut sets = self.0.range(doomed.clone());
        let idle = sets.all(|(_, set)| Arc::strong_count(set) == 1);
        require(idle, Status::RANGE_SET_IN_USE)?;
        self.0.retain(|id, _| !doomed.contains(id));
        Ok(())
    }

    /// A stored set, which is in use until the caller drops it.
    pub(super) fn acquire(&self, id: u16) -> Result<Arc<RangeSet>, Status> {
        self.0.get(&id).cloned().ok_or(Status::INVALID_RANGE_SET_ID)
    }

    pub(super) fn log(&self, with_ranges: bool) -> Vec<u8> {
        // The list opens with set 0, which has no ranges.
        let mut log = vec![0; 4 + 32];
        put(&mut log, 0, (1 + self.0.len() as u32).to_le_bytes());
        for (id, set) in &self.0 {
            let descriptors: &[u8] = if with_ranges { &set.descriptors } else { &[] };
            let count = (descriptors.len() / DESCRIPTOR_LEN) as u32;
            let mut header = [0; 32];
            put(&mut header, 0, id.to_le_bytes());
            put(&mut header, 2, count.to_le_bytes());
            log.extend(header);
            log.extend(descriptors);
        }
        log
    }
}
