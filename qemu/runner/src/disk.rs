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

/// The paths of an SSD that are wired as the topology says. Linux has no peer-to-peer route from
/// the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Every path.
    All,
    /// Only the first of two.
    First,
    /// No path.
    None,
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
    /// Whether its namespace is shared, so that Linux gives it a multipath head.
    pub multipath: bool,
    /// Its PCIe functions.
    pub paths: u8,
    /// Which of them can have a route to a CMB.
    pub route: Route,
    /// Settings that only the emulator knows, each with a comma before it.
    pub emulator_settings: String,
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
            multipath: false,
            paths: 1,
            route: Route::All,
            emulator_settings: String::new(),
        }
    }

    /// Whether that path, counted from 1, is wired as the topology says.
    pub fn has_route(&self, path: u8) -> bool {
        self.route == Route::All || (self.route, path) == (Route::First, 1)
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
        let mut multipath = None;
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
                Some(("multipath", state @ ("on" | "off"))) => multipath = Some(state == "on"),
                Some(("paths", count @ ("1" | "2"))) => disk.paths = count.parse()?,
                Some(("route", "all")) => disk.route = Route::All,
                Some(("route", "first")) => disk.route = Route::First,
                Some(("route", "none")) => disk.route = Route::None,
                Some(("link-rate" | "latency", _) | ("compare", "on" | "off")) => {
                    disk.emulator_settings.extend([",", setting]);
                }
                _ => bail!("unknown setting '{setting}'"),
            }
        }
        let has_two = disk.paths == 2;
        disk.multipath = multipath.unwrap_or(has_two);
        ensure!(disk.multipath || !has_two, "paths=2 needs multipath=on");
        ensure!(
            disk.route != Route::First || has_two,
            "route=first needs paths=2"
        );
        Ok(disk)
    }
}

#[cfg(test)]
mod tests {
    use super::{Disk, Filesystem, Route};

    #[test]
    fn settings_replace_only_the_defaults_that_they_name() {
        let expected = Disk {
            name: "dst".into(),
            filesystem: Some(Filesystem::Xfs),
            block: 4096,
            size: 3 << 30,
            cmb: 0,
            multipath: false,
            paths: 1,
            route: Route::All,
            emulator_settings: String::new(),
        };
        assert_eq!("dst,block=4096,size=3G".parse::<Disk>().unwrap(), expected);
    }

    #[test]
    fn two_paths_imply_multipath_and_each_has_its_own_route() {
        let disk: Disk = "a,paths=2,route=first".parse().unwrap();
        assert!(disk.multipath && disk.has_route(1) && !disk.has_route(2));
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
            "a,paths=3",
            "a,paths=2,multipath=off",
            "a,route=first",
            "a,compare=maybe",
        ] {
            assert!(text.parse::<Disk>().is_err(), "{text}");
        }
    }
}
