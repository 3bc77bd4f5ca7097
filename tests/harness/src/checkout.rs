// SPDX-License-Identifier: MIT OR Apache-2.0
//! The checkout and its rig, from the host.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cmd;
use crate::command::Run;

/// A path within the checkout.
pub fn path(relative: &str) -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest
        .ancestors()
        .nth(2)
        .unwrap_or(manifest)
        .join(relative)
}

/// A program of the rig's Debian root, to run natively.
pub fn native(program: &str) -> Command {
    cmd!(path("qemu/enter"), program)
}

/// Builds all that a guest with this kernel needs, so that runs can do without building.
pub fn build(kernel: &str) -> Result<()> {
    cmd!(path("qemu/programs")).show()?;
    // The lts kernel cannot have the module.
    let script = if kernel == "lts" { "setup" } else { "module" };
    cmd!(path("qemu").join(script), kernel).show()?;
    Ok(())
}

/// `qemu/run`, on what was last built.
pub fn rig() -> Command {
    cmd!(path("qemu/run"), "--no-build")
}

/// The same with one processor and no module, which boots with less work. It is for tests of the
/// runner itself.
pub fn bare_rig() -> Command {
    let mut command = rig();
    command.args(["--cpus=1", "--no-module"]);
    command
}

/// Runs the calling program in a guest. Arguments added to the command go to that program.
pub fn self_in_guest(options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Command> {
    let program = env::current_exe()?;
    let mut command = rig();
    command.args(options).arg("--program").arg(&program);
    command
        .arg("--")
        .arg(program.file_name().context("this program has no name")?);
    Ok(command)
}
