// SPDX-License-Identifier: MIT OR Apache-2.0
//! Ethernet frames to and from QEMU, which puts each after its length.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::poll::PollFlags;
use smoltcp::phy::{Checksum, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;

/// The guest copies each packet into one piece, and finds 32 KiB more surely than 64.
pub const MTU: usize = 32_000;

const ETHERNET_HEADER: usize = 14;

/// In each direction; several frames of the most that QEMU sends.
const BUFFER_BYTES: usize = 512 << 10;

pub struct Link {
    stream: UnixStream,
    input: Vec<u8>,
    unread: Range<usize>,
    output: Vec<u8>,
}

impl Link {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            input: vec![0; BUFFER_BYTES],
            unread: 0..0,
            output: Vec::new(),
        })
    }

    /// Writes and reads what it can without waiting, and says whether QEMU is still there.
    pub fn exchange(&mut self) -> bool {
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let (mut written, mut read) = (Some(0), Some(0));
        if !self.output.is_empty() {
            written = moved(self.stream.write(&self.output));
        }
        self.output.drain(..written.unwrap_or(0));
        if self.unread.end < BUFFER_BYTES {
            read = moved(self.stream.read(&mut self.input[self.unread.end..]));
        }
        self.unread.end += read.unwrap_or(0);
        written.and(read).is_some()
    }

    pub fn has_room(&self) -> bool {
        self.output.len() < BUFFER_BYTES
    }

    pub fn interest(&self) -> PollFlags {
        let mut flags = PollFlags::POLLIN;
        flags.set(PollFlags::POLLOUT, !self.output.is_empty());
        flags
    }
}

/// The bytes that a call on a socket moved without waiting, or nothing if the socket has ended.
pub fn moved(result: io::Result<usize>) -> Option<usize> {
    match result.map_err(|error| error.kind()) {
        Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => Some(0),
        Ok(0) | Err(_) => None,
        Ok(count) => Some(count),
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

pub struct Frame<'a>(&'a [u8]);

pub struct Room<'a>(&'a mut Vec<u8>);

impl Device for Link {
    type RxToken<'a> = Frame<'a>;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Frame<'_>, Room<'_>)> {
        let (len, rest) = self.input[self.unread.clone()].split_first_chunk()?;
        let frame = rest.get(..u32::from_be_bytes(*len) as usize)?;
        self.unread.start += len.len() + frame.len();
        Some((Frame(frame), Room(&mut self.output)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_>> {
        self.has_room().then_some(Room(&mut self.output))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = ETHERNET_HEADER + MTU;
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl RxToken for Frame<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.0.extend((len as u32).to_be_bytes());
        let start = self.0.len();
        self.0.resize(start + len, 0);
        fill(&mut self.0[start..])
    }
}
