// SPDX-License-Identifier: MIT OR Apache-2.0

//! Log page identifiers.

pub(crate) const SUPPORTED_LOGS: u8 = 0x00;
pub(crate) const ERROR_LOG: u8 = 0x01;
pub(crate) const SMART: u8 = 0x02;
pub(crate) const FIRMWARE_SLOTS: u8 = 0x03;
pub(crate) const CHANGED_NAMESPACES: u8 = 0x04;
pub(crate) const EFFECTS: u8 = 0x05;
pub(crate) const GROUPS: u8 = 0x1a;
pub(crate) const ASSOCIATIONS: u8 = 0x1b;
pub(crate) const PROGRAMS: u8 = 0x82;
pub(crate) const PROGRAM_TYPES: u8 = 0x83;
pub(crate) const RANGE_SETS: u8 = 0x84;
