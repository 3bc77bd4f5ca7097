// SPDX-License-Identifier: MIT OR Apache-2.0
//! The jobs that take one file to another, as a value, and many of them at once.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use parking_lot::Mutex;

use super::pair::{Pair, Written};
use super::{Compression, Endpoint, Error, ErrorKind, Options, Report, compress, copy, decompress};
use crate::io::{CHUNK_BYTES, Content, publish_together};
use crate::pipeline::Pool;

/// Files in flight. A small one spends most of its time waiting for a drive or the device.
const WORKERS: usize = 8;
/// Destinations that share one sync. Each holds two descriptors until then.
const GROUP_FILES: usize = 64;
/// How long the first of a group waits for others.
const GROUP_WAIT: Duration = Duration::from_millis(500);

/// A job from one file to another.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Task {
    /// [`compress`](super::compress()).
    Compress(Compression),
    /// [`decompress`](super::decompress()).
    Decompress,
    /// [`copy`](super::copy()).
    Copy,
}

type Finished<'a> = (usize, Result<Written<'a>, Error>);

impl Task {
    /// Runs it once.
    pub fn run(
        &self,
        src: impl Into<Endpoint>,
        dst: impl Into<Endpoint>,
        options: &Options,
    ) -> Result<Report, Error> {
        self.write(&src.into(), &dst.into(), options, None)?
            .publish()
    }

    /// Runs it on each pair of a source and a destination, in any order and several at a time.
    ///
    /// Small files cost far less this way, since they share buffers and syncs. As each job ends,
    /// `done` is called on this thread with its index in `pairs`. Of pairs that name the same
    /// destination, all but one fail. No destination may be a block device, since whoever made a
    /// tree could pick one with a symbolic link.
    pub fn run_all(
        &self,
        pairs: &[(PathBuf, PathBuf)],
        options: &Options,
        mut done: impl FnMut(usize, Result<Report, Error>),
    ) {
        let options = &Options {
            batch: Some(Default::default()),
            ..options.clone()
        };
        let mut names = HashSet::new();
        let repeated: Vec<_> = pairs.iter().map(|(_, dst)| !names.insert(dst)).collect();
        let (next, large) = (AtomicUsize::new(0), Mutex::new(()));
        let pool = &Pool::default();
        let run_next = || {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let (src, dst) = pairs.get(index)?;
            if repeated[index] {
                return Some((index, Err(ErrorKind::Protected.at(dst))));
            }
            // A large file has workers of its own, so one at a time is enough and bounds the memory.
            let is_large = fs::metadata(src).is_ok_and(|file| file.len() > CHUNK_BYTES as u64);
            let _alone = is_large.then(|| large.lock());
            Some((
                index,
                self.write(&src.into(), &dst.into(), options, Some(pool)),
            ))
        };
        thread::scope(|scope| {
            let (sender, finished) = mpsc::sync_channel(GROUP_FILES);
            for _ in 0..WORKERS.min(pairs.len()) {
                let sender = sender.clone();
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    iter::from_fn(run_next).try_for_each(|job| sender.send(job).ok());
                    // With one thread fewer, one backend fewer is needed.
                    drop(pool.lock().pop());
                });
            }
            drop(sender);
            while let Some(group) = next_group(&finished) {
                conclude(group, &mut done);
            }
        });
        // Some are left only if no thread could start.
        iter::from_fn(run_next).for_each(|job| conclude(vec![job], &mut done));
    }

    fn write<'a>(
        &self,
        src: &Endpoint,
        dst: &Endpoint,
        options: &'a Options,
        pool: Option<&'a Pool>,
    ) -> Result<Written<'a>, Error> {
        let open =
            |writes| Pair::open(src, Some(dst), writes, options).map(|it| Pair { pool, ..it });
        match self {
            Self::Compress(how) => compress::write(open(Content::Compressed)?, how),
            Self::Decompress => decompress::write(open(Content::Plain)?),
            Self::Copy => copy::write(open(Content::Any)?),
        }
    }
}

fn next_group<'a>(finished: &Receiver<Finished<'a>>) -> Option<Vec<Finished<'a>>> {
    let first = finished.recv().ok()?;
    let end = Instant::now() + GROUP_WAIT;
    let more = || {
        finished
            .recv_timeout(end.saturating_duration_since(Instant::now()))
            .ok()
    };
    Some(
        iter::once(first)
            .chain(iter::from_fn(more))
            .take(GROUP_FILES)
            .collect(),
    )
}

fn conclude(group: Vec<Finished<'_>>, done: &mut impl FnMut(usize, Result<Report, Error>)) {
    let (mut jobs, mut destinations) = (Vec::new(), Vec::new());
    for (index, outcome) in group {
        match outcome.map(|mut job| (job.destination.take(), job)) {
            Ok((Some(destination), job)) => {
                jobs.push((index, job));
                destinations.push(destination);
            }
            outcome => done(index, outcome.map(|(_, job)| job.into_report())),
        }
    }
    for ((index, job), published) in jobs.into_iter().zip(publish_together(destinations)) {
        done(index, published.map(|()| job.into_report()));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::{ErrorKind, Options, Task};
    use crate::io::Scratch;

    #[test]
    fn force_lets_no_output_of_a_batch_replace_another() {
        let folder = Scratch::new();
        let at = |name| folder.path(name);
        symlink(".", at("alias")).unwrap();
        let pairs = [("a", "out"), ("b", "alias/out")].map(|(src, dst)| {
            fs::write(at(src), src).unwrap();
            (at(src), at(dst))
        });
        let options = Options {
            force: true,
            ..Options::default()
        };
        let mut copied = Vec::new();
        Task::Copy.run_all(&pairs, &options, |index, outcome| match outcome {
            Ok(_) => copied.push(fs::read(&pairs[index].0).unwrap()),
            Err(error) => assert!(matches!(error.kind, ErrorKind::Protected), "{error}"),
        });
        assert_eq!(copied, [fs::read(at("out")).unwrap()]);
    }
}
