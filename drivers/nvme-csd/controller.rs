// SPDX-License-Identifier: GPL-2.0

//! A bound controller: one compute namespace, the memory that it works on, and a CMB.

pub(crate) mod blocks;
pub(crate) mod counters;
pub(crate) mod downloads;
pub(crate) mod epoch;
mod extents;
mod memory;
pub(crate) mod namespaces;
pub(crate) mod programs;
pub(crate) mod shared_memory;
mod slots;
mod users;
mod zeroes;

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
    new_mutex, new_poll_condvar, new_spinlock, new_work,
    prelude::*,
    sync::{atomic::AtomicFlag, poll::PollCondVar, Arc, Mutex, SpinLock},
    workqueue::Work,
};
use namespaces::Namespaces;
use users::Users;

/// Lock order: `renewal`, `activation` or `proving`, then any of the others, which nest with nothing.
#[pin_data]
pub(crate) struct Controller {
    pub(crate) namespaces: Namespaces,
    pub(crate) identity: Identity,
    /// The size of the local memory that is available for buffers.
    pub(crate) memory_bytes: u64,
    pub(crate) counters: Counters,
    pool: Option<Arc<CmbPool>>,
    /// Wakes pollers when the controller is disconnected.
    #[pin]
    pub(crate) hangup: PollCondVar,
    /// Shared by all epochs, since a command from before a reset may still write to its extent.
    #[pin]
    pub(crate) extents: Mutex<Extents>,
    #[pin]
    pub(crate) users: Mutex<Users>,
    #[pin]
    epoch: SpinLock<Arc<Epoch>>,
    /// Held while a new epoch is set up.
    #[pin]
    renewal: Mutex<()>,
    /// The indexes that are thought to be active, the latest last. Held while programs are
    /// activated or deactivated.
    #[pin]
    activation: Mutex<KVVec<u16>>,
    /// Set while the holder of `activation` looks for room, so that no further run starts.
    crowded: AtomicFlag,
    /// Held while local memory holds test data.
    #[pin]
    pub(crate) proving: Mutex<()>,
    /// The block namespaces that local memory reaches. Held while the device is asked about one.
    #[pin]
    neighbours: Mutex<KVec<Neighbour>>,
    #[pin]
    downloads: Downloads,
    /// Unloads the programs that their owners have dropped.
    #[pin]
    sweep: Work<Self>,
}

impl Controller {
    /// Sets up a controller. This writes to the local memory, so no other may be using that.
    pub(crate) fn attach(namespaces: Namespaces, identity: Identity) -> Outcome<Arc<Self>> {
        let space = namespaces.buffer_space();
        let pool = CmbPool::new(&namespaces.memory)?;
        let epoch = Epoch::begin(0, &namespaces, &identity)?;
        let controller = pin_init!(Self {
            namespaces,
            identity,
            memory_bytes: space.end - space.start,
            counters: Counters::new(),
            pool,
            hangup <- new_poll_condvar!(),
            extents <- new_mutex!(Extents::new(space)),
            users <- new_mutex!(Users::default()),
            epoch <- new_spinlock!(epoch),
            renewal <- new_mutex!(()),
            activation <- new_mutex!(KVVec::new()),
            crowded: AtomicFlag::new(false),
            proving <- new_mutex!(()),
            neighbours <- new_mutex!(KVec::new()),
            downloads <- Downloads::new(),
            sweep <- new_work!("Controller::sweep"),
        });
        Ok(Arc::pin_init(controller, GFP_KERNEL)?)
    }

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

    /// Refuses further commands, and releases the CMB. It does not wait for commands in flight.
    pub(crate) fn disconnect(&self) {
        self.namespaces.close();
        if let Some(pool) = &self.pool {
            pool.revoke();
        }
        self.hangup.notify_all();
    }
}
