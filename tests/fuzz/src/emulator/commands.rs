// SPDX-License-Identifier: MIT OR Apache-2.0
//! Commands, and writes to registers.

use super::host;
use crate::choices::Choices;
use crate::pcie_host::{DATA, PcieHost};
use crate::wire::{BLOCK, COMPUTE, MEMORY, Sqe, range, sqe};

/// These delete the queues that the host needs, or complete only when there is an event.
const DISRUPTIVE: [u8; 3] = [0x00, 0x04, 0x0c];
const PRP_LIST: u64 = DATA + 4096;

pub(super) fn command(choices: &mut Choices<'_>, usual: &[(u8, u32)]) -> Sqe {
    let (opcode, nsid) = match choices.one_in(8) {
        true => (choices.within(0..256) as u8, choices.number() as u32),
        false => choices.of(usual),
    };
    let mut command = sqe(opcode, nsid);
    for _ in 0..choices.within(0..5) {
        let index = choices.of(&[10, 11, 12, 10, 11, 12, 2, 3, 4, 13, 14, 15]);
        command = command.dword(index, choices.number() as u32);
    }
    command
}

/// Range descriptors, or any bytes.
pub(super) fn payload(choices: &mut Choices<'_>) -> Vec<u8> {
    let mut payload = Vec::new();
    for _ in 0..choices.within(0..4) {
        payload.extend(match choices.one_in(4) {
            true => choices.bytes(32).to_vec(),
            false => range(MEMORY, choices.number(), choices.number() as u32),
        });
    }
    payload
}

/// Every command completes.
pub fn commands(bytes: &[u8]) -> bool {
    let (choices, mut host) = (&mut Choices(bytes), host());
    let execute = host.prepare_crc();
    // Allows Memory Copy.
    host.poke(DATA, &[0x10; 512]);
    host.admin(sqe(0x09, 0).dword(10, 0x16).prps(DATA, 0))
        .unwrap();
    let pages: Vec<_> = (2..514)
        .flat_map(|page| (DATA + 4096 * page).to_le_bytes())
        .collect();

    let mut reply = Ok(0);
    for _ in 0..choices.within(1..16) {
        host.poke(DATA, &payload(choices));
        host.poke(PRP_LIST, &pages);
        reply = match choices.within(0..5) {
            0 | 1 => {
                let plain = [0x02, 0x06, 0x08, 0x09, 0x0a].map(|opcode| (opcode, 0));
                let compute = [0x02, 0x06, 0x85, 0x88, 0x89].map(|opcode| (opcode, COMPUTE));
                let command = command(choices, [plain, compute].as_flattened());
                if DISRUPTIVE.contains(&command.0[0]) {
                    continue;
                }
                host.admin(command.prps(DATA, PRP_LIST))
            }
            2 => {
                let ranges = choices.within(0..4) as u32;
                let inline = execute.bytes(10, &[0, 0]).dword(3, ranges);
                let length = 32 * ranges + choices.number() as u32 % 64;
                host.io(inline.dword(4, length).prps(DATA, PRP_LIST))
            }
            _ => {
                let block = [0x19, 0x01, 0x02, 0x08, 0x09].map(|opcode| (opcode, BLOCK));
                let memory = [0x00, 0x01, 0x02, 0x04, 0x05].map(|opcode| (opcode, MEMORY));
                host.io(command(choices, [block, memory].as_flattened()).prps(DATA, PRP_LIST))
            }
        };
    }
    reply.is_ok()
}

/// After any traffic to its registers and admin queue, a function works again once it is reset.
pub fn registers(bytes: &[u8]) -> bool {
    let (choices, mut host) = (&mut Choices(bytes), host());
    for _ in 0..choices.within(0..64) {
        let value = choices.number().to_le_bytes();
        let value = &value[..choices.of(&[4, 4, 8, 1, 2])];
        let register = match choices.one_in(4) {
            true => choices.number(),
            false => 4 * choices.within(0..0x1c) as u64,
        };
        match choices.within(0..8) {
            0 => host.function.read_registers(register, &mut [0; 8]),
            1 => host.function.read_config(register, &mut [0; 8]),
            2 => host.function.write_registers(register, value),
            3 => host.function.write_config(register, value),
            4 => host.function.write_registers(0x1000 + register % 64, value),
            _ => {
                let queues = [0x00, 0x01, 0x04, 0x05, 0x0c].map(|opcode| (opcode, 0));
                let command = command(choices, &queues);
                host.submit(0, command.prps(choices.number() << 12, 0));
            }
        }
    }
    let still_ready = host.get(crate::pcie_host::CSTS) == 1;
    host.function.reset();
    assert_eq!(PcieHost::on(host.function).io(sqe(0x00, BLOCK)), Ok(0));
    still_ready
}
