// SPDX-License-Identifier: MIT OR Apache-2.0
//! A thread between a caller's stream and the client library.
//!
//! The client makes blocking calls on a stream, and may still be in a read after its job has failed.
//! So it gets one end of a socket pair instead. Shutting that down ends those calls and the relay,
//! even if a child process has inherited the pair. Then nothing touches the caller's stream any more.

use std::fs::File;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{PIPE_BUF, POLLIN, POLLOUT};
use nvme_csd::job::{Cancellation, Endpoint};

use crate::failure::Failure;
use crate::request::Side;
use crate::sys;

const COPY_BYTES: usize = 128 << 10;

pub(crate) struct Relay {
    side: Side,
    name: PathBuf,
    stream: File,
    own_end: UnixStream,
    client_end: UnixStream,
}

impl Relay {
    /// Also gives what stands in for `stream`.
    pub(crate) fn new(side: Side, stream: File, name: PathBuf) -> io::Result<(Self, Endpoint)> {
        // A stream that is open the other way would never poll as ready.
        let access = OFlag::from_bits_retain(fcntl(&stream, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE;
        if let (Side::Input, OFlag::O_WRONLY) | (Side::Output, OFlag::O_RDONLY) = (side, access) {
            return Err(Errno::EBADF.into());
        }
        let (own_end, client_end) = UnixStream::pair()?;
        let endpoint = Endpoint::named_descriptor(client_end.try_clone()?, &name);
        let relay = Self {
            side,
            name,
            stream,
            own_end,
            client_end,
        };
        Ok((relay, endpoint))
    }

    /// Copies until the end. A failure cancels the job, which would take it for the end of its input.
    pub(crate) fn run(&self, job: &Cancellation) -> Result<(), Failure> {
        let buffer = &mut [0; COPY_BYTES];
        let (action, outcome) = match self.side {
            Side::Input => ("read", self.feed(buffer)),
            Side::Output => ("write", self.drain(buffer)),
        };
        outcome.map_err(|cause| {
            job.cancel();
            self.abort();
            match cause.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ECANCELED) => Failure::cancelled(),
                _ => Failure::io(&self.name, action, cause),
            }
        })
    }

    /// Says that the client has returned. What it wrote still goes out.
    pub(crate) fn finish(&self) {
        let _ = self.client_end.shutdown(match self.side {
            Side::Input => Shutdown::Both,
            Side::Output => Shutdown::Write,
        });
    }

    pub(crate) fn is_output(&self) -> bool {
        matches!(self.side, Side::Output)
    }

    pub(crate) fn abort(&self) {
        let _ = self.own_end.shutdown(Shutdown::Both);
    }

    fn feed(&self, buffer: &mut [u8]) -> io::Result<()> {
        loop {
            let ready = sys::wait_for(self.stream.as_fd(), POLLIN, self.own_end.as_fd());
            if matches!(ready, Ok(false)) {
                return Ok(());
            }
            match ready.and_then(|_| (&self.stream).read(buffer)) {
                Ok(0) => return self.own_end.shutdown(Shutdown::Write),
                Ok(length) => match (&self.own_end).write_all(&buffer[..length]) {
                    Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    written => written?,
                },
                Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    fn drain(&self, buffer: &mut [u8]) -> io::Result<()> {
        loop {
            let mut rest = match (&self.own_end).read(buffer)? {
                0 => return Ok(()),
                length => &buffer[..length],
            };
            while !rest.is_empty() {
                match self.write_some(rest) {
                    Ok(length) => rest = &rest[length..],
                    Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => {}
                    Err(cause) => return Err(cause),
                }
            }
        }
    }

    fn write_some(&self, bytes: &[u8]) -> io::Result<usize> {
        if !sys::wait_for(self.stream.as_fd(), POLLOUT, self.own_end.as_fd())? {
            return Err(Errno::ECANCELED.into());
        }
        match sys::write_without_waiting(self.stream.as_fd(), bytes) {
            // As for a named pipe. One that polls as writable has room for this much.
            Err(Errno::EOPNOTSUPP) => (&self.stream).write(&bytes[..bytes.len().min(PIPE_BUF)]),
            written => Ok(written?),
        }
    }
}
