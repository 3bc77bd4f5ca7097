// SPDX-License-Identifier: MIT OR Apache-2.0
//! Many jobs of one task at once.
//!
//! The calling thread takes jobs a window ahead, and publishes their destinations in groups. Workers
//! do all between. A job whose source is a hard link to an earlier one waits for that one to end,
//! and then only makes a link.

mod workers;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use parking_lot::Mutex;
use workers::Workers;

use super::pair::Written;
use super::{
    Action, BackendKind, Error, ErrorKind, Loss, LostRange, Options, Reason, Report, Task,
};
use crate::io::publish_together;
use crate::options::identity;

/// Files in flight. A small one spends most of its time waiting for a drive or the device.
const WORKERS: usize = 8;
/// Destinations that share one sync. Each holds two descriptors until then.
const GROUP_FILES: usize = 64;
/// How long the first of a group waits for others.
const GROUP_WAIT: Duration = Duration::from_millis(500);
/// Jobs that have been taken and have not ended. The workers have enough for the time of a sync.
const WINDOW: usize = 4 * GROUP_FILES;

/// A file's [`identity`].
type Inode = (u64, u64);

/// What a worker needs to know of a job.
struct Job {
    number: u64,
    src: PathBuf,
    dst: PathBuf,
    /// That of its source when it was taken, if that is a regular file.
    size: Option<u64>,
    role: Role,
}

enum Role {
    /// It has no part in any hard link, or else could not keep one for this reason.
    Alone(Option<Loss>),
    /// Other names of this source may follow.
    First(Inode),
    Link(Arc<Original>),
}

/// The first destination of a source with several names, and what its report said.
struct Original {
    name: PathBuf,
    inode: Inode,
    reason: Option<Box<Reason>>,
    backend: BackendKind,
    lost: Vec<LostRange>,
}

/// A source with several names. It is forgotten once all have been seen.
struct Links {
    unseen: u64,
    /// `None` until the first has ended well.
    original: Option<Arc<Original>>,
    waiting: Vec<Job>,
}

type Finished<'a> = (Job, Result<Written<'a>, Error>);

pub(super) fn run<T>(
    task: &Task,
    jobs: impl Iterator<Item = (T, PathBuf, PathBuf)>,
    options: &Options,
    skips_outputs: bool,
    done: impl FnMut(T, Result<Report, Error>),
) {
    let options = &Options {
        batch: Some(Default::default()),
        ..options.clone()
    };
    let shared = &Workers::new(task, options);
    let (queue, queued) = mpsc::channel();
    let queued = &Mutex::new(queued);
    thread::scope(|scope| {
        let (sender, finished) = mpsc::sync_channel(GROUP_FILES);
        let start_worker = |sender: mpsc::SyncSender<_>| {
            let serve = move || {
                shared
                    .serve(queued)
                    .try_for_each(|job| sender.send(job).ok())
            };
            thread::Builder::new().spawn_scoped(scope, serve).is_ok()
        };
        let workers = iter::repeat_n(sender, WORKERS).map(start_worker);
        let has_workers = workers.filter(|&started| started).count() > 0;
        let mut batch = Batch {
            options,
            skips_outputs,
            done,
            queue,
            running: 0,
            values: HashMap::new(),
            names: HashSet::new(),
            links: HashMap::new(),
        };
        let mut jobs = (0..).zip(jobs).fuse();
        loop {
            while batch.values.len() < WINDOW
                && let Some((number, job)) = jobs.next()
            {
                batch.take(number, job);
            }
            let group = match has_workers {
                true => next_group(&finished, batch.running.min(GROUP_FILES)),
                false => Vec::from_iter(queued.lock().try_recv().map(|job| shared.work(job))),
            };
            if group.is_empty() {
                return;
            }
            batch.conclude(group);
        }
    });
}

fn next_group<'a>(finished: &Receiver<Finished<'a>>, most: usize) -> Vec<Finished<'a>> {
    let mut end = None::<Instant>;
    let next = || match end {
        Some(end) => (finished.recv_timeout(end.saturating_duration_since(Instant::now()))).ok(),
        None => (finished.recv().ok()).inspect(|_| end = Some(Instant::now() + GROUP_WAIT)),
    };
    iter::from_fn(next).take(most).collect()
}

/// What the calling thread keeps.
struct Batch<'a, T, F> {
    options: &'a Options,
    skips_outputs: bool,
    done: F,
    queue: Sender<Job>,
    /// The jobs that have been queued, and have not come back.
    running: usize,
    /// The caller's value for each job that has not ended, by its number.
    values: HashMap<u64, T>,
    /// The destinations of those jobs.
    names: HashSet<PathBuf>,
    links: HashMap<Inode, Links>,
}

impl<T, F: FnMut(T, Result<Report, Error>)> Batch<'_, T, F> {
    fn take(&mut self, number: u64, (value, src, dst): (T, PathBuf, PathBuf)) {
        let source = fs::metadata(&src).ok().filter(fs::Metadata::is_file);
        let is_output =
            |file| (self.options.outputs()).is_some_and(|it| it.written.contains(identity(file)));
        if self.skips_outputs && source.as_ref().is_some_and(is_output) {
            let skipped = Written::without_work(Action::Skipped, None);
            return (self.done)(value, Ok(skipped.into_report()));
        }
        if !self.names.insert(dst.clone()) {
            return (self.done)(value, Err(ErrorKind::Protected.at(&dst)));
        }
        self.values.insert(number, value);
        let mut job = Job {
            number,
            src,
            dst,
            size: source.as_ref().map(fs::Metadata::len),
            role: Role::Alone(None),
        };
        match source.map(|file| (self.links.entry(identity(&file)), file.nlink())) {
            Some((Entry::Vacant(entry), names @ 2..)) => {
                job.role = Role::First(*entry.key());
                entry.insert(Links {
                    unseen: names - 1,
                    original: None,
                    waiting: Vec::new(),
                });
            }
            Some((Entry::Occupied(mut entry), _)) => {
                let links = entry.get_mut();
                links.unseen = links.unseen.saturating_sub(1);
                match &links.original {
                    Some(original) => job.role = Role::Link(original.clone()),
                    None => return links.waiting.push(job),
                }
                if links.unseen == 0 {
                    entry.remove();
                }
            }
            _ => {}
        }
        self.start(job);
    }

    fn start(&mut self, job: Job) {
        self.running += 1;
        // The other end outlives this one.
        let _ = self.queue.send(job);
    }

    fn conclude(&mut self, group: Vec<Finished<'_>>) {
        self.running -= group.len();
        let (mut jobs, mut destinations) = (Vec::new(), Vec::new());
        for (job, outcome) in group {
            match outcome.map(|mut written| (written.destination.take(), written)) {
                Ok((Some(destination), written)) => {
                    jobs.push((job, written));
                    destinations.push(destination);
                }
                outcome => self.end(job, outcome.map(|(_, written)| written.into_report())),
            }
        }
        for ((job, written), published) in jobs.into_iter().zip(publish_together(destinations)) {
            self.end(job, published.map(|()| written.into_report()));
        }
    }

    fn end(&mut self, mut job: Job, mut outcome: Result<Report, Error>) {
        match (&mut job.role, outcome.as_mut().map_err(|error| &error.kind)) {
            // The filesystem may have no links, or no room for more. A copy may still succeed.
            (Role::Link(_), Err(ErrorKind::Io { cause, .. })) => {
                let why = cause.to_string();
                job.role = Role::Alone(Some(Loss::HardLink { why }));
                return self.start(job);
            }
            (Role::Alone(loss), Ok(report)) => report.losses.extend(loss.take()),
            (&mut Role::First(source), report) => {
                let original = report.ok().and_then(|it| Original::new(&job.dst, it));
                self.start_links(source, original.map(Arc::new));
            }
            _ => {}
        }
        self.names.remove(&job.dst);
        if let Some(value) = self.values.remove(&job.number) {
            (self.done)(value, outcome);
        }
    }

    /// Starts the jobs that waited for the first name of `source`. If that failed, the next one
    /// takes its place.
    fn start_links(&mut self, source: Inode, original: Option<Arc<Original>>) {
        let Some(mut links) = self.links.remove(&source) else {
            return;
        };
        if let Some(original) = &original {
            for job in std::mem::take(&mut links.waiting) {
                let role = Role::Link(original.clone());
                self.start(Job { role, ..job });
            }
            if links.unseen > 0 {
                let original = Some(original.clone());
                self.links.insert(source, Links { original, ..links });
            }
        } else if !links.waiting.is_empty() {
            let (job, role) = (links.waiting.remove(0), Role::First(source));
            self.start(Job { role, ..job });
            self.links.insert(source, links);
        }
    }
}

impl Original {
    fn new(name: &Path, report: &Report) -> Option<Self> {
        Some(Self {
            name: name.to_owned(),
            inode: identity(&fs::symlink_metadata(name).ok()?),
            reason: report.reason.clone().map(Box::new),
            backend: report.backend,
            lost: report.lost.clone(),
        })
    }
}
