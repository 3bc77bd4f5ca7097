// SPDX-License-Identifier: MIT OR Apache-2.0
//! The statuses that a host acts on: the code type (SCT) in bits 10:8, and the code in bits 7:0.

/// Invalid Memory Namespace.
pub const INVALID_MEMORY_NAMESPACE: u16 = 0x18b;
/// Invalid Program Index.
pub const INVALID_PROGRAM_INDEX: u16 = 0x18f;
/// Maximum Memory Range Sets Exceeded.
pub const MAXIMUM_RANGE_SETS: u16 = 0x192;
/// Maximum Programs Activated.
pub const MAXIMUM_PROGRAMS_ACTIVATED: u16 = 0x193;
/// Maximum Program Bytes Exceeded.
pub const MAXIMUM_PROGRAM_BYTES: u16 = 0x194;
/// Memory Range Set In Use.
pub const RANGE_SET_IN_USE: u16 = 0x195;
/// No Program.
pub const NO_PROGRAM: u16 = 0x196;
/// Overlapping Memory Ranges.
pub const OVERLAPPING_RANGES: u16 = 0x197;
/// Program Not Activated.
pub const PROGRAM_NOT_ACTIVATED: u16 = 0x198;
/// Program In Use.
pub const PROGRAM_IN_USE: u16 = 0x199;
/// Program Index Not Downloadable.
pub const INDEX_NOT_DOWNLOADABLE: u16 = 0x19a;

/// Whether the command met a controller that was not live: Command Sequence Error from one on a
/// fabric, or a path status that the host made up.
pub(super) fn shows_reset(status: u16) -> bool {
    matches!(status, 0x00c | 0x370 | 0x371)
}
