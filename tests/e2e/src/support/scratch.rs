// SPDX-License-Identifier: MIT OR Apache-2.0
//! A folder on the host that goes away with the test.

use std::path::{Path, PathBuf};
use std::{fs, process};

use anyhow::Result;
use nvme_csd_harness::checkout;

pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = checkout::path(&format!("target/tmp/e2e-{}", process::id()));
        fs::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    /// `NAME=PATH`, for make or env.
    pub fn variable(&self, name: &str, path: &str) -> String {
        format!("{name}={}", self.path(path).display())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
