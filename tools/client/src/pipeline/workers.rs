// SPDX-License-Identifier: MIT OR Apache-2.0
//! The threads of one run, and how each retries a chunk when its device fails.

use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Flow;
use super::depth::{Change, Depths, MIN_DEPTH};
use super::selector::Selector;
use super::sequencer::{Sequencer, Ticket};
use crate::backend::{Backend, CpuBackend, Fault, Zoned};
use crate::device::Status;
use crate::error::{Error, ErrorKind};
use crate::report::Reason;

/// The depth that a job's first device starts with, unless a long job will spread to others.
const FIRST_DEPTH: usize = 4;
/// Bounds the memory of the `cpu` path on a large machine.
const MAX_CPU_WORKERS: usize = 16;
/// A job can do without more of those, so they leave this much memory for stacks and all else.
const SPARE_BYTES: usize = 64 << 20;

/// A device that fails this often at one chunk is given up.
const MAX_FAILURES: usize = 8;
/// So is one that fails this often over more than [`SLOW`], because each stall costs a minute.
const MAX_SLOW_FAILURES: usize = 3;
const SLOW: Duration = Duration::from_secs(60);

type Work<'a, C> = &'a (dyn Fn(&mut dyn Backend, &mut Ticket<'_, C>) -> Flow<C> + Sync);

struct Workers<'a, C> {
    selector: &'a Selector<'a>,
    buffers: &'a [usize],
    work: Work<'a, C>,
    sequencer: Sequencer<C>,
    depths: Mutex<Depths>,
    /// The workers that have a backend and have not stopped early. It never falls to 0.
    running: AtomicUsize,
    /// A backend that served until the end.
    survivor: Mutex<Option<Box<dyn Backend>>>,
}

/// Runs chunks until one ends the run, and gives a backend for the next run. This thread is the
/// first worker. Every other opens its own backend, so that the first chunk waits for none of them.
pub(super) fn run<C: Copy + Send>(
    selector: &Selector<'_>,
    first: Box<dyn Backend>,
    buffers: &[usize],
    chunks: u64,
    cursor: C,
    work: Work<'_, C>,
) -> (Result<C, Error>, Box<dyn Backend>) {
    let workers = Workers {
        selector,
        buffers,
        work,
        sequencer: Sequencer::new(cursor, chunks),
        depths: Mutex::default(),
        running: AtomicUsize::new(1),
        survivor: Mutex::default(),
    };
    thread::scope(|scope| {
        workers.start_beside(scope, &*first, chunks);
        if let Some(first) = workers.serve(scope, first) {
            *workers.survivor.lock() = Some(first);
        }
    });
    let survivor = workers.survivor.into_inner();
    let survivor = survivor.expect("the last worker never stops early");
    (workers.sequencer.into_outcome(), survivor)
}

impl<C: Copy + Send> Workers<'_, C> {
    fn start_beside<'s>(&'s self, scope: &'s Scope<'s, '_>, first: &dyn Backend, chunks: u64) {
        let Some(home) = first.node().map(Path::to_owned) else {
            let cores = thread::available_parallelism().map_or(1, NonZero::get);
            let cores = cores.min(self.selector.max_workers());
            let most = cores.min(MAX_CPU_WORKERS).min(self.selector.max_threads());
            let count = chunks.min(most as u64);
            return (1..count).for_each(|_| self.start(scope, None));
        };
        let max_depth = self.selector.max_depth(first, self.buffers);
        let is_long = chunks > max_depth as u64;
        // One of several devices may turn out to be slow, and its first chunks would hold up the rest.
        let will_spread = is_long && self.selector.nodes().len() > 1;
        let wanted = if will_spread { MIN_DEPTH } else { FIRST_DEPTH };
        let depth = chunks.clamp(1, wanted.min(max_depth) as u64);
        self.depths.lock().add(&home, depth as usize, max_depth);
        (1..depth).for_each(|_| self.start(scope, Some(home.clone())));
        if chunks <= depth {
            return;
        }
        // A job that one device can hold whole is not worth a lesser path.
        let even_staged = is_long || first.staging().is_some();
        spawn(scope, move || {
            for (node, max_depth) in self.selector.others(&home, self.buffers, even_staged) {
                let mut depths = self.depths.lock();
                let depth = chunks.saturating_sub(depths.total());
                let depth = depth.min(MIN_DEPTH.min(max_depth) as u64);
                depths.add(&node, depth as usize, max_depth);
                drop(depths);
                (0..depth).for_each(|_| self.start(scope, Some(node.clone())));
            }
        });
    }

    /// Starts a worker on a device whose depth already counts it, or else on the CPU.
    fn start<'s>(&'s self, scope: &'s Scope<'s, '_>, node: Option<PathBuf>) {
        spawn(scope, move || {
            let backend: Box<dyn Backend> = match node {
                _ if self.sequencer.left().is_none() => return,
                Some(node) => match self.selector.another(&node, self.buffers) {
                    Some(backend) => backend,
                    None => return self.depths.lock().remove(&node, false),
                },
                None => match CpuBackend::try_with_buffers(self.buffers, SPARE_BYTES) {
                    Some(backend) => Box::new(backend),
                    None => return,
                },
            };
            self.running.fetch_add(1, SeqCst);
            if let Some(backend) = self.serve(scope, backend) {
                self.survivor.lock().get_or_insert(backend);
            }
        });
    }

    /// Works on one chunk after another. It gives its backend back unless it stopped early.
    fn serve<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        mut backend: Box<dyn Backend>,
    ) -> Option<Box<dyn Backend>> {
        while let Some(mut ticket) = self.sequencer.take() {
            let (start, before) = (Instant::now(), backend.node().map(Path::to_owned));
            let ending = self.retry(&mut backend, &mut ticket).transpose();
            // The path of a backend that only drew a ticket past the end is not the job's.
            if ticket.index() == 0 || ending.is_none() && !ticket.is_superseded() {
                self.selector.note_path(&*backend);
            }
            let (work, weight) = (start..Instant::now() - ticket.waited, ticket.weight);
            if let Some(ending) = ending {
                ticket.end(ending);
            }
            let Some(left) = self.sequencer.left() else {
                break;
            };
            let could_change = left > 0 || self.running.load(SeqCst) > 1;
            let is_in_demand = could_change && backend.is_in_demand();
            let mut depths = self.depths.lock();
            let after = backend.node();
            if before.as_deref() != after {
                before.inspect(|node| depths.remove(node, true));
                let max_depth = self.selector.max_depth(&*backend, self.buffers);
                after.inspect(|node| depths.add(node, 1, max_depth));
            }
            let Some(node) = after else { continue };
            let change = match is_in_demand {
                true => Change::Shrink,
                false => depths.after_chunk(node, work, weight, left),
            };
            let leave = |running| (running > 1).then(|| running - 1);
            match change {
                Change::Grow(node) => self.start(scope, Some(node)),
                Change::Shrink if self.running.fetch_update(SeqCst, SeqCst, leave).is_ok() => {
                    depths.remove(node, !is_in_demand);
                    return None;
                }
                _ => {}
            }
        }
        Some(backend)
    }

    /// Calls the job's code once. A zoned drive gets its stores in the order of the chunks.
    fn attempt(&self, backend: &mut dyn Backend, ticket: &mut Ticket<'_, C>) -> Flow<C> {
        if !self.selector.has_zones() {
            return (self.work)(backend, ticket);
        }
        let (index, mut waited) = (ticket.index(), Duration::ZERO);
        ticket.follow_earlier();
        let mut zoned = Zoned {
            inner: backend,
            wait_for_earlier: &mut || self.sequencer.wait_for_earlier(index, &mut waited),
            settle_for: &|reason| self.selector.settle_for(reason),
        };
        let flow = (self.work)(&mut zoned, ticket);
        ticket.waited += waited;
        flow
    }

    /// Does one chunk, and gives the last cursor if the chunk ends the run. It replaces `backend`
    /// and tries again for as long as another backend might do better.
    fn retry(
        &self,
        backend: &mut Box<dyn Backend>,
        ticket: &mut Ticket<'_, C>,
    ) -> Result<Option<C>, Error> {
        let (selector, mut failures) = (self.selector, Failures::default());
        let mut replace_for = None;
        loop {
            selector.expect_not_cancelled()?;
            let must_leave = || selector.why_leave(&**backend, ticket.has_work());
            if let Some(why) = replace_for.take().or_else(must_leave) {
                let when_full = || ticket.preempt_later_chunks();
                selector.replace(backend, self.buffers, why, when_full)?;
            }
            let fault = match self.attempt(&mut **backend, ticket) {
                Ok(ControlFlow::Continue(())) => return Ok(None),
                Ok(ControlFlow::Break(cursor)) => return Ok(Some(cursor)),
                Err(fault) => fault,
            };
            let node = backend.node().map(Path::to_owned);
            let (why, has_buffers) = match fault {
                Fault::Superseded => return Ok(None),
                Fault::File(error) => return Err(error),
                Fault::Path(reason) => return Err(selector.error(ErrorKind::Required(reason))),
                Fault::Input(why) => return Err(selector.error(ErrorKind::Input(why))),
                Fault::Preempted => {
                    if let Some(node) = node {
                        selector.release(backend);
                        replace_for = Some(Reason::MemoryFull { node });
                    }
                    while let Err(Fault::Preempted) = ticket.wait_again() {}
                    continue;
                }
                Fault::Program(program, failure) => (format!("{}: {failure}", program.name), true),
                #[cfg(feature = "ebpf")]
                Fault::Ebpf(fault) => (fault.kind.to_string(), true),
                Fault::Status(status) => (Status(status).to_string(), true),
                Fault::Unsuitable(why) => {
                    let Some(node) = node else {
                        return Err(selector.error(ErrorKind::Compute { why }));
                    };
                    replace_for = Some(selector.give_up(node, why));
                    continue;
                }
                Fault::Backend(why) => (why, false),
            };
            let Some(node) = node else {
                return Err(selector.error(ErrorKind::Compute { why }));
            };
            if ticket.is_superseded() {
                return Ok(None);
            }
            let is_too_many = failures.add(&node, Instant::now());
            let reason = selector.count_failure(node, why, is_too_many);
            replace_for = (!has_buffers).then_some(reason);
        }
    }
}

/// Calls `work` on all items at once, and gives the first error. It is for work that needs no backend.
pub(crate) fn in_parallel<T: Send, E: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let (items, outcome) = (Mutex::new(Vec::from_iter(items)), Mutex::new(None));
    let (count, next) = (items.lock().len(), || items.lock().pop());
    let serve = || {
        if let Err(error) = std::iter::from_fn(next).try_for_each(&work) {
            outcome.lock().get_or_insert(error);
        }
    };
    thread::scope(|scope| {
        (1..count).for_each(|_| spawn(scope, serve));
        serve();
    });
    outcome.into_inner().map_or(Ok(()), Err)
}

/// A thread that cannot start is one worker fewer.
fn spawn<'s>(scope: &'s Scope<'s, '_>, worker: impl FnOnce() + Send + 's) {
    let _ = thread::Builder::new().spawn_scoped(scope, worker);
}

/// Where and when one chunk has failed.
#[derive(Default)]
struct Failures(Vec<(PathBuf, Instant)>);

impl Failures {
    /// Says whether that was one too many for `node`.
    fn add(&mut self, node: &Path, now: Instant) -> bool {
        self.0.push((node.to_owned(), now));
        let own = Vec::from_iter(self.0.iter().filter(|(other, _)| other == node));
        own.len() >= MAX_FAILURES || own.len() >= MAX_SLOW_FAILURES && now - own[0].1 > SLOW
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::Failures;

    #[test]
    fn a_device_is_given_up_at_its_eighth_quick_failure_or_its_third_slow_one() {
        let borne = |nodes: &[&str], seconds_each: u64| {
            let (mut failures, start) = (Failures::default(), Instant::now());
            let times = (0..100).map(|n| start + Duration::from_secs(n * seconds_each));
            let mut all = nodes.iter().cycle().zip(times);
            all.position(|(node, time)| failures.add(node.as_ref(), time))
        };
        assert_eq!(borne(&["a"], 1), Some(7));
        assert_eq!(borne(&["a"], 61), Some(2));
        assert_eq!(borne(&["a", "b"], 1), Some(14));
    }
}
