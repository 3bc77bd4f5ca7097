// SPDX-License-Identifier: GPL-2.0

//! What a completion means.

use crate::failure::{Failure, Outcome};
use kernel::prelude::*;

/// The status code type in bits 10:8, and the status code in bits 7:0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status(pub(crate) u16);

impl Status {
    pub(crate) const INVALID_MEMORY_NAMESPACE: Self = Self(0x18b);
    pub(crate) const INVALID_MEMORY_RANGE_SET: Self = Self(0x18c);
    pub(crate) const INVALID_PROGRAM_DATA: Self = Self(0x18e);
    pub(crate) const MAXIMUM_PROGRAMS_ACTIVATED: Self = Self(0x193);
    pub(crate) const MAXIMUM_PROGRAM_BYTES: Self = Self(0x194);
    pub(crate) const NO_PROGRAM: Self = Self(0x196);
    pub(crate) const PROGRAM_NOT_ACTIVATED: Self = Self(0x198);
    pub(crate) const PROGRAM_IN_USE: Self = Self(0x199);
    pub(crate) const PROGRAM_TOO_BIG: Self = Self(0x19b);

    /// What a controller on a fabric answers between Connect and being enabled.
    const COMMAND_SEQUENCE_ERROR: u16 = 0x00c;
    const MASK: u16 = 0x7ff;
    const TYPE_PATH: u16 = 3;
}

impl core::fmt::Debug for Status {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "status {:#05x}", self.0)
    }
}

/// All that the inbox driver and the block layer say of one command.
pub(crate) struct Reply {
    pub(crate) cancelled: bool,
    /// With the retry bits.
    pub(crate) status: u16,
    pub(crate) block_status: Result,
    pub(crate) result: u64,
}

impl Reply {
    /// Gives the result only if the device answered with success.
    pub(crate) fn outcome(&self) -> Outcome<u64> {
        let status = self.status & Status::MASK;
        // The host makes up a path status for a command that meets a controller that is not live.
        if self.cancelled
            || status >> 8 == Status::TYPE_PATH
            || status == Status::COMMAND_SEQUENCE_ERROR
        {
            return Err(Failure::Reset);
        }
        if status != 0 {
            return Err(Failure::Device(Status(status)));
        }
        match self.block_status {
            Ok(()) => Ok(self.result),
            Err(error) if error == ENODEV => Err(Failure::Gone),
            Err(error) => Err(Failure::Host(error)),
        }
    }
}
