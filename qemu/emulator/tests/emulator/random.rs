// SPDX-License-Identifier: MIT OR Apache-2.0

//! Seeded nonsense. A panic on a worker thread shows as a completion that never comes.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::direct_host::{Device, MEMORY_LEN};
use crate::pcie_host::{CMB, CMB_LEN, DATA, PcieHost, RAM_LEN};
use crate::wire::{MEMORY, Sqe, range, sgl_descriptor, sqe};

const SCRATCH: u64 = 4096;

/// Mostly the values at which checks change their minds.
fn number(rng: &mut Rng) -> u64 {
    match rng.u8(..12) {
        0..4 => 0,
        4 | 5 => rng.u64(..9),
        6 => 4 * rng.u64(..2048),
        7 => (rng.u64(..3) << 16) | rng.u64(..0x18),
        8 => (1 << rng.u32(..64)) - rng.u64(..2),
        9 => MEMORY_LEN - 4 * rng.u64(..3),
        10 => u64::MAX - rng.u64(..8),
        _ => rng.u64(..),
    }
}

/// Never in the queues, which the test itself needs.
fn address(rng: &mut Rng) -> u64 {
    match rng.u8(..10) {
        0 => CMB + CMB_LEN - 4096 * rng.u64(..3),
        1 => RAM_LEN - 4 * rng.u64(..3),
        2 => (u64::MAX - 4095) + 8 * rng.u64(..512),
        3 => DATA + rng.u64(..SCRATCH),
        _ => DATA + 32 * rng.u64(..8),
    }
}

fn descriptor(rng: &mut Rng) -> Vec<u8> {
    let kind = rng.choice([0x00, 0x00, 0x20, 0x30, 0x10]).unwrap();
    let len = if rng.bool() {
        16 * rng.u32(..4)
    } else {
        number(rng) as u32
    };
    sgl_descriptor(kind, address(rng), len)
}

fn command(rng: &mut Rng, opcodes: &[u8]) -> Sqe {
    let nsid = rng.choice([1, 2, 2, 3, 3, 4, 5, u32::MAX]).unwrap();
    let mut command = sqe(*rng.choice(opcodes).unwrap(), nsid);
    for index in [2, 3, 4, 10, 11, 12, 13, 14] {
        command = command.dword(index, number(rng) as u32);
    }
    if rng.bool() {
        command = command.qword(10, number(rng));
    }
    match rng.u8(..4) {
        0 => command.sgl(&descriptor(rng)),
        _ => command.prps(address(rng), address(rng)),
    }
}

#[test]
fn every_random_command_completes() {
    let mut statuses = BTreeSet::new();
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let mut host = PcieHost::new(&Device::plain());
        let run = host.prepare_crc();
        host.poke(DATA, &[0x10; 512]);
        assert_eq!(
            host.admin(sqe(0x09, 0).dword(10, 0x16).prps(DATA, 0)),
            Ok(0)
        );
        for _ in 0..2500 {
            let lists = (0..16).flat_map(|_| match rng.bool() {
                true => range(
                    MEMORY,
                    number(rng) | (rng.u64(..2) * DATA),
                    number(rng) as u32,
                ),
                false => [descriptor(rng), descriptor(rng)].concat(),
            });
            host.poke(DATA, &lists.collect::<Vec<_>>());
            let reply = match rng.u8(..5) {
                0 | 1 => host.admin(command(
                    rng,
                    &[0x02, 0x06, 0x08, 0x09, 0x0a, 0x85, 0x88, 0x89],
                )),
                2 => {
                    let ranges = rng.u32(..4);
                    let inline = run
                        .bytes(10, &[0, 0])
                        .dword(3, ranges)
                        .dword(4, 32 * ranges);
                    host.io(inline.prps(address(rng), 0))
                }
                _ => host.io(command(
                    rng,
                    &[0x00, 0x01, 0x02, 0x04, 0x05, 0x08, 0x09, 0x19],
                )),
            };
            statuses.insert(reply.err());
        }
    }
    assert!(
        statuses.len() >= 15,
        "the commands were too shallow: {statuses:x?}"
    );
}

#[test]
fn a_function_recovers_from_random_register_and_queue_traffic() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let device = Device::plain();
        let mut host = PcieHost::new(&device);
        for _ in 0..100 {
            let value = number(rng).to_le_bytes();
            let value = &value[..rng.choice([1, 2, 4, 4, 8]).unwrap()];
            match rng.u8(..12) {
                0 => host.function.write_registers(4 * rng.u64(..0x1c), value),
                1 => host.function.write_registers(number(rng), value),
                2 => host.function.write_config(number(rng), value),
                3 => host.function.read_registers(number(rng), &mut [0; 8]),
                4 => host.function.read_config(number(rng), &mut [0; 8]),
                5..8 => host.set(0x1000 + 4 * rng.u64(..8), rng.u32(..9)),
                _ => {
                    let manage = sqe(rng.choice([0x00, 0x01, 0x04, 0x05, 0x0c]).unwrap(), 0);
                    let manage = manage.dword(10, (rng.u32(..4) << 16) | rng.u32(..4));
                    let manage = manage.dword(11, (rng.u32(..4) << 16) | 3);
                    host.submit(0, manage.prps(address(rng) & !0xfff, 0));
                }
            }
        }
        host.function.reset();
        assert_eq!(
            PcieHost::on(host.function).io(sqe(0x00, 1)),
            Ok(0),
            "seed {seed}"
        );
    }
}
