// SPDX-License-Identifier: GPL-2.0

//! The calls of one open file that wait for a worker.
//!
//! They need a limit of their own, because a worker outlives a caller that is killed.

use super::queue::Queue;
use crate::sys::{event::Event, semaphore::Semaphore, workers::USER};
use kernel::{prelude::*, sync::Arc};

/// The most that have a worker at once. The rest wait in their own threads.
const MAX_RUNNING: u16 = 4;

#[pin_data]
pub(super) struct Calls {
    /// Has the open file count against its user until the last worker ends.
    _queue: Arc<Queue>,
    #[pin]
    permits: Semaphore,
}

/// The right to occupy one worker. The worker holds it until its work is done.
pub(super) struct Permit(Arc<Calls>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.permits.up();
    }
}

impl Calls {
    pub(super) fn new(queue: Arc<Queue>) -> Result<Arc<Self>> {
        let calls = pin_init!(Self {
            _queue: queue,
            permits <- Semaphore::new(MAX_RUNNING),
        });
        Arc::pin_init(calls, GFP_KERNEL_ACCOUNT)
    }

    /// Fails if the caller is killed first.
    pub(super) fn acquire(self: &Arc<Self>) -> Result<Permit> {
        self.permits.down_killable()?;
        Ok(Permit(self.clone()))
    }

    /// Has a worker call `work`. If the caller is killed, the worker carries on.
    pub(super) fn run<T: Send + Unpin + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let permit = self.acquire()?;
        let work = move || {
            let _permit = permit;
            work()
        };
        USER.call(work, Event::wait_killable)
    }
}
