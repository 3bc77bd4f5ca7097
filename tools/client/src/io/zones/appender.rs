// SPDX-License-Identifier: MIT OR Apache-2.0
//! Writing a zoned namespace or a zonefs file: in order, in whole blocks, and each block once.
//!
//! A partial block waits on the host for the bytes that complete it. A job may offer bytes again, as
//! on a retry. Those are compared with the drive's, and never written. An output that is dropped
//! before [`Appender::finish`] has its zones reset, since its last blocks may be wrong.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc::O_DIRECT;
use nix::sys::stat::{major, minor};
use nix::sys::statfs::fstatfs;
use parking_lot::Mutex;

use super::{Zones, is_zonefs, limits};
use crate::blkzoned::{self, Action, Zone};
use crate::error::zoned::ZoneProblem;
use crate::error::{Error, ErrorKind};
use crate::io::END_MARK_BYTES;
use crate::io::file::JobFile;
use crate::peer::number;

/// Memory for direct I/O starts at a multiple of this, and it is a block if sysfs does not say.
const PAGE_BYTES: usize = 4096;
/// The most that the host reads or writes at a time. It is a multiple of any block.
const STEP_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Appender {
    name: PathBuf,
    /// The job's own open file, which has the claim on a block device that a reset needs.
    control: File,
    /// The file, opened again for direct I/O.
    direct: File,
    /// A zonefs file is one zone.
    zones: Zones,
    is_zonefs: bool,
    /// The drive's directory in sysfs.
    drive: PathBuf,
    block: usize,
    may_reset: bool,
    /// Whether the output is compressed data on a namespace, where only zeros show its end.
    is_archive: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The position of the write pointer.
    pointer: u64,
    /// The bytes that follow it, which are fewer than a block.
    tail: Vec<u8>,
    /// The bytes before this are known to be the job's. Any others are from a store that failed.
    confirmed: u64,
    /// How many zones have been found empty or been reset, and hold nothing but this output.
    claimed: usize,
}

/// How the next bytes of a store get to the drive, and how many they are.
pub(crate) enum Part {
    /// By [`Appender::append`].
    Host(usize),
    /// From a device, which must then call [`Appender::stored`].
    Direct(usize),
}

impl State {
    fn end(&self) -> u64 {
        self.pointer + self.tail.len() as u64
    }
}

impl Appender {
    /// `None` unless `file` is zoned. It changes nothing on the drive.
    pub(in crate::io) fn open(
        file: &JobFile,
        is_compressed: bool,
        may_reset: bool,
    ) -> Result<Option<Self>, Error> {
        let metadata = file.metadata()?;
        let is_zonefs = metadata.is_file() && is_zonefs(fstatfs(file));
        let (zones, device) = match Zones::of(file)? {
            Some(zones) => (zones, metadata.rdev()),
            None if is_zonefs => {
                let capacity = metadata.blocks() * 512;
                let zone = Zone {
                    range: 0..capacity,
                    capacity,
                    written: metadata.len(),
                    ..Zone::default()
                };
                (Zones::new([zone]), metadata.dev())
            }
            None => return Ok(None),
        };
        let failed = |cause| file.io_error("open it again", cause);
        let mut options = File::options();
        options.read(true).write(true).custom_flags(O_DIRECT);
        let link = PathBuf::from(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()));
        if is_zonefs
            && link
                .read_link()
                .map_err(failed)?
                .parent()
                .is_some_and(|it| it.ends_with("cnv"))
        {
            return Err(file.error(ErrorKind::Zoned(ZoneProblem::Conventional)));
        }
        let direct = options.open(link).map_err(failed)?;
        // A second job would find bytes that are not its own, and reset the zone.
        // A shared lock is not a job's: udev holds one while it probes a drive.
        if matches!(direct.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return Err(file.error(ErrorKind::Zoned(ZoneProblem::Locked)));
        }
        let locked = direct.lock();
        locked.map_err(|cause| file.io_error("lock it", cause))?;
        let drive =
            Path::new("/sys/dev/block").join(format!("{}:{}", major(device), minor(device)));
        let block = number(drive.join("queue/zone_write_granularity")).filter(|&bytes| bytes > 0);
        Ok(Some(Self {
            name: file.name().into(),
            control: file.inner().try_clone().map_err(failed)?,
            direct,
            zones,
            is_zonefs,
            drive,
            block: block.map_or(PAGE_BYTES, |bytes| bytes as usize),
            may_reset,
            is_archive: is_compressed && !is_zonefs,
            state: Mutex::default(),
        }))
    }

    /// Where the positions of a namespace are. Those of a zonefs file are its offsets.
    pub(in crate::io) fn layout(&self) -> Option<Zones> {
        (!self.is_zonefs).then(|| self.zones.clone().all_written())
    }

    /// Whether any zone did when it was opened.
    pub(in crate::io) fn holds_data(&self) -> bool {
        self.zones.0.iter().any(|(_, zone)| zone.written > 0)
    }

    /// How many zeros a zonefs file has after an output of this length.
    pub(in crate::io) fn padding(&self, end: u64) -> u64 {
        let padded = end.next_multiple_of(self.block as u64);
        if self.is_zonefs { padded - end } else { 0 }
    }

    pub(in crate::io) fn expect_room(&self, end: u64) -> Result<(), Error> {
        match end <= self.zones.capacity() {
            true => Ok(()),
            false => Err(self.io_error("write", Errno::ENOSPC)),
        }
    }

    /// The first part of a store of `length` bytes at `position`, by a backend that stores in
    /// multiples of `unit` without the page cache.
    pub(crate) fn plan(&self, position: u64, length: usize, unit: usize) -> Result<Part, Error> {
        self.expect_room(position + length as u64)?;
        let state = &mut *self.state.lock();
        let (start, zone) = &self.zones.starting_at(position)[0];
        let length = (start + zone.capacity - position).min(length as u64) as usize;
        let lead = ((zone.range.start + position - start) % unit as u64) as usize;
        if position < state.end() {
            Ok(Part::Host((state.end() - position).min(length as u64) as _))
        } else if position != state.confirmed || !unit.is_multiple_of(self.block) {
            Ok(Part::Host(length))
        } else if lead > 0 || length < unit {
            Ok(Part::Host(length.min(unit - lead)))
        } else {
            let length = length - length % unit;
            self.claim(state, position + length as u64)?;
            Ok(Part::Direct(length))
        }
    }

    /// Ends a [`Part::Direct`], with its length if it succeeded. One that failed may have written any
    /// number of blocks, right or wrong.
    pub(crate) fn stored(&self, length: Option<usize>) -> Result<(), Error> {
        let state = &mut *self.state.lock();
        match length {
            Some(length) => {
                state.pointer += length as u64;
                state.confirmed = state.pointer;
            }
            None => {
                let (start, zone) = &self.zones.starting_at(state.pointer)[0];
                state.pointer = state.pointer.max(start + self.written(zone)?);
            }
        }
        Ok(())
    }

    /// Takes bytes that the host has. They must not start past the end of those taken so far.
    pub(crate) fn append(&self, position: u64, bytes: &[u8]) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.expect_room(position + bytes.len() as u64)?;
        let state = &mut *self.state.lock();
        if position > state.confirmed {
            let end = state.confirmed;
            return Err(self.error(ZoneProblem::OutOfOrder { end, position }));
        }
        let (old, new) = bytes.split_at((state.end() - position).min(bytes.len() as u64) as usize);
        for (index, step) in old.chunks(STEP_BYTES).enumerate() {
            self.compare(state, position + (index * STEP_BYTES) as u64, step)?;
        }
        for step in new.chunks(STEP_BYTES) {
            self.write(state, step)?;
        }
        state.confirmed = state.confirmed.max(position + bytes.len() as u64);
        Ok(())
    }

    /// Ends the output at `end`, with zeros up to a block, and syncs it. It is kept if `check` passes.
    pub(in crate::io) fn finish(
        &self,
        end: u64,
        check: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let state = &mut *self.state.lock();
        if state.end() != end || state.confirmed != end {
            let (end, position) = (state.end(), end.min(state.confirmed));
            return Err(self.error(ZoneProblem::OutOfOrder { end, position }));
        }
        // An empty output, too, replaces what was there.
        self.claim(state, 1)?;
        let mark = if self.is_archive { END_MARK_BYTES } else { 0 };
        let padded = (end + mark as u64).next_multiple_of(self.block as u64);
        let zeros = padded.min(self.zones.capacity()) - end;
        self.write(state, &vec![0; zeros as usize])?;
        let synced = self.direct.sync_all();
        synced.map_err(|cause| self.io_error("write", cause))?;
        check()?;
        if let [(start, zone), ..] = self.zones.starting_at(state.pointer)
            && *start < state.pointer
            && !self.is_zonefs
        {
            // A closed zone stays active, so jobs would use up such a limit one by one.
            let action = match limits::max_active(&self.drive) {
                Some(_) => Action::Finish,
                None => Action::Close,
            };
            let closed = blkzoned::manage(self.control.as_fd(), zone, action);
            closed.map_err(|cause| self.io_error("close its last zone", cause))?;
        }
        state.claimed = 0;
        Ok(())
    }

    /// Writes the whole blocks that the tail and `bytes` make, and keeps the rest as the tail.
    fn write(&self, state: &mut State, bytes: &[u8]) -> Result<(), Error> {
        let (mut memory, held) = (Vec::new(), state.tail.len());
        let all = aligned(&mut memory, held + bytes.len());
        all[..held].copy_from_slice(&state.tail);
        all[held..].copy_from_slice(bytes);
        let (mut blocks, tail) = all.split_at(all.len() - all.len() % self.block);
        while !blocks.is_empty() {
            let (start, zone) = &self.zones.starting_at(state.pointer)[0];
            let within = state.pointer - start;
            let length = (zone.capacity - within).min(blocks.len() as u64);
            let (part, rest) = blocks.split_at(length as usize);
            self.claim(state, state.pointer + length)?;
            let written = self.direct.write_all_at(part, zone.range.start + within);
            written.map_err(|cause| self.io_error("write", cause))?;
            (state.pointer, blocks) = (state.pointer + length, rest);
        }
        state.tail = tail.to_vec();
        Ok(())
    }

    /// Fails unless the output already has `bytes` at `position`.
    fn compare(&self, state: &State, position: u64, bytes: &[u8]) -> Result<(), Error> {
        let (block, end) = (self.block as u64, position + bytes.len() as u64);
        let start = position - position % block;
        let on_drive = end.next_multiple_of(block).min(state.pointer) - start;
        let mut memory = Vec::new();
        let blocks = aligned(&mut memory, on_drive as usize);
        let zones = self.zones.clone().all_written();
        let read = zones.read(&self.direct, start, blocks);
        read.map_err(|cause| self.io_error("read back", cause))?;
        let found = blocks.iter().chain(&state.tail);
        let mut pairs = found.skip((position - start) as usize).zip(bytes);
        match pairs.position(|(found, wanted)| found != wanted) {
            None => Ok(()),
            Some(index) => {
                let position = position + index as u64;
                Err(self.error(ZoneProblem::Rewrite { position }))
            }
        }
    }

    /// Empties the zones that the bytes before `end` go to.
    ///
    /// An archive that fills a zone empties the next one first. Otherwise what an interrupted job
    /// wrote could run on into an older archive, and the two would pass for one.
    fn claim(&self, state: &mut State, end: u64) -> Result<(), Error> {
        // Each later zone takes the place of one that has just become full.
        if state.claimed == 0 {
            let reached = match self.is_zonefs {
                true => limits::reached_on_zonefs(&self.drive, &self.control),
                false => limits::reached(&self.drive, &self.zones),
            };
            reached.map_or(Ok(()), |problem| Err(self.error(problem)))?;
        }
        while let Some((start, zone)) = self.zones.0.get(state.claimed)
            && *start < end + u64::from(self.is_archive)
        {
            match self.written(zone)? {
                0 => {}
                _ if self.may_reset => self.reset(zone)?,
                _ => return Err(self.error(ZoneProblem::HoldsData)),
            }
            state.claimed += 1;
        }
        Ok(())
    }

    /// How much `zone` holds now.
    fn written(&self, zone: &Zone) -> Result<u64, Error> {
        let failed = |cause: io::Error| self.io_error("find its write pointer", cause);
        if self.is_zonefs {
            return Ok(self.control.metadata().map_err(failed)?.len());
        }
        let now = blkzoned::report(self.control.as_fd(), zone.range.start, 1);
        let now = now.and_then(|mut zones| zones.pop().ok_or(Errno::ENXIO));
        Ok(now.map_err(|cause| failed(cause.into()))?.written)
    }

    fn reset(&self, zone: &Zone) -> Result<(), Error> {
        let reset = match self.is_zonefs {
            true => self.control.set_len(0),
            false => {
                blkzoned::manage(self.control.as_fd(), zone, Action::Reset).map_err(Into::into)
            }
        };
        reset.map_err(|cause| self.io_error("reset a zone", cause))
    }

    fn error(&self, problem: ZoneProblem) -> Error {
        ErrorKind::Zoned(problem).at(&self.name)
    }

    fn io_error(&self, action: &'static str, cause: impl Into<io::Error>) -> Error {
        ErrorKind::io(action, cause).at(&self.name)
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        let claimed = self.state.get_mut().claimed;
        for (_, zone) in self.zones.0[..claimed].iter().rev() {
            // The job has already failed, and that error says more.
            let _ = self.reset(zone);
        }
    }
}

/// `length` zeros within `memory` that direct I/O can use.
fn aligned(memory: &mut Vec<u8>, length: usize) -> &mut [u8] {
    memory.resize(length + PAGE_BYTES, 0);
    let start = memory.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
    &mut memory[start..start + length]
}
