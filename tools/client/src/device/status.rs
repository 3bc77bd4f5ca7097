// SPDX-License-Identifier: MIT OR Apache-2.0
//! The names of NVMe statuses.

use std::fmt;

/// How a command ended: the status code type in bits 10:8, and the code in bits 7:0.
///
/// It is shown by name and number, as in `No Program (status 0x196)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    /// Its name, if it is a common one or belongs to the two computational command sets. Other
    /// command sets give the codes from 180h on other meanings.
    pub fn name(self) -> Option<&'static str> {
        Some(match self.0 {
            0x000 => "Successful Completion",
            0x001 => "Invalid Command Opcode",
            0x002 => "Invalid Field in Command",
            0x003 => "Command ID Conflict",
            0x004 => "Data Transfer Error",
            0x005 => "Commands Aborted due to Power Loss Notification",
            0x006 => "Internal Error",
            0x007 => "Command Abort Requested",
            0x008 => "Command Aborted due to SQ Deletion",
            0x00b => "Invalid Namespace or Format",
            0x00c => "Command Sequence Error",
            0x00d => "Invalid SGL Segment Descriptor",
            0x00e => "Invalid Number of SGL Descriptors",
            0x00f => "Data SGL Length Invalid",
            0x011 => "SGL Descriptor Type Invalid",
            0x012 => "Invalid Use of Controller Memory Buffer",
            0x013 => "PRP Offset Invalid",
            0x015 => "Operation Denied",
            0x016 => "SGL Offset Invalid",
            0x01d => "Sanitize In Progress",
            0x020 => "Namespace is Write Protected",
            0x021 => "Command Interrupted",
            0x022 => "Transient Transport Error",
            0x080 => "LBA Out of Range",
            0x081 => "Capacity Exceeded",
            0x082 => "Namespace Not Ready",
            0x083 => "Reservation Conflict",
            0x084 => "Format In Progress",
            0x109 => "Invalid Log Page",
            0x12c => "Invalid I/O Command Set",
            0x183 => "Command Size Limit Exceeded",
            0x185 => "Incompatible Namespace or Format",
            0x186 => "Fast Copy Not Possible",
            0x187 => "Overlapping I/O Range",
            0x188 => "Namespace Not Reachable",
            0x189 => "Insufficient Resources",
            0x18a => "Insufficient Program Resources",
            0x18b => "Invalid Memory Namespace",
            0x18c => "Invalid Memory Range Set",
            0x18d => "Invalid Memory Range Set Identifier",
            0x18e => "Invalid Program Data",
            0x18f => "Invalid Program Index",
            0x190 => "Invalid Program Type",
            0x191 => "Maximum Memory Ranges Exceeded",
            0x192 => "Maximum Memory Range Sets Exceeded",
            0x193 => "Maximum Programs Activated",
            0x194 => "Maximum Program Bytes Exceeded",
            0x195 => "Memory Range Set In Use",
            0x196 => "No Program",
            0x197 => "Overlapping Memory Ranges",
            0x198 => "Program Not Activated",
            0x199 => "Program In Use",
            0x19a => "Program Index Not Downloadable",
            0x19b => "Program Too Big",
            0x280 => "Write Fault",
            0x281 => "Unrecovered Read Error",
            0x285 => "Compare Failure",
            0x286 => "Access Denied",
            0x300 => "Internal Path Error",
            0x370 => "Host Pathing Error",
            0x371 => "Command Aborted By Host",
            0x0c0..=0x0ff | 0x1c0..=0x1ff | 0x2c0..=0x2ff | 0x3c0..=0x3ff | 0x700..=0x7ff => {
                "Vendor Specific"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "{name} (status {:#05x})", self.0),
            None => write!(f, "status {:#05x}", self.0),
        }
    }
}
