// SPDX-License-Identifier: MIT OR Apache-2.0

//! The control socket, which `rigctl` talks to.
//!
//! A request is one line: a tag of the client's choosing, then words. The reply is one line: the
//! same tag, `ok` or `error`, then text.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

use crate::counters::Counters;
use crate::fault::Faults;
use crate::pcie::Function;
use crate::tcp::Target;

const MAX_LINE: u64 = 1024;

/// What the control socket can see and change.
pub struct Control {
    /// What the `counters` request reports.
    pub counters: Arc<Counters>,
    /// What the `fault` request arms.
    pub faults: Arc<Faults>,
    /// The PCIe functions. `fault clear` reinserts those that were pulled, and attaches their
    /// namespaces.
    pub functions: Vec<Arc<Function>>,
    /// The NVMe/TCP target, whose devices `fault clear` treats in the same way.
    pub target: Option<Arc<Target>>,
}

impl Control {
    /// Serves any number of clients. Returns only if the listener fails.
    pub fn serve(self, listener: &UnixListener) -> io::Error {
        let control = Arc::new(self);
        loop {
            let control = Arc::clone(&control);
            let served = listener.accept().and_then(|(stream, _)| {
                let builder = thread::Builder::new().name("control".into());
                builder.spawn(move || control.converse(&stream))
            });
            if let Err(error) = served {
                return error;
            }
        }
    }

    fn converse(&self, mut stream: &UnixStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let mut line = Vec::new();
            if (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            // Ignore a line that is too long, because its first part could be a different valid
            // request.
            if line.last() != Some(&b'\n') {
                reader.skip_until(b'\n')?;
                continue;
            }
            let line = String::from_utf8_lossy(&line);
            let words: Vec<_> = line.split_whitespace().collect();
            if let [tag, request @ ..] = words.as_slice() {
                let reply = match self.answer(request) {
                    Ok(text) => format!("{tag} ok {text}\n"),
                    Err(text) => format!("{tag} error {text}\n"),
                };
                stream.write_all(reply.as_bytes())?;
            }
        }
    }

    fn answer(&self, request: &[&str]) -> Result<String, String> {
        match request {
            ["counters"] => return Ok(self.counters.to_json()),
            ["fault", "clear"] => {
                self.faults.clear();
                self.functions
                    .iter()
                    .for_each(|function| function.reinsert());
                self.target.iter().for_each(|target| target.reinsert());
            }
            ["fault", "clear", ..] => return Err("'fault clear' takes no options".into()),
            ["fault", kind, words @ ..] => {
                let local = self.functions.iter().map(|function| function.serial());
                let remote = self.target.iter().flat_map(|target| target.subsystems());
                let remote = remote.map(|subsystem| subsystem.resources.serial.as_str());
                let mut serials: Vec<_> = local.chain(remote).collect();
                serials.dedup();
                self.faults.obey(kind, words, &serials)?;
            }
            _ => return Err(format!("'{}' is not a request", request.join(" "))),
        }
        Ok(String::new())
    }
}
