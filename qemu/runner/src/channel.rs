// SPDX-License-Identifier: MIT OR Apache-2.0
//! Messages between host and guest. Each is a kind byte, a 32-bit length and that many bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

/// How often a live guest sends [`Message::Heartbeat`].
pub const HEARTBEAT: Duration = Duration::from_secs(2);

const MAX_PAYLOAD: usize = 64 << 10;

/// One message.
#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    /// Input for the command.
    Stdin(Vec<u8>),
    /// There is no more input.
    EndOfStdin,
    /// The guest is listening. QEMU may drop what is sent to it earlier.
    Started,
    /// The command's output.
    Stdout(Vec<u8>),
    /// The command's error output.
    Stderr(Vec<u8>),
    /// The guest's kernel still schedules.
    Heartbeat,
    /// The guest could not be set up, or its kernel is unwell, for this reason.
    Failed(String),
    /// The command ended with this status.
    Exited(u8),
}

impl Message {
    /// Sends the message.
    pub fn write_to(&self, mut to: impl Write) -> io::Result<()> {
        let (kind, payload): (u8, &[u8]) = match self {
            Self::Stdin(data) => (0, data),
            Self::EndOfStdin => (1, &[]),
            Self::Started => (2, &[]),
            Self::Stdout(data) => (3, data),
            Self::Stderr(data) => (4, data),
            Self::Heartbeat => (5, &[]),
            Self::Failed(why) => (6, why.as_bytes()),
            Self::Exited(status) => (7, std::slice::from_ref(status)),
        };
        if payload.len() > MAX_PAYLOAD {
            return Err(ErrorKind::InvalidInput.into());
        }
        to.write_all(&[&[kind][..], &(payload.len() as u32).to_le_bytes(), payload].concat())
    }

    /// Waits for a message.
    pub fn read_from(mut from: impl Read) -> io::Result<Self> {
        let mut header = [0; 5];
        from.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_PAYLOAD {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload)?;
        Ok(match (kind, length) {
            (0, _) => Self::Stdin(payload),
            (1, 0) => Self::EndOfStdin,
            (2, 0) => Self::Started,
            (3, _) => Self::Stdout(payload),
            (4, _) => Self::Stderr(payload),
            (5, 0) => Self::Heartbeat,
            (6, _) => Self::Failed(String::from_utf8_lossy(&payload).into_owned()),
            (7, 1) => Self::Exited(payload[0]),
            _ => return Err(ErrorKind::InvalidData.into()),
        })
    }
}

/// Passes what `from` yields to `send`, in pieces that fit a message.
///
/// A read error ends the stream, since that is how a terminal reports that its other side has gone.
pub fn pump(
    mut from: impl Read,
    mut send: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; MAX_PAYLOAD];
    loop {
        match from.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) => send(buffer[..length].to_vec())?,
        }
    }
}
