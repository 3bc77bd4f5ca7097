// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a job's output goes.

use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{EBUSY, EOVERFLOW, ETOOMANYREFS};
use nix::sys::statfs::statfs;
use parking_lot::Mutex;

use super::destination::{Content, Destination, Guard};
use super::endpoint::{Endpoint, Memory};
use super::file::{JobFile, Origin};
use super::read_back;
use super::source::Source;
use super::spool::Spool;
use super::zones::{Appender, is_zonefs};
use crate::error::zoned::ZoneProblem;
use crate::error::{Error, ErrorKind};
use crate::report::Loss;

/// So many zeros end compressed data on a block device, whatever comes after them.
pub(crate) const END_MARK_BYTES: usize = 512;
/// Gzip with reserved flags, which no reader takes and a new job replaces.
const UNFINISHED: [u8; 4] = [0x1f, 0x8b, 8, 0xe0];

pub(crate) enum Sink<'a> {
    /// A new file, which gets its name at the end.
    New(Box<Destination<'a>>),
    /// A caller's file, a range of one, a block device, or a file of zonefs.
    InPlace(JobFile),
    /// A block device that gets compressed data, and the start of that data.
    Archive(JobFile, Mutex<Vec<u8>>),
    Memory(JobFile, Memory),
    Pipe(Spool, JobFile),
    Nowhere,
}

impl<'a> Sink<'a> {
    pub(crate) fn open(to: &Endpoint, guard: Guard<'a>) -> Result<Self, Error> {
        let file = match to {
            Endpoint::Path(name) if guard.options.batch.is_some() || !is_written_in_place(name) => {
                return Ok(Self::New(Box::new(Destination::create(name, guard)?)));
            }
            Endpoint::Memory(memory) => {
                let name = Path::new("the destination in memory");
                let file = JobFile::in_memory(name, Origin::Memory)?;
                return Ok(Self::Memory(file, memory.clone()));
            }
            _ => open_existing(to, &guard)?,
        };
        let is_stream = *to == Endpoint::Standard || !is_seekable(&file)?;
        // An empty output would never show this.
        if file.flags()? & OFlag::O_ACCMODE == OFlag::O_RDONLY {
            return Err(file.io_error("write", Errno::EBADF));
        }
        let is_compressed = guard.writes == Content::Compressed;
        if let Some(appender) = Appender::open(&file, is_compressed, guard.options.force)? {
            if is_stream || file.is_range() {
                return Err(file.error(ErrorKind::Zoned(ZoneProblem::NotWhole)));
            }
            let holds_data = appender.holds_data();
            let file = file.ready(true, true)?.appending(appender);
            guard.check_zoned(&file, holds_data)?;
            return Ok(Self::InPlace(file.reading_back(guard.options.read_back)));
        }
        if is_stream {
            if guard.options.read_back {
                return Err(file.error(ErrorKind::CannotReadBack));
            }
            let (spool, file) = Spool::writing(file)?;
            return Ok(Self::Pipe(spool, file));
        }
        let (read_back, is_whole) = (guard.options.read_back, !file.is_range());
        let is_examined = is_whole && file.size()? > 0;
        let file = file
            .ready(true, read_back || is_examined)?
            .reading_back(read_back);
        guard.check_in_place(&file)?;
        if is_whole && !file.is_regular() && is_compressed {
            return Ok(Self::Archive(file, Mutex::default()));
        }
        Ok(Self::InPlace(file))
    }

    /// For a job that reads what it has written, which a stream does not allow.
    pub(crate) fn readable(self) -> Result<Self, Error> {
        match self {
            Self::InPlace(file) if file.appender().is_some() => {
                Err(file.error(ErrorKind::Zoned(ZoneProblem::Shard)))
            }
            Self::InPlace(file) => file.ready(true, true).map(Self::InPlace),
            Self::Pipe(_, file) => Err(file.error(ErrorKind::NotRegular)),
            other => Ok(other),
        }
    }

    /// What chunks are stored to.
    pub(crate) fn file(&self) -> Option<&JobFile> {
        match self {
            Self::New(destination) => Some(&destination.file),
            Self::InPlace(file) | Self::Archive(file, _) | Self::Memory(file, _) => Some(file),
            Self::Pipe(_, file) => Some(file),
            Self::Nowhere => None,
        }
    }

    pub(crate) fn is_pipe(&self) -> bool {
        matches!(self, Self::Pipe(..))
    }

    /// Whether it takes an output only in order.
    pub(crate) fn is_sequential(&self) -> bool {
        self.is_pipe() || self.appender().is_some()
    }

    fn appender(&self) -> Option<&Appender> {
        self.file()?.appender()
    }

    /// How many zeros would follow an output of this length, and count as a part of the file.
    pub(crate) fn padding(&self, end: u64) -> u64 {
        self.appender().map_or(0, |it| it.padding(end))
    }

    /// What that costs an output that does not record its own end.
    pub(crate) fn lost_length(&self, bytes: u64) -> Option<Loss> {
        (self.padding(bytes) > 0).then_some(Loss::Length { bytes })
    }

    pub(crate) fn is_archive(&self) -> bool {
        matches!(self, Self::Archive(..))
    }

    /// Keeps the start of an archive until the rest is written. Otherwise what an interrupted job
    /// wrote could run on into an older archive on the device, and the two would pass for one.
    pub(crate) fn hold_head(&self, bytes: Vec<u8>) -> Result<(), Error> {
        let Self::Archive(file, head) = self else {
            return self.write(0, &bytes);
        };
        *head.lock() = bytes;
        file.write(0, &UNFINISHED)?;
        file.sync()
    }

    /// Fails at once if there is no room for an output of this size.
    pub(crate) fn reserve(&self, bytes: u64) -> Result<(), Error> {
        if let Some(appender) = self.appender() {
            return appender.expect_room(bytes);
        }
        match self {
            Self::New(destination) => destination.file.reserve(bytes),
            Self::InPlace(file) if file.is_regular() => file.reserve(bytes),
            Self::InPlace(file) if file.size()? < bytes => {
                Err(file.io_error("write", Errno::ENOSPC))
            }
            _ => Ok(()),
        }
    }

    /// Makes the output one hole of this size, for a job that stores only its source's data. Gives
    /// false, and does nothing, unless the output is a regular file.
    pub(crate) fn start_as_hole(&self, bytes: u64) -> Result<bool, Error> {
        let Some(file) = self.file().filter(|file| file.is_regular()) else {
            return Ok(false);
        };
        file.truncate(0)?;
        file.truncate(bytes).map(|()| true)
    }

    pub(crate) fn write(&self, position: u64, bytes: &[u8]) -> Result<(), Error> {
        let file = self.file();
        file.map_or(Ok(()), |file| file.write_sparse(position, bytes))
    }

    /// Records that the output, if it will be read back, should hold in `range` what `source` does.
    pub(crate) fn expect_copy(&self, source: &Source, range: Range<u64>) -> Result<(), Error> {
        let to = self.file();
        to.map_or(Ok(()), |to| read_back::expect_copy(&source.file, to, range))
    }

    /// Says that the output before `end` is final, so that a pipe can have it.
    pub(crate) fn commit(&self, end: u64) -> Result<(), Error> {
        match self {
            Self::Pipe(spool, file) => spool.release(file, end, false),
            _ => Ok(()),
        }
    }

    /// Ends the output at `end`, and reads it back if asked to. A new file is given back, still to
    /// be published.
    pub(crate) fn finish(self, end: u64) -> Result<Option<Destination<'a>>, Error> {
        // A store may have been retried with a shorter output, or have followed a false header.
        if let Some(file) = self.file().filter(|file| file.is_regular())
            && file.size()? != end
        {
            file.truncate(end)?;
        }
        match self {
            Self::New(destination) => {
                read_back::verify(&destination.file, 0..end)?;
                return Ok(Some(*destination));
            }
            Self::InPlace(file) => {
                let verify = || read_back::verify(&file, 0..end);
                match file.appender() {
                    Some(appender) => appender.finish(end, verify)?,
                    None => file.sync().and_then(|()| verify())?,
                }
            }
            Self::Archive(file, head) => {
                let room = file.size()?.saturating_sub(end).min(END_MARK_BYTES as u64);
                file.write(end, &[0; END_MARK_BYTES][..room as usize])?;
                file.sync()?;
                // An archive that does not read back stays unfinished.
                let head = head.into_inner();
                read_back::verify(&file, head.len() as u64..end + room)?;
                file.write(0, &head)?;
                file.sync()?;
                read_back::verify(&file, 0..head.len() as u64)?;
            }
            Self::Memory(file, memory) => {
                let mut bytes = Vec::new();
                let reserved = bytes.try_reserve_exact(end as usize);
                reserved.map_err(|_| file.io_error("buffer", Errno::ENOMEM))?;
                bytes.resize(end as usize, 0);
                file.read(0, &mut bytes)?;
                *memory.lock() = bytes;
            }
            Self::Pipe(spool, file) => spool.release(&file, end, true)?,
            Self::Nowhere => {}
        }
        Ok(None)
    }
}

/// Whether `name` is a block device or a file of zonefs, neither of which a job could create.
fn is_written_in_place(name: &Path) -> bool {
    let kind = fs::metadata(name).map(|it| it.file_type());
    kind.is_ok_and(|it| it.is_block_device() || it.is_file() && is_zonefs(statfs(name)))
}

/// Opens a destination that the job does not create, unless it is the source.
fn open_existing(to: &Endpoint, guard: &Guard<'_>) -> Result<JobFile, Error> {
    let file = match to {
        Endpoint::Path(name) => {
            // The source has claimed its device, so opening that would only say that it is in use.
            if fs::metadata(name).is_ok_and(|target| guard.is_source(&target)) {
                return Err(ErrorKind::SameFile.at(name));
            }
            let opened = JobFile::open(name, OFlag::O_RDWR | OFlag::O_EXCL);
            opened.map_err(|error| match &error.kind {
                // With `explicit-open`, zonefs opens the zone too.
                ErrorKind::Io { cause, .. } if is_zonefs(statfs(name)) => {
                    match cause.raw_os_error() {
                        Some(EBUSY | ETOOMANYREFS) => {
                            ErrorKind::Zoned(ZoneProblem::OpenLimit).at(name)
                        }
                        Some(EOVERFLOW) => ErrorKind::Zoned(ZoneProblem::ActiveLimit).at(name),
                        _ => error,
                    }
                }
                ErrorKind::Io { cause, .. } if cause.kind() == io::ErrorKind::ResourceBusy => {
                    ErrorKind::InUse.at(name)
                }
                _ => error,
            })?
        }
        Endpoint::Standard => {
            JobFile::duplicate(io::stdout().as_fd(), Some(Path::new("standard output")))?
        }
        Endpoint::Descriptor(open) => open.duplicate()?,
        Endpoint::Range(whole, bytes) => match open_existing(whole, guard)? {
            file if **whole != Endpoint::Standard && is_seekable(&file)? => file.within(bytes)?,
            file => return Err(file.error(ErrorKind::NotRegular)),
        },
        Endpoint::Memory(_) => return Err(ErrorKind::NotRegular.at(Path::new("memory"))),
    };
    if !file.is_stream()? && guard.is_source(&file.metadata()?) {
        return Err(file.error(ErrorKind::SameFile));
    }
    if !file.is_stream()? && guard.options.protects(&file.metadata()?) && *to == Endpoint::Standard
    {
        return Err(file.error(ErrorKind::Protected));
    }
    Ok(file)
}

/// With `O_APPEND`, Linux puts every write at the end, whatever position it is given.
fn is_seekable(file: &JobFile) -> Result<bool, Error> {
    Ok(!file.is_stream()? && !file.flags()?.contains(OFlag::O_APPEND))
}
