// SPDX-License-Identifier: GPL-2.0

//! Commands, and the descriptors that they carry.

use crate::align::Align;

/// A submission queue entry, without the parts that the inbox driver fills in.
///
/// # Invariants
///
/// On `queue`, the entry asks the device to transfer exactly `data_bytes`.
#[derive(Clone, Copy)]
pub(crate) struct Command {
    dwords: [u32; 16],
    queue: Queue,
    data_bytes: usize,
}

/// The kind of queue that a command is for. One opcode means different things on the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Admin,
    Io,
}

/// An I/O command set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Csi(pub(crate) u8);

impl Csi {
    pub(crate) const NVM: Self = Self(0);
    pub(crate) const MEMORY: Self = Self(3);
    pub(crate) const COMPUTE: Self = Self(4);
}

/// The structure that Identify returns.
#[derive(Clone, Copy)]
pub(crate) enum Cns {
    Namespace = 0,
    Controller = 1,
    NamespaceDescriptors = 3,
    CommandSetNamespace = 5,
    /// What does not depend on the command set.
    AnyNamespace = 8,
}

/// The size of every Identify structure.
pub(crate) const IDENTIFY_BYTES: usize = 4096;
/// The size of a memory range descriptor, and of a copy descriptor of format 2h or 4h.
pub(crate) const DESCRIPTOR_BYTES: usize = 32;
/// The size of the Host Behavior Support feature's data.
pub(crate) const HOST_BEHAVIOR_BYTES: usize = 512;

/// The most that a [`block_descriptor`] can count.
pub(crate) const MAX_DESCRIPTOR_BLOCKS: u64 = 1 << 16;

// The opcodes of the I/O commands that a device may lack.
pub(crate) const MEMORY_COPY: u8 = 0x01;
pub(crate) const MEMORY_FILL: u8 = 0x04;
pub(crate) const NVM_COPY: u8 = 0x19;

const HOST_BEHAVIOR: u32 = 0x16;
const COPY_FORMAT_BLOCKS: u32 = 2;
const COPY_FORMAT_MEMORY: u32 = 4;

/// The arguments of Execute Program, with inline ranges.
pub(crate) struct Execute {
    pub(crate) index: u16,
    pub(crate) ranges: u32,
    pub(crate) data_bytes: u32,
    pub(crate) cparam: [u64; 2],
}

/// The arguments of Load Program, for one piece of a program that has no identifier.
pub(crate) struct Piece {
    pub(crate) index: u16,
    pub(crate) type_code: u8,
    pub(crate) program_bytes: u32,
    pub(crate) offset: u32,
    pub(crate) bytes: u32,
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

impl Command {
    fn io<const N: usize>(opcode: u8, nsid: u32, from_cdw10: [u32; N]) -> Self {
        let mut dwords = [0; 16];
        dwords[0] = opcode.into();
        dwords[1] = nsid;
        for (dword, value) in dwords.iter_mut().skip(10).zip(from_cdw10) {
            *dword = value;
        }
        Self {
            dwords,
            queue: Queue::Io,
            data_bytes: 0,
        }
    }

    fn admin<const N: usize>(opcode: u8, nsid: u32, from_cdw10: [u32; N]) -> Self {
        Self {
            queue: Queue::Admin,
            ..Self::io(opcode, nsid, from_cdw10)
        }
    }

    fn with_data(self, data_bytes: usize) -> Self {
        Self { data_bytes, ..self }
    }

    pub(crate) fn queue(&self) -> Queue {
        self.queue
    }

    /// How many bytes the device will read from the command's data buffer, or write to it.
    pub(crate) fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    /// The entry as it lies in the queue.
    pub(crate) fn to_le(self) -> [u32; 16] {
        self.dwords.map(u32::to_le)
    }

    /// Whether data, if there is any, moves to the device.
    pub(crate) fn sends_data(&self) -> bool {
        self.dwords[0] & 1 != 0
    }

    pub(crate) fn identify(cns: Cns, nsid: u32, csi: Csi) -> Self {
        Self::admin(0x06, nsid, [cns as u32, u32::from(csi.0) << 24]).with_data(IDENTIFY_BYTES)
    }

    /// `bytes` is a multiple of 4, from 4 to 256 KiB.
    fn log(id: u32, csi: Csi, nsid: u32, offset: u32, bytes: u32) -> Self {
        let dwords = (bytes / 4).saturating_sub(1) & 0xffff;
        let csi = u32::from(csi.0) << 24;
        Self::admin(0x02, nsid, [id | (dwords << 16), 0, offset, 0, csi])
            .with_data((dwords as usize + 1) * 4)
    }

    /// The Commands Supported and Effects log of one command set.
    pub(crate) fn effects(csi: Csi, bytes: u32) -> Self {
        Self::log(0x05, csi, u32::MAX, 0, bytes)
    }

    pub(crate) fn program_list(nsid: u32, offset: u32, bytes: u32) -> Self {
        Self::log(0x82, Csi::COMPUTE, nsid, offset, bytes)
    }

    pub(crate) fn program_types(nsid: u32, bytes: u32) -> Self {
        Self::log(0x83, Csi::COMPUTE, nsid, 0, bytes)
    }

    /// The Reachability Associations log.
    pub(crate) fn associations(bytes: u32) -> Self {
        Self::log(0x1b, Csi::NVM, 0, 0, bytes)
    }

    pub(crate) fn get_host_behavior() -> Self {
        Self::admin(0x0a, 0, [HOST_BEHAVIOR]).with_data(HOST_BEHAVIOR_BYTES)
    }

    pub(crate) fn set_host_behavior() -> Self {
        Self::admin(0x09, 0, [HOST_BEHAVIOR]).with_data(HOST_BEHAVIOR_BYTES)
    }

    pub(crate) fn load_program(nsid: u32, piece: &Piece) -> Self {
        let cdw10 = u32::from(piece.index) | (u32::from(piece.type_code) << 16);
        let dwords = [cdw10, piece.program_bytes, 0, 0, piece.bytes, piece.offset];
        Self::admin(0x85, nsid, dwords).with_data(piece.bytes as usize)
    }

    pub(crate) fn unload_program(nsid: u32, index: u16) -> Self {
        Self::admin(0x85, nsid, [u32::from(index) | (1 << 24)])
    }

    pub(crate) fn set_active(nsid: u32, index: u16, active: bool) -> Self {
        Self::admin(0x88, nsid, [u32::from(index) | (u32::from(active) << 16)])
    }

    pub(crate) fn create_range_set(nsid: u32, ranges: u8) -> Self {
        Self::admin(0x89, nsid, [0, ranges.into()])
            .with_data(usize::from(ranges) * DESCRIPTOR_BYTES)
    }

    pub(crate) fn delete_range_set(nsid: u32, set: u16) -> Self {
        Self::admin(0x89, nsid, [1 | (u32::from(set) << 16)])
    }

    pub(crate) fn execute(nsid: u32, execute: &Execute) -> Self {
        let [[a, b], [c, d]] = execute.cparam.map(halves);
        let mut command = Self::io(0x01, nsid, [a, b, c, d]);
        command.dwords[2] = execute.index.into();
        command.dwords[3] = execute.ranges;
        command.dwords[4] = execute.data_bytes;
        command.with_data(execute.data_bytes as usize)
    }

    fn memory(opcode: u8, nsid: u32, address: u64, cdw12: u32) -> Self {
        let [low, high] = halves(address);
        Self::io(opcode, nsid, [low, high, cdw12])
    }

    pub(crate) fn memory_read(nsid: u32, address: u64, bytes: u32) -> Self {
        Self::memory(0x02, nsid, address, bytes).with_data(bytes as usize)
    }

    pub(crate) fn memory_fill(nsid: u32, address: u64, bytes: u32) -> Self {
        Self::memory(MEMORY_FILL, nsid, address, bytes)
    }

    pub(crate) fn memory_write(nsid: u32, address: u64, bytes: u32) -> Self {
        Self::memory(0x05, nsid, address, bytes).with_data(bytes as usize)
    }

    /// Goes with one [`copy_descriptor`].
    pub(crate) fn memory_copy(nsid: u32, to: u64, bytes: u32) -> Self {
        let mut command = Self::memory(MEMORY_COPY, nsid, to, COPY_FORMAT_MEMORY << 8);
        command.dwords[2] = bytes;
        command.with_data(DESCRIPTOR_BYTES)
    }

    /// Goes with one [`block_descriptor`].
    pub(crate) fn memory_copy_blocks(nsid: u32, to: u64, bytes: u32) -> Self {
        let mut command = Self::memory_copy(nsid, to, bytes);
        command.dwords[12] = COPY_FORMAT_BLOCKS << 8;
        command
    }

    fn first_blocks(opcode: u8, nsid: u32, block: Align, blocks: u32) -> Self {
        let last = blocks.saturating_sub(1) & 0xffff;
        Self::io(opcode, nsid, [0, 0, last]).with_data((last as usize + 1) * block.bytes() as usize)
    }

    /// NVM Read, from the start of a namespace with that block size. `blocks` is from 1 to 65,536.
    pub(crate) fn read_first(nsid: u32, block: Align, blocks: u32) -> Self {
        Self::first_blocks(0x02, nsid, block, blocks)
    }

    /// NVM Compare, of the same blocks.
    pub(crate) fn compare_first(nsid: u32, block: Align, blocks: u32) -> Self {
        Self::first_blocks(0x05, nsid, block, blocks)
    }

    /// NVM Copy. It goes with one [`copy_descriptor`].
    pub(crate) fn block_copy(nsid: u32, first_block: u64) -> Self {
        let [low, high] = halves(first_block);
        Self::io(NVM_COPY, nsid, [low, high, COPY_FORMAT_MEMORY << 8]).with_data(DESCRIPTOR_BYTES)
    }
}

pub(crate) fn range_descriptor(nsid: u32, address: u64, bytes: u32) -> [u8; DESCRIPTOR_BYTES] {
    let mut descriptor = [0; DESCRIPTOR_BYTES];
    descriptor[0..4].copy_from_slice(&nsid.to_le_bytes());
    descriptor[4..8].copy_from_slice(&bytes.to_le_bytes());
    descriptor[8..16].copy_from_slice(&address.to_le_bytes());
    descriptor
}

pub(crate) fn copy_descriptor(nsid: u32, from: u64, bytes: u32) -> [u8; DESCRIPTOR_BYTES] {
    let mut descriptor = [0; DESCRIPTOR_BYTES];
    descriptor[0..4].copy_from_slice(&nsid.to_le_bytes());
    descriptor[8..16].copy_from_slice(&from.to_le_bytes());
    descriptor[16..20].copy_from_slice(&bytes.to_le_bytes());
    descriptor
}

/// `blocks` is from 1 to [`MAX_DESCRIPTOR_BLOCKS`].
pub(crate) fn block_descriptor(nsid: u32, first: u64, blocks: u32) -> [u8; DESCRIPTOR_BYTES] {
    // Its fields are at the same places, but the count is zero-based and has 16 bits.
    copy_descriptor(nsid, first, blocks.saturating_sub(1) & 0xffff)
}

/// Sets the bits of the Host Behavior Support feature that the copy commands need.
pub(crate) fn enable_memory_copy(host_behavior: &mut [u8], from_blocks: bool) {
    if let Some(formats) = host_behavior.get_mut(4) {
        *formats |= (1 << COPY_FORMAT_MEMORY) | (u8::from(from_blocks) << COPY_FORMAT_BLOCKS);
    }
}
