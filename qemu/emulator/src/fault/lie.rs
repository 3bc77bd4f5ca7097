// SPDX-License-Identifier: MIT OR Apache-2.0

//! False answers to Identify and Get Log Page, to test how a host checks them.

use crate::nvme::fields::{put, u32_at, u64_at};

/// A false answer to Identify or Get Log Page. The device behaves as before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lie {
    /// MRSG is FFFFh.
    HugeUnit,
    /// The memory namespace has no bytes.
    NoMemory,
    /// It has twice the bytes that it has.
    MoreMemory,
    /// It has 2^64 - 1 bytes.
    HugeMemory,
    /// The Program List counts no entries.
    NoPrograms,
    /// It counts 1,000 more than it holds.
    MorePrograms,
    /// It counts 2^32 - 1.
    HugePrograms,
    /// Every namespace is in the reachability group of local memory.
    AllReachable,
}

/// An answer that can be false.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    ComputeNamespace,
    MemoryNamespace,
    ProgramList,
    /// The data that is the same for every command set, which has the reachability group.
    AnyNamespace {
        /// The group of local memory.
        memory_group: u32,
    },
}

impl Lie {
    /// Falsifies `data`, the complete true answer, if this lie is about `topic`. Returns whether it
    /// did.
    pub(super) fn apply(self, topic: Topic, data: &mut [u8]) -> bool {
        match (self, topic) {
            (Self::HugeUnit, Topic::ComputeNamespace) => put(data, 4, [0xff; 2]),
            (Self::NoMemory, Topic::MemoryNamespace) => put(data, 0, [0; 8]),
            (Self::MoreMemory, Topic::MemoryNamespace) => {
                put(data, 0, (2 * u64_at(data, 0)).to_le_bytes());
            }
            (Self::HugeMemory, Topic::MemoryNamespace) => put(data, 0, [0xff; 8]),
            (Self::NoPrograms, Topic::ProgramList) => put(data, 0, [0; 4]),
            (Self::MorePrograms, Topic::ProgramList) => {
                put(data, 0, (u32_at(data, 0) + 1000).to_le_bytes());
            }
            (Self::HugePrograms, Topic::ProgramList) => put(data, 0, [0xff; 4]),
            (Self::AllReachable, Topic::AnyNamespace { memory_group }) => {
                put(data, 20, memory_group.to_le_bytes());
            }
            _ => return false,
        }
        true
    }
}
