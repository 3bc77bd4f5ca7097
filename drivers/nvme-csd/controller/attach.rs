// SPDX-License-Identifier: GPL-2.0

//! Sets up a controller.

use super::{
    counters::Counters, downloads::Downloads, epoch::Epoch, extents::Extents,
    namespaces::Namespaces, users::Users, Controller, TEST_ADDRESS,
};
use crate::{
    cmb::CmbPool,
    failure::{Failure, Outcome},
    nvme::identify::Identity,
};
use kernel::{
    new_mutex, new_poll_condvar, new_spinlock, new_work,
    prelude::*,
    sync::{atomic::AtomicFlag, Arc},
};

impl Controller {
    /// Writes to the local memory, so no other controller may be using it.
    pub(crate) fn attach(namespaces: Namespaces, identity: Identity) -> Outcome<Arc<Self>> {
        // Buffers come after the canary and the test data.
        let unit = namespaces.compute_limits.range_unit;
        let space = unit.up(TEST_ADDRESS + 8)..unit.down(namespaces.memory_limits.bytes);
        if space.is_empty() {
            return Err(Failure::Protocol("the memory holds under two range units"));
        }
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
            activation <- new_mutex!(()),
            crowded: AtomicFlag::new(false),
            proving <- new_mutex!(()),
            neighbours <- new_mutex!(KVec::new()),
            downloads <- Downloads::new(),
            sweep <- new_work!("Controller::sweep"),
        });
        Ok(Arc::pin_init(controller, GFP_KERNEL)?)
    }
}
