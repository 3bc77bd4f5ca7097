// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads the emulator's counters and arms its faults, from the guest or the host.
//!
//! The emulator parses the request, so this program only carries words there and a line back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{self, ExitCode};
use std::time::{Duration, SystemTime};
use std::{env, thread};

const PORT: &str = "/dev/rigctl";
const PATIENCE: Duration = Duration::from_secs(60);

const USAGE: &str = "\
usage: rigctl [--socket PATH] counters
       rigctl [--socket PATH] fault KIND [--after N | --every N]
                              [--at COMMANDS] [--on SERIAL] [--path 1|2]
                              [--min-bytes N] [--peer]
       rigctl [--socket PATH] fault dead-cmb [--on SERIAL]
       rigctl [--socket PATH] fault lie LIE | keep-memory | clear

counters     Print the emulator's totals as one JSON object.
fault KIND   Arm a fault at the Nth program run from now (by default the next),
             or at every Nth. KIND is one of:
               corrupt   one output bit flips, and the status says success
               overlong  the result is longer than any buffer
               no-result the result is 0
               hold      the command waits for 'fault clear'
               fail      an error status; on an SSD, a media error
               stall     no completion
               detach    the namespace is detached
               reset     a fatal status; memory and programs are lost
               cut       the same, by a lost connection (on PCIe, as reset)
               pull      the device stops answering
fault drop   Lose the data of an SSD's read into a CMB, and report success. With
             --at write, a Write or Compare from a CMB gets zeros. With
             --at command, a Memory Read into a CMB is lost.
--at         Count and strike other commands than program runs:
               command      any to a compute or memory namespace (fail to pull);
                            corrupt flips a bit in a Memory Read or Write
               read, write  an SSD's (hold, fail and pull)
--on         Only on the device with this serial number.
--path       Only on this path of a multipath SSD.
--min-bytes  Only commands that read or write at least this much.
--peer       Only commands whose data is in a CMB.
fault dead-cmb
             Fail every command whose data is in its own device's CMB.
fault lie    Give a false answer from now on: huge-unit, no-memory, more-memory,
             huge-memory, no-programs, more-programs, huge-programs or
             all-reachable.
fault keep-memory
             Let local memory and the CMB survive resets.
fault clear  End all of that, and put back pulled devices and detached namespaces.
--socket     Use the emulator's control socket, on the host, instead of /dev/rigctl.";

enum Reply {
    Done(String),
    Refused(String),
}

/// A virtio-serial port admits one process at a time, so callers take turns.
fn open_port() -> io::Result<File> {
    loop {
        match File::options().read(true).write(true).open(PORT) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                thread::sleep(Duration::from_millis(5));
            }
            opened => return opened,
        }
    }
}

/// The port may still hold all or part of a reply to a caller that was killed. The tag tells ours
/// from that.
fn ask(mut channel: impl Read + Write, request: &str) -> io::Result<Reply> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let tag = format!("{}.{}", process::id(), now.as_nanos());
    channel.write_all(format!("\n{tag} {request}\n").as_bytes())?;
    for line in BufReader::new(channel).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if let Some((_, text)) = line.split_once(&format!("{tag} ok ")) {
            return Ok(Reply::Done(text.into()));
        }
        if let Some((_, text)) = line.split_once(&format!("{tag} error ")) {
            return Ok(Reply::Refused(text.into()));
        }
    }
    Err(io::Error::other("no emulator is at the other end"))
}

fn main() -> ExitCode {
    let arguments = env::args_os().skip(1);
    let arguments: Vec<String> = arguments
        .map(|word| word.to_string_lossy().into())
        .collect();
    if arguments
        .iter()
        .any(|word| word == "--help" || word == "-h")
    {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let (socket, words) = match arguments.as_slice() {
        [option, path, words @ ..] if option == "--socket" => (Some(path), words),
        words => (None, words),
    };
    let request = words.join(" ").replace('\n', " ");
    if request.is_empty() || request.len() > 256 {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    }

    let name = socket.map_or(PORT, String::as_str);
    let complaint = format!("rigctl: {name}: no answer in {PATIENCE:?}");
    thread::spawn(move || {
        thread::sleep(PATIENCE);
        eprintln!("{complaint}");
        process::exit(1);
    });
    let reply = match socket {
        Some(path) => UnixStream::connect(path).and_then(|stream| ask(stream, &request)),
        None => open_port().and_then(|port| ask(port, &request)),
    };
    match reply {
        Ok(Reply::Done(text)) => {
            if !text.is_empty() {
                println!("{text}");
            }
            ExitCode::SUCCESS
        }
        Ok(Reply::Refused(text)) => {
            eprintln!("rigctl: {text}\n\n{USAGE}");
            ExitCode::from(2)
        }
        Err(error) => {
            eprintln!("rigctl: {name}: {error}");
            ExitCode::FAILURE
        }
    }
}
