// SPDX-License-Identifier: MIT OR Apache-2.0

//! The emulator's process: options in, sockets out.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::{Arc, mpsc};
use std::{fs, io, panic, thread};

use anyhow::{Context, Result};
use clap::Parser;
use nvme_csd_emulator::config::{self, Device};
use nvme_csd_emulator::control::Control;
use nvme_csd_emulator::pcie;
use nvme_csd_emulator::sys::StopSignals;

/// Emulates NVMe computational devices and SSDs for QEMU, over vfio-user.
///
/// Prints `ready` once every socket listens. Sizes take K, M or G.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The socket for rigctl
    #[arg(long, value_name = "SOCKET")]
    control: Option<PathBuf>,

    /// A computational device; repeatable. Keys: block, cmb, engine-rate, engines, images, latency,
    /// link-rate, maxact, maxmemr, maxmemrs, mdts, memory, mrsg, serial, sgl
    #[arg(long, value_name = "socket=PATH[,KEY=VALUE]...", value_parser = Device::csd)]
    csd: Vec<Device>,

    /// A plain SSD; repeatable. Keys: block, cmb, latency, link-rate, mdts, serial, sgl
    #[arg(long, value_name = "socket=PATH,image=FILE[,KEY=VALUE]...", value_parser = Device::ssd)]
    #[arg(required_unless_present = "csd")]
    ssd: Vec<Device>,

    /// Exit when standard input ends
    #[arg(long)]
    exit_with_stdin: bool,
}

/// The sockets that this process made, which it removes when it ends.
#[derive(Default)]
struct Sockets(Vec<PathBuf>);

impl Sockets {
    fn listen(&mut self, path: &Path) -> Result<UnixListener> {
        let listener = UnixListener::bind(path);
        let listener = listener.with_context(|| format!("cannot listen on {}", path.display()))?;
        self.0.push(path.to_owned());
        Ok(listener)
    }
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

fn run(options: Options) -> Result<()> {
    let signals = StopSignals::block();
    let devices = [options.csd, options.ssd].concat();
    let (counters, faults) = (Arc::default(), Arc::default());
    let functions = config::build(&devices, &counters, &faults)?;

    let (end, ended) = mpsc::channel();
    let mut sockets = Sockets::default();
    for (device, function) in devices.into_iter().zip(functions.clone()) {
        let listener = sockets.listen(&device.socket)?;
        spawn("vfio-user", &end, move || {
            let error = pcie::serve(function, listener);
            Err(error).with_context(|| format!("cannot accept on {}", device.socket.display()))
        })?;
    }
    if let Some(path) = options.control {
        let listener = sockets.listen(&path)?;
        let control = Control {
            counters,
            faults,
            functions,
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
    println!("ready");
    ended.recv()?
}

fn main() -> ExitCode {
    // With one thread dead, the guest would only hang.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nvme-csd-emulator: {error:#}");
            ExitCode::FAILURE
        }
    }
}
