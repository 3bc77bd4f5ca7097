// SPDX-License-Identifier: MIT OR Apache-2.0

//! Limits the local memory that one host can tie up by resetting its controller.

use std::io;
use std::sync::{Arc, Mutex, Weak};

use crate::controller::Controller;
use crate::namespace::LocalMemory;
use crate::sync::lock;

/// The most local memories that one host may keep alive.
const MAX_MEMORIES: usize = 4;

/// The local memories of one host's controllers. A run that waits for an engine keeps its
/// controller's memory allocated, even after a reset.
#[derive(Default)]
pub(super) struct Memories(Mutex<Vec<Weak<LocalMemory>>>);

impl Memories {
    /// Calls `enable`, unless the host has too many.
    pub(super) fn admit(
        &self,
        enable: impl FnOnce() -> io::Result<Controller>,
    ) -> io::Result<Controller> {
        let mut alive = lock(&self.0);
        alive.retain(|memory| memory.strong_count() > 0);
        if alive.len() >= MAX_MEMORIES {
            return Err(io::Error::other("its host's former ones still have work"));
        }
        let controller = enable()?;
        let memory = Arc::downgrade(controller.local_memory());
        alive.retain(|spared| !spared.ptr_eq(&memory));
        alive.push(memory);
        Ok(controller)
    }
}
