// SPDX-License-Identifier: GPL-2.0

//! A bound controller: one compute namespace, the memory that it works on, and a CMB.

mod attach;
pub(crate) mod blocks;
pub(crate) mod counters;
pub(crate) mod downloads;
pub(crate) mod epoch;
mod extents;
mod memory;
pub(crate) mod namespaces;
pub(crate) mod programs;
mod slots;
mod users;

use crate::{
    cmb::CmbPool,
    failure::{Failure, Outcome},
    nvme::identify::Identity,
    route::Reason,
    sys::namespace::DiskId,
};
use blocks::Neighbour;
use counters::Counters;
use downloads::Downloads;
use epoch::Epoch;
use extents::Extents;
use kernel::{
    prelude::*,
    sync::{atomic::AtomicFlag, poll::PollCondVar, Arc, Mutex, SpinLock},
    workqueue::Work,
};
use namespaces::Namespaces;
use users::Users;

/// Where local memory has 8 bytes for the test data of a proof.
pub(crate) const TEST_ADDRESS: u64 = 8;

/// Lock order: `renewal`, `activation` or `proving`, then any of the others, which nest with nothing.
#[pin_data]
pub(crate) struct Controller {
    pub(crate) namespaces: Namespaces,
    pub(crate) identity: Identity,
    /// The local memory that buffers come from.
    pub(crate) memory_bytes: u64,
    pub(crate) counters: Counters,
    pool: Option<Arc<CmbPool>>,
    /// Wakes pollers when the controller is disconnected.
    #[pin]
    pub(crate) hangup: PollCondVar,
    /// Shared by all epochs: a command of a dead one may still be on its way to its own extent.
    #[pin]
    pub(crate) extents: Mutex<Extents>,
    #[pin]
    pub(crate) users: Mutex<Users>,
    #[pin]
    epoch: SpinLock<Arc<Epoch>>,
    /// Held while a new epoch is set up.
    #[pin]
    renewal: Mutex<()>,
    /// Held while programs are activated or deactivated.
    #[pin]
    activation: Mutex<()>,
    /// Set while the holder of `activation` looks for room, so that no further run starts.
    crowded: AtomicFlag,
    /// Held while local memory holds test data.
    #[pin]
    pub(crate) proving: Mutex<()>,
    /// Held while the device is asked about another.
    #[pin]
    neighbours: Mutex<KVec<Neighbour>>,
    #[pin]
    downloads: Downloads,
    /// Unloads the programs that their owners have dropped.
    #[pin]
    sweep: Work<Self>,
}

impl Controller {
    /// N of `/dev/nvmeN`.
    pub(crate) fn number(&self) -> u32 {
        self.namespaces.compute.controller()
    }

    /// The most local memory that one client may have: half, in whole units.
    pub(crate) fn memory_share(&self) -> u64 {
        self.namespaces
            .compute_limits
            .range_unit
            .up(self.memory_bytes / 2)
    }

    pub(crate) fn uses(&self, disk: DiskId) -> bool {
        self.namespaces.compute.disk() == disk || self.namespaces.memory.disk() == disk
    }

    /// The CMB, or why there is none.
    pub(crate) fn cmb_pool(&self) -> core::result::Result<&Arc<CmbPool>, Reason> {
        self.pool
            .as_ref()
            .ok_or_else(|| match self.namespaces.compute.function() {
                Some(_) => Reason::NoCmb,
                None => Reason::Fabrics,
            })
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.namespaces.is_closed()
    }

    pub(crate) fn check_present(&self) -> Outcome {
        if self.is_gone() {
            return Err(Failure::Gone);
        }
        Ok(())
    }

    /// Starts nothing more, and lets go of the CMB. It waits for nothing.
    pub(crate) fn disconnect(&self) {
        self.namespaces.close();
        if let Some(pool) = &self.pool {
            pool.revoke();
        }
        self.hangup.notify_all();
    }
}
