// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which drives hold the shards, and whether losing one would lose the file.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use nix::sys::stat::{major, minor};

use super::layout::Layout;
use crate::job::Name;

/// A drive that holds the only copies of more than m shards.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Crowding {
    /// The kernel's name for the drive, or the device number of a filesystem that has none.
    pub drive: String,
    /// Those shards.
    pub shards: Vec<PathBuf>,
    /// m.
    pub tolerated: usize,
}

/// The crowded drives among those that hold these shards, each given with its index.
pub(super) fn crowding<'a>(
    layout: Layout,
    shards: impl Iterator<Item = (usize, &'a Path)>,
) -> Vec<Crowding> {
    let shards = shards.filter_map(|(index, name)| Some((index, name, drives_of(name)?)));
    let shards: Vec<_> = shards.collect();
    let mut held = BTreeMap::<&str, BTreeMap<usize, &Path>>::new();
    for (index, name, drives) in &shards {
        for drive in drives {
            let mut copies = shards.iter().filter(|(other, ..)| other == index);
            if copies.all(|(.., drives)| drives.contains(drive)) {
                held.entry(drive).or_default().insert(*index, name);
            }
        }
    }
    let crowded = held
        .into_iter()
        .filter(|(_, shards)| shards.len() > layout.m());
    let crowded = crowded.map(|(drive, shards)| Crowding {
        drive: drive.into(),
        shards: shards.into_values().map(Path::to_owned).collect(),
        tolerated: layout.m(),
    });
    crowded.collect()
}

/// The drives that hold a file or a folder, if it exists.
pub(super) fn drives_of(file: &Path) -> Option<Vec<String>> {
    let device = fs::metadata(file).ok()?.dev();
    let number = format!("{}:{}", major(device), minor(device));
    let drives = beneath(&Path::new("/sys/dev/block").join(&number));
    Some(if drives.is_empty() {
        vec![number]
    } else {
        drives
    })
}

/// The drives that a block device in sysfs is a partition, a mapping or a namespace of.
fn beneath(device: &Path) -> Vec<String> {
    let Ok(mut disk) = device.canonicalize() else {
        return Vec::new();
    };
    if disk.join("partition").exists() {
        disk.pop();
    }
    let lower = fs::read_dir(disk.join("slaves"))
        .into_iter()
        .flatten()
        .flatten();
    let lower: Vec<_> = lower.flat_map(|entry| beneath(&entry.path())).collect();
    if !lower.is_empty() {
        return lower;
    }
    let name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    let controller = disk
        .parent()
        .and_then(name)
        .filter(|name| name.starts_with("nvme"));
    controller.or_else(|| name(&disk)).into_iter().collect()
}

impl fmt::Display for Crowding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, drive) = (self.shards.len(), &self.drive);
        write!(f, "{count} shards are on one drive, {drive}")?;
        if let Some(first) = self.shards.first() {
            write!(f, ", such as {}", Name(first))?;
        }
        write!(
            f,
            ", and the file survives the loss of only {}; spread them over more drives",
            self.tolerated
        )
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::beneath;
    use crate::io::Scratch;

    #[test]
    fn partitions_namespaces_and_mappings_lead_to_their_drives() {
        let sysfs = Scratch::new();
        for folder in [
            "nvme3/nvme3n1/nvme3n1p2",
            "nvme3/nvme3n2",
            "block/sda",
            "block/dm-0/slaves",
        ] {
            fs::create_dir_all(sysfs.path(folder)).unwrap();
        }
        sysfs.file("nvme3/nvme3n1/nvme3n1p2/partition", b"2");
        symlink("../../sda", sysfs.path("block/dm-0/slaves/sda")).unwrap();
        for (device, drive) in [
            ("nvme3/nvme3n1/nvme3n1p2", "nvme3"),
            ("nvme3/nvme3n2", "nvme3"),
            ("block/sda", "sda"),
            ("block/dm-0", "sda"),
        ] {
            assert_eq!(beneath(&sysfs.path(device)), [drive]);
        }
    }
}
