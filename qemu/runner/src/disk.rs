// SPDX-License-Identifier: MIT OR Apache-2.0
//! An SSD's settings.

use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};

use crate::words;

/// What an SSD is formatted with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filesystem {
    /// ext4.
    Ext4,
    /// XFS.
    Xfs,
}

impl Filesystem {
    /// As `mkfs` and `mount` call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }
}

/// The value of `--disk`.
#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    /// Its serial number, and its folder in `/mnt`.
    pub name: String,
    /// `None` leaves it blank.
    pub filesystem: Option<Filesystem>,
    /// Bytes in a logical block.
    pub block: u32,
    /// Bytes in all.
    pub size: u64,
    /// Bytes of controller memory buffer.
    pub cmb: u64,
    /// Settings that only the emulator knows, each with a comma before it.
    pub timing: String,
}

impl Disk {
    /// The SSD of that name, with default settings.
    pub fn named(name: &str) -> Self {
        let filesystem = if name == "dst" {
            Filesystem::Xfs
        } else {
            Filesystem::Ext4
        };
        Self {
            name: name.into(),
            filesystem: Some(filesystem),
            block: 512,
            size: 20 << 30,
            cmb: 0,
            timing: String::new(),
        }
    }

    /// One with no filesystem.
    pub fn blank(name: &str, size: u64) -> Self {
        Self {
            size,
            filesystem: None,
            ..Self::named(name)
        }
    }
}

impl FromStr for Disk {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let mut disk = Self::named(words::name(parts.next().unwrap_or_default())?);
        for setting in parts {
            match setting.split_once('=') {
                Some(("fs", "ext4")) => disk.filesystem = Some(Filesystem::Ext4),
                Some(("fs", "xfs")) => disk.filesystem = Some(Filesystem::Xfs),
                Some(("fs", "none")) => disk.filesystem = None,
                Some(("block", bytes @ ("512" | "4096"))) => disk.block = bytes.parse()?,
                Some(("size", size)) => disk.size = words::size(size)?,
                Some(("cmb", size)) => {
                    disk.cmb = words::size(size)?;
                    let fits =
                        disk.cmb.is_power_of_two() && (2 << 20..=1 << 30).contains(&disk.cmb);
                    ensure!(fits, "cmb must be a power of two from 2M to 1G");
                }
                Some(("link-rate" | "latency", _)) => disk.timing.extend([",", setting]),
                _ => bail!("unknown setting '{setting}'"),
            }
        }
        Ok(disk)
    }
}

#[cfg(test)]
mod tests {
    use super::{Disk, Filesystem};

    #[test]
    fn settings_replace_only_the_defaults_that_they_name() {
        let expected = Disk {
            name: "dst".into(),
            filesystem: Some(Filesystem::Xfs),
            block: 4096,
            size: 3 << 30,
            cmb: 0,
            timing: String::new(),
        };
        assert_eq!("dst,block=4096,size=3G".parse::<Disk>().unwrap(), expected);
    }

    #[test]
    fn malformed_disks_are_refused() {
        for text in [
            "",
            "../a",
            "a,block=1024",
            "a,fs=fat",
            "a,size=12",
            "a,size=0G",
            "a,size=99999999999T",
            "a,cmb=3M",
            "a,",
        ] {
            assert!(text.parse::<Disk>().is_err(), "{text}");
        }
    }
}
