// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a batch's workers do with its jobs. They compress small files several at a time.

use std::fs::{self, File};
use std::iter;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;

use super::{Finished, GROUP_FILES, Job, Original, Role, WORKERS};
use crate::device::passthrough;
use crate::io::{CHUNK_BYTES, Destination, Guard};
use crate::job::compress::small_files::{self, MAX_FILES};
use crate::job::pair::{Pair, Written};
use crate::job::{Action, Compression, Error, ErrorKind, Options, Task};
use crate::options::identity;
use crate::pipeline::Pool;
use crate::report::{Meter, Retries};

/// While there are no jobs for them, the workers give up one backend in this time.
const IDLE: Duration = Duration::from_millis(100);
/// For two groups of destinations that wait to be published, and for all else that a process has open.
const OTHER_DESCRIPTORS: u64 = 4 * GROUP_FILES as u64 + 128;
/// A file in flight has its source, its destination and that one's folder open.
const DESCRIPTORS_EACH: u64 = 3;

/// What the workers share.
pub(super) struct Workers<'a> {
    task: &'a Task,
    options: &'a Options,
    without_snapshot: Options,
    pool: Pool,
    large: Mutex<()>,
    /// The most small files in a chunk. It is 1 if no device takes more.
    together: AtomicUsize,
}

impl<'a> Workers<'a> {
    pub(super) fn new(task: &'a Task, options: &'a Options) -> Self {
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        let spare = descriptors.saturating_sub(OTHER_DESCRIPTORS);
        let together = (spare / DESCRIPTORS_EACH / WORKERS as u64).clamp(1, MAX_FILES as u64);
        // Passthrough needs three times the descriptors, and has no worker to wake for each chain.
        let nodes = options.nodes();
        let has_module = !nodes.is_empty() && !nodes.iter().any(|it| passthrough::is_node(it));
        Self {
            task,
            options,
            without_snapshot: Options {
                snapshot: false,
                ..options.clone()
            },
            pool: Pool::default(),
            large: Mutex::default(),
            together: AtomicUsize::new(if has_module { together as usize } else { 1 }),
        }
    }

    /// Does jobs until the queue is closed, and gives each as it ends.
    pub(super) fn serve(
        &self,
        queued: &Mutex<Receiver<Job>>,
    ) -> impl Iterator<Item = Finished<'_>> {
        iter::from_fn(|| self.next_jobs(queued)).flat_map(|jobs| {
            let (small, others): (Vec<_>, _) = jobs.into_iter().partition(|it| self.is_small(it));
            let small = match (self.task, small.len()) {
                (Task::Compress(how), 2..) => self.compress_together(small, how),
                _ => small.into_iter().map(|job| self.work(job)).collect(),
            };
            small
                .into_iter()
                .chain(others.into_iter().map(|job| self.work(job)))
        })
    }

    /// One job, or several small ones that are waiting and perhaps one more.
    fn next_jobs(&self, queued: &Mutex<Receiver<Job>>) -> Option<Vec<Job>> {
        let queued = queued.lock();
        let mut jobs = loop {
            match queued.recv_timeout(IDLE) {
                // An idle backend holds local memory that a large file, or another process, could use.
                Err(RecvTimeoutError::Timeout) => drop(self.pool.lock().pop()),
                job => break vec![job.ok()?],
            }
        };
        while jobs.len() < self.together.load(Relaxed)
            && jobs.last().is_some_and(|job| self.is_small(job))
            && let Ok(job) = queued.try_recv()
        {
            jobs.push(job);
        }
        Some(jobs)
    }

    fn is_small(&self, job: &Job) -> bool {
        let Task::Compress(how) = self.task else {
            return false;
        };
        job.size.is_some_and(|size| how.is_small(size)) && !matches!(job.role, Role::Link(_))
    }

    /// Any that cannot be done so gets a job of its own, which also reports what is wrong with it.
    fn compress_together(&self, jobs: Vec<Job>, how: &Compression) -> Vec<Finished<'_>> {
        let (options, mut finished) = (&self.without_snapshot, Vec::new());
        let (mut opened, mut pairs, mut alone) = (Vec::new(), Vec::new(), Vec::new());
        for job in jobs {
            if let Some(skipped) = self.task.skip_if_current(&job.src, &job.dst, options) {
                finished.push((job, Ok(skipped)));
                continue;
            }
            let (src, dst) = ((&job.src).into(), (&job.dst).into());
            match Pair::open(&src, Some(&dst), self.task.writes(), options) {
                Ok(pair) => {
                    let pool = Some(&self.pool);
                    pairs.push(Pair { pool, ..pair });
                    opened.push(job);
                }
                Err(_) => alone.push(job),
            }
        }
        let outcome = small_files::write(pairs, how);
        if outcome.lacks_device {
            self.together.store(1, Relaxed);
        }
        let mut outcomes = outcome.written.into_iter();
        for job in opened {
            match outcomes.next() {
                Some(written) if !self.needs_snapshot(&written) => finished.push((job, written)),
                _ => alone.push(job),
            }
        }
        finished.extend(alone.into_iter().map(|job| self.work(job)));
        // One report has the chunk's retries, so that the reports add up.
        let mut reports = finished
            .iter_mut()
            .flat_map(|(_, it)| it)
            .map(|it| &mut it.report);
        if let Some(report) = reports.find(|it| it.action == Action::Written) {
            report.retries = Retries::sum(outcome.retries, report.retries.take());
        }
        finished
    }

    /// A snapshot costs more than reading a small file, and few change meanwhile. So only those get one.
    fn needs_snapshot(&self, outcome: &Result<Written<'_>, Error>) -> bool {
        self.options.snapshot && matches!(outcome, Err(it) if matches!(it.kind, ErrorKind::Changed))
    }

    pub(super) fn work(&self, job: Job) -> Finished<'_> {
        let (src, dst) = ((&job.src).into(), (&job.dst).into());
        let write = |options| self.task.write(&src, &dst, options, Some(&self.pool));
        let outcome = match &job.role {
            Role::Link(original) => self.link(&job, original),
            _ if job.size > Some(CHUNK_BYTES as u64) => {
                // It has workers of its own, so one at a time is enough and bounds the memory.
                let _alone = self.large.lock();
                write(self.options)
            }
            _ => match write(&self.without_snapshot) {
                outcome if self.needs_snapshot(&outcome) => write(self.options),
                outcome => outcome,
            },
        };
        (job, outcome)
    }

    fn link(&self, job: &Job, original: &Original) -> Result<Written<'_>, Error> {
        let failed = |cause| ErrorKind::io("link", cause).at(&job.dst);
        let mut options = File::options();
        let options = options.read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK);
        let file = options.open(&original.name).map_err(failed)?;
        let (source, output) = (fs::metadata(&job.src), file.metadata());
        let (source, output) = (source.map_err(failed)?, output.map_err(failed)?);
        if identity(&output) != original.inode {
            return Err(failed(std::io::Error::other("its first name was replaced")));
        }
        // Times say nothing here, since replacing one name changes the status of all the others.
        let is_linked = |there| identity(&there) == original.inode;
        if self.options.update && fs::symlink_metadata(&job.dst).is_ok_and(is_linked) {
            Meter::new(&self.options.progress).reach(source.len());
            return Ok(Written::without_work(Action::Skipped, None));
        }
        let guard = Guard::new(&source, self.task.writes(), self.options);
        let destination = Destination::link(file, &job.dst, guard)?;
        Meter::new(&self.options.progress).reach(source.len());
        let mut linked = Written::without_work(Action::Linked, Some(destination));
        let report = &mut linked.report;
        (report.bytes_in, report.bytes_out) = (source.len(), output.len());
        (report.reason, report.backend) = (original.reason.as_deref().cloned(), original.backend);
        report.lost.clone_from(&original.lost);
        Ok(linked)
    }
}
