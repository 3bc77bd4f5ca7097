// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finds the controllers that have a compute and a memory namespace. It reads only sysfs, and so
//! needs no privilege.

use std::fs;
use std::path::{Path, PathBuf};

use super::command::{CSI_COMPUTE, CSI_MEMORY};
use super::locks::Locks;

/// No host has smaller pages.
const PAGE_BYTES: usize = 4096;

/// A device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// N of `/dev/nvmeN`.
    pub number: u32,
    /// The places in sysfs of that controller, and of any other path to the same memory.
    pub controllers: Vec<PathBuf>,
    /// Its first compute namespace.
    pub compute: Generic,
    /// Its memory namespaces, of which there is at least one.
    pub memory: Vec<Generic>,
}

/// A compute or memory namespace, with the generic character device that leads to it.
#[derive(Clone, Debug)]
pub struct Generic {
    node: PathBuf,
    nsid: u32,
    csi: u8,
    /// Its hidden disk in sysfs.
    disk: PathBuf,
}

/// All devices, in the order of their controllers, whether or not the module drives them.
pub fn discover() -> Vec<Found> {
    let controllers = named_nvme(Path::new("/sys/class/nvme"));
    let controllers = controllers.filter_map(|(rest, path)| Some((rest.parse().ok()?, path)));
    let mut controllers: Vec<(u32, _)> = controllers.collect();
    controllers.sort();
    let mut devices = Vec::<Found>::new();
    for found in controllers
        .iter()
        .filter_map(|(number, path)| Found::at(*number, path))
    {
        match devices
            .iter_mut()
            .find(|it| it.memory[0].node == found.memory[0].node)
        {
            Some(first) => first.controllers.extend(found.controllers),
            None => devices.push(found),
        }
    }
    devices
}

impl Found {
    /// What names the device: the node of its compute namespace.
    pub fn node(&self) -> &Path {
        &self.compute.node
    }

    /// Whether some process holds a part of its local memory.
    pub(super) fn is_leased(&self) -> bool {
        let is_leased = |it: &Generic| Locks::open(&it.node).is_ok_and(|locks| locks.sees_lease());
        self.memory.iter().any(is_leased)
    }

    fn at(number: u32, controller: &Path) -> Option<Self> {
        let disks = named_nvme(controller);
        let namespaces = disks.filter_map(|(rest, disk)| Generic::at(number, &rest, disk));
        let mut namespaces = Vec::from_iter(namespaces);
        namespaces.sort_by_key(|it| it.nsid);
        let (compute, memory): (Vec<_>, _) =
            namespaces.into_iter().partition(|it| it.csi == CSI_COMPUTE);
        let compute = compute.into_iter().next().filter(|_| !memory.is_empty())?;
        Some(Self {
            number,
            controllers: vec![fs::canonicalize(controller).ok()?],
            compute,
            memory,
        })
    }
}

impl Generic {
    /// Such as `/dev/ng0n2`. The last number need not be the NSID.
    pub fn node(&self) -> &Path {
        &self.node
    }

    /// Its identifier.
    pub fn nsid(&self) -> u32 {
        self.nsid
    }

    /// Its command set.
    pub fn csi(&self) -> u8 {
        self.csi
    }

    /// The kernel never splits a passthrough command, and counts each page as a segment.
    pub(super) fn max_transfer_bytes(&self) -> usize {
        let limit = |name| {
            attribute(&self.disk.join("queue"), name)
                .parse()
                .unwrap_or(0_usize)
        };
        let pages = (limit("max_hw_sectors_kb") / (PAGE_BYTES >> 10)).min(limit("max_segments"));
        pages.clamp(1, 1024) * PAGE_BYTES
    }

    fn at(controller: u32, numbers: &str, disk: PathBuf) -> Option<Self> {
        let csi = attribute(&disk, "csi").parse().ok();
        Some(Self {
            csi: csi.filter(|csi| [CSI_COMPUTE, CSI_MEMORY].contains(csi))?,
            node: node_of(controller, numbers)?,
            nsid: attribute(&disk, "nsid").parse().ok()?,
            disk,
        })
    }
}

/// The node for the disk `nvme{numbers}`. One that is a path of a multipath head has a `c` in its
/// name, and shares the head's node. Any other's node has the number of its controller.
fn node_of(controller: u32, numbers: &str) -> Option<PathBuf> {
    let (owner, instance) = numbers.split_once('n')?;
    Some(PathBuf::from(match owner.split_once('c') {
        Some((subsystem, _)) => format!("/dev/ng{subsystem}n{instance}"),
        None => format!("/dev/ng{controller}n{instance}"),
    }))
}

/// The value of a sysfs attribute; empty if it cannot be read.
pub(super) fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name))
        .unwrap_or_default()
        .trim()
        .into()
}

/// The entries whose names start with `nvme`, each with the rest of its name.
fn named_nvme(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let rest = entry.file_name().to_str()?.strip_prefix("nvme")?.to_owned();
        Some((rest, entry.path()))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_shares_its_head_s_node_and_any_other_disk_has_its_controller_s() {
        assert_eq!(super::node_of(5, "1c5n3"), Some("/dev/ng1n3".into()));
        assert_eq!(super::node_of(5, "1n3"), Some("/dev/ng5n3".into()));
    }
}
