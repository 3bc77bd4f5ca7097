// SPDX-License-Identifier: MIT OR Apache-2.0
//! An open file that knows its name, so that its errors do too.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statfs::{Statfs, TMPFS_MAGIC, fstatfs};

use super::checksums::Checksums;
use super::zones::{Appender, ZoneExtent, Zones};
use crate::device::Staging;
use crate::error::{Error, ErrorKind};
use crate::options::{Cancellation, Direction, Options, Rate};
use crate::report::Reason;

/// A file, or a range of one, that a job loads from or stores to. Positions count from its start.
#[derive(Debug)]
pub struct JobFile {
    file: File,
    name: PathBuf,
    key: u64,
    origin: Origin,
    /// It is asked for often, and cannot change.
    kind: OnceLock<fs::FileType>,
    range: Option<Range<u64>>,
    /// For a zoned namespace. `range` counts in its positions.
    zones: Option<Zones>,
    /// For a destination on a zoned drive.
    appender: Option<Box<Appender>>,
    expected: Option<Checksums>,
    rate: OnceLock<(Rate, Cancellation)>,
    /// Whether stores leave holes for zeros.
    pub(super) leaves_holes: AtomicBool,
    /// They should have, but a device had no program to find the zeros.
    pub(crate) missed_holes: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Path,
    /// It shares its position and its flags with the caller's descriptor.
    Descriptor,
    /// It is in memory, and stands in for a pipe.
    Spool,
    Memory,
}

impl JobFile {
    pub(crate) fn new(file: File, name: &Path) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        Self {
            file,
            name: name.to_owned(),
            key: NEXT_KEY.fetch_add(1, Ordering::Relaxed),
            origin: Origin::Path,
            kind: OnceLock::new(),
            range: None,
            zones: None,
            appender: None,
            expected: None,
            rate: OnceLock::new(),
            leaves_holes: AtomicBool::new(false),
            missed_holes: AtomicBool::new(false),
        }
    }

    /// Opens `name` with these flags, without waiting for the other end should it be a named pipe.
    pub(super) fn open(name: &Path, flags: OFlag) -> Result<Self, Error> {
        let mut options = File::options();
        options.read(true).write(flags.contains(OFlag::O_RDWR));
        let flags = flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = options.custom_flags(flags.bits()).open(name);
        let file = Self::new(file.map_err(|e| ErrorKind::io("open", e).at(name))?, name);
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty())).map_err(|e| file.io_error("open", e))?;
        Ok(file)
    }

    /// A duplicate of a caller's descriptor. It is called by its number unless it has a `name`.
    pub(crate) fn duplicate(fd: BorrowedFd<'_>, name: Option<&Path>) -> Result<Self, Error> {
        let number = PathBuf::from(format!("descriptor {}", fd.as_raw_fd()));
        let name = name.unwrap_or(&number);
        let failed = |cause| ErrorKind::io("open", cause).at(name);
        let mut file = Self::new(fd.try_clone_to_owned().map_err(failed)?.into(), name);
        file.origin = Origin::Descriptor;
        Ok(file)
    }

    /// Fails unless a caller's descriptor is open for what the job `writes` or else reads. The file
    /// is opened again if it has `O_DIRECT`, which would refuse the job's own small transfers, or if
    /// the job `also_reads` what it may only write.
    pub(super) fn ready(mut self, writes: bool, also_reads: bool) -> Result<Self, Error> {
        let flags = self.flags()?;
        let access = flags & OFlag::O_ACCMODE;
        if access
            == if writes {
                OFlag::O_RDONLY
            } else {
                OFlag::O_WRONLY
            }
        {
            return Err(self.io_error(if writes { "write" } else { "read" }, Errno::EBADF));
        }
        if flags.contains(OFlag::O_DIRECT) || also_reads && access == OFlag::O_WRONLY {
            let again = self.open_again(writes);
            self.file = again.map_err(|cause| self.io_error("open it again", cause))?;
        }
        Ok(self)
    }

    /// The same file, with a position and flags of its own.
    pub(super) fn open_again(&self, writes: bool) -> io::Result<File> {
        let name = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        File::options().read(true).write(writes).open(name)
    }

    /// From now on its transfers keep to [`Options::rate`]. A pipeline does this for all its files.
    pub(crate) fn limit(&self, options: &Options) {
        if let Some(rate) = &options.rate {
            self.rate
                .get_or_init(|| (rate.clone(), options.cancellation.clone()));
        }
    }

    /// Counts a transfer, and gives the moment at which it may start if there is a limit.
    pub(crate) fn reserve_rate(&self, direction: Direction, bytes: usize) -> Option<Instant> {
        Some(self.rate.get()?.0.reserve(direction, bytes, Instant::now()))
    }

    /// Counts a transfer, and waits until it may start.
    pub(crate) fn pace(&self, direction: Direction, bytes: usize) {
        if let Some(start) = self.reserve_rate(direction, bytes) {
            self.wait_until(start);
        }
    }

    /// It ends early if the job is cancelled, since at a low rate a chunk waits for minutes.
    pub(crate) fn wait_until(&self, moment: Instant) {
        while self.rate.get().is_some_and(|(_, job)| !job.is_cancelled())
            && let Some(left) = moment.checked_duration_since(Instant::now())
        {
            thread::sleep(left.min(Duration::from_millis(100)));
        }
    }

    /// Gives a [private](Self::is_private) file `O_DIRECT`, if it can have that, until the guard is
    /// dropped. Nothing else may use the file meanwhile.
    pub(crate) fn direct(&self) -> Option<Direct<'_>> {
        let is_set = self.is_private() && fcntl(self, FcntlArg::F_SETFL(OFlag::O_DIRECT)).is_ok();
        is_set.then(|| Direct(self))
    }

    /// A new and empty file in memory.
    pub(super) fn in_memory(name: &Path, origin: Origin) -> Result<Self, Error> {
        let failed = |cause: io::Error| ErrorKind::io("buffer", cause).at(name);
        let file =
            memfd_create(c"nvme-csd", MFdFlags::MFD_CLOEXEC).map_err(|e| failed(e.into()))?;
        let file = File::from(file);
        // A new destination gets the mode of its source.
        let mode = fs::Permissions::from_mode(0o666);
        file.set_permissions(mode).map_err(failed)?;
        Ok(Self {
            origin,
            ..Self::new(file, name)
        })
    }

    /// Only these of its bytes, which must all exist.
    pub(super) fn within(mut self, bytes: &Range<u64>) -> Result<Self, Error> {
        let size = self.size()?;
        if bytes.start > bytes.end || bytes.end > size {
            let range = bytes.clone();
            return Err(self.error(ErrorKind::OutOfRange { range, size }));
        }
        let base = self.in_whole(0, 0)?;
        self.range = Some(base + bytes.start..base + bytes.end);
        Ok(self)
    }

    /// For a source. If it is a zoned namespace, its positions are from now on those of [`Zones`].
    pub(super) fn reading_zones(mut self) -> Result<Self, Error> {
        if self.zones.is_none() {
            self.zones = Zones::of(&self)?;
        }
        Ok(self)
    }

    /// For a destination on a zoned drive, whose writes then all go through `appender`.
    pub(super) fn appending(self, appender: Appender) -> Self {
        let (zones, appender) = (appender.layout(), Some(Box::new(appender)));
        Self {
            zones,
            appender,
            ..self
        }
    }

    pub(crate) fn zones(&self) -> Option<&Zones> {
        self.zones.as_ref()
    }

    pub(crate) fn appender(&self) -> Option<&Appender> {
        self.appender.as_deref()
    }

    /// The extents of a zoned namespace that hold `length` bytes at `position`.
    pub(crate) fn zone_extents(
        &self,
        position: u64,
        length: usize,
    ) -> Result<Vec<ZoneExtent>, Error> {
        let start = self.in_whole(position, length)?;
        let zones = self.zones.iter();
        Ok(zones
            .flat_map(|it| it.extents(start..start + length as u64))
            .collect())
    }

    /// Says whether the job will read it back.
    pub(super) fn reading_back(self, read_back: bool) -> Self {
        let expected = read_back.then(Checksums::default);
        Self { expected, ..self }
    }

    /// What it should hold, if the job will read it back.
    pub(crate) fn expected(&self) -> Option<&Checksums> {
        self.expected.as_ref()
    }

    pub(super) fn is_range(&self) -> bool {
        self.range.is_some()
    }

    /// Whether it is a whole file that the job opened itself, so that the job may change its flags.
    pub(crate) fn is_private(&self) -> bool {
        self.origin == Origin::Path && !self.is_range()
    }

    /// Whether it is a whole regular file on some filesystem, and not a zone that the job writes.
    pub(crate) fn is_regular(&self) -> bool {
        let is_stored = matches!(self.origin, Origin::Path | Origin::Descriptor);
        let is_plain = !self.is_range() && self.appender.is_none();
        is_stored && is_plain && self.kind().is_ok_and(|it| it.is_file())
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    /// Tells it from every other, even one that later gets the same descriptor.
    pub(crate) fn key(&self) -> u64 {
        self.key
    }

    pub(crate) fn inner(&self) -> &File {
        &self.file
    }

    pub(crate) fn error(&self, kind: ErrorKind) -> Error {
        kind.at(&self.name)
    }

    pub(crate) fn io_error(&self, action: &'static str, cause: impl Into<io::Error>) -> Error {
        self.error(ErrorKind::io(action, cause))
    }

    /// The reason to report when the driver stages its data for the reason `why`.
    pub(crate) fn staged(&self, why: Staging) -> Reason {
        let name = self.name.clone();
        match self.origin {
            Origin::Spool => Reason::Stream { name },
            Origin::Memory => Reason::InMemory,
            Origin::Path | Origin::Descriptor => Reason::Staged { file: name, why },
        }
    }

    /// The offset in the underlying file of `length` bytes at `position`. On a zoned namespace they
    /// must be one of its [extents](Self::zone_extents).
    pub(crate) fn offset(&self, position: u64, length: usize) -> Result<u64, Error> {
        if self.zones.is_none() {
            return self.in_whole(position, length);
        }
        match self.zone_extents(position, length)?[..] {
            [
                ZoneExtent {
                    offset: Some(offset),
                    ..
                },
            ] => Ok(offset),
            _ => Err(self.io_error("transfer across zones", Errno::EINVAL)),
        }
    }

    /// Their position in the whole of which this may be a range. Jobs read only within the size that
    /// they saw, so it is always a write that goes past the end of a range.
    fn in_whole(&self, position: u64, length: usize) -> Result<u64, Error> {
        let range = self.range.clone().unwrap_or(0..u64::MAX);
        if position.saturating_add(length as u64) > range.end - range.start {
            return Err(self.io_error("write", Errno::ENOSPC));
        }
        Ok(range.start + position)
    }

    /// An early end means that the file shrank.
    pub(crate) fn read(&self, position: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let offset = self.in_whole(position, bytes.len())?;
        self.pace(Direction::Read, bytes.len());
        let read = match &self.zones {
            Some(zones) => zones.read(&self.file, offset, bytes).map(drop),
            None => self.file.read_exact_at(bytes, offset),
        };
        read.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.error(ErrorKind::Changed),
            _ => self.io_error("read", cause),
        })
    }

    /// One read, which may be short, and may go past the end of a range.
    pub(super) fn read_some(&self, position: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let offset = self.range.as_ref().map_or(0, |range| range.start) + position;
        match &self.zones {
            Some(zones) => zones.read(&self.file, offset, bytes),
            None => self.file.read_at(bytes, offset),
        }
    }

    pub(crate) fn write(&self, position: u64, bytes: &[u8]) -> Result<(), Error> {
        let offset = self.in_whole(position, bytes.len())?;
        if let Some(expected) = &self.expected {
            let range = position..position + bytes.len() as u64;
            expected.record(range, crc32c::crc32c(bytes));
        }
        self.pace(Direction::Write, bytes.len());
        if let Some(appender) = &self.appender {
            return appender.append(position, bytes);
        }
        let written = self.file.write_all_at(bytes, offset);
        written.map_err(|cause| self.io_error("write", cause))
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        let synced = self.file.sync_all();
        synced.map_err(|cause| self.io_error("write", cause))
    }

    pub(crate) fn truncate(&self, size: u64) -> Result<(), Error> {
        let truncated = self.file.set_len(size);
        truncated.map_err(|cause| self.io_error("write", cause))
    }

    /// Gives a new file its final size, and its space if the filesystem can. A full drive then
    /// fails the job at once, and writes in any order neither extend nor fragment the file.
    pub(crate) fn reserve(&self, size: u64) -> Result<(), Error> {
        let length = size.try_into().or(Err(Errno::EFBIG));
        match length.and_then(|length| fallocate(self, FallocateFlags::empty(), 0, length)) {
            Err(Errno::EOPNOTSUPP | Errno::EINVAL) => self.truncate(size),
            reserved => reserved.map_err(|cause| self.io_error("write", cause)),
        }
    }

    pub(crate) fn metadata(&self) -> Result<fs::Metadata, Error> {
        let metadata = self.file.metadata();
        let metadata = metadata.map_err(|cause| self.io_error("examine", cause))?;
        self.kind.get_or_init(|| metadata.file_type());
        Ok(metadata)
    }

    pub(super) fn kind(&self) -> Result<fs::FileType, Error> {
        match self.kind.get() {
            Some(&kind) => Ok(kind),
            None => Ok(self.metadata()?.file_type()),
        }
    }

    pub(super) fn flags(&self) -> Result<OFlag, Error> {
        let flags = fcntl(self, FcntlArg::F_GETFL).map(OFlag::from_bits_retain);
        flags.map_err(|cause| self.io_error("examine", cause))
    }

    /// It fails unless this is a regular file or a block device.
    pub(super) fn size(&self) -> Result<u64, Error> {
        let metadata = self.metadata()?;
        let measure = |mut file: &File| {
            // A caller's descriptor shares the position.
            let position = file.stream_position()?;
            let end = file.seek(SeekFrom::End(0))?;
            file.seek(SeekFrom::Start(position)).map(|_| end)
        };
        if let Some(range) = &self.range {
            Ok(range.end - range.start)
        } else if let Some(zones) = &self.zones {
            Ok(zones.capacity())
        } else if metadata.file_type().is_block_device() {
            measure(&self.file).map_err(|cause| self.io_error("examine", cause))
        } else {
            expect_regular(&metadata).map_err(|kind| self.error(kind))?;
            Ok(metadata.len())
        }
    }

    /// Whether it is a pipe, a socket or a character device, which have no positions.
    pub(super) fn is_stream(&self) -> Result<bool, Error> {
        let kind = self.kind()?;
        Ok(kind.is_fifo() || kind.is_socket() || kind.is_char_device())
    }

    /// Whether it is a regular file that is made up as it is read, so that its size means nothing.
    pub(super) fn is_generated(&self) -> Result<bool, Error> {
        let metadata = self.metadata()?;
        if !metadata.is_file() || metadata.blocks() > 0 {
            return Ok(false);
        }
        // Reading some of these takes their data away, so the filesystem is asked first. Those such
        // as proc and sysfs have no space at all, and nor has a tmpfs without a limit.
        let has_no_space = |it: Statfs| it.blocks() == 0 && it.filesystem_type() != TMPFS_MAGIC;
        Ok(fstatfs(self).is_ok_and(has_no_space)
            || metadata.len() == 0
                && self.file.read_at(&mut [0], 0).is_ok_and(|read| read > 0)
                && self.metadata()?.len() == 0)
    }
}

pub(crate) struct Direct<'a>(&'a JobFile);

impl Drop for Direct<'_> {
    fn drop(&mut self) {
        // Clearing flags does not fail.
        let _ = fcntl(self.0, FcntlArg::F_SETFL(OFlag::empty()));
    }
}

impl AsFd for JobFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

pub(super) fn expect_regular(file: &fs::Metadata) -> Result<(), ErrorKind> {
    if file.is_dir() {
        Err(ErrorKind::Directory)
    } else if file.is_file() {
        Ok(())
    } else {
        Err(ErrorKind::NotRegular)
    }
}
