// SPDX-License-Identifier: MIT OR Apache-2.0
//! Asking the kernel to share each run of equal blocks, and counting what that frees.

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::statvfs::fstatvfs;

use super::Deduplicated;
use super::files::{File, Numbered};
use super::table::Run;
use crate::io::JobFile;
use crate::job::{Error, ErrorKind, Options};
use crate::options::Direction;
use crate::peer::map_data;
use crate::reflink;

/// Writers of both files wait while the kernel compares, so one request is no longer than this.
const REQUEST_BYTES: u64 = 4 << 20;
/// Linux reads no more for one hint than the drive's read-ahead, which by default is at least this.
const HINT_BYTES: usize = 128 << 10;
const MAX_OPEN_FILES: usize = 64;

/// Refuses, before any scan, a filesystem that evidently cannot share these blocks.
pub(super) fn expect_support(files: &Numbered) -> Result<(), Error> {
    let Some(file) = files.all.iter().find_map(|file| file.open().ok()) else {
        return Ok(());
    };
    if reflink::dedupe((file.as_fd(), 0), (file.as_fd(), 0), 0) == Err(Errno::EOPNOTSUPP) {
        return Err(file.error(ErrorKind::CannotShare));
    }
    let least = fstatvfs(&file).map_or(0, |it| it.block_size() as _);
    match files.block_bytes < least {
        true => Err(file.error(ErrorKind::BlockSize { least })),
        false => Ok(()),
    }
}

pub(super) fn share(
    files: &Numbered,
    runs: impl Iterator<Item = Run>,
    dry_run: bool,
    options: &Options,
    outcome: &mut Deduplicated,
) -> Result<(), Error> {
    // `None` stands for a file that could not be opened, which is noted once.
    let mut open = HashMap::<usize, Option<JobFile>>::new();
    let mut refused = None;
    for run in runs {
        let [(from, original), (to, duplicate)] =
            [run.original, run.duplicate].map(|block| files.locate(block));
        if open.len() > MAX_OPEN_FILES {
            open.retain(|_, file| file.is_none());
        }
        for index in [from, to] {
            let opened = || files.all[index].open().map_err(|it| outcome.note(it)).ok();
            open.entry(index).or_insert_with(opened);
        }
        let (Some(from_file), Some(to_file)) = (&open[&from], &open[&to]) else {
            continue;
        };
        from_file.limit(options);
        to_file.limit(options);
        let pair = Pair {
            original: (from_file, &files.all[from], original),
            duplicate: (to_file, &files.all[to], duplicate),
            block_bytes: files.block_bytes,
            dry_run,
        };
        let length = (run.blocks * files.block_bytes).min(files.all[to].size - duplicate);
        for start in (0..length).step_by(REQUEST_BYTES as usize) {
            if options.cancellation.is_cancelled() {
                return Err(to_file.error(ErrorKind::Cancelled));
            } else if refused == Some(to) {
                break;
            }
            if let Err(error) = pair.share(start..length.min(start + REQUEST_BYTES), outcome) {
                let is_hopeless = matches!(error.kind, ErrorKind::CannotShare);
                outcome.note(error);
                if is_hopeless {
                    return Ok(());
                }
                refused = Some(to);
            }
        }
    }
    Ok(())
}

/// The two sides of a run: each a file, how it was found, and where the run starts in it.
struct Pair<'a> {
    original: (&'a JobFile, &'a File, u64),
    duplicate: (&'a JobFile, &'a File, u64),
    block_bytes: u64,
    dry_run: bool,
}

impl Pair<'_> {
    /// Shares a part of the run.
    fn share(&self, part: Range<u64>, outcome: &mut Deduplicated) -> Result<(), Error> {
        // The kernel would read what it compares one page at a time.
        let sides = [self.original, self.duplicate];
        for (file, _, start) in sides.into_iter().filter(|_| !self.dry_run) {
            file.pace(Direction::Read, (part.end - part.start) as usize);
            for at in part.clone().step_by(HINT_BYTES) {
                let (position, length) = (start + at, (part.end - at).min(HINT_BYTES as u64));
                let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
                let _ = posix_fadvise(file, position as _, length as _, advice);
            }
        }
        self.share_equal_blocks(part, outcome)
    }

    /// If the two sides differ by now, it halves the part until it has found the blocks that do.
    fn share_equal_blocks(
        &self,
        part: Range<u64>,
        outcome: &mut Deduplicated,
    ) -> Result<(), Error> {
        let sides = [self.original, self.duplicate];
        let [from, to] = sides.map(|(file, _, start)| (file.as_fd(), start + part.start));
        let (file, length) = (self.duplicate.0, part.end - part.start);
        // Only now is it known whether another file still holds the duplicate's storage.
        let map = map_data(file.inner(), to.1..to.1 + length);
        let own = map.iter().filter(|it| !it.is_shared);
        let freed: u64 = own.map(|it| it.bytes.end - it.bytes.start).sum();
        let shared = match self.dry_run {
            true => Ok(true),
            false => reflink::dedupe(from, to, length),
        };
        let changed = sides
            .into_iter()
            .filter(|(file, found, _)| found.has_changed(file));
        let changed = changed.map(|(_, found, _)| found.name.clone());
        match shared {
            Ok(true) => {
                outcome.bytes_shared += freed;
                outcome.bytes_already_shared += length - freed;
                return Ok(());
            }
            Ok(false) => outcome.changed.extend(changed),
            // A file has shrunk, or its short last block is no longer its last.
            Err(Errno::EINVAL) if changed.clone().count() > 0 => outcome.changed.extend(changed),
            Err(Errno::EOPNOTSUPP) => return Err(file.error(ErrorKind::CannotShare)),
            Err(cause) => return Err(file.io_error("share its blocks", cause)),
        }
        if length > self.block_bytes {
            let middle = part.start + length.div_ceil(self.block_bytes) / 2 * self.block_bytes;
            self.share_equal_blocks(part.start..middle, outcome)?;
            self.share_equal_blocks(middle..part.end, outcome)?;
        }
        Ok(())
    }
}
