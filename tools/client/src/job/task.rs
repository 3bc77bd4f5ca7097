// SPDX-License-Identifier: MIT OR Apache-2.0
//! The jobs that take one file to another, as a value.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::pair::{Pair, Written};
use super::{Action, Compression, Endpoint, Error, Options, Report};
use super::{batch, compress, copy, decompress};
use crate::io::{Content, grants_more};
use crate::options::identity;
use crate::pipeline::Pool;
use crate::report::Meter;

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
    /// tree could pick one with a symbolic link. Sources that are hard links to one file get
    /// destinations that are too.
    pub fn run_all(
        &self,
        pairs: &[(PathBuf, PathBuf)],
        options: &Options,
        done: impl FnMut(usize, Result<Report, Error>),
    ) {
        let pairs = pairs.iter().cloned().enumerate();
        let jobs = pairs.map(|(index, (src, dst))| (index, src, dst));
        batch::run(self, jobs, options, false, done);
    }

    /// [`Self::run_all`] for jobs that are found as it goes, such as by a [`Walk`](super::Walk). Each is
    /// a value for `done`, a source and a destination.
    ///
    /// It takes at most a few hundred jobs ahead, on this thread. It skips a source that is one of its
    /// own outputs.
    pub fn run_each<T>(
        &self,
        jobs: impl IntoIterator<Item = (T, PathBuf, PathBuf)>,
        options: &Options,
        done: impl FnMut(T, Result<Report, Error>),
    ) {
        batch::run(self, jobs.into_iter(), options, true, done);
    }

    pub(super) fn writes(&self) -> Content {
        match self {
            Self::Compress(_) => Content::Compressed,
            Self::Decompress => Content::Plain,
            Self::Copy => Content::Any,
        }
    }

    pub(super) fn write<'a>(
        &self,
        src: &Endpoint,
        dst: &Endpoint,
        options: &'a Options,
        pool: Option<&'a Pool>,
    ) -> Result<Written<'a>, Error> {
        if let (Endpoint::Path(src), Endpoint::Path(dst)) = (src, dst)
            && let Some(skipped) = self.skip_if_current(src, dst, options)
        {
            return Ok(skipped);
        }
        let pair = Pair::open(src, Some(dst), self.writes(), options)?;
        let pair = Pair { pool, ..pair };
        match self {
            Self::Compress(how) => compress::write(pair, how),
            Self::Decompress => decompress::write(pair),
            Self::Copy => copy::write(pair),
        }
    }

    /// Does what [`Options::update`] asks for a destination that is current.
    pub(super) fn skip_if_current<'a>(
        &self,
        src: &Path,
        dst: &Path,
        options: &Options,
    ) -> Option<Written<'a>> {
        let output = options.update.then(|| fs::symlink_metadata(dst))?.ok()?;
        let source = fs::metadata(src).ok()?;
        // Linking to the output also changes its status, and would hide a source that was shut.
        if !self.is_current(&source, &output) || grants_more((dst, &output), (src, &source)) {
            return None;
        }
        // Another name of a file with several may have a source of its own by now.
        if let Some(mut outputs) = options.outputs().filter(|_| output.nlink() == 1) {
            let file = identity(&output);
            // It is another source's, whose time is the same by chance.
            if outputs.written.contains(file) || outputs.current.contains(file) {
                return None;
            }
            outputs.current.insert(file);
        }
        Meter::new(&options.progress).reach(source.len());
        let mut skipped = Written::without_work(Action::Skipped, None);
        (skipped.report.bytes_in, skipped.report.bytes_out) = (source.len(), output.len());
        Some(skipped)
    }

    fn is_current(&self, source: &Metadata, output: &Metadata) -> bool {
        // This time also moves with a new mode or ACL, and no writer can set it back.
        let changed = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        let has_its_size = match self {
            Self::Compress(_) => output.len() > 0,
            Self::Decompress => true,
            Self::Copy => output.len() == source.len(),
        };
        source.is_file()
            && output.is_file()
            && identity(source) != identity(output)
            && has_its_size
            && output.modified().ok() == source.modified().ok()
            && changed(output) >= changed(source)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::num::NonZero;
    use std::os::unix::fs::symlink;
    use std::time::Duration;
    use std::{fs, iter, thread};

    use super::{Action, Options, Task};
    use crate::io::Scratch;
    use crate::job::{ErrorKind, Rate};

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

    #[test]
    fn a_job_that_waits_for_its_rate_can_be_cancelled() {
        let (folder, mut options) = (Scratch::new(), Options::default());
        options.rate = Some(Rate::new(NonZero::<u64>::MIN));
        let src = folder.file("a", &[1; 100_000]);
        let outcome = thread::scope(|scope| {
            let job = scope.spawn(|| Task::Copy.run(src.name(), folder.path("b"), &options));
            thread::sleep(Duration::from_millis(50));
            options.cancellation.cancel();
            job.join().unwrap()
        });
        assert!(matches!(outcome.unwrap_err().kind, ErrorKind::Cancelled));
    }

    #[test]
    fn a_batch_takes_few_jobs_ahead_and_skips_its_own_outputs() {
        let folder = Scratch::new();
        let at = |name| folder.path(name);
        fs::write(at("a"), "a").unwrap();
        let missing = iter::repeat_n(("missing", "x"), 2000);
        let jobs = [("a", "b")].into_iter().chain(missing).chain([("b", "c")]);
        let (taken, mut ended, mut actions) = (Cell::new(0), 0, Vec::new());
        let jobs = jobs.enumerate().map(|(index, (src, dst))| {
            taken.set(index + 1);
            let dst = if dst == "x" { &index.to_string() } else { dst };
            ((), at(src), folder.path(dst))
        });
        Task::Copy.run_each(jobs, &Options::default(), |(), outcome| {
            assert!(taken.get() - ended <= 256);
            ended += 1;
            actions.extend(outcome.map(|report| report.action));
        });
        assert_eq!(ended, 2002);
        assert_eq!(actions, [Action::Written, Action::Skipped]);
    }
}
