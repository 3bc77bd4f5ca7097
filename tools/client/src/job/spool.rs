// SPDX-License-Identifier: MIT OR Apache-2.0
//! Pipes, made to look like files.
//!
//! Units load and store at any offset, and again after a fault, which a pipe does not allow. So a
//! thread copies between the pipe and a sparse file in memory, in which each byte has its offset in
//! the stream. What is no longer needed is punched out, so that the memory stays bounded.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::file::JobFile;
use super::{Error, ErrorKind};

/// How far the thread may be ahead of the job, or behind it.
const SLACK_BYTES: u64 = 32 << 20;
const COPY_BYTES: usize = 256 << 10;

/// A thread that copies a stream's bytes up to a limit that the job raises.
pub(super) struct Spool {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    copied: u64,
    limit: u64,
    /// The job sleeps until this much is copied.
    awaited: u64,
    /// The job has gone, so the thread stops at the limit.
    closed: bool,
    ended: bool,
    failure: Option<io::Error>,
}

impl Spool {
    /// Starts to fill a new file from `pipe`.
    pub(super) fn reading(mut pipe: File, name: &Path) -> Result<(Self, JobFile), Error> {
        widen(&pipe);
        Self::start(name, move |file, position, buffer| {
            let length = loop {
                match pipe.read(buffer) {
                    Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                    read => break read?,
                }
            };
            file.write_all_at(&buffer[..length], position)?;
            Ok(length)
        })
    }

    /// Starts to empty a new file into `pipe`.
    pub(super) fn writing(mut pipe: File, name: &Path) -> Result<(Self, JobFile), Error> {
        widen(&pipe);
        Self::start(name, move |file, position, buffer| {
            file.read_exact_at(buffer, position)?;
            pipe.write_all(buffer)?;
            // A hole frees only the pages that it covers whole, so it starts early.
            let start = position.saturating_sub(2 << 20);
            punch(file, start..position + buffer.len() as u64)?;
            Ok(buffer.len())
        })
    }

    /// Forgets what is before `wanted`, and waits for it. Gives how much of the stream there is,
    /// which is less than `wanted.end` only at its end.
    pub(super) fn fill(&self, file: &JobFile, wanted: Range<u64>) -> Result<u64, Error> {
        let filled = punch(file.inner(), 0..wanted.start)
            .and_then(|()| self.advance(wanted.end + SLACK_BYTES, wanted.end));
        filled.map_err(|cause| file.io_error("read", cause))
    }

    /// Lets what is before `end` go to the pipe, and waits until the thread is not far behind.
    pub(super) fn release(&self, file: &JobFile, end: u64) -> Result<(), Error> {
        self.write_out(file, end, end.saturating_sub(SLACK_BYTES))
    }

    /// The same, and waits until it has all gone.
    pub(super) fn flush(&self, file: &JobFile, end: u64) -> Result<(), Error> {
        self.write_out(file, end, end)
    }

    /// Waits for the thread, so that nothing is written after the job has ended.
    pub(super) fn join(&mut self) {
        self.shared.update(|state| state.closed = true);
        let _ = self.thread.take().map(JoinHandle::join);
    }

    fn write_out(&self, file: &JobFile, limit: u64, awaited: u64) -> Result<(), Error> {
        let written = self.advance(limit, awaited).map(drop);
        written.map_err(|cause| file.io_error("write", cause))
    }

    fn advance(&self, limit: u64, awaited: u64) -> io::Result<u64> {
        let shared = &self.shared;
        shared.update(|state| (state.limit, state.awaited) = (state.limit.max(limit), awaited));
        let state = shared.wait_while(|state| state.copied < awaited && !state.ended);
        match &state.failure {
            Some(cause) => Err(io::Error::new(cause.kind(), cause.to_string())),
            None => Ok(state.copied),
        }
    }

    fn start(
        name: &Path,
        mut copy: impl FnMut(&File, u64, &mut [u8]) -> io::Result<usize> + Send + 'static,
    ) -> Result<(Self, JobFile), Error> {
        let start = || {
            let file = File::from(memfd_create(c"nvme-csd", MFdFlags::MFD_CLOEXEC)?);
            io::Result::Ok((file.try_clone()?, file))
        };
        let failed = |cause| ErrorKind::io("buffer", cause).at(name);
        let (theirs, file) = start().map_err(failed)?;
        let shared = Arc::new(Shared::default());
        let thread = thread::Builder::new().spawn({
            let shared = Arc::clone(&shared);
            move || {
                let failure = shared.pump(|at, buffer| copy(&theirs, at, buffer)).err();
                shared.update(|state| (state.ended, state.failure) = (true, failure));
            }
        });
        let thread = Some(thread.map_err(failed)?);
        Ok((Self { shared, thread }, JobFile::spool(file, name)))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.shared
            .update(|state| (state.closed, state.limit) = (true, 0));
    }
}

impl Shared {
    fn pump(&self, mut copy: impl FnMut(u64, &mut [u8]) -> io::Result<usize>) -> io::Result<()> {
        let mut buffer = vec![0; COPY_BYTES];
        loop {
            let state = self.wait_while(|state| state.copied >= state.limit && !state.closed);
            let (position, room) = (state.copied, state.limit.saturating_sub(state.copied));
            drop(state);
            let length = match room.min(COPY_BYTES as u64) as usize {
                0 => 0,
                room => copy(position, &mut buffer[..room])?,
            };
            if length == 0 {
                return Ok(());
            }
            let mut state = self.lock();
            state.copied += length as u64;
            if state.copied >= state.awaited {
                self.changed.notify_all();
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn wait_while(&self, waiting: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        let state = self.changed.wait_while(self.lock(), waiting);
        state.unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Fewer and larger copies, if it is a pipe and the system allows.
fn widen(pipe: &File) {
    let _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(COPY_BYTES as i32));
}

fn punch(file: &File, range: Range<u64>) -> io::Result<()> {
    if !range.is_empty() {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let offset = |bytes: u64| bytes.try_into().or(Err(io::ErrorKind::FileTooLarge));
        fallocate(
            file,
            flags,
            offset(range.start)?,
            offset(range.end - range.start)?,
        )?;
    }
    Ok(())
}
