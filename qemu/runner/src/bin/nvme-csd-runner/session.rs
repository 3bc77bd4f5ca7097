// SPDX-License-Identifier: MIT OR Apache-2.0
//! The host's end of the channel: passes the standard streams on until the run ends.

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nvme_csd_runner::channel::{Message, pump};

use crate::terminal::RawMode;

pub enum Ending {
    /// The command ended with this status.
    Exited(u8),
    /// The guest gave up, for this reason.
    Failed(String),
    /// The guest went away without a word.
    Lost(String),
    /// The runner was told to stop.
    Interrupted(Signal),
}

enum Event {
    Started,
    Ended(Ending),
}

/// Attends to a booting guest. The process must have no other thread yet, or that one could take the signals.
pub fn attend(channel: UnixStream, interactive: bool, silence: Duration) -> Result<Ending> {
    let stops = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    // With SIGTTIN blocked, a run in the background finds its input empty instead of being stopped.
    (stops | Signal::SIGTTIN).thread_block()?;
    let (events, inbox) = mpsc::channel();
    let signals = events.clone();
    thread::spawn(move || {
        if let Ok(signal) = stops.wait() {
            let _ = signals.send(Event::Ended(Ending::Interrupted(signal)));
        }
    });

    channel.set_read_timeout(Some(silence))?;
    let from_guest = channel.try_clone()?;
    thread::spawn(move || {
        let ending = relay_output(&from_guest, &events, silence);
        let _ = events.send(Event::Ended(ending));
    });

    let mut _raw_mode = None;
    loop {
        match inbox.recv()? {
            Event::Ended(ending) => return Ok(ending),
            Event::Started => {
                _raw_mode = interactive.then(RawMode::enter).transpose()?;
                let to_guest = channel.try_clone()?;
                thread::spawn(move || relay_input(&to_guest));
            }
        }
    }
}

fn relay_input(guest: &UnixStream) -> io::Result<()> {
    pump(io::stdin(), |data| Message::Stdin(data).write_to(guest))?;
    Message::EndOfStdin.write_to(guest)
}

fn relay_output(guest: &UnixStream, events: &Sender<Event>, silence: Duration) -> Ending {
    loop {
        let written = match Message::read_from(guest) {
            Ok(Message::Stdout(data)) => io::stdout()
                .write_all(&data)
                .and_then(|()| io::stdout().flush()),
            Ok(Message::Stderr(data)) => io::stderr().write_all(&data),
            Ok(Message::Started) => events.send(Event::Started).map_err(io::Error::other),
            Ok(Message::Heartbeat | Message::Stdin(_) | Message::EndOfStdin) => Ok(()),
            Ok(Message::Exited(status)) => return Ending::Exited(status),
            Ok(Message::Failed(why)) => return Ending::Failed(why),
            Err(error) => return Ending::Lost(explain(&error, silence)),
        };
        match written {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                return Ending::Interrupted(Signal::SIGPIPE);
            }
            Err(error) => return Ending::Lost(format!("passing on the command's output: {error}")),
        }
    }
}

fn explain(error: &io::Error, silence: Duration) -> String {
    match error.kind() {
        ErrorKind::WouldBlock => format!(
            "the guest hangs: no sign of life for {} seconds",
            silence.as_secs()
        ),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
            "QEMU ended before the command did".into()
        }
        _ => format!("reading from the guest: {error}"),
    }
}
