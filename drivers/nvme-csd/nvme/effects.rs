// SPDX-License-Identifier: GPL-2.0

//! The Commands Supported and Effects log (05h), of which each command set has its own.

use super::field;

pub(crate) const LOG_BYTES: usize = 4096;

/// The entries of the I/O commands follow those of the 256 admin commands.
const IO_ENTRIES: usize = 1024;
const ENTRY_BYTES: usize = 4;
const SUPPORTED: u8 = 1;

/// Whether the log lists the I/O command with this opcode (CSUPP).
pub(crate) fn supports(log: &[u8], opcode: u8) -> bool {
    let [flags] = field(log, IO_ENTRIES + ENTRY_BYTES * usize::from(opcode));
    flags & SUPPORTED != 0
}
