// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's input.

use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::Path;

use nix::fcntl::OFlag;

use super::endpoint::Endpoint;
use super::file::{JobFile, Origin, expect_regular};
use super::spool::Spool;
use crate::error::{Error, ErrorKind};
use crate::options::Options;
use crate::report::Meter;

/// An open source, and how it looked when the job began.
pub(crate) struct Source {
    pub(crate) file: JobFile,
    pub(crate) metadata: Metadata,
    pub(crate) meter: Meter,
    size: u64,
    /// For a stream. It fills `file`.
    spool: Option<Spool>,
}

impl Source {
    pub(crate) fn open(from: &Endpoint, options: &Options) -> Result<Self, Error> {
        let mut source = match from {
            Endpoint::Path(name) => {
                let file = JobFile::open(name, OFlag::O_RDONLY)?;
                // O_EXCL keeps a block device from being mounted, or written by way of a partition
                // or of its whole drive. One that is in use already can be read all the same.
                let is_device = file.metadata()?.file_type().is_block_device();
                let claimed = is_device.then(|| JobFile::open(name, OFlag::O_EXCL).ok());
                Self::of(claimed.flatten().unwrap_or(file))
            }
            Endpoint::Standard => {
                let name = Path::new("standard input");
                Self::stream(JobFile::duplicate(io::stdin().as_fd(), Some(name))?)
            }
            Endpoint::Descriptor(open) => match JobFile::duplicate(open.0.as_fd(), None)? {
                file if file.is_stream()? => Self::stream(file),
                file => Self::of(file.ready(false, false)?),
            },
            Endpoint::Range(whole, bytes) => match Self::open(whole, options)? {
                whole if whole.is_pipe() => Err(whole.file.error(ErrorKind::NotRegular)),
                whole => Self::of(whole.file.within(bytes)?),
            },
            Endpoint::Memory(memory) => {
                let file = JobFile::in_memory(Path::new("the source in memory"), Origin::Memory)?;
                file.write(0, &memory.lock())?;
                Self::of(file)
            }
        }?;
        source.meter = Meter::new(&options.progress);
        Ok(source)
    }

    /// Opens a regular file.
    pub(crate) fn open_regular(name: &Path) -> Result<Self, Error> {
        let source = Self::of(JobFile::open(name, OFlag::O_RDONLY)?)?;
        expect_regular(&source.metadata).map_err(|kind| kind.at(name))?;
        Ok(source)
    }

    /// For a regular file or a block device that is open already.
    pub(crate) fn of(file: JobFile) -> Result<Self, Error> {
        Ok(Self {
            metadata: file.metadata()?,
            size: file.size()?,
            file,
            meter: Meter::default(),
            spool: None,
        })
    }

    fn stream(pipe: JobFile) -> Result<Self, Error> {
        let metadata = pipe.metadata()?;
        let (spool, file) = Spool::reading(pipe)?;
        Ok(Self {
            metadata,
            spool: Some(spool),
            ..Self::of(file)?
        })
    }

    /// Whether it is a whole regular file on some filesystem.
    pub(crate) fn is_regular(&self) -> bool {
        self.file.is_regular()
    }

    pub(crate) fn is_device(&self) -> bool {
        !self.is_pipe() && self.metadata.file_type().is_block_device()
    }

    pub(crate) fn is_pipe(&self) -> bool {
        self.spool.is_some()
    }

    /// For a pipe, what has arrived so far.
    pub(crate) fn size(&self) -> u64 {
        match self.spool {
            Some(_) => self.file.size().unwrap_or(0),
            None => self.size,
        }
    }

    /// Makes `bytes` from `position` ready to be read, and gives up what is before them. Gives the
    /// end of what is ready, which falls short of them only if the source does.
    pub(crate) fn fill(&self, position: u64, bytes: u64) -> Result<u64, Error> {
        match &self.spool {
            Some(spool) => spool.fill(&self.file, position..position + bytes),
            None => Ok(self.size),
        }
    }

    /// Fails if what the job has read may not be the file's content at one moment.
    pub(crate) fn expect_unchanged(&self) -> Result<(), Error> {
        if self.is_pipe() || self.is_device() {
            return Ok(());
        }
        let version = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        // Files such as those in /proc hold more than their size says.
        let beyond = self.file.inner().read_at(&mut [0], self.metadata.len());
        let beyond = beyond.map_err(|cause| self.file.io_error("read", cause))?;
        if beyond > 0 || version(&self.file.metadata()?) != version(&self.metadata) {
            return Err(self.file.error(ErrorKind::Changed));
        }
        Ok(())
    }
}
