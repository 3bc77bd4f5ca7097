// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's input.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::OnceLock;

use nix::fcntl::OFlag;
use nix::libc::O_NOCTTY;

use super::attributes::Attributes;
use super::endpoint::Endpoint;
use super::file::{JobFile, Origin, expect_regular};
use super::holes::Holes;
use super::snapshot;
use super::spool::Spool;
use crate::error::{Error, ErrorKind};
use crate::options::identity;
use crate::options::{Cancellation, Options};
use crate::report::{Loss, Meter};

/// An open source, and how it looked when the job began.
pub(crate) struct Source {
    pub(crate) file: JobFile,
    pub(crate) metadata: Metadata,
    pub(crate) meter: Meter,
    pub(crate) attributes: Attributes,
    pub(crate) cancellation: Cancellation,
    size: u64,
    holes: OnceLock<Holes>,
    /// The file itself, if `file` is a snapshot of it.
    original: Option<JobFile>,
    /// For a stream. It fills `file`.
    spool: Option<Spool>,
}

impl Source {
    pub(crate) fn open(from: &Endpoint, options: &Options) -> Result<Self, Error> {
        let mut source = match from {
            Endpoint::Path(name) => Self::named(name),
            Endpoint::Standard => {
                let name = Path::new("standard input");
                Self::stream(JobFile::duplicate(io::stdin().as_fd(), Some(name))?)
            }
            Endpoint::Descriptor(open) => match open.duplicate()? {
                file if file.is_stream()? => Self::stream(file),
                file if file.is_generated()? => Self::generated(&file),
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
        source.cancellation = options.cancellation.clone();
        Ok(source)
    }

    fn named(name: &Path) -> Result<Self, Error> {
        let failed = |cause| ErrorKind::io("open", cause).at(name);
        let target = fs::metadata(name).map_err(failed)?;
        let kind = target.file_type();
        if kind.is_fifo() || kind.is_socket() || kind.is_char_device() {
            // /dev/stdin cannot be opened if it is a socket, or a named pipe whose writer has left.
            let standard = JobFile::duplicate(io::stdin().as_fd(), Some(name)).ok();
            let is_target = |file: Metadata| identity(&file) == identity(&target);
            let standard =
                standard.filter(|it| !kind.is_char_device() && it.metadata().is_ok_and(is_target));
            // A named pipe waits here for its writer. It would otherwise read as empty.
            let open = || File::options().read(true).custom_flags(O_NOCTTY).open(name);
            return Self::stream(match standard {
                Some(standard) => standard,
                None => JobFile::new(open().map_err(failed)?, name),
            });
        }
        let file = JobFile::open(name, OFlag::O_RDONLY)?;
        if file.is_generated()? {
            return Self::stream(file);
        }
        // O_EXCL keeps a block device from being mounted, or written by way of a partition or of its
        // whole drive. One that is in use already can be read all the same.
        let is_device = file.kind()?.is_block_device();
        let claimed = is_device.then(|| JobFile::open(name, OFlag::O_EXCL).ok());
        Self::of(claimed.flatten().unwrap_or(file))
    }

    /// Reads a caller's descriptor from its start, without moving its position.
    fn generated(file: &JobFile) -> Result<Self, Error> {
        let again = file.open_again(false);
        let again = again.map_err(|cause| file.io_error("open it again", cause))?;
        Self::stream(JobFile::new(again, file.name()))
    }

    /// With `wanted`, it is from now on a reflink of itself, if one can be made. The source may then
    /// change. It keeps its earlier time of modification, so a copy never passes for a later one.
    pub(crate) fn snapshot_if(mut self, wanted: bool) -> Self {
        let is_possible =
            wanted && !self.is_snapshot() && self.is_regular() && self.file.is_private();
        if let Some((file, size)) = is_possible.then(|| snapshot::take(&self.file)).flatten() {
            (self.original, self.size) = (Some(std::mem::replace(&mut self.file, file)), size);
            self.holes.take();
        }
        self
    }

    pub(crate) fn is_snapshot(&self) -> bool {
        self.original.is_some()
    }

    /// What an output lacks if it was made from a snapshot of a file that has changed since.
    pub(crate) fn later_writes(&self) -> Option<Loss> {
        let now = self.original.as_ref()?.metadata().ok()?;
        (version(&now) != version(&self.metadata)).then_some(Loss::LaterWrites)
    }

    /// The widest mode that, with no ACL, gives nobody more than the source does.
    pub(crate) fn safe_mode(&self) -> u32 {
        self.attributes.safe_mode(&self.metadata, true)
    }

    /// A stream has none.
    pub(crate) fn holes(&self) -> &Holes {
        self.holes.get_or_init(|| Holes::of(&self.file))
    }

    /// Opens a regular file.
    pub(crate) fn open_regular(name: &Path) -> Result<Self, Error> {
        let source = Self::of(JobFile::open(name, OFlag::O_RDONLY)?)?;
        expect_regular(&source.metadata).map_err(|kind| kind.at(name))?;
        Ok(source)
    }

    /// For a regular file or a block device that is open already.
    pub(crate) fn of(file: JobFile) -> Result<Self, Error> {
        let file = file.reading_zones()?;
        Ok(Self {
            metadata: file.metadata()?,
            size: file.size()?,
            attributes: Attributes::of(file.inner()),
            holes: OnceLock::new(),
            original: None,
            file,
            meter: Meter::default(),
            cancellation: Cancellation::default(),
            spool: None,
        })
    }

    fn stream(pipe: JobFile) -> Result<Self, Error> {
        let (metadata, attributes) = (pipe.metadata()?, Attributes::of(pipe.inner()));
        let (spool, file) = Spool::reading(pipe)?;
        Ok(Self {
            metadata,
            attributes,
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
        let end = match &self.spool {
            Some(spool) => spool.fill(&self.file, position..position + bytes),
            None => Ok(self.size),
        };
        // Not sooner: whoever cancels a job may then close its stream, which looks like the end.
        self.expect_not_cancelled().and(end)
    }

    pub(crate) fn expect_not_cancelled(&self) -> Result<(), Error> {
        match self.cancellation.is_cancelled() {
            true => Err(self.file.error(ErrorKind::Cancelled)),
            false => Ok(()),
        }
    }

    /// Fails if what the job has read may not be the file's content at one moment.
    pub(crate) fn expect_unchanged(&self) -> Result<(), Error> {
        if self.is_pipe() || self.is_device() || self.is_snapshot() {
            return Ok(());
        }
        // A network filesystem may still show the old size.
        let beyond = self.file.inner().read_at(&mut [0], self.metadata.len());
        let beyond = beyond.map_err(|cause| self.file.io_error("read", cause))?;
        if beyond > 0 || version(&self.file.metadata()?) != version(&self.metadata) {
            return Err(self.file.error(ErrorKind::Changed));
        }
        Ok(())
    }
}

fn version(file: &Metadata) -> (u64, i64, i64) {
    (file.len(), file.mtime(), file.mtime_nsec())
}
