// SPDX-License-Identifier: MIT OR Apache-2.0
//! The device selector: which device a worker runs on, and where it goes when that one fails.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::Mutex;

use crate::backend::{
    self, Backend, CpuBackend, LONGEST_WAIT, LazyProfiles, Limits, Needs, WaitQueue, Waiter, rank,
};
use crate::error::{Error, ErrorKind};
use crate::io::CHUNK_BYTES;
use crate::options::{Options, Rate};
use crate::report::{DataPath, Reason, Retries, Summary};

/// How long a worker waits for a device to come back or to have room, if the CPU would do instead.
/// Linux waits 10 seconds before it connects again to a device that it has lost.
const PATIENCE: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_millis(50);
/// A backend that will go to a [`Pool`] has no smaller buffer, so that most later files fit,
/// unless its device is small.
const POOLED_BUFFER_BYTES: usize = 256 << 10;
/// What a worker allocates besides its buffers, such as a compressor's tables, is less than this.
const SPARE_BYTES: usize = 8 << 20;

/// Backends that the jobs of a batch leave for each other. Opening a node and allocating buffers
/// costs more than all the work on a small file.
pub(crate) type Pool = Mutex<Vec<Box<dyn Backend>>>;

/// All workers of a job share one.
pub(super) struct Selector<'a> {
    subject: &'a Path,
    needs: Needs<'a>,
    options: &'a Options,
    pool: Option<&'a Pool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    summary: Summary,
    /// The nodes that the job has given up, and why.
    given_up: HashMap<PathBuf, Reason>,
    /// Why a search found no device. No worker waits for one again.
    no_device: Option<Reason>,
    /// The job has overtaken a wait queue that did not move, and no longer yields to it.
    has_overtaken: bool,
}

impl<'a> Selector<'a> {
    pub(super) fn new(
        subject: &'a Path,
        mut needs: Needs<'a>,
        options: &'a Options,
        pool: Option<&'a Pool>,
    ) -> Self {
        needs.files.iter().for_each(|file| file.limit(options));
        needs.require_p2p = options.require == Some(DataPath::P2p);
        needs.profiles = LazyProfiles::new(&options.profiles);
        Self {
            subject,
            needs,
            options,
            pool,
            state: Mutex::default(),
        }
    }

    /// The device of the best [`rank`], or else the CPU. It may have no buffers yet.
    pub(super) fn best(&self) -> Result<Box<dyn Backend>, Error> {
        // An earlier job chose that device, and looking at the others costs as much as a small file.
        if let Some(mut backend) = self.pool.and_then(|pool| pool.lock().pop())
            && backend::attach(&mut *backend, &self.needs).is_ok()
            && (backend.staging().is_none() || self.nodes().len() == 1)
        {
            let staging = backend.staging();
            staging.map_or(Ok(()), |reason| self.settle_for(reason))?;
            return Ok(backend);
        }
        let mut best: Result<Box<dyn Backend>, _> = Err(Reason::NoDevice);
        for node in self.nodes() {
            match (backend::open(&node, &self.needs), &best) {
                (Ok(backend), Ok(rival)) if rank(&*backend) < rank(&**rival) => best = Ok(backend),
                (found @ (Ok(_) | Err(Reason::UserLimit { .. })), Err(_))
                | (found, Err(Reason::NoDevice)) => best = found,
                _ => {}
            }
        }
        self.needs.profiles.check()?;
        if let Err(limit @ Reason::UserLimit { .. }) = best {
            best = self.search(None, &[], limit, || {});
            self.expect_not_cancelled()?;
        }
        let (reason, backend): (_, Box<dyn Backend>) = match best {
            Ok(backend) => (backend.staging(), backend),
            Err(reason) => (Some(reason), Box::new(CpuBackend::default())),
        };
        reason.map_or(Ok(()), |reason| self.settle_for(reason))?;
        Ok(backend)
    }

    /// Gives the first worker its buffers, on another backend if need be.
    pub(super) fn allocate(
        &self,
        backend: &mut Box<dyn Backend>,
        buffers: &[usize],
    ) -> Result<(), Error> {
        // A chunk that was past the end of an earlier run may have lost the last device. Its
        // failure did not count then.
        let no_device = self.state.lock().no_device.clone();
        no_device.map_or(Ok(()), |reason| self.settle_for(reason))?;
        if backend.node().is_none() {
            self.release(backend);
            return self.cpu(buffers).map(|cpu| *backend = cpu);
        }
        let pooled = Vec::from_iter(buffers.iter().map(|&size| size.max(POOLED_BUFFER_BYTES)));
        let has_room = |limits: Limits| limits.has_room(&pooled);
        let is_pooled = self.pool.is_some() && backend.limits().is_some_and(has_room);
        match backend.allocate(if is_pooled { &pooled } else { buffers }) {
            Ok(()) => Ok(()),
            Err(reason) => self.replace(backend, buffers, reason, || {}),
        }
    }

    /// The devices besides `home` that the job may spread over, best first, and the most depth of each.
    pub(super) fn others(
        &self,
        home: &Path,
        buffers: &[usize],
        even_staged: bool,
    ) -> Vec<(PathBuf, usize)> {
        let mut others = Vec::new();
        for node in self.nodes().into_iter().filter(|node| node != home) {
            if let Ok(backend) = self.candidate(&node)
                && (even_staged || backend.staging().is_none())
            {
                others.push((rank(&*backend), (node, self.max_depth(&*backend, buffers))));
            }
        }
        others.sort_by_key(|&(rank, _)| rank);
        others.into_iter().map(|(_, other)| other).collect()
    }

    pub(super) fn max_depth(&self, backend: &dyn Backend, buffers: &[usize]) -> usize {
        let by_limits = backend
            .limits()
            .map_or(1, |limits| limits.max_depth(buffers));
        let by_rate = by_limits.min(self.max_workers());
        self.options.depth.map_or(by_rate, NonZero::get)
    }

    /// Under a rate, more than a second's chunks would only wait, and hold memory while they do.
    pub(super) fn max_workers(&self) -> usize {
        let chunks = |rate: &Rate| (rate.bytes_per_second() / CHUNK_BYTES as u64).max(2) as usize;
        self.options.rate.as_ref().map_or(usize::MAX, chunks)
    }

    pub(super) fn has_rate(&self) -> bool {
        self.options.rate.is_some()
    }

    pub(super) fn max_threads(&self) -> usize {
        self.options.threads.map_or(usize::MAX, NonZero::get)
    }

    /// One more backend on `node`, if there is room for it now.
    pub(super) fn another(&self, node: &Path, buffers: &[usize]) -> Option<Box<dyn Backend>> {
        let mut backend = self.candidate(node).ok()?;
        backend.allocate(buffers).is_ok().then_some(backend)
    }

    /// Why a worker must replace `backend` before it goes on, if it must.
    pub(super) fn why_leave(&self, backend: &dyn Backend, has_work: bool) -> Option<Reason> {
        let yielding = has_work.then(|| backend.should_yield()).flatten();
        let state = self.state.lock();
        let given_up = state.given_up.get(backend.node()?).cloned();
        given_up.or(yielding.filter(|_| !state.has_overtaken))
    }

    /// Replaces a backend that cannot go on, for the reason `why`, by one with these buffers: on the
    /// same device, else on another, else on the CPU. `when_full` is called while it waits for memory.
    pub(super) fn replace(
        &self,
        backend: &mut Box<dyn Backend>,
        buffers: &[usize],
        why: Reason,
        when_full: impl Fn(),
    ) -> Result<(), Error> {
        let home = backend.node().map(Path::to_owned);
        self.release(backend);
        match self.search(home.as_deref(), buffers, why, when_full) {
            Ok(found) => *backend = found,
            Err(reason) => {
                self.expect_not_cancelled()?;
                let reason = self.state.lock().no_device.get_or_insert(reason).clone();
                self.settle_for(reason)?;
                *backend = self.cpu(buffers)?;
            }
        }
        Ok(())
    }

    /// A backend on the CPU, with these buffers.
    fn cpu(&self, buffers: &[usize]) -> Result<Box<dyn Backend>, Error> {
        match CpuBackend::try_with_buffers(buffers, SPARE_BYTES) {
            Some(backend) => Ok(Box::new(backend)),
            None => Err(self.error(ErrorKind::io("buffer", Errno::ENOMEM))),
        }
    }

    pub(super) fn expect_not_cancelled(&self) -> Result<(), Error> {
        match self.options.cancellation.is_cancelled() {
            true => Err(self.error(ErrorKind::Cancelled)),
            false => Ok(()),
        }
    }

    /// Frees what a backend holds, and leaves one without buffers in its place.
    pub(super) fn release(&self, backend: &mut Box<dyn Backend>) {
        self.note_path(&**backend);
        *backend = Box::new(CpuBackend::default());
    }

    /// Adds the path that a backend's data has taken to the job's summary.
    pub(super) fn note_path(&self, backend: &dyn Backend) {
        let summary = &mut self.state.lock().summary;
        if let Some(node) = backend.node() {
            summary.used(node);
        }
        if let Some(reason) = backend.staging() {
            reason.record(&mut summary.reason);
        }
    }

    /// Whether the job has a file that only a [`Zoned`](crate::backend::Zoned) backend may use.
    pub(super) fn has_zones(&self) -> bool {
        let mut files = self.needs.files.iter();
        files.any(|file| file.zones().is_some() || file.appender().is_some())
    }

    /// Accepts a lesser path, unless it is ruled out.
    pub(super) fn settle_for(&self, reason: Reason) -> Result<(), Error> {
        if self.options.rules_out(&reason) {
            return Err(self.error(ErrorKind::Required(reason)));
        }
        reason.record(&mut self.state.lock().summary.reason);
        Ok(())
    }

    /// Counts a retry. With `give_up`, it keeps all workers off `node` for the rest of the job.
    pub(super) fn count_failure(&self, node: PathBuf, why: String, give_up: bool) -> Reason {
        let mut state = self.state.lock();
        let first = || Retries {
            count: 0,
            node: node.clone(),
            why: why.clone(),
        };
        state.summary.retries.get_or_insert_with(first).count += 1;
        let (key, reason) = (node.clone(), Reason::Failed { node, why });
        if give_up {
            state.given_up.entry(key).or_insert(reason.clone());
        }
        reason
    }

    /// Keeps all workers off a device that cannot do the job.
    pub(super) fn give_up(&self, node: PathBuf, why: String) -> Reason {
        let (key, reason) = (node.clone(), Reason::Unusable { node, why });
        let mut state = self.state.lock();
        state.given_up.entry(key).or_insert(reason).clone()
    }

    /// The nodes that the job may use.
    pub(super) fn nodes(&self) -> Vec<PathBuf> {
        self.options.nodes()
    }

    pub(super) fn error(&self, kind: ErrorKind) -> Error {
        kind.at(self.subject)
    }

    pub(super) fn close(self, mut backend: Box<dyn Backend>) -> Summary {
        // A job with nothing to do has run no chunk.
        if let Some(node) = backend.node() {
            self.state.lock().summary.used(node);
        }
        if let Some(pool) = self.pool.filter(|_| backend.node().is_some())
            && backend.attach(&Needs::default()).is_ok()
        {
            pool.lock().push(backend);
        }
        self.state.into_inner().summary
    }

    /// Waits for a device that takes these buffers, for as long as one might, up to a time limit.
    fn search(
        &self,
        home: Option<&Path>,
        buffers: &[usize],
        mut why: Reason,
        when_full: impl Fn(),
    ) -> Result<Box<dyn Backend>, Reason> {
        let (mut start, mut last_move) = (Instant::now(), None);
        let patience = match self.options.require {
            Some(DataPath::P2p | DataPath::HostMemory) => LONGEST_WAIT,
            Some(DataPath::Cpu) | None => PATIENCE,
        };
        let may_return = why.may_pass();
        let mut waiters = HashMap::<_, Waiter>::new();
        loop {
            if let Some(reason) = &self.state.lock().no_device {
                return Err(reason.clone());
            }
            if self.options.cancellation.is_cancelled() {
                return Err(why);
            }
            // Idle backends may hold the memory or the open nodes that this one waits for.
            drop(self.pool.map(|pool| pool.lock().split_off(0)));
            if waiters.values_mut().any(Waiter::has_queue_moved) {
                last_move = Some(Instant::now());
            }
            let is_last_try = start.elapsed() >= patience;
            let refusals = match self.try_each(home, buffers, &waiters, is_last_try) {
                Ok(backend) => {
                    self.state.lock().has_overtaken |= is_last_try && last_move.is_none();
                    return Ok(backend);
                }
                Err(refusals) => refusals,
            };
            let mut earlier = std::mem::take(&mut waiters);
            for (node, refusal) in refusals {
                if let Some(queue) = WaitQueue::after(&refusal)
                    && let Ok(waiter) = earlier.remove(&node).map_or_else(|| Waiter::new(&node), Ok)
                {
                    waiter.join(queue);
                    waiters.insert(node, waiter);
                    why = refusal;
                } else if WaitQueue::after(&why).is_some_and(|queue| queue.reason(&node) == why) {
                    // A lack of room is no longer what keeps the job off this device.
                    why = refusal;
                }
            }
            if is_last_try {
                // At a user's limit, a queue that moves earns more time: only that user's own jobs
                // are ahead. Any user could keep the device's queue moving for ever.
                let is_at_limit = matches!(why, Reason::UserLimit { .. });
                match last_move.take().filter(|_| is_at_limit) {
                    Some(moved) => start = moved,
                    None => return Err(why),
                }
            }
            let is_wanted = |home| !self.state.lock().given_up.contains_key(home);
            if !waiters.is_empty() {
                when_full();
            } else if !(may_return && home.is_some_and(is_wanted)) {
                return Err(why);
            }
            thread::sleep(POLL);
        }
    }

    /// The best device that takes these buffers now, or else each node and why it does not.
    ///
    /// A worker that waits keeps no node open, since the job ahead of it may be waiting to open one.
    fn try_each(
        &self,
        home: Option<&Path>,
        buffers: &[usize],
        waiters: &HashMap<PathBuf, Waiter>,
        is_last_try: bool,
    ) -> Result<Box<dyn Backend>, Vec<(PathBuf, Reason)>> {
        let (mut backends, mut refusals) = (Vec::new(), Vec::new());
        for node in self.nodes() {
            // The last try overtakes: the job ahead may be stopped, or may want more than this one.
            let behind = waiters.get(&node).and_then(Waiter::behind);
            let opened = match behind.filter(|_| !is_last_try) {
                Some(queue) => Err(queue.reason(&node)),
                None => self.candidate(&node),
            };
            match opened {
                Ok(backend) => backends.push((node, backend)),
                Err(refusal) => refusals.push((node, refusal)),
            }
        }
        backends.sort_by_key(|(_, backend)| (backend.node() != home, rank(&**backend)));
        for (node, mut backend) in backends {
            if is_last_try || waiters.contains_key(&node) {
                backend.overtake();
            }
            match backend.allocate(buffers) {
                Ok(()) => return Ok(backend),
                Err(refusal) => refusals.push((node, refusal)),
            }
        }
        Err(refusals)
    }

    /// Opens `node`, unless the job has given it up or may not take its path.
    fn candidate(&self, node: &Path) -> Result<Box<dyn Backend>, Reason> {
        if let Some(why) = self.state.lock().given_up.get(node) {
            return Err(why.clone());
        }
        let backend = backend::open(node, &self.needs)?;
        let ruled_out = backend.staging().filter(|why| self.options.rules_out(why));
        ruled_out.map_or(Ok(backend), Err)
    }
}
