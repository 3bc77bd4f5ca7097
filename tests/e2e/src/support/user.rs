// SPDX-License-Identifier: MIT OR Apache-2.0
//! Callers without privileges.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{panic, thread};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc;

use super::machine::Controller;
use super::undo::Undo;

pub const ALICE: u32 = 2001;
pub const BOB: u32 = 2002;
pub const GROUP: u32 = 2000;

/// Opens the node to those users, as the udev rule would.
pub fn admit() -> Result<Undo> {
    let node = Controller::csd()?.csd_node();
    let grant = move |group, mode| {
        chown(&node, None, Some(group))?;
        Ok(fs::set_permissions(&node, Permissions::from_mode(mode))?)
    };
    grant(GROUP, 0o660)?;
    Ok(Undo::new(move || grant(0, 0o600)))
}

/// A command that runs `program` as `user`.
pub fn command(user: u32, program: &str) -> Command {
    let mut command = Command::new(program);
    command.uid(user).gid(GROUP);
    command
}

/// Does `work` on a thread that is `user`'s and has no capability. The other threads stay root's.
pub fn as_user<T: Send>(user: u32, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let unprivileged = || {
        // libc's wrappers would change every thread.
        for (call, id) in [
            (libc::SYS_setgroups, 0),
            (libc::SYS_setresgid, GROUP),
            (libc::SYS_setresuid, user),
        ] {
            // SAFETY: The list of groups is empty, and the other calls take only numbers.
            Errno::result(unsafe { libc::syscall(call, id, id, id) })?;
        }
        work()
    };
    thread::scope(|scope| scope.spawn(unprivileged).join())
        .unwrap_or_else(|panic| panic::resume_unwind(panic))
}
