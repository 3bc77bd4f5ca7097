// SPDX-License-Identifier: MIT OR Apache-2.0
//! The NVMe namespaces under a block device, by what sysfs shows.

use std::fs;
use std::path::{Path, PathBuf};

use super::controller::Controller;
use super::{attribute, number};
use crate::device::Staging;

const SECTOR_BYTES: u64 = 512;

/// A PCIe namespace, a multipath head with one such path, or an md RAID 0 of those.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Disk {
    /// Where the partition starts, in bytes; 0 for a whole disk.
    pub(super) start: u64,
    /// Each member takes this many bytes in turn. `None` unless it is an array.
    pub(super) chunk_bytes: Option<u64>,
    pub(super) members: Vec<Member>,
}

/// The queue that makes the NVMe commands, which for a multipath head is its path's.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) controller: Controller,
    pub(super) resets: Option<u64>,
    pub(super) max_request_bytes: u64,
    may_merge: bool,
}

impl Disk {
    /// Examines the block device or partition at this place in sysfs.
    pub(super) fn at(block: &Path) -> Result<Self, Staging> {
        let (disk, start) = whole(block)?;
        let (chunk_bytes, members) = match &*attribute(disk.join("md/level")) {
            "" => (None, vec![Member::at(&disk)?]),
            "raid0" => (Some(chunk_bytes(&disk)?), members_of_array(&disk)?),
            // RAID 1 and 10 report success for a write that had no route.
            _ => return Err(Staging::Drive),
        };
        Ok(Self {
            start,
            chunk_bytes,
            members,
        })
    }
}

impl Member {
    fn at(disk: &Path) -> Result<Self, Staging> {
        // Nothing steers a write down a chosen path, so a second one could not be proven.
        let path = match &entries(&disk.join("multipath"))[..] {
            [] => disk.to_owned(),
            [only] => whole(only)?.0,
            _ => return Err(Staging::Drive),
        };
        let controller = Controller(path.parent().unwrap_or(&path).to_owned());
        if !controller.is_pcie() {
            return Err(Staging::Drive);
        }
        if [disk, &path].into_iter().any(is_checksummed) {
            return Err(Staging::Integrity);
        }
        Ok(Self {
            resets: controller.resets(),
            max_request_bytes: number(path.join("queue/max_sectors_kb")).unwrap_or(1) << 10,
            may_merge: attribute(path.join("queue/nomerges")) != "2",
            controller,
        })
    }
}

fn members_of_array(array: &Path) -> Result<Vec<Member>, Staging> {
    let member = |block: &PathBuf| {
        let member = Member::at(&whole(block)?.0)?;
        // md clears the flag that keeps I/O to a CMB from merging with a neighbour's I/O to host
        // memory, and a request is mapped as its first page is.
        if member.may_merge && !member.controller.uses_physical_addresses() {
            return Err(Staging::Merging);
        }
        Ok(member)
    };
    entries(&array.join("slaves")).iter().map(member).collect()
}

/// Members of unequal size make zones, in which the members no longer simply take turns.
fn chunk_bytes(array: &Path) -> Result<u64, Staging> {
    let chunk = number(array.join("md/chunk_size")).filter(|&bytes| bytes > 0);
    let chunk = chunk.ok_or(Staging::Drive)?;
    let chunks = |slot| Some((number(array.join(format!("md/rd{slot}/size")))? << 10) / chunk);
    let mut sizes = (0..entries(&array.join("slaves")).len()).map(chunks);
    let first = sizes.next().flatten().ok_or(Staging::Drive)?;
    let is_even = sizes.all(|size| size == Some(first));
    is_even.then_some(chunk).ok_or(Staging::Drive)
}

/// The disk that holds a partition and where that starts, or else the disk itself and 0.
fn whole(block: &Path) -> Result<(PathBuf, u64), Staging> {
    let mut disk = fs::canonicalize(block).or(Err(Staging::Drive))?;
    let start = number(disk.join("start"));
    if start.is_some() {
        disk.pop();
    }
    Ok((disk, start.unwrap_or(0) * SECTOR_BYTES))
}

fn is_checksummed(disk: &Path) -> bool {
    let has_metadata = !matches!(&*attribute(disk.join("integrity/format")), "" | "none");
    has_metadata || attribute(disk.join("queue/stable_writes")) != "0"
}

pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests;
