// SPDX-License-Identifier: MIT OR Apache-2.0

//! The emulator's process: options in, sockets out.

mod options;

use std::net::TcpListener;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::{Arc, mpsc};
use std::{fs, io, mem, panic, thread};

use anyhow::{Context, Result};
use nvme_csd_emulator::config::{self, Built, Device};
use nvme_csd_emulator::control::Control;
use nvme_csd_emulator::sys::StopSignals;
use nvme_csd_emulator::tcp::Target;
use nvme_csd_emulator::{log, pcie};

use crate::options::Options;

/// The sockets that this process made, which it removes when it ends.
#[derive(Default)]
struct Sockets(Vec<PathBuf>);

impl Sockets {
    fn listen(&mut self, path: &Path) -> Result<UnixListener> {
        if is_stale(path) {
            let _ = fs::remove_file(path);
        }
        let listener = UnixListener::bind(path);
        let listener = listener.with_context(|| format!("cannot listen on {}", path.display()))?;
        self.0.push(path.to_owned());
        Ok(listener)
    }
}

/// Whether `path` is a socket that a killed process has left behind.
fn is_stale(path: &Path) -> bool {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    is_socket && UnixStream::connect(path).is_err_and(refused)
}

impl Drop for Sockets {
    fn drop(&mut self) {
        for path in &self.0 {
            let _ = fs::remove_file(path);
        }
    }
}

/// Starts a thread whose end is the end of the process.
fn spawn(
    name: &str,
    end: &mpsc::Sender<Result<()>>,
    task: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let end = end.clone();
    let builder = thread::Builder::new().name(name.into());
    builder
        .spawn(move || end.send(task()))
        .context("cannot start a thread")?;
    Ok(())
}

fn run(mut options: Options) -> Result<()> {
    let signals = StopSignals::block();
    let devices = options.devices();
    let (counters, faults) = (Arc::default(), Arc::default());
    let bridge = options.host_bridge()?;
    let Built { functions, remote } = config::build(&devices, &bridge, &counters, &faults)?;

    let (end, ended) = mpsc::channel();
    let mut sockets = Sockets::default();
    let paths = devices.iter().flat_map(Device::sockets).cloned();
    for (path, function) in paths.zip(functions.clone()) {
        let listener = sockets.listen(&path)?;
        spawn("vfio-user", &end, move || {
            let error = pcie::serve(function, listener);
            Err(error).with_context(|| format!("cannot accept on {}", path.display()))
        })?;
    }
    let mut greeting = String::from("ready");
    let target = (!remote.is_empty()).then(|| {
        for warning in options.warnings() {
            log(&format!("warning: {warning}"));
        }
        let secrets = mem::take(&mut options.secrets);
        Target::with_secrets(remote, Arc::clone(&counters), options.policy(log), secrets)
    });
    if let Some(target) = target.clone() {
        let listener = TcpListener::bind(options.listen);
        let listener = listener.with_context(|| format!("cannot listen on {}", options.listen))?;
        greeting += &format!(" {}", listener.local_addr()?);
        spawn("tcp-accept", &end, move || target.serve(&listener))?;
    }
    if let Some(path) = options.control {
        let listener = sockets.listen(&path)?;
        let control = Control {
            counters,
            faults,
            functions,
            target,
        };
        spawn("control", &end, move || {
            let error = control.serve(&listener);
            Err(error).with_context(|| format!("cannot accept on {}", path.display()))
        })?;
    }
    if options.exit_with_stdin {
        spawn("stdin", &end, || {
            io::copy(&mut io::stdin(), &mut io::sink()).context("cannot read standard input")?;
            Ok(())
        })?;
    }
    spawn("signals", &end, move || {
        signals.wait();
        Ok(())
    })?;
    println!("{greeting}");
    ended.recv()?
}

fn main() -> ExitCode {
    // With one thread dead, the guest would only hang.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
    match run(Options::gather()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nvme-csd-emulator: {error:#}");
            ExitCode::FAILURE
        }
    }
}
