// SPDX-License-Identifier: MIT OR Apache-2.0
//! The patched ZFS in a guest: its programs, parameters and counters.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;

use anyhow::{Context, Result};

use crate::cmd;
use crate::command::Run;

/// The kinds of work, as the parameters and the counters name them.
pub const WORKS: [&str; 7] = [
    "gzip",
    "zstd",
    "gunzip",
    "sha256",
    "fletcher4",
    "raidz_gen",
    "raidz_rec",
];

/// Runs `zpool` with these words, and gives what it printed.
pub fn zpool(words: &str) -> Result<String> {
    run("zpool", words)
}

/// The same for `zfs`.
pub fn zfs(words: &str) -> Result<String> {
    run("zfs", words)
}

fn run(program: &str, words: &str) -> Result<String> {
    let output = cmd!(program).args(words.split_whitespace()).succeed()?;
    Ok(String::from_utf8(output.stdout)?)
}

/// The paths of the blank disks `zN` with these numbers, as words.
pub fn disks(numbers: impl IntoIterator<Item = usize>) -> String {
    let paths = numbers.into_iter().map(|n| format!("/dev/disk/z{n}"));
    paths.collect::<Vec<_>>().join(" ")
}

/// Takes these disks of the pool `tank` offline.
pub fn offline(numbers: impl IntoIterator<Item = usize>) -> Result<()> {
    zpool(&format!("offline tank {}", disks(numbers))).map(drop)
}

/// Sets a module parameter of ZFS.
pub fn set(name: &str, value: impl Display) -> Result<()> {
    let path = format!("/sys/module/zfs/parameters/{name}");
    fs::write(&path, value.to_string()).context(path)
}

/// Offloads these kinds of work from `min_size` up, and no others.
pub fn offload_only(works: &[&str], min_size: usize) -> Result<()> {
    for work in WORKS {
        let enabled = u8::from(works.contains(&work));
        set(&format!("zfs_csd_{work}_enabled"), enabled)?;
        set(&format!("zfs_csd_{work}_min_size"), min_size)?;
    }
    Ok(())
}

/// The counters in a file of `/proc/spl/kstat/zfs`.
pub fn kstat(file: &str) -> Result<BTreeMap<String, i64>> {
    let text = fs::read_to_string(format!("/proc/spl/kstat/zfs/{file}"))?;
    let counter = |line: &str| {
        let mut words = line.split_whitespace();
        Some((words.next()?.to_owned(), words.nth(1)?.parse().ok()?))
    };
    Ok(text.lines().skip(2).filter_map(counter).collect())
}
