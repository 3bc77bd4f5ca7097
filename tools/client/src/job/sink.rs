// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a job's output goes: a new file, a block device, standard output, or nowhere.

use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::destination::{Content, Destination, Guard};
use super::engine::{Engine, Fault, Region, Step};
use super::file::JobFile;
use super::options::identity;
use super::source::{Source, device_size, duplicate};
use super::spool::Spool;
use super::{Endpoint, Error, ErrorKind, Options, read_back};

/// So many zeros end compressed data on a block device, whatever comes after them.
pub(super) const END_MARK_BYTES: usize = 512;

/// Compressed data goes to a block device with at least this much of its start last. Otherwise what
/// an interrupted job wrote could run on into an older archive, and the two would pass for one.
const HEAD_BYTES: usize = 32 << 10;
/// Stands in for that start: gzip with reserved flags, which no reader takes and a new job replaces.
const UNFINISHED: [u8; 4] = [0x1f, 0x8b, 8, 0xe0];

pub(super) enum Sink<'a> {
    File(Box<Destination<'a>>),
    Device {
        file: JobFile,
        size: u64,
        writes: Content,
        head: Mutex<Vec<u8>>,
    },
    Pipe(Pipe),
    Nowhere,
}

pub(super) struct Pipe(Spool, JobFile);

impl<'a> Sink<'a> {
    pub(super) fn open(
        to: &Endpoint,
        source: &Source,
        writes: Content,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let Endpoint::Path(name) = to else {
            return Self::standard_output(source, options);
        };
        let is_device = fs::metadata(name).is_ok_and(|target| target.file_type().is_block_device());
        if !is_device || options.batch.is_some() {
            let destination = Destination::modelled_on(name, &source.metadata, writes, options)?;
            return Ok(Self::File(Box::new(destination)));
        }
        let source = &source.metadata;
        Self::device(
            name,
            Guard {
                source,
                writes,
                options,
            },
        )
    }

    fn standard_output(source: &Source, options: &Options) -> Result<Self, Error> {
        let name = Path::new("standard output");
        if options.read_back {
            return Err(ErrorKind::CannotReadBack.at(name));
        }
        let (pipe, target) = duplicate(io::stdout().as_fd(), name)?;
        let holds_data = target.is_file() || target.file_type().is_block_device();
        if holds_data && identity(&target) == identity(&source.metadata) {
            return Err(ErrorKind::SameFile.at(name));
        }
        let (spool, file) = Spool::writing(pipe, name)?;
        Ok(Self::Pipe(Pipe(spool, file)))
    }

    fn device(name: &Path, guard: Guard<'_>) -> Result<Self, Error> {
        if fs::metadata(name).is_ok_and(|target| identity(&target) == identity(guard.source)) {
            return Err(ErrorKind::SameFile.at(name));
        }
        let mut options = fs::File::options();
        options
            .read(true)
            .write(true)
            .custom_flags(OFlag::O_EXCL.bits());
        let file = options.open(name).map_err(|cause| match cause.kind() {
            io::ErrorKind::ResourceBusy => ErrorKind::InUse.at(name),
            _ => ErrorKind::io("open", cause).at(name),
        })?;
        let file = JobFile::new(file, name).reading_back(guard.options.read_back);
        let size = device_size(&file)?;
        guard.check_device(&file, size)?;
        let writes = guard.writes;
        Ok(Self::Device {
            file,
            size,
            writes,
            head: Mutex::default(),
        })
    }

    /// What units store to.
    pub(super) fn file(&self) -> Option<&JobFile> {
        match self {
            Self::File(destination) => Some(&destination.file),
            Self::Device { file, .. } | Self::Pipe(Pipe(_, file)) => Some(file),
            Self::Nowhere => None,
        }
    }

    pub(super) fn is_pipe(&self) -> bool {
        matches!(self, Self::Pipe(_))
    }

    /// Fails at once if there is no room for an output of this size.
    pub(super) fn reserve(&self, bytes: u64) -> Result<(), Error> {
        match self {
            Self::File(destination) => destination.file.reserve(bytes),
            Self::Device { file, size, .. } if *size < bytes => {
                Err(file.io_error("write", Errno::ENOSPC))
            }
            _ => Ok(()),
        }
    }

    /// The step that stores a region, unless there is nothing to do.
    pub(super) fn step(&self, from: Region, position: u64) -> Option<Step<'_>> {
        let file = self.file().filter(|_| from.length > 0)?;
        Some(Step::Store {
            from,
            file,
            position,
        })
    }

    pub(super) fn store(
        &self,
        engine: &mut dyn Engine,
        mut from: Region,
        mut position: u64,
    ) -> Result<(), Fault> {
        if let (
            Self::Device {
                file,
                writes: Content::Compressed,
                head,
                ..
            },
            0,
        ) = (self, position)
        {
            let length = from
                .length
                .min(engine.store_alignment(file).max(HEAD_BYTES));
            let fetched = engine.run(&[Step::Fetch {
                from: Region { length, ..from },
            }])?;
            *head.lock().unwrap_or_else(PoisonError::into_inner) =
                fetched.into_iter().flat_map(|done| done.data).collect();
            file.write(0, &UNFINISHED)?;
            sync(file)?;
            (from.offset, from.length, position) =
                (from.offset + length, from.length - length, length as u64);
        }
        let step = self.step(from, position);
        step.map_or(Ok(()), |step| read_back::store(engine, &[step]))
    }

    pub(super) fn write(&self, position: u64, bytes: &[u8]) -> Result<(), Error> {
        self.file()
            .map_or(Ok(()), |file| file.write(position, bytes))
    }

    /// Says that the output before `end` is final, so that a pipe can have it.
    pub(super) fn commit(&self, end: u64) -> Result<(), Error> {
        match self {
            Self::Pipe(Pipe(spool, file)) => spool.release(file, end),
            _ => Ok(()),
        }
    }

    /// Ends the output at `end`, and reads it back if asked to. A new file is given back, still to
    /// be published.
    pub(super) fn finish(
        self,
        end: u64,
        source: &Source,
    ) -> Result<Option<Destination<'a>>, Error> {
        match self {
            Self::File(destination) => {
                // A store may have been redone by a shorter one, or have gone by a false header.
                if destination.file.metadata()?.len() > end {
                    destination.file.truncate(end)?;
                }
                // Reading sets the time of access, so it goes first.
                read_back::verify(&destination.file, 0..end)?;
                if source.is_regular() {
                    destination.inherit();
                }
                return Ok(Some(*destination));
            }
            Self::Device {
                file,
                size,
                writes,
                head,
            } => {
                let mut unverified = 0..end;
                if writes == Content::Compressed {
                    let room = size.saturating_sub(end).min(END_MARK_BYTES as u64);
                    file.write(end, &[0; END_MARK_BYTES][..room as usize])?;
                    sync(&file)?;
                    // An archive that does not read back stays unfinished.
                    let head = head.into_inner().unwrap_or_else(PoisonError::into_inner);
                    unverified.end = head.len() as u64;
                    read_back::verify(&file, unverified.end..end + room)?;
                    file.write(0, &head)?;
                }
                sync(&file)?;
                read_back::verify(&file, unverified)?;
            }
            Self::Pipe(pipe) => pipe.0.flush(&pipe.1, end)?,
            Self::Nowhere => {}
        }
        Ok(None)
    }
}

fn sync(device: &JobFile) -> Result<(), Error> {
    let synced = device.inner().sync_all();
    synced.map_err(|cause| device.io_error("write", cause))
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.0.join();
    }
}
