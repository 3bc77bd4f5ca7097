// SPDX-License-Identifier: MIT OR Apache-2.0

//! What one computational device has and another may lack.

use crate::nvme::CommandSet;
use crate::nvme::opcode::{block, memory};

/// The optional parts of a computational device. The default has every command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The model number (MN): up to 40 ASCII characters.
    pub model: &'static str,
    /// It has Memory Fill.
    pub fill: bool,
    /// It has Memory Copy.
    pub memory_copy: bool,
    /// It has NVM Copy, from local memory to blocks.
    pub nvm_copy: bool,
    /// It reports that other controllers may have its memory namespaces too (NMIC bit 0).
    pub shared_memory: bool,
    /// Local memory holds zeros after power-on or a reset. Otherwise it holds noise.
    pub zeroes_memory: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            model: "nvme-csd emulated computational device",
            fill: true,
            memory_copy: true,
            nvm_copy: true,
            shared_memory: false,
            zeroes_memory: true,
        }
    }
}

impl Capabilities {
    /// Whether this is an optional I/O command that the device does not have. The controller and
    /// its Commands Supported and Effects log both ask here, so they agree.
    pub(crate) fn lacks(self, set: CommandSet, opcode: u8) -> bool {
        match (set, opcode) {
            (CommandSet::Memory, memory::FILL) => !self.fill,
            (CommandSet::Memory, memory::COPY) => !self.memory_copy,
            (CommandSet::Block, block::COPY) => !self.nvm_copy,
            _ => false,
        }
    }
}
