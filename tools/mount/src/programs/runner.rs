// SPDX-License-Identifier: MIT OR Apache-2.0
//! The process that runs a program for a caller, as that caller.
//!
//! The daemon may be root, and serves everyone, so it neither compiles a user's code nor holds its
//! map. The runner's standard input is the file, its standard output is for the output, and its
//! standard error is a socket that brings the request and takes the cause of a failure.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};

use nix::sys::resource::{Resource, setrlimit};
use nvme_csd::device;
use nvme_csd::job::{self, Endpoint, Invocation, Options, Recorder, UserProgram};
use serde::{Deserialize, Serialize};

use super::object::Program;
use crate::Shared;
use crate::credentials::Caller;

const MAX_CAUSE_BYTES: u64 = 4 << 10;

/// What to run, and on which bytes of the file.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) program: Program,
    pub(super) ranges: Vec<Range<u64>>,
    pub(super) is_compressed: bool,
    pub(super) max_output_bytes: Option<u64>,
}

/// A runner that has its order. Dropping this ends it.
pub(super) struct Running {
    child: Child,
    socket: UnixStream,
}

impl Shared {
    pub(super) fn start_runner(
        &self,
        caller: &Caller,
        order: &Order,
        input: File,
        output: &File,
    ) -> io::Result<Running> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("csdctl")
            .args(self.settings.program_runner)
            .env_clear()
            .current_dir("/");
        command
            .stdin(input)
            .stdout(output.try_clone()?)
            .stderr(OwnedFd::from(theirs));
        if caller.is_other_user() {
            // Whoever made the mount has offered the devices to its users.
            let node = device::all_nodes()
                .unwrap_or_default()
                .into_iter()
                .flat_map(fs::metadata)
                .next();
            let group = node.map(|it| it.gid()).filter(|&gid| gid != 0);
            command.uid(caller.uid).gid(group.unwrap_or(caller.gid));
        }
        let mut running = Running {
            child: command.spawn()?,
            socket,
        };
        drop(command);
        running.socket.write_all(&serde_json::to_vec(order)?)?;
        running.socket.shutdown(Shutdown::Write)?;
        Ok(running)
    }
}

impl Running {
    /// Shutting this down makes [`Self::wait`] return at once.
    pub(super) fn socket(&self) -> io::Result<UnixStream> {
        self.socket.try_clone()
    }

    /// The error is the cause in words.
    pub(super) fn wait(mut self) -> Result<(), String> {
        let mut said = Vec::new();
        let _ = (&self.socket).take(MAX_CAUSE_BYTES).read_to_end(&mut said);
        let _ = self.child.kill();
        match (&said[..], self.child.wait()) {
            ([0], _) => Ok(()),
            ([], Ok(status)) => Err(format!(
                "the process that ran the program ended with {status}"
            )),
            _ => Err(String::from_utf8_lossy(&said).into()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// What the runner does. It answers with one zero, or with the cause of a failure.
pub fn serve() -> ExitCode {
    let answer = || {
        let mut socket = UnixStream::from(io::stderr().as_fd().try_clone_to_owned()?);
        let mut order = Vec::new();
        socket.read_to_end(&mut order)?;
        let outcome = run(serde_json::from_slice(&order)?);
        socket.write_all(outcome.err().unwrap_or("\0".into()).as_bytes())
    };
    ExitCode::from(u8::from(answer().is_err()))
}

fn run(
    Order {
        program,
        ranges,
        is_compressed,
        max_output_bytes,
    }: Order,
) -> Result<(), String> {
    if let Some(most) = max_output_bytes {
        setrlimit(Resource::RLIMIT_FSIZE, most, most).map_err(|cause| cause.to_string())?;
    }
    let open = |stream: &dyn AsFd, name| {
        let descriptor = stream.as_fd().try_clone_to_owned();
        descriptor
            .map(|it| Endpoint::named_descriptor(it, name))
            .map_err(|cause| cause.to_string())
    };
    let (file, output) = (
        open(&io::stdin(), "the file")?,
        open(&io::stdout(), "the output")?,
    );
    let sources = Vec::from_iter(ranges.into_iter().map(|range| file.clone().range(range)));
    let mut how = Invocation::default();
    how.arguments = program
        .arguments
        .into_iter()
        .map(OsString::from_vec)
        .collect();
    how.decompress = is_compressed;
    let parsed = UserProgram::parse(&program.name, &program.object);
    let outcome =
        parsed.and_then(|it| job::run_all(&it, &sources, Some(output), &how, &Options::default()));
    let mut jobs = Recorder::default();
    match outcome {
        Ok(outcome) => jobs.finished(&outcome.report),
        Err(error) => {
            jobs.failed();
            return Err(error.to_string());
        }
    }
    Ok(())
}
