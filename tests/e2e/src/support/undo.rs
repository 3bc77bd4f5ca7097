// SPDX-License-Identifier: MIT OR Apache-2.0
//! Changes to the guest that end with the test, however it ends.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;

/// Runs its function when dropped.
#[must_use]
pub struct Undo(Box<dyn FnMut() -> Result<()>>);

impl Undo {
    pub fn new(undo: impl FnMut() -> Result<()> + 'static) -> Self {
        Self(Box::new(undo))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Err(error) = (self.0)() {
            eprintln!("while tidying up: {error:#}");
        }
    }
}

/// Writes to a file in /proc or /sys, and later puts back what it held.
pub fn set(path: impl Into<PathBuf>, value: impl ToString) -> Result<Undo> {
    let path = path.into();
    let before = fs::read(&path).with_context(|| path.display().to_string())?;
    fs::write(&path, value.to_string())?;
    Ok(Undo::new(move || Ok(fs::write(&path, &before)?)))
}

/// Makes every write to a filesystem wait.
pub fn freeze(mount: &'static str) -> Result<Undo> {
    cmd!("fsfreeze", "--freeze", mount).succeed()?;
    Ok(Undo::new(move || {
        cmd!("fsfreeze", "--unfreeze", mount).succeed().map(drop)
    }))
}
