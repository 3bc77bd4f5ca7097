// SPDX-License-Identifier: MIT OR Apache-2.0

//! What travels on the wire, whatever the transport.

mod command;
pub(crate) mod fields;
pub(crate) mod log_page;
pub(crate) mod opcode;
mod status;

pub use command::Command;
pub use status::Status;

/// How a command ended: completion dwords 0 and 1, or why it failed.
pub type Outcome = Result<u64, Status>;

/// The base specification's revision, 2.1.
pub(crate) const VERSION: u32 = 0x0002_0100;

/// The only memory page size, and the size of Identify data.
pub(crate) const PAGE: usize = 4096;

/// The NSID that names every namespace.
pub(crate) const ALL_NAMESPACES: u32 = u32::MAX;

/// An I/O command set, with its identifier (CSI).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CommandSet {
    Block = 0,
    Memory = 3,
    Compute = 4,
}

impl CommandSet {
    pub(crate) const ALL: [Self; 3] = [Self::Block, Self::Memory, Self::Compute];
}

/// Fails with `status` unless `condition` holds.
pub(crate) fn require(condition: bool, status: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(status) }
}
