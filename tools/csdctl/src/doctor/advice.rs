// SPDX-License-Identifier: MIT OR Apache-2.0
//! From what was found to what to change.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nvme_csd::device::Staging;

use super::candidate::Candidate;
use super::machine::{Machine, SERIES};
use super::pci::Chain;
use super::subject::{Layer, Subject};
use crate::sysfs::{Controller, name};

/// In CMBSZ: the CMB can hold the data of reads and of writes.
const CMB_HOLDS_DATA: u32 = 0x08 | 0x10;

#[derive(PartialEq)]
pub struct Change {
    pub topic: &'static str,
    pub advice: String,
}

macro_rules! change {
    ($topic:literal, $($advice:tt)+) => {
        Change { topic: $topic, advice: format!($($advice)+) }
    };
}

pub fn changes(machine: &Machine, candidates: &[Candidate], subjects: &[Subject]) -> Vec<Change> {
    let mut found = for_machine(machine);
    if candidates.is_empty() {
        found.push(change!(
            "device",
            "No NVMe controller has a compute namespace. Attach or connect one; until then jobs \
             run on the CPU."
        ));
    }
    // A job takes a device that reaches all its files, and then the others do not matter.
    let serves = |it: &&Candidate| {
        for_device(machine, it).is_none()
            && (0..subjects.len()).all(|index| matches!(it.route(index), Some(Ok(_))))
    };
    let best = candidates.iter().find(serves).map(std::slice::from_ref);
    for candidate in best.unwrap_or(candidates) {
        found.extend(for_device(machine, candidate));
        for (index, subject) in subjects.iter().enumerate() {
            let Some(route) = candidate.route(index) else {
                continue;
            };
            if let (Ok(_) | Err(Staging::NoRoute), [(_, drive)]) = (route, &*subject.drives) {
                let cmb = candidate.lender().unwrap_or(&candidate.chain);
                found.extend(for_route(cmb, drive, route.is_ok()));
            }
            found.extend(route.err().and_then(|why| for_subject(subject, why)));
        }
    }
    let mut changes = Vec::new();
    for change in found {
        if !changes.contains(&change) {
            changes.push(change);
        }
    }
    changes
}

fn for_machine(machine: &Machine) -> Vec<Change> {
    let release = &machine.release;
    let mut changes = Vec::new();
    if machine.lacks("CONFIG_PCI_P2PDMA") {
        changes.push(change!(
            "kernel",
            "Boot a kernel that was built with CONFIG_PCI_P2PDMA=y."
        ));
    }
    changes.push(if machine.module_loaded {
        return changes;
    } else if !machine.is_supported() {
        change!(
            "kernel",
            "The module is for Linux {SERIES}, and this is {release}. Boot a {SERIES} kernel."
        )
    } else if machine.lacks("CONFIG_RUST") {
        change!("kernel", "Boot a kernel that was built with CONFIG_RUST=y.")
    } else if !machine.module_installed {
        change!(
            "module",
            "Install nvme-csd-dkms and linux-headers-{release}, or run 'make && sudo make \
             install'. Then run 'modprobe nvme_csd'."
        )
    } else if machine.wants_signatures {
        change!(
            "module",
            "Run 'modprobe nvme_csd'. This kernel takes only signed modules, so if it rejects the \
             key, run 'mokutil --import /var/lib/dkms/mok.pub' and reboot."
        )
    } else {
        change!("module", "Run 'modprobe nvme_csd' as root.")
    });
    changes
}

fn for_device(machine: &Machine, candidate: &Candidate) -> Option<Change> {
    let controller = &candidate.controller;
    let name = controller.name();
    match &candidate.answers {
        Err(_) if !machine.module_loaded => None,
        Err(cause) => Some(for_node(controller, cause)),
        Ok(answers) if !answers.missing.is_empty() => Some(change!(
            "device",
            "{name} lacks these programs: {}. It needs firmware that has them.",
            answers.missing.join(", ")
        )),
        Ok(answers) if answers.info.cmb_bytes > 0 || answers.lender.is_some() => None,
        Ok(_) if controller.target().is_some() && controller.state() != "live" => Some(change!(
            "device",
            "{name} has lost its connection. Check the network and the target; dmesg shows each try."
        )),
        Ok(answers) if answers.reaches_all() => None,
        Ok(answers) if answers.info.address.is_empty() => Some(change!(
            "device",
            "{name} is on a fabric, so only its own namespaces go peer-to-peer."
        )),
        Ok(_) => Some(for_cmb(&name, controller.cmbsz(), controller.cmb_bytes())),
    }
}

fn for_node(controller: &Controller, cause: &io::Error) -> Change {
    let node = controller.node();
    let for_group = node
        .metadata()
        .is_ok_and(|it| it.gid() != 0 && it.mode() & 0o060 == 0o060);
    let registered = Path::new("/sys/class/misc").join(name(&node)).exists();
    let node = node.display();
    match cause.kind() {
        io::ErrorKind::PermissionDenied if for_group => change!(
            "permission",
            "Join the group that owns {node} with 'sudo usermod -aG csd $USER', and log in again."
        ),
        io::ErrorKind::PermissionDenied => change!(
            "permission",
            "Only root may open {node}. Install the udev rule 60-nvme-csd.rules and the group \
             csd, run 'udevadm trigger', and join that group."
        ),
        io::ErrorKind::NotFound if registered => change!(
            "permission",
            "The module has made {node}, but it is not in this /dev. Pass it into the container."
        ),
        _ => change!(
            "device",
            "The module does not serve {}. It needs a memory namespace that its programs can \
             use; 'dmesg | grep nvme_csd' tells of any other cause.",
            controller.name()
        ),
    }
}

fn for_cmb(name: &str, cmbsz: u32, registered_bytes: u64) -> Change {
    if cmbsz == 0 {
        change!(
            "device",
            "{name} has no controller memory buffer (CMB). Enable it in the drive's firmware, or \
             add an NVMe drive that has one under the same PCIe switch, for it to borrow."
        )
    } else if cmbsz & CMB_HOLDS_DATA != CMB_HOLDS_DATA {
        change!(
            "device",
            "The CMB of {name} cannot hold data (CMBSZ lacks RDS or WDS). Use a drive whose CMB can."
        )
    } else if registered_bytes == 0 {
        change!(
            "kernel",
            "Linux has not taken the CMB of {name}. That needs CONFIG_PCI_P2PDMA=y, and a CMB whose \
             size and address are multiples of 2 MiB."
        )
    } else {
        change!(
            "device",
            "Too little of the CMB of {name} was free. Boot with nvme.use_cmb_sqes=0, or stop \
             its other users and reload the module."
        )
    }
}

fn for_subject(subject: &Subject, why: Staging) -> Option<Change> {
    let name = &subject.name;
    Some(match (why, subject.layer()) {
        (Staging::Filesystem, _) => change!(
            "filesystem",
            "{name:?} is on {}. Put it on ext4 or XFS, on an NVMe drive.",
            subject.filesystem.as_deref().unwrap_or_default()
        ),
        (Staging::File, _) => change!(
            "filesystem",
            "Keep {name:?} as a plain file with extents: without fscrypt, fs-verity, inline data \
             or XFS's realtime device, and not mounted with dax or data=journal."
        ),
        (Staging::Integrity | Staging::Drive, Some(layer)) => {
            let layer = match layer {
                Layer::DeviceMapper => "device-mapper (LVM, dm-crypt or the like)",
                Layer::Raid => "an MD array",
                Layer::Loop => "a loop device",
                Layer::Multipath => {
                    return Some(change!(
                        "kernel",
                        "{name:?} is behind NVMe multipath. If its drive is on PCIe, boot with \
                         nvme_core.multipath=N."
                    ));
                }
            };
            change!(
                "drive",
                "{name:?} is on {layer}. Put it straight on an NVMe drive, or a partition of one."
            )
        }
        (Staging::Integrity, None) => change!(
            "drive",
            "The host checksums the data of {name:?}. Put it on a PCIe namespace that is formatted \
             without metadata."
        ),
        (Staging::Drive, None) => change!(
            "drive",
            "Put {name:?} on a PCIe NVMe drive. If it is on one, the platform's DMA layer (Xen's, \
             or an old IOMMU driver's) cannot map peer memory."
        ),
        // The device or the route is to blame, and has advice of its own.
        _ => return None,
    })
}

/// `routed` is the kernel's verdict. Even with it, traffic may take a detour through the host bridge.
fn for_route(device: &Chain, drive: &Chain, routed: bool) -> Vec<Change> {
    let address = |chain: &Chain| chain.functions.last().map(|it| it.address.clone());
    let Some((ours, theirs)) = address(device).zip(address(drive)) else {
        return Vec::new();
    };
    let mut changes = Vec::new();
    let mut detour = true;
    if let Some(between) = device.between(drive) {
        let redirecting = between.iter().filter(|it| it.redirects());
        let ports: Vec<_> = redirecting.map(|it| &*it.address).collect();
        let effect = if routed {
            "is slower"
        } else {
            "does not route"
        };
        detour = !ports.is_empty();
        if detour {
            changes.push(change!(
                "acs",
                "ACS sends traffic between {theirs} and {ours} through the host bridge, which \
                 {effect}. Boot with 'pci=disable_acs_redir={}'. The IOMMU then no longer \
                 isolates these devices from each other.",
                ports.join(";")
            ));
        } else if !routed {
            changes.push(change!(
                "acs",
                "{theirs} and {ours} share a bridge, so ACS must be redirecting their traffic. \
                 Run this as root to see on which ports."
            ));
        }
    } else if !routed {
        changes.push(change!(
            "switch",
            "{theirs} and {ours} meet only at a host bridge that Linux does not trust with \
             peer-to-peer traffic. Put both under one PCIe switch, or use a processor that it \
             trusts, such as AMD's from Zen on."
        ));
    }
    if routed && detour && (device.is_translated() || drive.is_translated()) {
        changes.push(change!(
            "iommu",
            "The IOMMU translates the traffic between {theirs} and {ours}. If that is slow or \
             faults, boot with iommu=pt, which gives up its protection of host memory."
        ));
    }
    changes
}

#[cfg(test)]
mod tests;
