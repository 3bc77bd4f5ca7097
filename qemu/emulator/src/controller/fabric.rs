// SPDX-License-Identifier: MIT OR Apache-2.0

//! What Identify says only of a controller on a fabric.

use crate::nvme::fields::put;

/// A controller that is one of several in its subsystem, and takes commands in capsules.
#[derive(Clone, Copy)]
pub struct Fabric {
    /// The most entries in a queue.
    pub queue_entries: u16,
    /// The most data in a command capsule on an I/O queue: a multiple of 16.
    pub capsule_data: u32,
}

impl Fabric {
    /// SGLS: any alignment, offsets into the capsule, and data blocks that the transport moves.
    pub(crate) const SGL_SUPPORT: u32 = 1 | (1 << 20) | (1 << 21);

    /// Completes the data of Identify Controller.
    pub(crate) fn describe(self, page: &mut [u8]) {
        page[76] = 0b10; // CMIC: the subsystem may have several controllers.
        page[96] |= 0x41; // CTRATT: 128-bit host identifiers, and any command keeps it alive.
        put(page, 320, 10u16.to_le_bytes()); // KAS: the timer is good to a second.
        put(page, 514, self.queue_entries.to_le_bytes()); // MAXCMD
        put(page, 1792, ((64 + self.capsule_data) / 16).to_le_bytes()); // IOCCSZ
        put(page, 1796, 1u32.to_le_bytes()); // IORCSZ
        page[1803] = 1; // MSDBD
    }
}
