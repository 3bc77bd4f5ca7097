// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's life: it is set up, runs on a thread of its own, and ends with an outcome that never changes.

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, process};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nvme_csd::job::{Cancellation, DataPath, Progress, Recorder};

use crate::failure::{self, Failure};
use crate::relay::Relay;
use crate::request::{Done, Request};
use crate::sys;

/// These come from a thread's own instructions, so blocking them would only bypass a crash handler.
const FAULTS: [Signal; 6] = [
    Signal::SIGBUS,
    Signal::SIGFPE,
    Signal::SIGILL,
    Signal::SIGSEGV,
    Signal::SIGSYS,
    Signal::SIGTRAP,
];

const SPARE_BYTES: usize = 64 << 20;

pub struct Job {
    process: u32,
    progress: Progress,
    cancellation: Cancellation,
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    /// Set while `state` is locked.
    outcome: OnceLock<(Result<Done, Errno>, CString)>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    /// Until the job starts or ends.
    request: Option<Request>,
    /// From its start.
    event: Option<File>,
    thread: Option<JoinHandle<()>>,
    /// Weak, so that the caller's streams are closed before the job has ended.
    relays: Weak<Vec<Relay>>,
}

impl Job {
    pub(crate) fn new(request: Request) -> Self {
        Self {
            process: process::id(),
            progress: request.options.progress.clone(),
            cancellation: request.options.cancellation.clone(),
            shared: Arc::new(Shared {
                state: Mutex::new(State {
                    request: Some(request),
                    ..State::default()
                }),
                outcome: OnceLock::new(),
                ended: Condvar::new(),
            }),
        }
    }

    /// Whether `fork` made this copy of it, which has no threads and may be locked for ever.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    /// Changes the request. A failure ends the job.
    pub(crate) fn set_up(
        &self,
        change: impl FnOnce(&mut Request) -> Result<(), Failure>,
    ) -> Result<(), Errno> {
        let mut state = self.shared.lock();
        let mut request = self.take_request(&mut state)?;
        let changed = failure::catch(|| change(&mut request)).flatten();
        changed.map_err(|failure| self.shared.fail(&mut state, failure))?;
        state.request = Some(request);
        Ok(())
    }

    pub(crate) fn start(&self) -> Result<RawFd, Errno> {
        let mut state = self.shared.lock();
        let request = self.take_request(&mut state)?;
        let started = failure::catch(|| self.spawn(&mut state, request)).flatten();
        started.map_err(|failure| self.shared.fail(&mut state, failure))
    }

    pub(crate) fn wait(&self, timeout: Option<Duration>) -> Result<(), Errno> {
        let (shared, state) = (&self.shared, self.shared.lock());
        if state.request.is_some() {
            return Err(Errno::EINVAL);
        }
        let is_running = |_: &mut State| shared.outcome.get().is_none();
        match timeout {
            Some(timeout) => drop(shared.ended.wait_timeout_while(state, timeout, is_running)),
            None => drop(shared.ended.wait_while(state, is_running)),
        }
        self.done().map(drop)
    }

    pub(crate) fn cancel(&self) {
        self.cancellation.cancel();
        let mut state = self.shared.lock();
        if state.request.is_some() {
            self.shared.fail(&mut state, Failure::cancelled());
        } else if let Some(relays) = state.relays.upgrade() {
            relays.iter().for_each(Relay::abort);
        }
    }

    /// Cancels it, and waits until its thread has gone.
    pub(crate) fn stop(&self) {
        self.cancel();
        let thread = self.shared.lock().thread.take();
        let _ = thread.map(JoinHandle::join);
    }

    /// The numbers are those of `enum csd_info`.
    pub(crate) fn info(&self, info: c_int) -> Result<u64, Errno> {
        let report = || self.done().map(|done| &done.report);
        Ok(match info {
            1 => self.progress.bytes(),
            2 => report()?.bytes_in,
            3 => report()?.bytes_out,
            4 => match report()?.path() {
                DataPath::Cpu => 1,
                DataPath::HostMemory => 2,
                DataPath::P2p => 3,
            },
            5 => report()?.retries.as_ref().map_or(0, |it| it.count),
            6 => self.done()?.shard_problems.len() as u64,
            _ => return Err(Errno::EINVAL),
        })
    }

    pub(crate) fn message(&self) -> &CStr {
        let outcome = self.shared.outcome.get();
        outcome.map_or(c"", |(_, message)| message)
    }

    pub(crate) fn data(&self, index: usize) -> Option<&[u8]> {
        self.done().ok()?.data.get(index)?.as_deref()
    }

    fn done(&self) -> Result<&Done, Errno> {
        let (result, _) = self.shared.outcome.get().ok_or(Errno::EINPROGRESS)?;
        result.as_ref().map_err(|&errno| errno)
    }

    fn take_request(&self, state: &mut State) -> Result<Request, Errno> {
        state.request.take().ok_or_else(|| match self.done() {
            Err(errno) if state.thread.is_none() => errno,
            _ => Errno::EALREADY,
        })
    }

    fn spawn(&self, state: &mut State, mut request: Request) -> Result<RawFd, Failure> {
        request.check()?;
        expect_memory()?;
        let running = Running::count()?;
        let failed = |cause| Failure::io("the job", "start", cause);
        let event = state.event.insert(sys::eventfd().map_err(failed)?);
        let (event, shared) = (event.as_raw_fd(), Arc::clone(&self.shared));
        let relays = Arc::new(mem::take(&mut request.relays));
        state.relays = Arc::downgrade(&relays);
        let serve = move || {
            let outcome = failure::catch(|| run(request, &relays)).flatten();
            drop((relays, running));
            shared.end(&mut shared.lock(), outcome);
        };

        // All the job's threads inherit this mask. So they take none of the caller's signals, and the
        // SIGPIPE or SIGXFSZ of a write stays pending until its thread has gone.
        let mut blocked = SigSet::all();
        FAULTS.into_iter().for_each(|fault| blocked.remove(fault));
        let mask = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK);
        let mask = mask.map_err(|errno| failed(errno.into()))?;
        let thread = thread::Builder::new().name("nvme-csd".into()).spawn(serve);
        let _ = mask.thread_set_mask();
        state.thread = Some(thread.map_err(failed)?);
        Ok(event)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fail(&self, state: &mut State, failure: Failure) -> Errno {
        let errno = failure.errno;
        self.end(state, Err(failure));
        errno
    }

    fn end(&self, state: &mut State, outcome: Result<Done, Failure>) {
        let (result, message) = match outcome {
            Ok(done) => {
                let message = done.message();
                (Ok(done), message)
            }
            Err(failure) => (Err(failure.errno), failure.message),
        };
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        state.request = None;
        let _ = self.outcome.set((result, message));
        if let Some(event) = &mut state.event {
            let _ = event.write(&1_u64.to_ne_bytes());
        }
        self.ended.notify_all();
    }
}

/// Rust aborts when most allocations fail. The client checks those of its buffers and of data in
/// memory, and this leaves room for the rest.
fn expect_memory() -> Result<(), Failure> {
    let mut probe = Vec::<u8>::new();
    let reserved = probe.try_reserve_exact(SPARE_BYTES);
    black_box(probe);
    reserved.map_err(|_| Failure::io("the job", "start", Errno::ENOMEM))
}

/// Runs the request beside its relays. A relay's failure explains the client's.
fn run(request: Request, relays: &[Relay]) -> Result<Done, Failure> {
    let cancellation = &request.options.cancellation.clone();
    let outcome = thread::scope(|scope| {
        let (mut threads, mut started) = (Vec::new(), Ok(()));
        for relay in relays {
            match thread::Builder::new().spawn_scoped(scope, move || relay.run(cancellation)) {
                Ok(thread) => threads.push(thread),
                Err(cause) => started = Err(Failure::io("the job", "start", cause)),
            }
        }
        let outcome = started.and_then(|()| failure::catch(|| request.run()).flatten());
        relays.iter().for_each(Relay::finish);
        let mut failures = threads.into_iter().filter_map(|it| it.join().ok()?.err());
        match (failures.find(|it| it.errno != Errno::ECANCELED), outcome) {
            (Some(failure), _) => Err(failure),
            // A stream may have lost its last bytes, and any error may be the cancellation's effect.
            (None, outcome)
                if cancellation.is_cancelled() && (outcome.is_err() || writes(relays)) =>
            {
                Err(Failure::cancelled())
            }
            (None, outcome) => outcome,
        }
    });
    match &outcome {
        Ok(done) => Recorder::default().finished(&done.report),
        Err(_) => Recorder::default().failed(),
    }
    outcome
}

fn writes(relays: &[Relay]) -> bool {
    relays.iter().any(Relay::is_output)
}

/// Counts a job as running.
///
/// The child of a `fork` that was made meanwhile has the client's locks and leases as they were, and
/// no thread that would release them. It finds its parent's count, and so knows that.
struct Running;

/// The process in the upper half, and the number of its jobs in the lower.
static RUNNING: AtomicU64 = AtomicU64::new(0);

impl Running {
    fn count() -> Result<Self, Failure> {
        let own = u64::from(process::id()) << 32;
        let add = |word: u64| {
            let jobs = word & u64::from(u32::MAX);
            (jobs == 0 || word - jobs == own).then_some(own + jobs + 1)
        };
        let why = "this process was forked while a job was running, and can run none until exec";
        match RUNNING.fetch_update(SeqCst, SeqCst, add) {
            Ok(_) => Ok(Self),
            Err(_) => Err(Failure::new(Errno::ECHILD, why)),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}
