// SPDX-License-Identifier: MIT OR Apache-2.0

//! The configuration space of an NVMe endpoint.

use super::{BAR0_LEN, CMB_BAR, MSIX_PENDING, MSIX_TABLE, VECTORS, VENDOR};
use crate::nvme::fields::{put, u16_at, u64_at};

pub(super) const CONFIG_LEN: usize = 4096;
pub(super) const INTERRUPT_PIN: u64 = 0x3d;

const COMMAND: usize = 0x04;
const BAR0: usize = 0x10;
const CMB_ADDRESS: usize = BAR0 + 4 * CMB_BAR as usize;
const MSIX: usize = 0x40;
const EXPRESS: usize = 0x50;
/// The byte of Device Control whose top bit starts a Function Level Reset.
const INITIATE_FLR: u64 = EXPRESS as u64 + 0x09;

const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const INTX_DISABLE: u16 = 1 << 10;

pub(super) struct ConfigSpace {
    bytes: Vec<u8>,
    writable: Vec<u8>,
}

impl ConfigSpace {
    pub(super) fn new(device: u16, cmb_len: Option<u64>) -> Self {
        let mut bytes = vec![0; CONFIG_LEN];
        let mut writable = vec![0; CONFIG_LEN];
        for identity in [0x00, 0x2c] {
            put(&mut bytes, identity, VENDOR.to_le_bytes());
            put(&mut bytes, identity + 2, device.to_le_bytes());
        }
        let command = MEMORY_SPACE | BUS_MASTER | INTX_DISABLE;
        put(&mut writable, COMMAND, command.to_le_bytes());
        bytes[0x06] = 1 << 4; // There is a list of capabilities.
        put(&mut bytes, 0x08, [1, 0x02, 0x08, 0x01]); // Revision 1 of an NVMe I/O controller.
        writable[0x0c] = 0xff; // Cache line size.
        writable[0x3c] = 0xff; // Interrupt line.

        bytes[BAR0] = 0b0100; // 64 bits.
        put(&mut writable, BAR0, (!(BAR0_LEN - 1)).to_le_bytes());
        if let Some(len) = cmb_len {
            bytes[CMB_ADDRESS] = 0b1100; // 64 bits, prefetchable.
            put(&mut writable, CMB_ADDRESS, (!(len - 1)).to_le_bytes());
        }

        bytes[0x34] = MSIX as u8;
        put(&mut bytes, MSIX, [0x11, EXPRESS as u8]);
        put(&mut bytes, MSIX + 2, (VECTORS - 1).to_le_bytes());
        put(&mut bytes, MSIX + 4, (MSIX_TABLE as u32).to_le_bytes());
        put(&mut bytes, MSIX + 8, (MSIX_PENDING as u32).to_le_bytes());
        writable[MSIX + 3] = 0xc0; // Enable, and the function mask.

        let link: u16 = (4 << 4) | 4; // Four lanes at 16 GT/s.
        put(&mut bytes, EXPRESS, [0x10, 0, 2, 0]); // Version 2, an endpoint.
        let abilities: u32 = (1 << 28) | 0x8001; // Function Level Reset, and payloads of 256 bytes.
        put(&mut bytes, EXPRESS + 0x04, abilities.to_le_bytes());
        put(&mut bytes, EXPRESS + 0x08, 0x2810u16.to_le_bytes()); // Device control's default.
        put(&mut writable, EXPRESS + 0x08, 0x78ffu16.to_le_bytes());
        put(&mut bytes, EXPRESS + 0x0c, link.to_le_bytes());
        put(&mut bytes, EXPRESS + 0x12, link.to_le_bytes());
        bytes[EXPRESS + 0x2c] = 0b1_1110; // Every speed up to that.
        Self { bytes, writable }
    }

    pub(super) fn read(&self, offset: u64, data: &mut [u8]) {
        for (byte, value) in data.iter_mut().zip(self.bytes.iter().skip(offset as usize)) {
            *byte = *value;
        }
    }

    pub(super) fn write(&mut self, offset: u64, data: &[u8]) {
        let targets = self.bytes.iter_mut().zip(&self.writable);
        for ((byte, mask), value) in targets.skip(offset as usize).zip(data) {
            *byte = (*byte & !mask) | (value & mask);
        }
    }

    pub(super) fn starts_reset(offset: u64, data: &[u8]) -> bool {
        let index = INITIATE_FLR.checked_sub(offset);
        let byte = index.and_then(|index| data.get(index as usize));
        byte.is_some_and(|byte| byte & 0x80 != 0)
    }

    pub(super) fn copy_bars(&mut self, other: &Self) {
        let bars = BAR0..BAR0 + 24;
        self.bytes[bars.clone()].copy_from_slice(&other.bytes[bars]);
    }

    pub(super) fn is_bus_master(&self) -> bool {
        u16_at(&self.bytes, COMMAND) & BUS_MASTER != 0
    }

    /// The bus address of the CMB's BAR, while the function decodes it.
    pub(super) fn cmb_address(&self) -> Option<u64> {
        let decodes = u16_at(&self.bytes, COMMAND) & MEMORY_SPACE != 0;
        let address = u64_at(&self.bytes, CMB_ADDRESS) & !0xf;
        (decodes && address != 0).then_some(address)
    }
}
