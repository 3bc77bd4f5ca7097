// SPDX-License-Identifier: MIT OR Apache-2.0
//! Changes to the guest that end with the test, however it ends.

use anyhow::Result;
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

/// Makes every write to a filesystem wait.
pub fn freeze(mount: &'static str) -> Result<Undo> {
    cmd!("fsfreeze", "--freeze", mount).succeed()?;
    Ok(Undo::new(move || {
        cmd!("fsfreeze", "--unfreeze", mount).succeed().map(drop)
    }))
}
