// SPDX-License-Identifier: GPL-2.0

//! What a completion means.

/// The status code type in bits 10:8, and the status code in bits 7:0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status(pub(crate) u16);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);
    pub(crate) const INVALID_FIELD: Self = Self(0x002);
    pub(crate) const INVALID_MEMORY_NAMESPACE: Self = Self(0x18b);
    pub(crate) const INVALID_MEMORY_RANGE_SET: Self = Self(0x18c);
    pub(crate) const INVALID_PROGRAM_DATA: Self = Self(0x18e);
    pub(crate) const MAXIMUM_PROGRAMS_ACTIVATED: Self = Self(0x193);
    pub(crate) const MAXIMUM_PROGRAM_BYTES: Self = Self(0x194);
    pub(crate) const NO_PROGRAM: Self = Self(0x196);
    pub(crate) const PROGRAM_NOT_ACTIVATED: Self = Self(0x198);
    pub(crate) const PROGRAM_IN_USE: Self = Self(0x199);
    pub(crate) const INDEX_NOT_DOWNLOADABLE: Self = Self(0x19a);
    pub(crate) const PROGRAM_TOO_BIG: Self = Self(0x19b);
    pub(crate) const COMPARE_FAILURE: Self = Self(0x285);
    // The failures of the built-in programs, from `Documentation/programs.md`.
    pub(crate) const NO_ROOM: Self = Self(0x701);
    pub(crate) const INVALID_INPUT: Self = Self(0x702);
    pub(crate) const DIFFERENCE: Self = Self(0x703);

    /// What a controller on a fabric answers between Connect and being enabled.
    const COMMAND_SEQUENCE_ERROR: u16 = 0x00c;
    /// The path statuses by which a device says that one namespace is not served here (ANA).
    const INACCESSIBLE: [u16; 3] = [0x301, 0x302, 0x303];
    const MASK: u16 = 0x7ff;
    const TYPE_MEDIA: u16 = 2;
    const TYPE_PATH: u16 = 3;

    /// From the status field of a completion, which has the retry bits too.
    pub(crate) fn of(field: u16) -> Self {
        Self(field & Self::MASK)
    }

    /// Whether the command met a controller that was not live. The host makes up a path status then.
    pub(crate) fn shows_reset(self) -> bool {
        (self.0 >> 8 == Self::TYPE_PATH && !Self::INACCESSIBLE.contains(&self.0))
            || self.0 == Self::COMMAND_SEQUENCE_ERROR
    }

    /// For a copy to or from blocks: whether Read and Write may work where it did not.
    pub(crate) fn refuses_copy(self) -> bool {
        // Invalid opcode, field or namespace; too long; incompatible; and both codes that are in
        // use for Namespace Not Reachable.
        matches!(
            self.0,
            0x001 | 0x002 | 0x00b | 0x183 | 0x185 | 0x188 | 0x18a
        ) || Self::INACCESSIBLE.contains(&self.0)
    }

    /// For such a copy: whether Read and Write would fail too (write protection, range, or media).
    pub(crate) fn blames_medium(self) -> bool {
        matches!(self.0, 0x020 | 0x080 | 0x081 | 0x182) || self.0 >> 8 == Self::TYPE_MEDIA
    }

    /// Whether it is one by which a built-in program, once it runs, says why it failed.
    pub(crate) fn is_of_program(self) -> bool {
        matches!(self, Self::NO_ROOM | Self::INVALID_INPUT | Self::DIFFERENCE)
    }

    /// Data Transfer Error, or Invalid Use of Controller Memory Buffer.
    pub(crate) fn blames_transfer(self) -> bool {
        matches!(self.0, 0x004 | 0x012)
    }
}

impl core::fmt::Debug for Status {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "status {:#05x}", self.0)
    }
}
