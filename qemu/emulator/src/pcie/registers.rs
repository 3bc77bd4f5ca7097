// SPDX-License-Identifier: MIT OR Apache-2.0

//! The values of the controller's registers. [`Function`](super::Function) acts on them.

use super::queue::Ring;
use super::{CMB_BAR, MAX_QUEUE_ENTRIES};
use crate::controller::Selection;
use crate::nvme::VERSION;

const CAP: u64 = 0x00;
const VS: u64 = 0x08;
pub(super) const CC: u64 = 0x14;
pub(super) const CSTS: u64 = 0x1c;
pub(super) const NSSR: u64 = 0x20;
const AQA: u64 = 0x24;
const ASQ: u64 = 0x28;
const ACQ: u64 = 0x30;
const CMBLOC: u64 = 0x38;
const CMBSZ: u64 = 0x3c;
const CMBMSC: u64 = 0x50;
const CRTO: u64 = 0x68;

/// What the host writes to NSSR to reset the subsystem.
pub(super) const RESET_SUBSYSTEM: u32 = u32::from_be_bytes(*b"NVMe");

const CMB_REGISTERS_ENABLED: u64 = 1 << 0;
const CMB_SPACE_ENABLED: u64 = 1 << 1;
const PAGE_ADDRESS: u64 = !0xfff;

/// How long the host should wait for CSTS.RDY, in half seconds.
const READY_TIMEOUT: u32 = 20;

#[derive(Default)]
pub(super) struct Registers {
    pub(super) ready: bool,
    pub(super) fatal: bool,
    pub(super) shut_down: bool,
    /// CSTS.NSSRO.
    pub(super) subsystem_was_reset: bool,
    cmb_len: Option<u64>,
    cc: u32,
    aqa: u32,
    asq: u64,
    acq: u64,
    cmbmsc: u64,
}

/// What the host asked for when it enabled the controller.
pub(super) struct Setup {
    pub(super) sets: Selection,
    pub(super) submission: Ring,
    pub(super) completion: Ring,
}

impl Registers {
    pub(super) fn new(cmb_len: Option<u64>) -> Self {
        Self {
            cmb_len,
            ..Self::default()
        }
    }

    /// The dword at `offset`, which is aligned.
    pub(super) fn read(&self, offset: u64) -> u32 {
        let half = |value: u64| (value >> (8 * (offset & 4))) as u32;
        let cmb = self
            .cmb_len
            .filter(|_| self.cmbmsc & CMB_REGISTERS_ENABLED != 0);
        match (offset, offset & !4) {
            (_, CAP) => half(self.capabilities()),
            (VS, _) => VERSION,
            (CC, _) => self.cc,
            (CSTS, _) => {
                u32::from(self.ready)
                    | (u32::from(self.fatal) << 1)
                    | (u32::from(self.shut_down) << 3)
                    | (u32::from(self.subsystem_was_reset) << 4)
            }
            (AQA, _) => self.aqa,
            (_, ASQ) => half(self.asq),
            (_, ACQ) => half(self.acq),
            // One command's data may be partly in the CMB (CDMMMS).
            (CMBLOC, _) => cmb.map_or(0, |_| (1 << 7) | CMB_BAR),
            // In units of 1 MiB, for data in both directions (WDS and RDS) and nothing else.
            (CMBSZ, _) => cmb.map_or(0, |len| (((len >> 20) as u32) << 12) | (2 << 8) | 0b1_1000),
            (_, CMBMSC) => half(self.cmbmsc),
            (CRTO, _) => READY_TIMEOUT,
            _ => 0,
        }
    }

    /// Stores the dword at `offset`, which is aligned.
    pub(super) fn write(&mut self, offset: u64, value: u32) {
        let set_half = |register: &mut u64, writable: u64| {
            let shift = 8 * (offset & 4);
            let mask = writable & (u64::from(u32::MAX) << shift);
            *register = (*register & !mask) | ((u64::from(value) << shift) & mask);
        };
        match (offset, offset & !4) {
            (CC, _) => self.cc = value & 0x00ff_fff1,
            (CSTS, _) if value & (1 << 4) != 0 => self.subsystem_was_reset = false,
            (AQA, _) => self.aqa = value & 0x0fff_0fff,
            (_, ASQ) => set_half(&mut self.asq, PAGE_ADDRESS),
            (_, ACQ) => set_half(&mut self.acq, PAGE_ADDRESS),
            (_, CMBMSC) if self.cmb_len.is_some() => {
                let writable = PAGE_ADDRESS | CMB_SPACE_ENABLED | CMB_REGISTERS_ENABLED;
                set_half(&mut self.cmbmsc, writable);
            }
            _ => {}
        }
    }

    fn capabilities(&self) -> u64 {
        const CONTIGUOUS_QUEUES: u64 = 1 << 16;
        const SUBSYSTEM_RESET: u64 = 1 << 36;
        const NVM_COMMAND_SET: u64 = 1 << 37;
        const IO_COMMAND_SETS: u64 = 1 << 43;
        const READY_WITH_MEDIA: u64 = 1 << 59;
        u64::from((MAX_QUEUE_ENTRIES - 1) | (READY_TIMEOUT << 24))
            | CONTIGUOUS_QUEUES
            | SUBSYSTEM_RESET
            | NVM_COMMAND_SET
            | IO_COMMAND_SETS
            | (u64::from(self.cmb_len.is_some()) << 57)
            | READY_WITH_MEDIA
    }

    pub(super) fn enabled(&self) -> bool {
        self.cc & 1 != 0
    }

    pub(super) fn shutdown_requested(&self) -> bool {
        (self.cc >> 14) & 0b11 != 0
    }

    pub(super) fn entry_sizes_set(&self) -> bool {
        self.cc >> 16 == 0x46
    }

    pub(super) fn admin_queue(&self) -> u64 {
        self.asq
    }

    /// Where the controller finds its own CMB. Clearing CC.EN keeps this: Linux writes it only once.
    pub(super) fn cmb_base(&self) -> Option<u64> {
        (self.cmbmsc & CMB_SPACE_ENABLED != 0).then_some(self.cmbmsc & PAGE_ADDRESS)
    }

    /// The settings with which to enable the controller. `None` if the host asked for an
    /// unsupported one.
    pub(super) fn setup(&self) -> Option<Setup> {
        let sets = match (self.cc >> 4) & 0b111 {
            0b000 => Selection::BlockOnly,
            0b110 => Selection::All,
            _ => return None,
        };
        let page_size_and_arbitration = (self.cc >> 7) & 0x7f;
        let ring = |base, last: u32| {
            let entries = last + 1;
            (entries >= 2).then_some(Ring { base, entries })
        };
        (page_size_and_arbitration == 0).then_some(Setup {
            sets,
            submission: ring(self.asq, self.aqa & 0xffff)?,
            completion: ring(self.acq, self.aqa >> 16)?,
        })
    }
}
