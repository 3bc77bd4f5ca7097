// SPDX-License-Identifier: MIT OR Apache-2.0
//! Commands, and the descriptors that they carry.

/// The identifier of the Subsystem Local Memory command set.
pub const CSI_MEMORY: u8 = 3;
/// The identifier of the Computational Programs command set.
pub const CSI_COMPUTE: u8 = 4;

pub(super) const IDENTIFY_BYTES: usize = 4096;
pub(super) const DESCRIPTOR_BYTES: usize = 32;

/// A submission queue entry, without the parts that the inbox driver fills in.
///
/// # Invariants
///
/// The entry asks the device to transfer exactly `data_bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Command {
    pub(super) is_admin: bool,
    pub(super) opcode: u8,
    pub(super) nsid: u32,
    pub(super) cdw2: u32,
    /// CDW10 to CDW15.
    pub(super) dwords: [u32; 6],
    pub(super) data_bytes: usize,
}

/// A range of a stored set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryRange {
    /// The memory namespace.
    pub nsid: u32,
    /// Its first byte.
    pub start: u64,
    /// Its length.
    pub bytes: u32,
}

/// The data of [`Command::create_range_set`].
pub fn range_descriptors(ranges: &[MemoryRange]) -> Vec<u8> {
    let descriptor = |range: &MemoryRange| {
        let mut bytes = [0; DESCRIPTOR_BYTES];
        bytes[0..4].copy_from_slice(&range.nsid.to_le_bytes());
        bytes[4..8].copy_from_slice(&range.bytes.to_le_bytes());
        bytes[8..16].copy_from_slice(&range.start.to_le_bytes());
        bytes
    };
    ranges.iter().flat_map(descriptor).collect()
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

impl Command {
    /// Identify. It receives 4,096 bytes.
    pub fn identify(cns: u8, nsid: u32, csi: u8) -> Self {
        Self::admin(0x06, nsid, &[cns.into(), u32::from(csi) << 24]).with_data(IDENTIFY_BYTES)
    }

    /// Get Log Page. It receives `bytes`, rounded up to one or more dwords.
    pub fn log(id: u8, csi: u8, nsid: u32, offset: u64, bytes: u32) -> Self {
        let (last, [low, high]) = (bytes.saturating_sub(1) / 4, halves(offset));
        let (cdw10, cdw14) = (u32::from(id) | (last << 16), u32::from(csi) << 24);
        Self::admin(0x02, nsid, &[cdw10, last >> 16, low, high, cdw14])
            .with_data((last as usize).saturating_add(1).saturating_mul(4))
    }

    /// Load Program, for the `bytes` at `offset` of an image that has no identifier.
    pub fn load_program(
        nsid: u32,
        index: u16,
        kind: u8,
        size: u32,
        offset: u32,
        bytes: u32,
    ) -> Self {
        let cdw10 = u32::from(index) | (u32::from(kind) << 16);
        Self::admin(0x85, nsid, &[cdw10, size, 0, 0, bytes, offset]).with_data(bytes as usize)
    }

    /// Load Program, to unload.
    pub fn unload_program(nsid: u32, index: u16) -> Self {
        Self::admin(0x85, nsid, &[u32::from(index) | (1 << 24)])
    }

    /// Program Activation Management.
    pub fn set_active(nsid: u32, index: u16, active: bool) -> Self {
        Self::admin(0x88, nsid, &[u32::from(index) | (u32::from(active) << 16)])
    }

    /// Memory Range Set Management, with [`range_descriptors`]. The result is the set's RSID.
    pub fn create_range_set(nsid: u32, ranges: u8) -> Self {
        Self::admin(0x89, nsid, &[0, ranges.into()])
            .with_data(usize::from(ranges) * DESCRIPTOR_BYTES)
    }

    /// Memory Range Set Management, to delete.
    pub fn delete_range_set(nsid: u32, set: u16) -> Self {
        Self::admin(0x89, nsid, &[1 | (u32::from(set) << 16)])
    }

    /// Execute Program on a stored set, or with `set` 0 on no ranges. Passthrough cannot set DLEN,
    /// so there are no inline ranges and no program data.
    pub fn execute(nsid: u32, index: u16, set: u16, cparams: [u64; 2]) -> Self {
        Self {
            cdw2: u32::from(index) | (u32::from(set) << 16),
            ..Self::io(0x01, nsid, cparams.map(halves).as_flattened())
        }
    }

    /// Memory Read.
    pub fn memory_read(nsid: u32, address: u64, bytes: u32) -> Self {
        Self::memory(0x02, nsid, address, bytes).with_data(bytes as usize)
    }

    /// Memory Fill, which writes zeros.
    pub fn memory_fill(nsid: u32, address: u64, bytes: u32) -> Self {
        Self::memory(0x04, nsid, address, bytes)
    }

    /// Memory Write.
    pub fn memory_write(nsid: u32, address: u64, bytes: u32) -> Self {
        Self::memory(0x05, nsid, address, bytes).with_data(bytes as usize)
    }

    /// Its opcode.
    pub fn opcode(&self) -> u8 {
        self.opcode
    }

    /// How many bytes it sends or receives.
    pub fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    /// Whether data, if it has any, moves to the device.
    pub(super) fn sends_data(&self) -> bool {
        self.opcode & 1 != 0
    }

    fn memory(opcode: u8, nsid: u32, address: u64, bytes: u32) -> Self {
        let [low, high] = halves(address);
        Self::io(opcode, nsid, &[low, high, bytes])
    }

    fn io(opcode: u8, nsid: u32, from_cdw10: &[u32]) -> Self {
        let mut dwords = [0; 6];
        dwords[..from_cdw10.len()].copy_from_slice(from_cdw10);
        Self {
            is_admin: false,
            opcode,
            nsid,
            cdw2: 0,
            dwords,
            data_bytes: 0,
        }
    }

    fn admin(opcode: u8, nsid: u32, from_cdw10: &[u32]) -> Self {
        Self {
            is_admin: true,
            ..Self::io(opcode, nsid, from_cdw10)
        }
    }

    fn with_data(self, data_bytes: usize) -> Self {
        Self { data_bytes, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::{Command, MemoryRange, range_descriptors};

    #[test]
    fn fields_are_where_the_wire_reference_puts_them() {
        let fields = |it: Command| (it.is_admin, it.opcode, it.cdw2, it.dwords, it.data_bytes);
        let execute = Command::execute(2, 0x0102, 0x0304, [0x5_0000_0006, 0x7_0000_0008]);
        let expected = (false, 0x01, 0x0304_0102, [6, 5, 8, 7, 0, 0], 0);
        assert_eq!(fields(execute), expected);
        let log = Command::log(0x82, 4, 2, 0x1_0000_0040, 0x8_0004);
        let expected = (true, 0x02, 0, [0x82, 2, 0x40, 1, 0x0400_0000, 0], 0x8_0004);
        assert_eq!(fields(log), expected);
        let load = Command::load_program(2, 9, 0xc0, 100, 64, 36);
        let expected = (true, 0x85, 0, [0xc0_0009, 100, 0, 0, 36, 64], 36);
        assert_eq!(fields(load), expected);
        let delete = Command::delete_range_set(2, 7);
        assert_eq!(
            fields(delete),
            (true, 0x89, 0, [0x7_0001, 0, 0, 0, 0, 0], 0)
        );

        let (nsid, start, bytes) = (3, 0x1_0000_0200, 0x400);
        let descriptor = range_descriptors(&[MemoryRange { nsid, start, bytes }]);
        let expected = [[3, 0, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0, 1, 0, 0, 0], [0; 16]];
        assert_eq!(descriptor, expected.concat());
    }
}
