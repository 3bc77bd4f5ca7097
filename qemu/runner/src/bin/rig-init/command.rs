// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs the command, with its standard streams joined to the host's.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;
use nvme_csd_runner::channel::{Message, pump};
use nvme_csd_runner::plan::{Plan, Terminal};

use crate::host::Host;

/// How long processes that outlive the command may go on writing.
const GRACE: Duration = Duration::from_secs(2);

/// Returns the command's status as a shell would, once all its output has been sent.
pub fn run(plan: &Plan, host: &Host) -> Result<u8> {
    let (program, arguments) = plan
        .command
        .split_first()
        .context("the plan has no command")?;
    // Nothing is sent on this: it disconnects when the last output has been drained.
    let (draining, drained) = mpsc::channel();
    let mut command = match &plan.terminal {
        Some(terminal) => {
            let mut command = on_terminal(terminal, host, draining)?;
            command.arg(program);
            command
        }
        None => on_pipes(Command::new(program), host, draining)?,
    };
    command
        .args(arguments)
        .current_dir("/root")
        .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin")
        .env("HOME", "/root")
        .env("LANG", "C.UTF-8");
    host.send(&Message::Started)?;
    let child = command.spawn();
    drop(command);

    let status = match child {
        Ok(child) => reap_until(Pid::from_raw(child.id().try_into()?))?,
        Err(error) => {
            host.send(&Message::Stderr(
                format!("rig: {}: {error}\n", program.display()).into_bytes(),
            ))?;
            if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }
        }
    };
    let _ = drained.recv_timeout(GRACE);
    // This fails only if there is nobody left to kill.
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    let _ = drained.recv();
    Ok(status)
}

fn on_pipes(mut command: Command, host: &Host, draining: Sender<()>) -> Result<Command> {
    let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
    feed(stdin.1, host);
    drain(stdout.0, Message::Stdout, host, draining.clone());
    drain(stderr.0, Message::Stderr, host, draining);
    command
        .stdin(stdin.0)
        .stdout(stdout.1)
        .stderr(stderr.1)
        .process_group(0);
    Ok(command)
}

/// A command that runs its arguments with a new controlling terminal.
fn on_terminal(terminal: &Terminal, host: &Host, draining: Sender<()>) -> Result<Command> {
    let size = Winsize {
        ws_row: terminal.rows,
        ws_col: terminal.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let pty = openpty(&size, None)?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    feed(File::from(pty.master.try_clone()?), host);
    drain(File::from(pty.master), Message::Stdout, host, draining);
    let mut command = Command::new("setsid");
    command.arg("--ctty").env("TERM", &terminal.name);
    command
        .stdin(pty.slave.try_clone()?)
        .stdout(pty.slave.try_clone()?)
        .stderr(pty.slave);
    Ok(command)
}

fn feed(mut to: impl Write + Send + 'static, host: &Host) {
    let host = host.clone();
    thread::spawn(move || {
        while let Ok(Message::Stdin(data)) = host.receive() {
            if to.write_all(&data).is_err() {
                break;
            }
        }
    });
}

fn drain(
    from: impl Read + Send + 'static,
    wrap: fn(Vec<u8>) -> Message,
    host: &Host,
    draining: Sender<()>,
) {
    let host = host.clone();
    thread::spawn(move || {
        let _draining = draining;
        pump(from, |data| host.send(&wrap(data)))
    });
}

/// Waits for one child. Process 1 inherits every orphan, so it collects those on the way.
fn reap_until(child: Pid) -> Result<u8> {
    loop {
        match wait().context("waiting for the command")? {
            WaitStatus::Exited(pid, status) if pid == child => return Ok(status as u8),
            WaitStatus::Signaled(pid, signal, _) if pid == child => return Ok(128 + signal as u8),
            _ => {}
        }
    }
}
