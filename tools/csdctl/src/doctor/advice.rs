// SPDX-License-Identifier: MIT OR Apache-2.0
//! From what was found to what to change.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nvme_csd::device::{Staging, passthrough};
use nvme_csd::job::{self, Reason};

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

/// `reason` is the rehearsal's.
pub fn changes(
    machine: &Machine,
    candidates: &[Candidate],
    subjects: &[Subject],
    reason: Option<&Reason>,
) -> Vec<Change> {
    // Whoever can use a device by passthrough needs no module.
    let mut found = match candidates.iter().any(|it| it.answers.is_ok()) {
        true => for_kernel(machine),
        false => for_machine(machine),
    };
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
        let cmb = candidate.lender().unwrap_or(&candidate.chain);
        // Linux heeds only the last such parameter, so it has to name the ports for every drive.
        let drives = subjects.iter().flat_map(|subject| &subject.drives);
        let ports = drives
            .flat_map(|(_, drive)| redirecting(cmb, drive))
            .collect();
        for (index, subject) in subjects.iter().enumerate() {
            let Some(route) = candidate.route(index) else {
                continue;
            };
            if let Ok(_) | Err(Staging::NoRoute) = route {
                for drive in suspects(cmb, subject) {
                    found.extend(for_route(cmb, drive, route.is_ok(), &ports));
                }
            }
            found.extend(route.err().and_then(|why| for_subject(subject, why)));
        }
    }
    found.extend(reason.and_then(for_reason));
    let mut changes = Vec::new();
    for change in found {
        if !changes.contains(&change) {
            changes.push(change);
        }
    }
    changes
}

fn for_kernel(machine: &Machine) -> Vec<Change> {
    let mut changes = Vec::new();
    if machine.lacks("CONFIG_PCI_P2PDMA") {
        changes.push(change!(
            "kernel",
            "Boot a kernel that was built with CONFIG_PCI_P2PDMA=y."
        ));
    }
    changes
}

fn for_machine(machine: &Machine) -> Vec<Change> {
    let (release, mut changes) = (&machine.release, for_kernel(machine));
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
        Err(cause) if passthrough::is_node(&candidate.node) => Some(match cause.kind() {
            io::ErrorKind::PermissionDenied => change!(
                "permission",
                "Without the module, only root can use {name}. Run the job as root, or load the module."
            ),
            _ => change!("device", "{name} cannot be used: {cause}."),
        }),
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
        // Such a kernel hides the CMB's registers too, and has advice of its own.
        Ok(_) if machine.lacks("CONFIG_PCI_P2PDMA") => None,
        Ok(_) if !machine.module_loaded && machine.config.is_empty() && controller.cmbsz() == 0 => {
            Some(change!(
                "kernel",
                "Linux shows no CMB for {name}. If the drive has one, boot a kernel that was built \
             with CONFIG_PCI_P2PDMA=y."
            ))
        }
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
             use, and whose /dev/ng node no process has open. If that namespace is shared, give \
             the module this host's part with shared_memory={}:OFFSET:LENGTH. \
             'dmesg | grep nvme_csd' names the cause.",
            controller.name(),
            controller.serial().escape_debug()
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
                Layer::Loop => "a loop device",
                Layer::Raid => {
                    return Some(change!(
                        "drive",
                        "{name:?} is on an MD array. Put it on a RAID 0 whose members are all PCIe \
                         NVMe namespaces without metadata, or straight on one of those."
                    ));
                }
                Layer::Multipath => {
                    return Some(change!(
                        "drive",
                        "{name:?} is behind NVMe multipath. Put it on a namespace without metadata \
                         whose paths are all on PCIe."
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
        (Staging::Merging, _) => {
            let members = subject.drives.iter();
            let members = members.map(|(it, _)| format!("echo 2 > /sys/block/{it}/queue/nomerges"));
            change!(
                "drive",
                "{name:?} is on an md RAID 0 whose members reach host memory and the CMB by \
                 different kinds of address, so they must not merge requests. Run '{}' as root, and \
                 again after each boot.",
                members.collect::<Vec<_>>().join("; ")
            )
        }
        (Staging::Unproven | Staging::Dropped, _) => {
            let is_translated = subject.drives.iter().any(|(_, it)| it.is_translated());
            let remedy = if is_translated {
                "The IOMMU may be dropping them: look for its faults in dmesg, and boot with \
                 iommu=pt, which gives up its protection of host memory."
            } else {
                "Look for PCIe errors in dmesg, and put the drive under the same switch as the CMB."
            };
            change!(
                "route",
                "Linux sees a route between the drive of {name:?} and the CMB, but transfers on it \
                 get lost. {remedy}"
            )
        }
        (Staging::IoError, _) => change!(
            "route",
            "The drive of {name:?} fails transfers to or from the CMB. Look for its errors, and \
             those of PCIe and the IOMMU, in dmesg."
        ),
        (Staging::CmbDead, _) => change!(
            "device",
            "The device cannot move data through the CMB. Unbind the controller that has the CMB \
             from the nvme driver and bind it again; if that does not help, cycle its power."
        ),
        (Staging::CmbLost, _) => change!(
            "device",
            "The drive whose CMB the device borrows was reset or removed. See why in dmesg, and try \
             again once it is back."
        ),
        (Staging::CmbBusy, _) => change!(
            "device",
            "File I/O that is stuck holds all of the CMB. Thaw any frozen filesystem, and look for \
             a drive that has stopped answering."
        ),
        (Staging::Unaligned, _) => change!(
            "filesystem",
            "The device cannot pad its output to the blocks of {name:?}. Put it on a filesystem with \
             blocks of 32 KiB or less."
        ),
        // The device or the route is to blame, and has advice of its own.
        _ => return None,
    })
}

/// For what only the rehearsal shows.
pub fn for_failure(failure: &job::Error) -> Change {
    change!("filesystem", "The job would fail, on any path: {failure}")
}

fn for_reason(reason: &Reason) -> Option<Change> {
    Some(match reason {
        Reason::MemoryTooSmall { node, .. } => change!(
            "device",
            "A job may hold half of the local memory of {}, and that is too little even for the \
             shortest chunk. Use a device with more.",
            node.display()
        ),
        Reason::MemoryFull { node, .. } | Reason::UserLimit { node, .. } => change!(
            "device",
            "Other programs hold what a job needs of {0}. Wait for them, or end them; 'fuser -v {0}' \
             names them.",
            node.display()
        ),
        Reason::Failed { node, .. } => change!(
            "device",
            "{} keeps failing. Look for its errors in dmesg, and reset its controller.",
            node.display()
        ),
        _ => return None,
    })
}

/// The driver gives one verdict for all of a subject's drives. Those whose traffic visibly passes
/// the host bridge explain it, if there are any.
fn suspects<'a>(cmb: &Chain, subject: &'a Subject) -> Vec<&'a Chain> {
    let drives = subject.drives.iter().map(|(_, drive)| drive);
    let detours =
        |drive: &&Chain| cmb.between(drive).is_none() || !redirecting(cmb, drive).is_empty();
    let (far, near): (Vec<_>, _) = drives.partition(detours);
    if far.is_empty() { near } else { far }
}

/// The ports between the two on which ACS redirects.
fn redirecting<'a>(device: &'a Chain, drive: &'a Chain) -> BTreeSet<&'a str> {
    let between = device.between(drive).into_iter().flatten();
    let ports = between.filter(|it| it.redirects());
    ports.map(|it| &*it.address).collect()
}

/// `routed` is the kernel's verdict. Even with it, traffic may take a detour through the host bridge.
/// `ports` are all that should stop redirecting.
fn for_route(device: &Chain, drive: &Chain, routed: bool, ports: &BTreeSet<&str>) -> Vec<Change> {
    let address = |chain: &Chain| chain.functions.last().map(|it| it.address.clone());
    let Some((ours, theirs)) = address(device).zip(address(drive)) else {
        return Vec::new();
    };
    let mut changes = Vec::new();
    let mut detour = true;
    if device.between(drive).is_some() {
        let effect = if routed {
            "is slower"
        } else {
            "does not route"
        };
        detour = !redirecting(device, drive).is_empty();
        if detour {
            // GRUB ends the kernel's command line at a bare semicolon.
            let list = Vec::from_iter(ports.iter().copied()).join("\\;");
            let note = match ports.len() {
                1 => "",
                _ => ", without the backslashes unless the boot loader is GRUB",
            };
            changes.push(change!(
                "acs",
                "ACS sends traffic between {theirs} and {ours} through the host bridge, which \
                 {effect}. Boot with 'pci=disable_acs_redir={list}'{note}. The IOMMU then no longer \
                 isolates these devices from each other."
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
