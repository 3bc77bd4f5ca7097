// SPDX-License-Identifier: MIT OR Apache-2.0
//! Replacing a file with its compressed or decompressed form.
//!
//! A job has verified and synced its output by the time that it returns. Only then is the source
//! removed, and only if it is still what it was before the job.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::libc::{S_ISGID, S_ISUID, S_ISVTX};
use nvme_csd::job::{Error, ErrorKind, Name, Report};

use super::header::{Header, Start};
use super::summary::Sizes;
use super::{Csdzip, names};

/// Small files run together, so that they share syncs. The limit on their size bounds the space that
/// is needed before their sources are removed.
const QUEUE_FILES: usize = 256;
const QUEUE_BYTES: u64 = 16 << 20;

pub(super) struct Replacement {
    src: PathBuf,
    dst: PathBuf,
    /// The source's, from before the job.
    metadata: Metadata,
    header: Header,
}

impl Csdzip<'_> {
    pub(super) fn replace(&mut self, src: &Path, metadata: Metadata) {
        if let Some(why) = objection(&metadata, self.flags.force) {
            return self.ignore(src, why);
        }
        let Some((dst, header)) = self.destination(src) else {
            return;
        };
        let job = Replacement {
            src: src.to_owned(),
            dst,
            metadata,
            header,
        };
        self.wait_for(&job.dst);
        if let Ok(existing) = fs::symlink_metadata(&job.dst) {
            self.run_queue();
            return self.overwrite(&job, &existing);
        }
        let bytes = self.queue.iter().chain([&job]).map(|it| it.metadata.len());
        // A batch would make the outputs of hard links hard links too, which gzip does not.
        if bytes.sum::<u64>() > QUEUE_BYTES
            || self.queue.len() == QUEUE_FILES
            || job.metadata.nlink() > 1
        {
            self.run_queue();
        }
        self.queue.push(job);
    }

    /// Runs the jobs that are queued, if one of them makes or removes `name`.
    pub(super) fn wait_for(&mut self, name: &Path) {
        if self.queue.iter().any(|it| it.src == name || it.dst == name) {
            self.run_queue();
        }
    }

    pub(super) fn run_queue(&mut self) {
        let jobs = std::mem::take(&mut self.queue);
        for (job, outcome) in jobs.iter().zip(self.run_together(&jobs, false)) {
            self.finish(job, outcome);
        }
    }

    /// Gives the outcomes in the order of the jobs.
    fn run_together(&self, jobs: &[Replacement], force: bool) -> Vec<Result<Report, Error>> {
        let pairs = Vec::from_iter(jobs.iter().map(|it| (it.src.clone(), it.dst.clone())));
        let (mut options, mut outcomes) = (self.options.clone(), Vec::new());
        options.force = force;
        if !pairs.is_empty() {
            let done = |index, outcome| outcomes.push((index, outcome));
            self.task.run_all(&pairs, &options, done);
        }
        outcomes.sort_by_key(|&(index, _)| index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn destination(&mut self, src: &Path) -> Option<(PathBuf, Header)> {
        let flags = self.flags;
        if flags.decompress {
            let plain = self.plain_name(src)?;
            let file = self.checked(src, "open", File::open(src))?;
            let (start, bytes) = self.checked(src, "read", Start::read(file))?;
            let header = self.expect_gzip(src, start, &bytes)?;
            let saved = header.name.as_ref().filter(|_| flags.name);
            return Some((saved.map_or(plain, |it| src.with_file_name(it)), header));
        }
        if let Some(suffix) = names::suffix(src, &flags.suffix).filter(|_| !flags.force) {
            if self.mentions_suffixes() {
                let (src, suffix) = (Name(src), suffix.display());
                self.console.note(format_args!(
                    "{src} already has {suffix} suffix -- unchanged"
                ));
            }
            return None;
        }
        Some((
            names::with_suffix(src, &flags.suffix),
            self.own_header(Some(src)),
        ))
    }

    fn overwrite(&mut self, job: &Replacement, existing: &Metadata) {
        let dst = &job.dst;
        if *dst == job.src
            || (existing.dev(), existing.ino()) == (job.metadata.dev(), job.metadata.ino())
        {
            return self.console.fail_at(dst, "is the same file as its source");
        }
        if !self.flags.force && !self.is_confirmed(dst) {
            let message = format!("{} already exists; not overwritten", Name(dst));
            // gzip says this even under -q.
            if self.flags.quiet {
                self.console.say(&message);
            }
            return self.console.warn(message);
        }
        let run = |this: &Self| this.run_together(std::slice::from_ref(job), true).remove(0);
        let mut outcome = run(self);
        // A job replaces in one step, but only a regular file of the kind that it writes.
        if let Err(Error {
            kind: ErrorKind::LooksLikeInput { .. } | ErrorKind::Symlink | ErrorKind::NotRegular,
            file,
            ..
        }) = &outcome
            && file == dst
        {
            if self.checked(dst, "remove", fs::remove_file(dst)).is_none() {
                return;
            }
            outcome = run(self);
        }
        self.finish(job, outcome);
    }

    fn is_confirmed(&self, dst: &Path) -> bool {
        let mut answer = String::new();
        if io::stdin().is_terminal() {
            let question = format!(
                "csdzip: {} already exists; do you wish to overwrite (y or n)? ",
                Name(dst)
            );
            self.console.print_to_stderr(question.as_bytes());
            let _ = io::stdin().read_line(&mut answer);
        }
        answer.starts_with(['y', 'Y'])
    }

    fn finish(&mut self, job: &Replacement, outcome: Result<Report, Error>) {
        let Some(report) = self.conclude(&job.src, outcome) else {
            return;
        };
        if let Some(seconds) = job.header.time.filter(|_| self.flags.name) {
            let time = UNIX_EPOCH + Duration::from_secs(seconds.into());
            if let Err(cause) = File::open(&job.dst).and_then(|file| file.set_modified(time)) {
                self.console.warn(format_args!(
                    "{}: cannot set its time: {cause}",
                    Name(&job.dst)
                ));
            }
        }
        let mut verb = "created";
        if !self.flags.keep {
            match remove_if_unchanged(&job.src, &job.metadata) {
                Ok(()) => verb = "replaced with",
                Err(cause) => self
                    .console
                    .warn(format_args!("{} was not removed: {cause}", Name(&job.src))),
            }
        }
        let ratio = Sizes::of(&report, job.header.bytes, self.flags).ratio();
        self.tell(&job.src, &format!("{ratio} -- {verb} {}", Name(&job.dst)));
    }
}

/// Why gzip leaves such a file alone, if it does.
fn objection(file: &Metadata, force: bool) -> Option<&'static str> {
    let has = |bit| file.mode() & bit != 0;
    let objections = [
        (!file.is_file(), "is not a directory or a regular file"),
        (has(S_ISUID), "is set-user-ID on execution"),
        (has(S_ISGID), "is set-group-ID on execution"),
        (has(S_ISVTX) && !force, "has the sticky bit set"),
        (file.nlink() > 1 && !force, "has other links"),
    ];
    objections
        .into_iter()
        .find_map(|(holds, why)| holds.then_some(why))
}

fn remove_if_unchanged(name: &Path, before: &Metadata) -> io::Result<()> {
    let version = |it: &Metadata| (it.dev(), it.ino(), it.len(), it.mtime(), it.mtime_nsec());
    if version(&fs::metadata(name)?) != version(before) {
        return Err(io::Error::other(
            "it has changed, and the output may lack the change",
        ));
    }
    fs::remove_file(name)
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process};

    use super::remove_if_unchanged;

    #[test]
    fn a_source_that_has_grown_is_not_removed() {
        let name = &env::temp_dir().join(format!("csdzip-grown-{}", process::id()));
        let [short, long] = ["a line\n", "a line\nand another\n"].map(|text| {
            fs::write(name, text).unwrap();
            fs::metadata(name).unwrap()
        });
        assert!(remove_if_unchanged(name, &short).is_err() && name.exists());
        assert!(remove_if_unchanged(name, &long).is_ok() && !name.exists());
    }
}
