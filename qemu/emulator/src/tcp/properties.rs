// SPDX-License-Identifier: MIT OR Apache-2.0

//! The values of a controller's properties, which are its registers on a fabric.

use super::MAX_QUEUE_ENTRIES;
use crate::controller::Selection;
use crate::nvme::{Command, Outcome, Status, VERSION, require};

const CAP: u32 = 0x00;
const VS: u32 = 0x08;
const CC: u32 = 0x14;
const CSTS: u32 = 0x1c;

/// How long the host should wait for CSTS.RDY, in half seconds.
const READY_TIMEOUT: u64 = 20;

#[derive(Default)]
pub(super) struct Properties {
    pub(super) ready: bool,
    pub(super) fatal: bool,
    pub(super) shut_down: bool,
    cc: u32,
}

/// The offset that a Property Get or a Property Set names, and the size in bytes.
fn named_by(command: &Command) -> (u32, u32) {
    (command.dword(11), 4 << command.bits(10, 2, 0))
}

impl Properties {
    pub(super) fn get(&self, command: &Command) -> Outcome {
        const CONTIGUOUS_QUEUES: u64 = 1 << 16;
        const NVM_COMMAND_SET: u64 = 1 << 37;
        const IO_COMMAND_SETS: u64 = 1 << 43;
        Ok(match named_by(command) {
            (CAP, 8) => {
                u64::from(MAX_QUEUE_ENTRIES - 1)
                    | CONTIGUOUS_QUEUES
                    | (READY_TIMEOUT << 24)
                    | NVM_COMMAND_SET
                    | IO_COMMAND_SETS
            }
            (VS, 4) => VERSION.into(),
            (CC, 4) => self.cc.into(),
            (CSTS, 4) => {
                u64::from(self.ready)
                    | (u64::from(self.fatal) << 1)
                    | (u64::from(self.shut_down) << 3)
            }
            _ => return Err(Status::INVALID_FIELD),
        })
    }

    pub(super) fn set(&mut self, command: &Command) -> Result<(), Status> {
        require(named_by(command) == (CC, 4), Status::INVALID_FIELD)?;
        self.cc = command.dword(12) & 0x00ff_fff1;
        Ok(())
    }

    pub(super) fn enabled(&self) -> bool {
        self.cc & 1 != 0
    }

    pub(super) fn shutdown_requested(&self) -> bool {
        (self.cc >> 14) & 0b11 != 0
    }

    /// Whether it takes other commands than Fabrics commands.
    pub(super) fn is_running(&self) -> bool {
        self.ready && !self.fatal && !self.shut_down
    }

    /// The command sets that the host selected. `None` if CC asks for anything unsupported.
    pub(super) fn selection(&self) -> Option<Selection> {
        // With the page size and the arbitration above it, which must be 0.
        match (self.cc >> 4) & 0x3ff {
            0b000 => Some(Selection::BlockOnly),
            0b110 => Some(Selection::All),
            _ => None,
        }
    }
}
