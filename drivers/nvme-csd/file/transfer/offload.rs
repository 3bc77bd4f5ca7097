// SPDX-License-Identifier: GPL-2.0

//! Loads and stores that never leave the device, because the file is one of its own namespaces.

use super::Transfer;
use crate::{
    align::Align,
    controller::{blocks::Neighbour, epoch::retry_after_reset, Controller},
    failure::{Failure, Outcome},
    route::{Peer, Reason},
    sys::{
        event::Event,
        file::{blocks::Blocks, Access},
        without_io,
        workers::USER,
    },
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// The most that is moved before the block device's size and flags are checked again.
const PART_BYTES: u64 = 64 << 20;

/// What a controller needs to copy one file's data by itself.
#[derive(Clone, Copy)]
pub(crate) struct Offload {
    blocks: Blocks,
    neighbour: Neighbour,
}

/// Local memory for one block, of which a load wants only a part.
struct Scratch<'a> {
    controller: &'a Controller,
    extent: Range<u64>,
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        self.controller.extents.lock().free(&self.extent);
    }
}

impl Offload {
    /// Whether the device has the command for that access: Memory Copy does not imply NVM Copy.
    pub(crate) fn is_offered(controller: &Controller, access: Access) -> bool {
        access == Access::Read || controller.namespaces.commands.nvm_copy
    }

    /// Gives `None` if the device cannot reach those blocks, or does not say so during `wait`.
    /// The worker that asks keeps `permit`, even if the caller leaves.
    pub(crate) fn arrange(
        controller: &Arc<Controller>,
        blocks: Blocks,
        permit: impl Send + 'static,
        wait: impl FnOnce(&Event) -> Result,
    ) -> Outcome<Option<Self>> {
        let controller = controller.clone();
        let probe = move || {
            let _permit = permit;
            Self::probe(&controller, blocks)
        };
        match USER.call(probe, wait) {
            Err(error) if error == ETIMEDOUT => Ok(None),
            answer => answer?,
        }
    }

    fn probe(controller: &Controller, blocks: Blocks) -> Outcome<Option<Self>> {
        let Some(block) = Align::new(blocks.block_size()) else {
            return Ok(None);
        };
        let ask = || controller.guarded(|epoch| controller.neighbour(epoch, blocks.nsid(), block));
        match retry_after_reset(ask) {
            Err(Failure::Device(_) | Failure::Reset) => Ok(None),
            answer => Ok(answer?.map(|neighbour| Self { blocks, neighbour })),
        }
    }

    pub(crate) fn terms(&self) -> Peer {
        let cached = Align::new(self.blocks.cache_block_size()).unwrap_or(Align::PAGE);
        Peer {
            read_unit: self.neighbour.block,
            write_unit: self.neighbour.block.max(cached).max(Align::PAGE),
            distance: 0,
        }
    }

    /// Moves a first part, and gives its length. A store starts on a write unit, and has at least one.
    pub(crate) fn part(
        &self,
        controller: &Controller,
        access: Access,
        mut transfer: Transfer<'_>,
    ) -> Outcome<u64> {
        if !Self::is_offered(controller, access) {
            return Err(Failure::NotP2p(Reason::Unreachable));
        }
        let file = &transfer.target.file;
        let length = match access {
            Access::Read => transfer.length,
            Access::Write => self.terms().write_unit.down(transfer.length),
        };
        let length = length.min(PART_BYTES) as u32;
        transfer.length = match self.blocks.begin(file, access, transfer.position, length) {
            Ok(0) => return Ok(0),
            Ok(length) => length,
            Err(error) if error == ESTALE || error == EBUSY => {
                return Err(Failure::NotP2p(Reason::Unreachable))
            }
            Err(error) => return Err(Failure::File(error)),
        };
        let part = match access {
            Access::Read => self.load(controller, transfer),
            Access::Write => self.store(controller, transfer),
        };
        match part {
            Err(Failure::Device(status)) if status.refuses_copy() => {
                controller.doubt(&self.neighbour);
                Err(Failure::NotP2p(Reason::Unreachable))
            }
            Err(Failure::Device(status)) if status.blames_medium() => {
                Err(Failure::NotP2p(Reason::IoError))
            }
            part => part,
        }
    }

    fn load(&self, controller: &Controller, transfer: Transfer<'_>) -> Outcome<u64> {
        let (namespaces, block) = (&controller.namespaces, self.neighbour.block);
        let offset = self.blocks.start() + transfer.position;
        let whole = block.down(transfer.length);
        if block.divides(offset) && whole > 0 {
            namespaces.copy_from_blocks(&self.neighbour, offset, transfer.address, whole)?;
            return Ok(whole);
        }

        let size = u64::from(block.bytes());
        let room = namespaces.compute_limits.range_unit.up(size);
        let scratch = match without_io(|| controller.extents.lock().allocate(room)) {
            Ok(extent) => Scratch { controller, extent },
            Err(error) if error == ENOSPC => return Err(Failure::NotP2p(Reason::Unaligned)),
            Err(error) => return Err(error.into()),
        };
        let lead = offset - block.down(offset);
        let bytes = transfer.length.min(size - lead);
        let (from, dwords) = (scratch.extent.start + lead, Align::DWORD.up(bytes));
        namespaces.copy_from_blocks(&self.neighbour, offset - lead, scratch.extent.start, size)?;
        controller.zero(from + bytes..from + dwords)?;
        namespaces.copy(from, transfer.address, dwords)?;
        Ok(bytes)
    }

    fn store(&self, controller: &Controller, transfer: Transfer<'_>) -> Outcome<u64> {
        let Transfer {
            target,
            position,
            address,
            length,
            ..
        } = transfer;
        let offset = self.blocks.start() + position;
        let copied = controller
            .namespaces
            .copy_to_blocks(&self.neighbour, offset, address, length);
        let settled = self
            .blocks
            .written(&target.file, position, length as u32, copied.is_ok());
        copied?;
        settled.map_err(Failure::File)?;
        Ok(length)
    }
}
