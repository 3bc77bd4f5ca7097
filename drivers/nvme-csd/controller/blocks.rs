// SPDX-License-Identifier: GPL-2.0

//! Copies between local memory and a block namespace of the same subsystem.
//!
//! Local memory may be a controller's own. So both commands go by the memory namespace's queue,
//! whichever path the block layer would choose for the disk.

use super::{
    epoch::Epoch,
    memory::{parts, MAX_INTERNAL_BYTES},
    namespaces::Namespaces,
    Controller,
};
use crate::{
    align::Align,
    failure::Outcome,
    nvme::{
        command::{
            block_descriptor, copy_descriptor, Cns, Command, Csi, IDENTIFY_BYTES,
            MAX_DESCRIPTOR_BLOCKS,
        },
        identify::BlockLimits,
        reachability::{group, keeps_apart, LOG_BYTES},
    },
    sys::{namespace::Data, without_io},
};
use kernel::prelude::*;

/// A block namespace that local memory reaches.
#[derive(Clone, Copy)]
pub(crate) struct Neighbour {
    nsid: u32,
    epoch: u64,
    pub(crate) block: Align,
    /// The most that one command moves: whole blocks, and at least one.
    max_load: u32,
    max_store: u32,
}

impl Controller {
    /// `None` unless blocks of that size can be loaded. Only a worker may call it.
    ///
    /// Success is cached until a reset or a refused copy: asking moves more data than many jobs.
    pub(crate) fn neighbour(
        &self,
        epoch: &Epoch,
        nsid: u32,
        block: Align,
    ) -> Outcome<Option<Neighbour>> {
        let mut known = self.neighbours.lock();
        known.retain(|it| it.epoch == epoch.number && (it.nsid != nsid || it.block == block));
        if let Some(neighbour) = known.iter().find(|it| it.nsid == nsid) {
            return Ok(Some(*neighbour));
        }
        without_io(|| {
            let neighbour = self.examine(epoch, nsid, block)?;
            known.extend_from_slice(neighbour.as_slice(), GFP_KERNEL)?;
            Ok(neighbour)
        })
    }

    /// Forgets the cached answer, after the device has refused a copy.
    pub(crate) fn doubt(&self, neighbour: &Neighbour) {
        self.neighbours
            .lock()
            .retain(|it| it.nsid != neighbour.nsid);
    }

    fn examine(&self, epoch: &Epoch, nsid: u32, block: Align) -> Outcome<Option<Neighbour>> {
        if !epoch.has_memory_copy || !self.identity.copies_from_blocks {
            return Ok(None);
        }
        let namespaces = &self.namespaces;
        let limits = BlockLimits::parse(&namespaces.describe(Cns::Namespace, nsid)?);
        let Some(limits) = limits.filter(|limits| limits.block == block) else {
            return Ok(None);
        };
        if self.identity.reports_reachability && !namespaces.reaches(nsid)? {
            return Ok(None);
        }
        let most = |blocks: u64| {
            let bytes =
                (blocks * u64::from(block.bytes())).min(namespaces.memory_limits.max_copy_bytes);
            block.down(bytes.min(MAX_INTERNAL_BYTES.into())) as u32
        };
        let neighbour = Neighbour {
            nsid,
            epoch: epoch.number,
            block,
            max_load: most(MAX_DESCRIPTOR_BLOCKS),
            max_store: most(limits.max_copy_blocks.into()),
        };
        Ok((neighbour.max_load != 0).then_some(neighbour))
    }
}

impl Namespaces {
    fn describe(&self, cns: Cns, nsid: u32) -> Outcome<KVec<u8>> {
        let mut data = KVec::zeroed(IDENTIFY_BYTES, GFP_KERNEL)?;
        self.send(&Command::identify(cns, nsid, Csi::NVM), Data::In(&mut data))?;
        Ok(data)
    }

    fn reaches(&self, nsid: u32) -> Outcome<bool> {
        let group = |nsid| {
            self.describe(Cns::AnyNamespace, nsid)
                .map(|data| group(&data))
        };
        let groups = [group(nsid)?, group(self.memory.nsid())?];
        let mut log = KVec::zeroed(LOG_BYTES, GFP_KERNEL)?;
        self.send(&Command::associations(LOG_BYTES as u32), Data::In(&mut log))?;
        Ok(!keeps_apart(&log, groups))
    }

    /// `offset` and `length` are whole blocks of the namespace, in bytes.
    pub(crate) fn copy_from_blocks(
        &self,
        from: &Neighbour,
        offset: u64,
        address: u64,
        length: u64,
    ) -> Outcome {
        let size = from.block.bytes();
        parts(length, from.max_load).try_for_each(|(done, bytes)| {
            let source =
                block_descriptor(from.nsid, (offset + done) / u64::from(size), bytes / size);
            let command = Command::memory_copy_blocks(self.memory.nsid(), address + done, bytes);
            self.to_memory(&command, Data::Out(&source))
        })
    }

    /// Like [`Self::copy_from_blocks`], from local memory to the blocks.
    pub(crate) fn copy_to_blocks(
        &self,
        to: &Neighbour,
        offset: u64,
        address: u64,
        length: u64,
    ) -> Outcome {
        let size = u64::from(to.block.bytes());
        parts(length, to.max_store).try_for_each(|(done, bytes)| {
            let source = copy_descriptor(self.memory.nsid(), address + done, bytes);
            let command = Command::block_copy(to.nsid, (offset + done) / size);
            self.to_memory(&command, Data::Out(&source))
        })
    }
}
