// SPDX-License-Identifier: MIT OR Apache-2.0
//! Pipes, made to look like files.
//!
//! Backends load and store at any offset, and again after a fault, which a pipe does not allow. So a
//! thread copies between the pipe and a sparse file in memory, in which each byte has its offset in
//! the stream. What is no longer needed is punched out, so that the memory stays bounded.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::file::{JobFile, Origin};
use crate::error::Error;

/// How far the thread may be ahead of the job, or behind it.
const SLACK_BYTES: u64 = 32 << 20;
const COPY_BYTES: usize = 256 << 10;

/// A thread that copies a stream's bytes up to a limit that the job raises.
pub(crate) struct Spool {
    shared: Arc<Shared>,
    /// Only if it writes. A thread that reads may be stuck in a read, so nobody waits for it.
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
    pub(super) fn reading(pipe: JobFile) -> Result<(Self, JobFile), Error> {
        let (mut spool, file) = Self::start(pipe, |mut pipe, file, position, buffer| {
            let length = when_ready(pipe, PollFlags::POLLIN, || pipe.read(buffer))?;
            file.write_all_at(&buffer[..length], position)?;
            Ok(length)
        })?;
        spool.thread = None;
        Ok((spool, file))
    }

    /// Starts to empty a new file into `pipe`.
    pub(super) fn writing(pipe: JobFile) -> Result<(Self, JobFile), Error> {
        Self::start(pipe, |mut pipe, file, position, buffer| {
            file.read_exact_at(buffer, position)?;
            let mut rest = &*buffer;
            while !rest.is_empty() {
                match when_ready(pipe, PollFlags::POLLOUT, || pipe.write(rest))? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => rest = &rest[written..],
                }
            }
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

    /// Lets what is before `end` go to the pipe. Waits until the thread is not far behind, or, to
    /// `flush`, until it has all gone.
    pub(super) fn release(&self, file: &JobFile, end: u64, flush: bool) -> Result<(), Error> {
        let awaited = end.saturating_sub(if flush { 0 } else { SLACK_BYTES });
        let written = self.advance(end, awaited).map(drop);
        written.map_err(|cause| file.io_error("write", cause))
    }

    fn advance(&self, limit: u64, awaited: u64) -> io::Result<u64> {
        let shared = &self.shared;
        shared.update(|state| (state.limit, state.awaited) = (state.limit.max(limit), awaited));
        let state = shared.wait_while(|state| state.copied < awaited && !state.ended);
        match &state.failure {
            Some(cause) => Err(match cause.raw_os_error() {
                Some(errno) => io::Error::from_raw_os_error(errno),
                None => io::Error::new(cause.kind(), cause.to_string()),
            }),
            None => Ok(state.copied),
        }
    }

    fn start(
        pipe: JobFile,
        copy: fn(&File, &File, u64, &mut [u8]) -> io::Result<usize>,
    ) -> Result<(Self, JobFile), Error> {
        // Fewer and larger copies, if it is a pipe and the system allows.
        let size = fcntl(&pipe, FcntlArg::F_GETPIPE_SZ).unwrap_or(0);
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(size.max(COPY_BYTES as i32)));
        let file = JobFile::in_memory(pipe.name(), Origin::Spool)?;
        let failed = |cause| file.io_error("buffer", cause);
        let theirs = file.inner().try_clone().map_err(failed)?;
        let shared = Arc::new(Shared::default());
        let thread = thread::Builder::new().spawn({
            let shared = Arc::clone(&shared);
            move || {
                let failure = shared.pump(|at, buffer| copy(pipe.inner(), &theirs, at, buffer));
                shared.update(|state| (state.ended, state.failure) = (true, failure.err()));
            }
        });
        let thread = Some(thread.map_err(failed)?);
        Ok((Self { shared, thread }, file))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        // What was released still goes to the pipe, and nothing does after the job has ended.
        let thread = self.thread.take();
        let most = if thread.is_some() { u64::MAX } else { 0 };
        let close = |state: &mut State| (state.closed, state.limit) = (true, state.limit.min(most));
        self.shared.update(close);
        let _ = thread.map(JoinHandle::join);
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
            let mut state = self.state.lock();
            state.copied += length as u64;
            if state.copied >= state.awaited {
                self.changed.notify_all();
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn wait_while(&self, waiting: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, waiting);
        state
    }
}

/// Makes a call on `pipe`, which whoever shares it may have put in non-blocking mode.
fn when_ready(
    pipe: &File,
    ready: PollFlags,
    mut call: impl FnMut() -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match call() {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(pipe.as_fd(), ready)], PollTimeout::NONE);
            }
            outcome => return outcome,
        }
    }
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
