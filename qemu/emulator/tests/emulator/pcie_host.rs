// SPDX-License-Identifier: MIT OR Apache-2.0

//! A host that drives a PCIe function through its registers and queues in RAM.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nvme_csd_emulator::pcie::{Cmb, Function};
use nvme_csd_emulator::sys::memory_file;

use crate::direct_host::Device;
use crate::wire::{self, PATIENCE, Reply, Sqe, sqe};

/// RAM starts at bus address 0. The queues take its first megabyte.
pub const RAM_LEN: u64 = 16 << 20;
pub const DATA: u64 = 1 << 20;
pub const CMB: u64 = 0x8_0000_0000;
pub const CMB_LEN: u64 = 2 << 20;
pub const ENTRIES: u64 = 8;

pub const CC: u64 = 0x14;
pub const CSTS: u64 = 0x1c;
pub const ENABLE: u32 = 0x0046_0061;

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

pub fn sq_base(queue: usize) -> u64 {
    0x1_0000 + 0x2000 * queue as u64
}

pub fn cq_base(queue: usize) -> u64 {
    sq_base(queue) + 0x1000
}

pub struct PcieHost {
    pub function: Arc<Function>,
    pub ram: File,
    submitted: [u64; 2],
    reaped: [u64; 2],
}

impl PcieHost {
    pub fn new(device: &Device) -> Self {
        let cmb = Arc::new(Cmb::new(CMB_LEN).unwrap());
        Self::on(Function::new(
            Arc::clone(&device.subsystem),
            true,
            Some(cmb),
            Vec::new(),
        ))
    }

    /// Sets the function up as Linux does, with one pair of I/O queues.
    pub fn on(function: Arc<Function>) -> Self {
        let ram = memory_file(RAM_LEN).unwrap();
        function.map_ram(0, &ram, 0, RAM_LEN, true).unwrap();
        function.write_config(0x18, &CMB.to_le_bytes());
        function.write_config(0x04, &[0b110]);
        function.write_registers(0x50, &(CMB | 0b11).to_le_bytes());
        let mut host = Self {
            function,
            ram,
            submitted: [0; 2],
            reaped: [0; 2],
        };
        host.restart();
        host
    }

    pub fn restart(&mut self) {
        self.set(CC, 0);
        assert_eq!(self.get(CSTS), 0);
        self.poke(sq_base(0), &[0; 0x4000]);
        (self.submitted, self.reaped) = ([0; 2], [0; 2]);
        let last = ENTRIES as u32 - 1;
        self.set(0x24, (last << 16) | last);
        self.function
            .write_registers(0x28, &sq_base(0).to_le_bytes());
        self.function
            .write_registers(0x30, &cq_base(0).to_le_bytes());
        self.set(CC, ENABLE);
        wait_until(|| self.get(CSTS) != 0);
        assert_eq!(self.get(CSTS), 1);
        for (opcode, base) in [(0x05, cq_base(1)), (0x01, sq_base(1))] {
            let create = sqe(opcode, 0).prps(base, 0).dword(10, (last << 16) | 1);
            assert_eq!(self.admin(create.dword(11, 0x1_0003)), Ok(0));
        }
    }

    pub fn get(&self, offset: u64) -> u32 {
        let mut value = [0; 4];
        self.function.read_registers(offset, &mut value);
        u32::from_le_bytes(value)
    }

    pub fn set(&self, offset: u64, value: u32) {
        self.function.write_registers(offset, &value.to_le_bytes());
    }

    pub fn poke(&self, address: u64, data: &[u8]) {
        self.ram.write_all_at(data, address).unwrap();
    }

    pub fn peek(&self, address: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.ram.read_exact_at(&mut data, address).unwrap();
        data
    }

    /// The command's identifier is the number of those before it on its queue.
    pub fn submit(&mut self, queue: usize, sqe: Sqe) {
        let count = self.submitted[queue];
        let sqe = sqe.bytes(2, &(count as u16).to_le_bytes());
        self.poke(sq_base(queue) + 64 * (count % ENTRIES), &sqe.0);
        self.submitted[queue] += 1;
        self.set(0x1000 + 8 * queue as u64, ((count + 1) % ENTRIES) as u32);
    }

    pub fn has_completion(&self, queue: usize) -> bool {
        let count = self.reaped[queue];
        let phase = self.peek(cq_base(queue) + 16 * (count % ENTRIES) + 14, 1)[0] & 1;
        u64::from(phase) != (count / ENTRIES) % 2
    }

    pub fn reap_entry(&mut self, queue: usize) -> Vec<u8> {
        wait_until(|| self.has_completion(queue));
        let count = self.reaped[queue];
        let entry = self.peek(cq_base(queue) + 16 * (count % ENTRIES), 16);
        self.reaped[queue] += 1;
        self.set(0x1004 + 8 * queue as u64, ((count + 1) % ENTRIES) as u32);
        entry
    }

    pub fn reap(&mut self, queue: usize) -> Reply {
        let entry = self.reap_entry(queue);
        match (u16::from_le_bytes([entry[14], entry[15]]) >> 1) & 0x7ff {
            0 => Ok(u64::from_le_bytes(entry[..8].try_into().unwrap())),
            status => Err(status),
        }
    }

    pub fn admin(&mut self, sqe: Sqe) -> Reply {
        self.submit(0, sqe);
        self.reap(0)
    }

    pub fn io(&mut self, sqe: Sqe) -> Reply {
        self.submit(1, sqe);
        self.reap(1)
    }

    /// Activates CRC-32, and stores the first page of local memory as set 1. Returns the command
    /// that runs the one on the other.
    pub fn prepare_crc(&mut self) -> Sqe {
        let log = wire::get_log(0x82, 4, wire::COMPUTE, 4096);
        assert_eq!(self.admin(log.prps(DATA, 0)), Ok(0));
        let index = wire::program_index(&self.peek(DATA, 4096), wire::CRC32);
        assert_eq!(self.admin(wire::activate(index)), Ok(0));
        self.poke(DATA, &wire::range(wire::MEMORY, 0, 4096));
        assert_eq!(self.admin(wire::create_set(1).prps(DATA, 0)), Ok(1));
        wire::execute(index, 1, 0, 0)
    }
}
