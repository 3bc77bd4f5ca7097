// SPDX-License-Identifier: GPL-2.0

//! The chains of one open file, from submission until they are reaped.

use super::{
    completion::{Completion, Ticket},
    user,
};
use crate::{
    chain::{self, Step},
    controller::Controller,
    quota::Charge,
    sys::{module::ModuleRef, workers::USER},
    uapi,
};
use kernel::{
    impl_has_work, new_mutex, new_work,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        poll::PollCondVarBox,
        Arc, CondVarTimeoutResult, Mutex,
    },
    time::{msecs_to_jiffies, Jiffies},
    workqueue::{Work, WorkItem},
};

/// The most chains of one open file that run at once. The rest wait here, not in the device's
/// queues, where they would be ahead of every other client.
const MAX_RUNNING: usize = 8;

pub(super) type Chain = KVVec<Step<Ticket>>;

#[pin_data]
pub(super) struct Queue {
    controller: Arc<Controller>,
    /// The charge to the file's user. It is here so that a closed file counts until its chains end.
    _open_file: Option<Charge>,
    closed: AtomicFlag,
    /// Notified when a chain ends.
    pub(super) progress: PollCondVarBox,
    #[pin]
    state: Mutex<State>,
}

/// # Invariants
///
/// `done` has room for `unreaped` entries, so that ending a chain cannot fail.
#[derive(Default)]
struct State {
    waiting: KVec<Pin<KBox<Job>>>,
    running: usize,
    done: KVVec<Completion>,
    /// Operations that are waiting, running, done or being delivered.
    unreaped: usize,
    /// Held while chains outlive the open file, since a filesystem can stall them without end.
    module: Option<ModuleRef>,
}

#[pin_data]
struct Job {
    queue: Arc<Queue>,
    chain: Chain,
    #[pin]
    work: Work<Self>,
}

impl_has_work! {
    impl HasWork<Self> for Job { self.work }
}

impl WorkItem for Job {
    type Pointer = Pin<KBox<Self>>;

    fn run(mut this: Pin<KBox<Self>>) {
        let mut chain = core::mem::take(this.as_mut().project().chain);
        let queue = &this.queue;
        chain::run(&queue.controller, &mut chain, || queue.closed.load(Relaxed));
        queue.finish(chain);
    }
}

impl Queue {
    pub(super) fn new(controller: Arc<Controller>, open_file: Option<Charge>) -> Result<Arc<Self>> {
        let queue = try_pin_init!(Self {
            controller,
            _open_file: open_file,
            closed: AtomicFlag::new(false),
            progress: PollCondVarBox::new(c"Queue::progress", static_lock_class!())?,
            state <- new_mutex!(State::default()),
        });
        Arc::pin_init(queue, GFP_KERNEL_ACCOUNT)
    }

    /// Starts all of `chains`, or none.
    pub(super) fn start(self: &Arc<Self>, chains: KVec<Chain>) -> Result {
        let ops: usize = chains.iter().map(|chain| chain.len()).sum();
        let mut jobs = KVec::with_capacity(chains.len(), GFP_KERNEL_ACCOUNT)?;
        for chain in chains {
            let job = pin_init!(Job {
                queue: self.clone(),
                chain,
                work <- new_work!("Job::work"),
            });
            jobs.push(KBox::pin_init(job, GFP_KERNEL_ACCOUNT)?, GFP_KERNEL_ACCOUNT)?;
        }

        let mut state = self.state.lock();
        let room = state.unreaped + ops - state.done.len();
        state.done.reserve(room, GFP_KERNEL_ACCOUNT)?;
        state.waiting.reserve(jobs.len(), GFP_KERNEL_ACCOUNT)?;
        // INVARIANT: The room was just reserved.
        state.unreaped += ops;
        for job in jobs {
            chain::trace_submission(&self.controller, &job.chain);
            // It cannot fail: the room was just reserved.
            let _ = state.waiting.push_within_capacity(job);
        }
        state.dispatch();
        Ok(())
    }

    fn finish(&self, chain: Chain) {
        let mut state = self.state.lock();
        for step in chain {
            // It cannot fail, by the invariant.
            let _ = state.done.push_within_capacity(step.into());
        }
        state.running -= 1;
        state.dispatch();
        if state.running == 0 {
            state.module = None;
        }
        drop(state);
        self.progress.notify_all();
    }

    /// Starts no further operation. It waits for nothing: the device may take a minute to let go.
    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
        let mut state = self.state.lock();
        state.waiting.clear();
        if state.running > 0 {
            state.module = ModuleRef::get();
        }
    }

    pub(super) fn has_completions(&self) -> bool {
        !self.state.lock().done.is_empty()
    }

    pub(super) fn reap(&self, request: &uapi::nvme_csd_reap) -> Result<u32> {
        if request.flags != 0 || request.min > request.capacity {
            return Err(EINVAL);
        }
        self.wait(request.min as usize, request.timeout_ms)?;

        let mut count = 0;
        while count < request.capacity {
            // The lock is not held while copying, which a page fault can hold up for any time.
            let Ok(completion) = self.state.lock().done.remove(0) else {
                break;
            };
            let delivered = user::entry::<uapi::nvme_csd_completion>(request.completions, count)
                .and_then(|entry| completion.deliver(entry));

            let mut state = self.state.lock();
            if let Err(error) = delivered {
                // It cannot fail, by the invariant.
                let _ = state.done.insert_within_capacity(0, completion);
                self.progress.notify_all();
                return if count == 0 { Err(error) } else { Ok(count) };
            }
            state.unreaped -= 1;
            count += 1;
        }
        Ok(count)
    }

    fn wait(&self, completions: usize, timeout_ms: u32) -> Result {
        let mut left = match timeout_ms {
            uapi::NVME_CSD_WAIT_FOREVER => Jiffies::MAX,
            timeout_ms => msecs_to_jiffies(timeout_ms),
        };
        let mut state = self.state.lock();
        while state.done.len() < completions && state.running > 0 && left > 0 {
            left = match self.progress.wait_interruptible_timeout(&mut state, left) {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout => 0,
                // A restart would begin the time-out anew.
                CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
            };
        }
        Ok(())
    }
}

impl State {
    fn dispatch(&mut self) {
        while self.running < MAX_RUNNING {
            let Ok(job) = self.waiting.remove(0) else {
                break;
            };
            self.running += 1;
            USER.enqueue(job);
        }
    }
}
