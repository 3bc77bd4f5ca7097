// SPDX-License-Identifier: MIT OR Apache-2.0
//! Zoned namespaces as `blkzone` shows them, and zonefs on one.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_programs::member::crc32;

use super::undo::Undo;

pub const ZONEFS: &str = "/run/zonefs";
const SECTOR_BYTES: u64 = 512;

/// A line of `blkzone report`, in bytes.
#[derive(Debug)]
pub struct Zone {
    pub start: u64,
    pub written: u64,
    /// `em`, `oi`, `oe`, `cl` or `fu`.
    pub condition: String,
}

pub fn report(disk: &str) -> Result<Vec<Zone>> {
    let parse = |line: &str| {
        let bytes = |key| {
            let digits = line.split_once(key)?.1.split([',', ' ']).next()?;
            u64::from_str_radix(digits, 16)
                .ok()?
                .checked_mul(SECTOR_BYTES)
        };
        let condition = line.split_once("zcond:")?.1.split(['(', ')']).nth(1)?;
        Some(Zone {
            start: bytes("start: 0x")?,
            written: bytes(if condition == "fu" {
                "cap 0x"
            } else {
                "wptr 0x"
            })?,
            condition: condition.into(),
        })
    };
    let text = cmd!("blkzone", "report", disk).text()?;
    let zones = text
        .lines()
        .map(|line| parse(line).context(line.to_owned()));
    zones.collect()
}

/// The condition of each zone, with spaces between them.
pub fn conditions(disk: &str) -> Result<String> {
    let zones = report(disk)?.into_iter();
    Ok(Vec::from_iter(zones.map(|zone| zone.condition)).join(" "))
}

/// What each zone holds up to its write pointer, one after the other.
pub fn content(disk: &str) -> Result<Vec<u8>> {
    let (file, mut all) = (File::open(disk)?, Vec::new());
    for zone in report(disk)? {
        let start = all.len();
        all.resize(start + zone.written as usize, 0);
        file.read_exact_at(&mut all[start..], zone.start)?;
    }
    Ok(all)
}

pub fn reset(disk: &str) -> Result<()> {
    cmd!("blkzone", "reset", disk).succeed().map(drop)
}

/// Runs a command of `blkzone` on the one zone at `offset`.
pub fn manage(action: &str, disk: &str, offset: u64) -> Result<()> {
    let sector = (offset / SECTOR_BYTES).to_string();
    let mut blkzone = cmd!("blkzone", action, "--count=1", "--offset", sector, disk);
    blkzone.succeed().map(drop)
}

/// Has `dd` write `bytes`, which are whole blocks, at a write pointer.
pub fn write(disk: &str, offset: u64, bytes: &[u8]) -> Result<()> {
    fs::write("/run/blocks", bytes)?;
    let (to, seek) = (format!("of={disk}"), format!("seek={offset}B"));
    let mut dd = cmd!(
        "dd",
        "if=/run/blocks",
        "bs=1M",
        "oflag=direct",
        "conv=notrunc",
        to,
        seek
    );
    dd.succeed().map(drop)
}

/// Formats `disk` as `mkzonefs` would with no options, and mounts it at [`ZONEFS`].
pub fn mount_zonefs(disk: &str) -> Result<Undo> {
    let mut superblock = vec![0; 4096];
    superblock[..4].copy_from_slice(&0x5a4f_4653_u32.to_le_bytes());
    // The kernel's CRC is not inverted at its end.
    let crc = !crc32(0, &superblock);
    superblock[4..8].copy_from_slice(&crc.to_le_bytes());
    reset(disk)?;
    write(disk, 0, &superblock)?;
    manage("finish", disk, 0)?;
    fs::create_dir_all(ZONEFS)?;
    cmd!("mount", "-t", "zonefs", disk, ZONEFS).succeed()?;
    Ok(Undo::new(|| cmd!("umount", ZONEFS).succeed().map(drop)))
}
