// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Identify command.

use super::Controller;
use super::features::WARNING_TEMPERATURE;
use crate::events::REQUEST_LIMIT;
use crate::fault::Topic;
use crate::health::ERROR_ENTRIES;
use crate::namespace::{MEMORY_GROUP, Namespace, copy_formats};
use crate::nvme::fields::{put, put_text};
use crate::nvme::{ALL_NAMESPACES, CommandSet, Outcome, PAGE, Status, VERSION, require};
use crate::request::Request;

pub(super) const FIRMWARE: &str = env!("CARGO_PKG_VERSION");

/// Revision 1.2 of both Computational Programs and Subsystem Local Memory.
const COMMAND_SET_VERSION: u32 = 0x0001_0200;

pub(super) fn identify(controller: &Controller, request: &Request) -> Outcome {
    let command = &request.command;
    let nsid = command.nsid();
    let namespaces = &controller.namespaces;
    let capabilities = controller.subsystem.capabilities;
    let set = controller.command_set(command.bits(11, 31, 24));
    let set = set.ok_or(Status::INVALID_FIELD);
    let mut page = vec![0; PAGE];
    // Wherever an NSID is valid but inactive, the answer is a page of zeros.
    match command.bits(10, 7, 0) {
        0x00 => match namespaces.find(nsid)? {
            Some(Namespace::Block(disk)) => {
                disk.identify(&mut page);
                if controller.subsystem.is_computational() && capabilities.nvm_copy {
                    disk.identify_copy(&mut page, controller.subsystem.resources.max_transfer);
                }
                page[30] = is_shared(controller, nsid)?.into(); // NMIC
            }
            Some(_) => return Err(Status::INVALID_COMMAND_SET),
            None => {}
        },
        0x01 => describe_controller(controller, &mut page),
        0x02 => list_namespaces(controller, nsid, None, &mut page)?,
        0x03 => {
            let set = namespaces.active(nsid)?.command_set();
            put(&mut page, 0, [0x03, 16]);
            put(&mut page, 4, controller.subsystem.namespace_uuid(nsid));
            put(&mut page, 20, [0x04, 1, 0, 0, set as u8]);
        }
        0x05 => match (set?, namespaces.find(nsid)?) {
            (CommandSet::Memory, Some(Namespace::Memory(memory))) => {
                memory.identify(&mut page);
                if capabilities.memory_copy {
                    memory.identify_copy(&mut page);
                }
                request.falsify(Topic::MemoryNamespace, &mut page);
            }
            (CommandSet::Compute, Some(Namespace::Compute(compute))) => {
                compute.identify(&mut page);
                request.falsify(Topic::ComputeNamespace, &mut page);
            }
            (CommandSet::Block, Some(Namespace::Block(_))) | (_, None) => {}
            _ => return Err(Status::INVALID_FIELD),
        },
        0x06 => {
            if set? != CommandSet::Block {
                put(&mut page, 0, COMMAND_SET_VERSION.to_le_bytes());
            }
        }
        0x07 => list_namespaces(controller, nsid, Some(set?), &mut page)?,
        0x08 => {
            page[1] = is_shared(controller, nsid)?.into(); // NMIC
            page[14] = namespaces.find(nsid)?.is_some().into(); // NSTAT: ready.
            if controller.subsystem.is_computational() {
                let group = namespaces.find(nsid)?.map_or(0, Namespace::group);
                put(&mut page, 20, group.to_le_bytes()); // RGRPID
                request.falsify(
                    Topic::AnyNamespace {
                        memory_group: MEMORY_GROUP,
                    },
                    &mut page,
                );
            }
        }
        0x1c => {
            for set in CommandSet::ALL {
                page[0] |= u8::from(controller.supports(set)) << set as u8;
            }
        }
        _ => return Err(Status::INVALID_FIELD),
    }
    request.send(&page)?;
    Ok(0)
}

/// On a fabric, the hosts have blocks in common, but each has its own local memory.
fn is_shared(controller: &Controller, nsid: u32) -> Result<bool, Status> {
    Ok(match controller.namespaces.find(nsid)? {
        Some(Namespace::Block(disk)) => disk.is_shared() || controller.port.fabric.is_some(),
        Some(Namespace::Memory(_)) => controller.subsystem.capabilities.shared_memory,
        _ => false,
    })
}

fn list_namespaces(
    controller: &Controller,
    after: u32,
    only: Option<CommandSet>,
    page: &mut [u8],
) -> Result<(), Status> {
    require(after < ALL_NAMESPACES - 1, Status::INVALID_NAMESPACE)?;
    let listed = controller.namespaces.iter().filter(|&(nsid, namespace)| {
        nsid > after && only.is_none_or(|set| set == namespace.command_set())
    });
    for (entry, (nsid, _)) in page.chunks_exact_mut(4).zip(listed) {
        put(entry, 0, nsid.to_le_bytes());
    }
    Ok(())
}

fn describe_controller(controller: &Controller, page: &mut [u8]) {
    let Controller {
        subsystem, port, ..
    } = controller;
    let capabilities = subsystem.capabilities;
    let model = if subsystem.is_computational() {
        capabilities.model
    } else {
        "nvme-csd emulated SSD"
    };
    put(page, 0, port.vendor.to_le_bytes());
    put(page, 2, port.vendor.to_le_bytes());
    put_text(page, 4, 20, &subsystem.resources.serial);
    put_text(page, 24, 40, model);
    put_text(page, 64, 8, FIRMWARE);
    if capabilities.shared_memory || controller.namespaces.disks().any(|disk| disk.is_shared()) {
        page[76] = 0b11; // CMIC: the subsystem may have several ports and controllers.
    }
    page[77] = (subsystem.resources.max_transfer / PAGE as u64).ilog2() as u8; // MDTS
    put(page, 78, port.controller_id.to_le_bytes());
    put(page, 80, VERSION.to_le_bytes());
    put(page, 92, (1u32 << 8).to_le_bytes()); // OAES: namespace attribute notices.
    page[111] = 1; // CNTRLTYPE: an I/O controller.
    page[258] = 3; // ACL
    page[259] = REQUEST_LIMIT as u8 - 1; // AERL
    page[260] = 0b11; // FRMW: one slot, read-only.
    page[261] = 0b110; // LPA: the effects log, and offsets in Get Log Page.
    page[262] = ERROR_ENTRIES as u8 - 1; // ELPE
    put(page, 266, WARNING_TEMPERATURE.to_le_bytes());
    put(page, 268, (WARNING_TEMPERATURE + 15).to_le_bytes());
    put(page, 512, [0x66, 0x44]); // SQES and CQES: 64 and 16 bytes.
    put(page, 516, subsystem.last_nsid().to_le_bytes());
    page[520] = 0b1_1100; // ONCS: Dataset Management, Write Zeroes, SEL in Get Features.
    page[520] |= u8::from(controller.namespaces.can_compare());
    let has_cache = controller.namespaces.disks().any(|disk| disk.has_cache());
    page[525] = 0b110 | u8::from(has_cache); // VWC: Flush takes the broadcast NSID.
    if subsystem.is_computational() {
        page[134] = 0b11; // CRCAP: reachability is reported, and groups are fixed.
        page[521] = capabilities.nvm_copy.into(); // ONCS: Copy.
        put(page, 534, copy_formats(capabilities).to_le_bytes());
    }
    put(page, 536, port.sgl_support.to_le_bytes());
    put(page, 768, subsystem.nqn());
    if let Some(fabric) = port.fabric {
        fabric.describe(page);
    }
}
