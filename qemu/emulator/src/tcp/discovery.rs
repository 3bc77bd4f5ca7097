// SPDX-License-Identifier: MIT OR Apache-2.0

//! The discovery controller, which lists the target's devices.

use std::net::SocketAddr;

use super::connection::Exchange;
use super::target::Target;
use super::{ANY_CONTROLLER, MAX_QUEUE_ENTRIES};
use crate::buffer::Direction;
use crate::controller::Fabric;
use crate::nvme::fields::{put, put_text};
use crate::nvme::opcode::admin;
use crate::nvme::{Outcome, PAGE, Status, VERSION, require};

pub(super) const NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";
pub(super) const MAX_TRANSFER: u64 = 1 << 20;

const DISCOVERY_LOG: u8 = 0x70;
/// The length of that log's header, and of each of its entries.
const RECORD_LEN: usize = 1024;

/// Serves an admin command for the discovery controller with that identifier.
pub(super) fn answer(target: &Target, controller_id: u16, exchange: Exchange) {
    let command = &exchange.command;
    let outcome = match (command.opcode(), command.dword(10) as u8) {
        (admin::IDENTIFY, 0x01) => send(&exchange, &identify(controller_id), PAGE),
        (admin::GET_LOG_PAGE, DISCOVERY_LOG) => get_log(target, &exchange),
        (admin::GET_LOG_PAGE, _) => Err(Status::INVALID_LOG_PAGE),
        (admin::IDENTIFY | admin::GET_FEATURES | admin::SET_FEATURES, _) => {
            Err(Status::INVALID_FIELD)
        }
        // The log never changes, so there is never an event.
        (admin::EVENT_REQUEST, _) => return,
        _ => Err(Status::INVALID_OPCODE),
    };
    exchange.complete(outcome);
}

/// Returns `len` bytes: those of `bytes`, and then zeros.
fn send(exchange: &Exchange, bytes: &[u8], len: usize) -> Outcome {
    exchange.with_data(len, Direction::ToHost, |data| {
        put(data, 0, &bytes[..len.min(bytes.len())]);
        Ok(())
    })?;
    Ok(0)
}

fn identify(controller_id: u16) -> Vec<u8> {
    let mut page = vec![0; PAGE];
    put_text(&mut page, 4, 20, "discovery");
    put_text(&mut page, 24, 40, "nvme-csd discovery controller");
    put_text(&mut page, 64, 8, env!("CARGO_PKG_VERSION"));
    page[77] = (MAX_TRANSFER / PAGE as u64).ilog2() as u8; // MDTS
    put(&mut page, 80, VERSION.to_le_bytes());
    page[111] = 2; // CNTRLTYPE: a discovery controller.
    put(&mut page, 78, controller_id.to_le_bytes());
    page[261] = 0b100; // LPA: offsets in Get Log Page.
    put(&mut page, 536, Fabric::SGL_SUPPORT.to_le_bytes());
    put(&mut page, 768, NQN);
    let fabric = Fabric {
        queue_entries: MAX_QUEUE_ENTRIES,
        capsule_data: 0,
    };
    fabric.describe(&mut page);
    page
}

fn get_log(target: &Target, exchange: &Exchange) -> Outcome {
    let (command, connection) = (&exchange.command, &exchange.connection);
    // A listener may have the address that stands for all, which is of no use to a host.
    let reached = || connection.stream.local_addr().ok();
    let address = target.policy.advertised.or_else(reached);
    let address = address.ok_or(Status::INTERNAL_ERROR)?;

    let mut log = vec![0; RECORD_LEN];
    let subsystems: Vec<_> = target.subsystems().collect();
    put(&mut log, 8, (subsystems.len() as u64).to_le_bytes());
    for subsystem in subsystems {
        log.extend(entry(&subsystem.nqn(), address));
    }

    let dwords = ((command.bits(11, 15, 0) << 16) | command.bits(10, 31, 16)) as usize + 1;
    let offset = command.qword(12);
    let inside = offset.is_multiple_of(4) && offset <= log.len() as u64;
    require(inside && !command.bit(14, 23), Status::INVALID_FIELD)?;
    send(exchange, &log[offset as usize..], 4 * dwords)
}

fn entry(nqn: &str, address: SocketAddr) -> Vec<u8> {
    const TCP: u8 = 3;
    const NVM_SUBSYSTEM: u8 = 2;
    const NO_SECURE_CHANNEL_NEEDED: u8 = 2;
    let ip = address.ip().to_canonical();
    let family = if ip.is_ipv4() { 1 } else { 2 };
    let mut entry = vec![0; RECORD_LEN];
    let kind = [TCP, family, NVM_SUBSYSTEM, NO_SECURE_CHANNEL_NEEDED];
    put(&mut entry, 0, kind);
    put(&mut entry, 4, 1u16.to_le_bytes()); // PORTID
    put(&mut entry, 6, ANY_CONTROLLER.to_le_bytes());
    put(&mut entry, 8, MAX_QUEUE_ENTRIES.to_le_bytes());
    put_text(&mut entry, 32, 32, &address.port().to_string());
    put(&mut entry, 256, nqn);
    put_text(&mut entry, 512, 256, &ip.to_string());
    entry
}
