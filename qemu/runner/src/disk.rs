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

/// The zones of a zoned namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zones {
    /// Bytes from the start of one to the start of the next.
    pub size: u64,
    /// Bytes of each that can be written.
    pub capacity: u64,
    /// How many may be open at once; 0 for any number.
    pub max_open: u32,
    /// How many may be open or closed at once; 0 for any number.
    pub max_active: u32,
}

impl Zones {
    /// From the `settings` of `disk` that are about zones.
    fn parse(settings: &[(&str, &str)], disk: &Disk) -> Result<Self> {
        let (mut size, mut capacity, mut max_open, mut max_active) = (128 << 20, None, 0, 0);
        for &(key, value) in settings {
            match key {
                "zone-size" => size = words::size(value)?,
                "zone-capacity" => capacity = Some(words::size(value)?),
                "max-open" => max_open = value.parse()?,
                _ => max_active = value.parse()?,
            }
        }
        let capacity = capacity.unwrap_or(size);
        ensure!(
            size.is_power_of_two() && disk.size.is_multiple_of(size),
            "zone-size must be a power of two, and size a multiple of it"
        );
        ensure!(
            capacity <= size && capacity.is_multiple_of(disk.block.into()),
            "zone-capacity must be whole blocks, and at most zone-size"
        );
        ensure!(
            u64::from(max_open.max(max_active)) <= disk.size / size,
            "max-open and max-active must be at most the number of zones"
        );
        ensure!(
            max_active == 0 || max_open <= max_active,
            "max-open must be at most max-active"
        );
        Ok(Self {
            size,
            capacity,
            max_open,
            max_active,
        })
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
    /// Whether its namespace is shared, so that Linux gives it a multipath head.
    pub multipath: bool,
    /// Its PCIe functions.
    pub paths: u8,
    /// Which of them can have a route to a CMB.
    pub route: Route,
    /// Set if its namespace is zoned. Only QEMU's own SSDs can be.
    pub zones: Option<Zones>,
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
            zones: None,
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
        let (mut multipath, mut filesystem) = (None, None);
        let (mut is_zoned, mut zone_settings) = (false, Vec::new());
        for setting in parts {
            match setting.split_once('=') {
                Some(("fs", "ext4")) => filesystem = Some(Some(Filesystem::Ext4)),
                Some(("fs", "xfs")) => filesystem = Some(Some(Filesystem::Xfs)),
                Some(("fs", "none")) => filesystem = Some(None),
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
                Some(("zoned", state @ ("on" | "off"))) => is_zoned = state == "on",
                Some(pair @ ("zone-size" | "zone-capacity" | "max-open" | "max-active", _)) => {
                    zone_settings.push(pair);
                }
                Some(("link-rate" | "latency", _) | ("compare", "on" | "off")) => {
                    disk.emulator_settings.extend([",", setting]);
                }
                _ => bail!("unknown setting '{setting}'"),
            }
        }
        disk.filesystem = filesystem.unwrap_or(disk.filesystem.filter(|_| !is_zoned));
        if is_zoned {
            ensure!(disk.filesystem.is_none(), "zoned=on needs fs=none");
            disk.zones = Some(Zones::parse(&zone_settings, &disk)?);
        } else if let Some((key, _)) = zone_settings.first() {
            bail!("{key} needs zoned=on");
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
    use super::{Disk, Filesystem, Route, Zones};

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
            zones: None,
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
    fn a_zoned_disk_is_blank_and_its_zones_are_whole_unless_told() {
        let disk: Disk = "dst,zone-size=8M,zoned=on,max-open=2".parse().unwrap();
        let zones = Zones {
            size: 8 << 20,
            capacity: 8 << 20,
            max_open: 2,
            max_active: 0,
        };
        assert_eq!((disk.filesystem, disk.zones), (None, Some(zones)));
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
            "a,zone-size=8M",
            "a,zoned=on,fs=ext4",
            "a,zoned=on,zone-size=3M",
            "a,zoned=on,size=100M",
            "a,zoned=on,zone-size=8M,zone-capacity=9M",
            "a,zoned=on,max-open=3,max-active=2",
            "a,zoned=on,size=256M,max-open=3",
        ] {
            assert!(text.parse::<Disk>().is_err(), "{text}");
        }
    }
}
