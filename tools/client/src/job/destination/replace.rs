// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which existing files a job may replace.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::blank::is_blank;
use crate::job::file::JobFile;
use crate::job::options::identity;
use crate::job::source::{expect_regular, open_to_read};
use crate::job::{Error, ErrorKind, Options};

/// What a job writes, which is also what it may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::job) enum Content {
    Compressed,
    Plain,
    /// Anything, so what a file holds is no hint of a mistake.
    Any,
    /// A sound version of a damaged file, which may be the source itself.
    Repaired,
}

/// All that decides whether one job may take a name.
#[derive(Clone, Copy)]
pub(in crate::job) struct Guard<'a> {
    pub(in crate::job) source: &'a Metadata,
    pub(in crate::job) writes: Content,
    pub(in crate::job) options: &'a Options,
}

impl Guard<'_> {
    /// Passes if `name` is free or may be replaced.
    ///
    /// The objections that `force` cannot lift come first, so that it is never suggested in vain.
    pub(super) fn check(&self, name: &Path) -> Result<(), Error> {
        let entry = match fs::symlink_metadata(name) {
            Ok(entry) => entry,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(cause) => return Err(ErrorKind::io("create", cause).at(name)),
        };
        let refuse = |kind: ErrorKind| Err(kind.at(name));
        let is_source = |target| identity(&target) == identity(self.source);
        if self.writes != Content::Repaired && fs::metadata(name).is_ok_and(is_source) {
            return refuse(ErrorKind::SameFile);
        }
        // Replacing the link could break /dev/stdout, and following it could hit any file.
        if entry.is_symlink() {
            return refuse(ErrorKind::Symlink);
        }
        expect_regular(&entry).map_err(|kind| kind.at(name))?;
        if entry.len() > 0 && matches!(self.writes, Content::Compressed | Content::Plain) {
            let mut start = vec![0; entry.len().min(MAGIC_BYTES) as usize];
            open_to_read(name)?.read(0, &mut start)?;
            let compressed = is_compressed(&start);
            if compressed != (self.writes == Content::Compressed) {
                return refuse(ErrorKind::LooksLikeInput { compressed });
            }
        }
        if self.options.protects(&entry) {
            return refuse(ErrorKind::Protected);
        }
        if !self.options.force {
            return refuse(ErrorKind::Exists);
        }
        Ok(())
    }

    /// The same for a block device, which counts as empty if it starts with zeros.
    pub(in crate::job) fn check_device(&self, device: &JobFile, size: u64) -> Result<(), Error> {
        if matches!(self.writes, Content::Compressed | Content::Plain) {
            // Reading ahead would fetch data that the job itself may never move.
            let _ = posix_fadvise(device, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
            let mut start = vec![0; size.min(MAGIC_BYTES) as usize];
            device.read(0, &mut start)?;
            let compressed = is_compressed(&start);
            let differs = compressed != (self.writes == Content::Compressed);
            if differs && (compressed || !is_blank(device, size, self.options)?) {
                return Err(device.error(ErrorKind::DeviceLooksLikeInput { compressed }));
            }
        }
        if self.options.protects(&device.metadata()?) {
            return Err(device.error(ErrorKind::Protected));
        }
        if !self.options.force {
            return Err(device.error(ErrorKind::BlockDevice));
        }
        Ok(())
    }
}

const MAGIC_BYTES: u64 = 10;

fn is_compressed(start: &[u8]) -> bool {
    match start {
        [0x1f, 0x8b, 8, ..] => true,                 // gzip
        [0x28, 0xb5, 0x2f, 0xfd, ..] => true,        // zstd
        [0x04, 0x22, 0x4d, 0x18, ..] => true,        // lz4
        [0x02, 0x21, 0x4c, 0x18, ..] => true,        // Legacy lz4
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => true, // A skippable frame of zstd or lz4
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => true,
        [b'B', b'Z', b'h', b'1'..=b'9', block @ ..] => block.starts_with(b"1AY&SY"),
        _ => false,
    }
}
