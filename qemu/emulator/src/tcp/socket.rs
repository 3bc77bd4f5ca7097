// SPDX-License-Identifier: MIT OR Apache-2.0

//! Socket I/O with deadlines, so that a slow peer cannot hold a thread for ever.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::pdu::Violation;

/// Why a connection ends.
pub(super) enum End {
    /// Either end has closed it, or the network has failed.
    Closed,
    /// The host broke the protocol, and is told so.
    Violation(Violation),
    /// The target gives the host up, for this reason.
    GivenUp(&'static str),
}

impl From<Violation> for End {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

/// Has blocked calls return often enough to notice that `timeout` has passed.
pub(super) fn prepare(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    let tick = (timeout / 4).clamp(Duration::from_millis(1), Duration::from_secs(1));
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(tick))?;
    stream.set_write_timeout(Some(tick))
}

/// The bytes that one call moved. That is 0 if the socket's time-out expired, so that the caller
/// can check its deadline.
fn moved(result: io::Result<usize>) -> Result<usize, End> {
    match result.map_err(|error| error.kind()) {
        Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        Ok(0) | Err(_) => Err(End::Closed),
        Ok(count) => Ok(count),
    }
}

/// Reads what has arrived, or nothing if a tick passes first. `buffer` is not empty.
pub(super) fn read_some(input: &mut impl Read, buffer: &mut [u8]) -> Result<usize, End> {
    moved(input.read(buffer))
}

pub(super) fn read_by(
    input: &mut impl Read,
    mut buffer: &mut [u8],
    deadline: Instant,
) -> Result<(), End> {
    while !buffer.is_empty() {
        let count = read_some(input, buffer)?;
        buffer = &mut buffer[count..];
        if !buffer.is_empty() && Instant::now() > deadline {
            return Err(End::GivenUp("a PDU took too long to arrive"));
        }
    }
    Ok(())
}

pub(super) fn write_by(
    mut stream: &TcpStream,
    mut parts: &mut [IoSlice<'_>],
    deadline: Instant,
) -> Result<(), End> {
    while !parts.is_empty() {
        let count = moved(stream.write_vectored(parts))?;
        IoSlice::advance_slices(&mut parts, count);
        if !parts.is_empty() && Instant::now() > deadline {
            return Err(End::GivenUp("the host took too long to read a PDU"));
        }
    }
    Ok(())
}
