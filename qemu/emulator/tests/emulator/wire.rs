// SPDX-License-Identifier: MIT OR Apache-2.0

//! Commands and descriptors, byte by byte.

use std::time::Duration;

pub const BLOCK: u32 = 1;
pub const COMPUTE: u32 = 2;
pub const MEMORY: u32 = 3;

pub const DEFLATE: u64 = 0x0243_5344_0000_0001;
pub const INFLATE: u64 = 0x0243_5344_0000_0002;
pub const CRC32: u64 = 0x0243_5344_0000_0004;

/// The CRC-32 of "123456789".
pub const CHECK_VALUE: u64 = 0xcbf4_3926;

/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The result, or the status code type and status code.
pub type Reply = Result<u64, u16>;

#[derive(Clone, Copy)]
pub struct Sqe(pub [u8; 64]);

pub fn sqe(opcode: u8, nsid: u32) -> Sqe {
    Sqe([0; 64]).dword(0, opcode.into()).dword(1, nsid)
}

impl Sqe {
    pub fn bytes(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn dword(self, index: usize, value: u32) -> Self {
        self.bytes(4 * index, &value.to_le_bytes())
    }

    pub fn qword(self, index: usize, value: u64) -> Self {
        self.bytes(4 * index, &value.to_le_bytes())
    }

    pub fn prps(self, first: u64, second: u64) -> Self {
        self.qword(6, first).qword(8, second)
    }

    pub fn sgl(self, descriptor: &[u8]) -> Self {
        self.bytes(1, &[0x40]).bytes(24, descriptor)
    }
}

pub fn identify(cns: u32, csi: u32, nsid: u32) -> Sqe {
    sqe(0x06, nsid).dword(10, cns).dword(11, csi << 24)
}

pub fn get_log(id: u32, csi: u32, nsid: u32, len: u32) -> Sqe {
    sqe(0x02, nsid)
        .dword(10, ((len / 4 - 1) << 16) | id)
        .dword(14, csi << 24)
}

pub fn activate(index: u16) -> Sqe {
    sqe(0x88, COMPUTE).dword(10, (1 << 16) | u32::from(index))
}

pub fn deactivate(index: u16) -> Sqe {
    sqe(0x88, COMPUTE).dword(10, index.into())
}

pub fn create_set(ranges: u32) -> Sqe {
    sqe(0x89, COMPUTE).dword(11, ranges)
}

pub fn delete_set(id: u32) -> Sqe {
    sqe(0x89, COMPUTE).dword(10, (id << 16) | 1)
}

pub fn execute(index: u16, set: u32, ranges: u32, data_len: usize) -> Sqe {
    let command = sqe(0x01, COMPUTE).dword(2, (set << 16) | u32::from(index));
    command.dword(3, ranges).dword(4, data_len as u32)
}

pub fn memory_read(start: u64, len: u32) -> Sqe {
    sqe(0x02, MEMORY).qword(10, start).dword(12, len)
}

pub fn memory_write(start: u64, len: u32) -> Sqe {
    sqe(0x05, MEMORY).qword(10, start).dword(12, len)
}

pub fn block_io(opcode: u8, first: u64, count: u32) -> Sqe {
    sqe(opcode, BLOCK).qword(10, first).dword(12, count - 1)
}

pub fn range(nsid: u32, start: u64, len: u32) -> Vec<u8> {
    [
        &nsid.to_le_bytes()[..],
        &len.to_le_bytes(),
        &start.to_le_bytes(),
        &[0; 16],
    ]
    .concat()
}

/// Inline descriptors for ranges of these starts and exact lengths, then their parameter block.
pub fn operands(ranges: &[(u64, u32)]) -> Vec<u8> {
    let whole = |&(start, len): &(u64, u32)| range(MEMORY, start, len.next_multiple_of(4));
    let lengths = ranges.iter().flat_map(|(_, len)| len.to_le_bytes());
    ranges.iter().flat_map(whole).chain(lengths).collect()
}

pub fn sgl_descriptor(kind: u8, address: u64, len: u32) -> Vec<u8> {
    [
        &address.to_le_bytes()[..],
        &len.to_le_bytes(),
        &[0, 0, 0, kind],
    ]
    .concat()
}

/// The index of the program `id` in a Program List log.
pub fn program_index(log: &[u8], id: u64) -> u16 {
    let mut descriptors = log[64..].chunks(64);
    descriptors
        .position(|descriptor| descriptor[8..16] == id.to_le_bytes())
        .unwrap() as u16
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
