// SPDX-License-Identifier: MIT OR Apache-2.0

//! The three kinds of namespace, and a controller's set of them.

mod block;
mod compute;
mod copy;
#[allow(unsafe_code)]
mod local_memory;
mod memory;
mod reachability;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::attachments::Attachments;
use crate::nvme::{CommandSet, Status, require};

pub use block::{Disk, Traits};
pub(crate) use compute::ComputeNamespace;
pub use compute::{ComputeLimits, ProgramSet};
pub(crate) use copy::copy_formats;
pub(crate) use local_memory::LocalMemory;
pub(crate) use memory::MemoryNamespace;
pub(crate) use reachability::{MEMORY as MEMORY_GROUP, association_log};

/// A namespace as a subsystem holds it.
#[derive(Clone)]
pub enum Definition {
    /// Logical blocks, which all controllers share.
    Block(Arc<Disk>),
    /// This many bytes of local memory for each controller.
    Memory(u64),
    /// The device-defined programs, with a table of them for each controller.
    Compute(ComputeLimits),
}

impl Definition {
    pub(crate) fn command_set(&self) -> CommandSet {
        match self {
            Self::Block(_) => CommandSet::Block,
            Self::Memory(_) => CommandSet::Memory,
            Self::Compute(_) => CommandSet::Compute,
        }
    }
}

/// A namespace as one controller sees it.
pub(crate) enum Namespace {
    Block(Arc<Disk>),
    Memory(MemoryNamespace),
    Compute(Arc<ComputeNamespace>),
}

impl Namespace {
    pub(crate) fn command_set(&self) -> CommandSet {
        match self {
            Self::Block(_) => CommandSet::Block,
            Self::Memory(_) => CommandSet::Memory,
            Self::Compute(_) => CommandSet::Compute,
        }
    }
}

/// A controller's active namespaces.
pub(crate) struct Namespaces {
    /// By NSID, including the namespaces that are detached at the moment.
    enabled: BTreeMap<u32, Namespace>,
    attachments: Arc<Attachments>,
    last_nsid: u32,
    /// Every memory namespace is a part of this, so one claim can cover ranges in several.
    pub(crate) local_memory: Arc<LocalMemory>,
}

impl Namespaces {
    pub(crate) fn new(
        enabled: BTreeMap<u32, Namespace>,
        attachments: Arc<Attachments>,
        last_nsid: u32,
        local_memory: Arc<LocalMemory>,
    ) -> Self {
        Self {
            enabled,
            attachments,
            last_nsid,
            local_memory,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Namespace)> {
        let nsids = self.enabled.keys();
        nsids.filter_map(|&nsid| Some((nsid, self.get(nsid)?)))
    }

    pub(crate) fn disks(&self) -> impl Iterator<Item = &Arc<Disk>> {
        self.iter().filter_map(|(_, namespace)| match namespace {
            Namespace::Block(disk) => Some(disk),
            _ => None,
        })
    }

    pub(crate) fn can_compare(&self) -> bool {
        self.disks().any(|disk| disk.can_compare())
    }

    fn get(&self, nsid: u32) -> Option<&Namespace> {
        let namespace = self.enabled.get(&nsid);
        namespace.filter(|_| self.attachments.is_attached(nsid))
    }

    /// Fails if `nsid` is invalid, and returns `None` if it is valid but inactive.
    pub(crate) fn find(&self, nsid: u32) -> Result<Option<&Namespace>, Status> {
        let valid = (1..=self.last_nsid).contains(&nsid);
        require(valid, Status::INVALID_NAMESPACE)?;
        Ok(self.get(nsid))
    }

    pub(crate) fn active(&self, nsid: u32) -> Result<&Namespace, Status> {
        self.find(nsid)?.ok_or(Status::INVALID_FIELD)
    }

    pub(crate) fn compute(&self, nsid: u32) -> Result<&Arc<ComputeNamespace>, Status> {
        match self.active(nsid)? {
            Namespace::Compute(namespace) => Ok(namespace),
            _ => Err(Status::INVALID_NAMESPACE),
        }
    }
}
