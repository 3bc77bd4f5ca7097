// SPDX-License-Identifier: MIT OR Apache-2.0
//! Inputs, and comparing outputs with them.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nvme_csd_harness::sample;

use crate::executor::skip;

pub const MIB: usize = 1 << 20;

/// Source code, which compresses about five to one.
pub fn text(length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    sample::open(length as u64)?.read_to_end(&mut bytes)?;
    assert_eq!(bytes.len(), length, "the sample is too short");
    Ok(bytes)
}

/// Bytes that do not compress, and are the same on every run.
pub fn random(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// A folder of the public test data. Skips the test if the rig has none.
pub fn public(folder: &str) -> PathBuf {
    let top = Path::new("/mnt/data");
    if !top.exists() {
        skip("CSD_TEST_DATA does not name the public test data");
    }
    top.join(folder)
}

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.push(entry?.file_name().display().to_string());
    }
    names.sort();
    Ok(names)
}

/// Fails with the place of the first difference, rather than with megabytes of output.
pub fn expect_same(what: &str, found: &[u8], expected: &[u8]) -> Result<()> {
    if found != expected {
        let agree = found
            .iter()
            .zip(expected)
            .take_while(|(a, b)| a == b)
            .count();
        bail!(
            "{what} differs from byte {agree}; it has {} bytes and should have {}",
            found.len(),
            expected.len()
        );
    }
    Ok(())
}

pub fn expect_file(path: &str, expected: &[u8]) -> Result<()> {
    expect_same(path, &fs::read(path)?, expected)
}
