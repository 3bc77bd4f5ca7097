// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps commands from acting once their connection or controller has gone.

use std::sync::RwLock;

use crate::nvme::{Status, require};
use crate::sync::{read, write};

/// Lets commands act until it is closed.
#[derive(Default)]
pub(super) struct Gate {
    closed: RwLock<bool>,
}

impl Gate {
    pub(super) fn while_open(
        &self,
        work: impl FnOnce() -> Result<(), Status>,
    ) -> Result<(), Status> {
        let closed = read(&self.closed);
        require(!*closed, Status::ABORTED_QUEUE_DELETED)?;
        work()
    }

    /// Once this returns, no command is acting.
    pub(super) fn close(&self) {
        *write(&self.closed) = true;
    }
}
