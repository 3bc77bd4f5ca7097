// SPDX-License-Identifier: GPL-2.0

//! The Downloadable Program Types List log (83h).

use super::field;

/// The size of the header, and of each descriptor.
const ENTRY_BYTES: usize = 32;
/// As much of the log as the driver reads.
pub(crate) const LOG_BYTES: usize = 4096;

/// A kind of program that the device can be given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ProgramType {
    pub(crate) code: u8,
    pub(crate) version: u8,
    pub(crate) detail: [u8; 24],
}

/// The types that the header counts, as far as `log` has them.
pub(crate) fn program_types(log: &[u8]) -> impl Iterator<Item = ProgramType> + '_ {
    let count = u32::from_le_bytes(field(log, 0));
    let descriptors = log.chunks_exact(ENTRY_BYTES).skip(1);
    descriptors.take(count as usize).map(|descriptor| {
        let [code, version] = field(descriptor, 0);
        ProgramType {
            code,
            version,
            detail: field(descriptor, 8),
        }
    })
}
