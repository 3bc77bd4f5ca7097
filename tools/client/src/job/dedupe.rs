// SPDX-License-Identifier: MIT OR Apache-2.0
//! Deduplication: equal blocks of many files come to share their storage.
//!
//! The job finds its `files`, has a device `scan` them for a fingerprint of each block, sorts those
//! in a `table`, and asks the kernel to `share` each run of equal blocks. The kernel first compares
//! the bytes, with both files locked. So neither a wrong fingerprint nor a file that changes
//! meanwhile can alter any file's content.

mod files;
mod scan;
mod share;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::{Error, ErrorKind, Options, Report};
use crate::io::CHUNK_BYTES;
use crate::report::Summary;

/// How to deduplicate. The default shares blocks of 64 KiB.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deduplication {
    /// A power of two within [`Self::BLOCK_BYTES`], and no less than the filesystem's block.
    pub block_bytes: u64,
    /// Only find what could be shared. This works on any filesystem.
    pub dry_run: bool,
}

impl Deduplication {
    /// The shortest and the longest block.
    pub const BLOCK_BYTES: RangeInclusive<u64> = 4 << 10..=CHUNK_BYTES as u64;
}

impl Default for Deduplication {
    fn default() -> Self {
        Self {
            block_bytes: 64 << 10,
            dry_run: false,
        }
    }
}

/// A finished [`dedupe`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Deduplicated {
    /// Its `bytes_in` is the data that was scanned, which leaves out holes. Its path is the scan's.
    pub report: Report,
    /// The files that were scanned. Hard links count once.
    pub files: u64,
    /// The bytes that gave up storage of their own, or in a dry run would have.
    pub bytes_shared: u64,
    /// The bytes that equal others, but whose storage was shared already, so that none was freed.
    pub bytes_already_shared: u64,
    /// The files that changed or vanished meanwhile. Their blocks may be left unshared.
    pub changed: BTreeSet<PathBuf>,
    /// What it could not do. It did the rest.
    pub errors: Vec<Error>,
}

/// Makes equal blocks share their storage, in the regular files that `paths` name or that are in
/// those directories. It follows no symbolic link within a directory, and shares only within each
/// filesystem. It holds 32 bytes in memory for each block.
pub fn dedupe(
    paths: &[impl AsRef<Path>],
    how: &Deduplication,
    options: &Options,
) -> Result<Deduplicated, Error> {
    let (start, block_bytes) = (Instant::now(), how.block_bytes);
    if !block_bytes.is_power_of_two() || !Deduplication::BLOCK_BYTES.contains(&block_bytes) {
        let subject = paths.first().map_or(Path::new("dedupe"), AsRef::as_ref);
        let least = *Deduplication::BLOCK_BYTES.start();
        return Err(ErrorKind::BlockSize { least }.at(subject));
    }
    let mut outcome = Deduplicated {
        report: Report::new(start, 0, 0, Summary::default()),
        files: 0,
        bytes_shared: 0,
        bytes_already_shared: 0,
        changed: BTreeSet::new(),
        errors: Vec::new(),
    };
    let mut filesystems = BTreeMap::<u64, Vec<_>>::new();
    for file in files::find(paths, &mut outcome) {
        filesystems.entry(file.filesystem()).or_default().push(file);
    }
    for files in filesystems.into_values() {
        let files = files::Numbered::new(files, block_bytes);
        if !how.dry_run
            && let Err(refusal) = share::expect_support(&files)
        {
            outcome.errors.push(refusal);
            continue;
        }
        let table = scan::scan(&files, options, &mut outcome)?;
        let runs = table.into_runs(&mut |it| outcome.bytes_already_shared += files.length_of(it));
        share::share(&files, runs, how.dry_run, options, &mut outcome)?;
    }
    outcome.report.elapsed = start.elapsed();
    Ok(outcome)
}

impl Deduplicated {
    /// Notes what went wrong with one file.
    fn note(&mut self, error: Error) {
        match error.kind {
            ErrorKind::Changed => drop(self.changed.insert(error.file)),
            _ => self.errors.push(error),
        }
    }
}
