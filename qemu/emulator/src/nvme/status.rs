// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a command failed.

use std::fmt;

/// A status code type in bits 10:8 and a status code in bits 7:0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    pub(crate) const INVALID_OPCODE: Self = Self(0x001);
    pub(crate) const INVALID_FIELD: Self = Self(0x002);
    pub(crate) const DATA_TRANSFER_ERROR: Self = Self(0x004);
    pub(crate) const INTERNAL_ERROR: Self = Self(0x006);
    pub(crate) const ABORTED_QUEUE_DELETED: Self = Self(0x008);
    pub(crate) const INVALID_NAMESPACE: Self = Self(0x00b);
    pub(crate) const COMMAND_SEQUENCE_ERROR: Self = Self(0x00c);
    pub(crate) const INVALID_SGL_SEGMENT: Self = Self(0x00d);
    pub(crate) const INVALID_SGL_COUNT: Self = Self(0x00e);
    pub(crate) const INVALID_SGL_LENGTH: Self = Self(0x00f);
    pub(crate) const INVALID_SGL_TYPE: Self = Self(0x011);
    pub(crate) const INVALID_USE_OF_CMB: Self = Self(0x012);
    pub(crate) const INVALID_PRP_OFFSET: Self = Self(0x013);
    pub(crate) const INVALID_SGL_OFFSET: Self = Self(0x016);
    pub(crate) const INVALID_KEEP_ALIVE: Self = Self(0x01a);
    pub(crate) const TRANSIENT_TRANSPORT_ERROR: Self = Self(0x022);
    pub(crate) const LBA_OUT_OF_RANGE: Self = Self(0x080);

    pub(crate) const INVALID_COMPLETION_QUEUE: Self = Self(0x100);
    pub(crate) const INVALID_QUEUE_ID: Self = Self(0x101);
    pub(crate) const INVALID_QUEUE_SIZE: Self = Self(0x102);
    pub(crate) const EVENT_LIMIT_EXCEEDED: Self = Self(0x105);
    pub(crate) const INVALID_INTERRUPT_VECTOR: Self = Self(0x108);
    pub(crate) const INVALID_LOG_PAGE: Self = Self(0x109);
    pub(crate) const INVALID_QUEUE_DELETION: Self = Self(0x10c);
    pub(crate) const FEATURE_NOT_SAVEABLE: Self = Self(0x10d);
    pub(crate) const COMMAND_SET_REJECTED: Self = Self(0x12b);
    pub(crate) const INVALID_COMMAND_SET: Self = Self(0x12c);
    pub(crate) const SIZE_LIMIT_EXCEEDED: Self = Self(0x183);
    pub(crate) const INCOMPATIBLE_NAMESPACE: Self = Self(0x185);
    pub(crate) const OVERLAPPING_IO_RANGE: Self = Self(0x187);
    pub(crate) const NOT_REACHABLE: Self = Self(0x188);
    pub(crate) const INSUFFICIENT_PROGRAM_RESOURCES: Self = Self(0x18a);
    pub(crate) const INVALID_MEMORY_NAMESPACE: Self = Self(0x18b);
    pub(crate) const INVALID_RANGE_SET: Self = Self(0x18c);
    pub(crate) const INVALID_RANGE_SET_ID: Self = Self(0x18d);
    pub(crate) const INVALID_PROGRAM_INDEX: Self = Self(0x18f);
    pub(crate) const INVALID_PROGRAM_TYPE: Self = Self(0x190);
    pub(crate) const TOO_MANY_RANGES: Self = Self(0x191);
    pub(crate) const TOO_MANY_RANGE_SETS: Self = Self(0x192);
    pub(crate) const TOO_MANY_ACTIVE_PROGRAMS: Self = Self(0x193);
    pub(crate) const TOO_MANY_PROGRAM_BYTES: Self = Self(0x194);
    pub(crate) const RANGE_SET_IN_USE: Self = Self(0x195);
    pub(crate) const NO_PROGRAM: Self = Self(0x196);
    pub(crate) const OVERLAPPING_RANGES: Self = Self(0x197);
    pub(crate) const PROGRAM_NOT_ACTIVATED: Self = Self(0x198);
    pub(crate) const PROGRAM_IN_USE: Self = Self(0x199);
    pub(crate) const INDEX_NOT_DOWNLOADABLE: Self = Self(0x19a);
    pub(crate) const PROGRAM_TOO_BIG: Self = Self(0x19b);
    /// A Fabrics status, which shares its number with one of Computational Programs.
    pub(crate) const AUTHENTICATION_REQUIRED: Self = Self(0x191);

    pub(crate) const WRITE_FAULT: Self = Self(0x280);
    pub(crate) const UNRECOVERED_READ_ERROR: Self = Self(0x281);
    pub(crate) const COMPARE_FAILURE: Self = Self(0x285);

    /// The status field of a completion, above a clear phase tag. Do Not Retry is set unless the
    /// same command could succeed a moment later.
    pub fn field(self) -> u16 {
        let passing = [
            Self::INTERNAL_ERROR,
            Self::TRANSIENT_TRANSPORT_ERROR,
            Self::INSUFFICIENT_PROGRAM_RESOURCES,
            Self::RANGE_SET_IN_USE,
            Self::PROGRAM_IN_USE,
        ];
        (u16::from(!passing.contains(&self)) << 15) | ((self.0 & 0x7ff) << 1)
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Status({:#05x})", self.0)
    }
}
