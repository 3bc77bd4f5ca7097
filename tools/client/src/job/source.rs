// SPDX-License-Identifier: MIT OR Apache-2.0
//! A job's input.

use std::fs::{self, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::file::JobFile;
use super::progress::Meter;
use super::spool::Spool;
use super::{Endpoint, Error, ErrorKind, Options};

/// The input of a unit, in jobs that cut their source evenly.
pub(super) const CHUNK_BYTES: usize = 4 << 20;
/// With a pipe at either end, a job works in rounds of this many units, which bounds its memory.
pub(super) const ROUND_UNITS: u64 = 8;
pub(super) const ROUND_BYTES: u64 = ROUND_UNITS * CHUNK_BYTES as u64;

/// A regular file, a block device or standard input, and how it looked when the job began.
pub(super) struct Source {
    pub(super) file: JobFile,
    pub(super) metadata: Metadata,
    pub(super) meter: Meter,
    kind: Kind,
}

enum Kind {
    Regular,
    Device { size: u64 },
    Pipe(Spool),
}

/// Some of a source's chunks, which are all there to be loaded.
pub(super) struct Round {
    pub(super) chunks: Range<u64>,
    /// The source's size, or else less than that but more than the end of these chunks.
    pub(super) size: u64,
}

impl Source {
    /// Opens a regular file.
    pub(super) fn open(name: &Path) -> Result<Self, Error> {
        let source = Self::of(open_to_read(name)?, Meter::default())?;
        expect_regular(&source.metadata).map_err(|kind| kind.at(name))?;
        Ok(source)
    }

    pub(super) fn open_any(from: &Endpoint, options: &Options) -> Result<Self, Error> {
        let meter = Meter::new(&options.progress);
        let Endpoint::Path(name) = from else {
            let name = Path::new("standard input");
            let (pipe, metadata) = duplicate(io::stdin().as_fd(), name)?;
            let (spool, file) = Spool::reading(pipe, name)?;
            let kind = Kind::Pipe(spool);
            return Ok(Self {
                file,
                metadata,
                meter,
                kind,
            });
        };
        let mut source = Self::of(open_to_read(name)?, meter)?;
        if source.metadata.file_type().is_block_device() {
            // The claim keeps it from being mounted, or written by way of a partition or of its
            // whole drive. One that is in use already can be read all the same.
            if let Ok(claimed) = open_with(name, OFlag::O_EXCL) {
                source = Self::of(claimed, source.meter)?;
            }
            let size = device_size(&source.file)?;
            source.kind = Kind::Device { size };
        } else {
            expect_regular(&source.metadata).map_err(|kind| kind.at(name))?;
        }
        Ok(source)
    }

    /// For a regular file or a block device that is open already.
    pub(super) fn held(file: JobFile) -> Result<Self, Error> {
        let mut source = Self::of(file, Meter::default())?;
        if source.metadata.file_type().is_block_device() {
            let size = device_size(&source.file)?;
            source.kind = Kind::Device { size };
        }
        Ok(source)
    }

    fn of(file: JobFile, meter: Meter) -> Result<Self, Error> {
        Ok(Self {
            metadata: file.metadata()?,
            file,
            meter,
            kind: Kind::Regular,
        })
    }

    pub(super) fn is_regular(&self) -> bool {
        matches!(self.kind, Kind::Regular)
    }

    pub(super) fn is_device(&self) -> bool {
        matches!(self.kind, Kind::Device { .. })
    }

    pub(super) fn is_pipe(&self) -> bool {
        matches!(self.kind, Kind::Pipe(_))
    }

    /// For a pipe, what has arrived so far.
    pub(super) fn size(&self) -> u64 {
        match self.kind {
            Kind::Regular => self.metadata.len(),
            Kind::Device { size } => size,
            Kind::Pipe(_) => self.file.metadata().map_or(0, |spool| spool.len()),
        }
    }

    /// Makes `bytes` from `position` ready to be read, and gives up what is before them. Gives the
    /// end of what is ready, which falls short of them only if the source does.
    pub(super) fn fill(&self, position: u64, bytes: u64) -> Result<u64, Error> {
        match &self.kind {
            Kind::Pipe(spool) => spool.fill(&self.file, position..position + bytes),
            _ => Ok(self.size()),
        }
    }

    /// Calls `work` for all chunks: once, unless the source or else the destination is a pipe. An
    /// empty source has one chunk.
    pub(super) fn in_rounds(
        &self,
        to_pipe: bool,
        mut work: impl FnMut(&Round) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut first = 0;
        loop {
            // One more byte tells whether the round's last chunk is the source's.
            let size = self.fill(first * CHUNK_BYTES as u64, ROUND_BYTES + 1)?;
            let mut round = Round::whole(size);
            let all = round.chunks.end;
            if to_pipe || self.is_pipe() {
                round.chunks = first..all.min(first + ROUND_UNITS);
            }
            work(&round)?;
            first = round.chunks.end;
            if first == all {
                return Ok(());
            }
        }
    }

    /// Fails if what the job has read may not be the file's whole content at one moment.
    pub(super) fn expect_unchanged(&self) -> Result<(), Error> {
        if !self.is_regular() {
            return Ok(());
        }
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

/// The part of the source that one unit works on.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub(super) position: u64,
    pub(super) length: usize,
    pub(super) last: bool,
}

impl Chunk {
    pub(super) fn end(self) -> u64 {
        self.position + self.length as u64
    }
}

impl Round {
    pub(super) fn whole(size: u64) -> Self {
        let chunks = 0..size.div_ceil(CHUNK_BYTES as u64).max(1);
        Self { chunks, size }
    }

    pub(super) fn units(&self) -> u64 {
        self.chunks.end - self.chunks.start
    }

    /// The length of its longest chunk.
    pub(super) fn chunk_bytes(&self) -> usize {
        self.chunk(0).map_or(0, |chunk| chunk.length)
    }

    /// The chunk for a unit, unless the round ends before that.
    pub(super) fn chunk(&self, unit: u64) -> Option<Chunk> {
        self.joined(unit, 1)
    }

    /// The same, together with the chunks after it: `width` in all, if there are as many.
    pub(super) fn joined(&self, unit: u64, width: u64) -> Option<Chunk> {
        (unit < self.units()).then(|| {
            let position = (self.chunks.start + unit) * CHUNK_BYTES as u64;
            let left = self.size - position;
            let most = width.min(self.units() - unit) * CHUNK_BYTES as u64;
            Chunk {
                position,
                length: left.min(most) as usize,
                last: left <= most,
            }
        })
    }
}

/// Opens `name` without waiting for a writer, should it be a named pipe.
pub(super) fn open_to_read(name: &Path) -> Result<JobFile, Error> {
    open_with(name, OFlag::empty())
}

fn open_with(name: &Path, flags: OFlag) -> Result<JobFile, Error> {
    let flags = flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let mut options = fs::File::options();
    let file = options.read(true).custom_flags(flags.bits()).open(name);
    let file = file.map_err(|cause| ErrorKind::io("open", cause).at(name))?;
    let file = JobFile::new(file, name);
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty())).map_err(|e| file.io_error("open", e))?;
    Ok(file)
}

/// A descriptor of its own for one of the standard streams, and what that is.
pub(super) fn duplicate(
    stream: BorrowedFd<'_>,
    name: &Path,
) -> Result<(fs::File, Metadata), Error> {
    let file = stream.try_clone_to_owned().map(fs::File::from);
    let both = file.and_then(|file| file.metadata().map(|metadata| (file, metadata)));
    both.map_err(|cause| ErrorKind::io("open", cause).at(name))
}

pub(super) fn device_size(device: &JobFile) -> Result<u64, Error> {
    let measure = |mut file: &fs::File| {
        // A caller's descriptor may share the position.
        let position = file.stream_position()?;
        let end = file.seek(SeekFrom::End(0))?;
        file.seek(SeekFrom::Start(position)).map(|_| end)
    };
    measure(device.inner()).map_err(|cause| device.io_error("examine", cause))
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
