// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's input.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::file::JobFile;
use super::{Error, ErrorKind};

/// A regular file, and how it looked when the job began.
pub(super) struct Source {
    pub(super) file: JobFile,
    pub(super) metadata: Metadata,
}

impl Source {
    pub(super) fn open(name: &Path) -> Result<Self, Error> {
        let file = open_to_read(name)?;
        let metadata = file.metadata()?;
        expect_regular(&metadata).map_err(|kind| file.error(kind))?;
        Ok(Self { file, metadata })
    }

    pub(super) fn size(&self) -> u64 {
        self.metadata.len()
    }

    /// Fails if what the job has read may not be the file's whole content at one moment.
    pub(super) fn expect_unchanged(&self) -> Result<(), Error> {
        let version = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        // Files such as those in /proc hold more than their size says.
        let beyond = self.file.inner().read_at(&mut [0], self.size());
        let beyond = beyond.map_err(|cause| self.file.io_error("read", cause))?;
        if beyond > 0 || version(&self.file.metadata()?) != version(&self.metadata) {
            return Err(self.file.error(ErrorKind::Changed));
        }
        Ok(())
    }
}

/// Opens `name` without waiting for a writer, should it be a named pipe.
pub(super) fn open_to_read(name: &Path) -> Result<JobFile, Error> {
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let mut options = fs::File::options();
    let file = options.read(true).custom_flags(flags.bits()).open(name);
    let file = file.map_err(|cause| ErrorKind::io("open", cause).at(name))?;
    let file = JobFile::new(file, name);
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty())).map_err(|e| file.io_error("open", e))?;
    Ok(file)
}

pub(super) fn expect_regular(file: &Metadata) -> Result<(), ErrorKind> {
    if file.is_dir() {
        Err(ErrorKind::Directory)
    } else if file.is_file() {
        Ok(())
    } else {
        Err(ErrorKind::NotRegular)
    }
}
