// SPDX-License-Identifier: MIT OR Apache-2.0
//! Child processes that never outlive the runner.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getpid, getppid};

/// Runs a command to its end, and returns what it printed. Its errors go to the user.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = die_with_runner(command)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("starting {name}"))?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// A process and its descendants, out of reach of the terminal's signals. Dropping it ends them all.
pub struct Group {
    pub leader: Child,
}

impl Group {
    /// Only the main thread may call this: the kernel kills the child when the calling thread ends.
    pub fn spawn(mut command: Command) -> Result<Self> {
        // Orphans then become this process's children, so that it can wait for them.
        prctl::set_child_subreaper(true)?;
        let leader = die_with_runner(&mut command).process_group(0).spawn();
        Ok(Self {
            leader: leader
                .with_context(|| format!("starting {}", command.get_program().display()))?,
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let group = self.leader.id().cast_signed();
        if killpg(Pid::from_raw(group), Signal::SIGKILL).is_ok() {
            while waitpid(Pid::from_raw(-group), None).is_ok() {}
        }
    }
}

fn die_with_runner(command: &mut Command) -> &mut Command {
    let runner = getpid();
    let arm = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // The runner may have died before the signal was armed.
        if getppid() == runner {
            Ok(())
        } else {
            Err(Errno::ESRCH.into())
        }
    };
    // SAFETY: The closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arm) }
}
