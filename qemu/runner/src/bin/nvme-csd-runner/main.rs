// SPDX-License-Identifier: MIT OR Apache-2.0
//! The host's half of `qemu/run`.

mod artifacts;
mod console;
mod emulator;
mod gateway;
mod image;
mod options;
mod process;
mod qemu;
mod scratch;
mod session;
mod stage;
mod terminal;

use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::artifacts::Artifacts;
use crate::console::Console;
use crate::emulator::Emulator;
use crate::options::Options;
use crate::scratch::Scratch;
use crate::session::Ending;

/// The status of a run that failed for a reason other than its command, as with `env` and `timeout`.
const RIG_FAILED: u8 = 125;

fn main() -> ExitCode {
    let options = Options::parse();
    if let Err(error) = options.check() {
        Options::command()
            .error(clap::error::ErrorKind::ValueValidation, error)
            .exit();
    }
    ExitCode::from(run(&options).unwrap_or_else(|error| {
        eprintln!("rig: {error:#}");
        RIG_FAILED
    }))
}

fn run(options: &Options) -> Result<u8> {
    let artifacts = Artifacts::build(options)?;
    let scratch = Scratch::create(options.in_memory)?;
    let plan = stage::prepare(options, &artifacts, &scratch)?;
    let devices = options.own_devices();
    let namespaces = devices.iter().flat_map(|serial| options.disks_of(serial));
    for disk in options.disks().into_iter().chain(namespaces) {
        let image = scratch.image(&disk.name);
        match &options.images {
            Some(folder) => image::keep_in(&disk, folder, &image, &artifacts)?,
            None => image::create(&disk, &image, &artifacts)?,
        }
    }

    // QEMU can abort when the emulator goes first, so it is dropped first.
    let mut emulator = Emulator::start(options, &artifacts, &scratch)?;
    if let Some(target) = options.target.or_else(|| emulator.as_ref()?.address) {
        gateway::start(&scratch.network(), target)?;
    }
    let (channel, guest_end) = UnixStream::pair()?;
    let qemu = qemu::start(options, &artifacts, &scratch, emulator.is_some(), guest_end)?;
    let console = Console::new(scratch.console());

    let ending = session::attend(channel, plan.terminal.is_some(), options.silence())?;
    if matches!(ending, Ending::Exited(_) | Ending::Failed(_)) {
        console.wait_for_end();
    }
    let emulator_failure = emulator.as_mut().and_then(Emulator::failure);
    drop(qemu);

    let log = console.read();
    if let Some(path) = &options.log {
        std::fs::write(path, &log)?;
    }
    let report =
        console::first_report(&log).map(|line| format!("the guest's kernel reported: {line}"));
    let failure = match (emulator_failure.or(report), ending) {
        (None, Ending::Exited(status)) => return Ok(status),
        (None, Ending::Interrupted(signal)) => return Ok(128 + signal as u8),
        (Some(why), _) | (None, Ending::Failed(why) | Ending::Lost(why)) => why,
    };
    if !log.is_empty() {
        eprintln!("rig: the guest's log:\n{}", log.trim_end());
    }
    anyhow::bail!(failure)
}
