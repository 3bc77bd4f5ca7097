// SPDX-License-Identifier: GPL-2.0

//! Decides whether a file can go peer-to-peer.
//!
//! The kernel checks none of this for I/O that a module starts, and where a filesystem cannot do
//! direct I/O it silently copies with the CPU. So only what is known to work is allowed.

use crate::align::Align;
use kernel::prelude::*;

/// The largest block that is worth staging in a CMB window.
pub(crate) const MAX_BLOCK_BYTES: u32 = 1 << 16;

/// Why data is staged in host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    NoCmb,
    Fabrics,
    Filesystem,
    File,
    Integrity,
    Drive,
    NoRoute,
    Unaligned,
    /// Every window is held by file I/O that makes no progress.
    CmbBusy,
    /// The provider of a borrowed CMB was reset or unbound.
    CmbLost,
    /// It is a namespace of the device, which cannot copy it to and from local memory.
    Unreachable,
    /// Test data did not get between a drive and the CMB, or could not be sent.
    Unproven,
    /// A command succeeded, but its data never reached the CMB.
    Dropped,
    IoError,
    /// The device cannot move data through the CMB.
    CmbDead,
    /// See [`Mapping::Different`].
    Merging,
}

impl Reason {
    /// For the error in [`Facts::distance`].
    pub(crate) fn of_distance(error: Error) -> Self {
        if error == EHOSTUNREACH {
            Self::NoRoute
        } else {
            Self::Drive
        }
    }
}

/// How a drive's addresses for a CMB compare with those for host memory, from best to worst.
///
/// The block layer maps a whole request in the way that suits its first page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mapping {
    /// Both are physical addresses. That allows larger commands.
    Physical,
    /// Both go through the IOMMU.
    Translated,
    /// A request that merged I/O on both would send some of its data to the wrong address.
    Different,
}

/// What the layers between a file and its drives do to its I/O.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    /// They split it into commands only at multiples of this.
    pub(crate) stride: u32,
    /// They may merge it with other I/O, though it is marked not to be.
    pub(crate) may_merge: bool,
    /// A block that is written goes to the only drive, and can be written again.
    pub(crate) takes_test_block: bool,
}

/// The way that data takes between a file and the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Peer(Peer),
    Host(Reason),
}

/// The alignment and PCIe distance of peer-to-peer I/O on one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Peer {
    /// Whole pages, so that no command starts between two markers.
    pub(crate) read_unit: Align,
    /// Whole filesystem blocks, or the filesystem zeroes the rest from host memory in a request
    /// that may merge with ours. Also whole pages, so that a buffered tail shares no page with
    /// direct I/O.
    pub(crate) write_unit: Align,
    pub(crate) distance: u32,
}

/// What the kernel says of a file on ext4, XFS or zonefs, or of a block device.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    /// Zero without direct I/O.
    pub(crate) direct_alignment: u32,
    pub(crate) block_size: u32,
    pub(crate) transformed: bool,
    pub(crate) checksummed: bool,
    pub(crate) p2p_queue: bool,
    /// To the farthest of its drives. `EHOSTUNREACH` if PCIe has no route to one, and another
    /// error if they are not all PCIe NVMe drives.
    pub(crate) distance: Result<u32>,
}

impl Route {
    /// Chooses for a device with a CMB. `facts` is `None` on an unsupported filesystem.
    pub(crate) fn choose(facts: Option<Facts>) -> Self {
        Peer::check(facts).map_or_else(Self::Host, Self::Peer)
    }

    /// The route of one load. The device takes any dword of a block that was read whole.
    pub(crate) fn for_load(self, position: u64) -> Self {
        match self {
            Self::Peer(_) if !Align::DWORD.divides(position) => Self::Host(Reason::Unaligned),
            _ => self,
        }
    }

    /// The route of one store.
    pub(crate) fn for_store(self, position: u64) -> Self {
        match self {
            Self::Peer(peer) if !peer.write_unit.divides(position) => Self::Host(Reason::Unaligned),
            _ => self,
        }
    }
}

fn block(bytes: u32) -> Option<Align> {
    Align::new(bytes).filter(|_| bytes <= MAX_BLOCK_BYTES)
}

/// The alignment of direct writes, as [`Peer::write_unit`] explains. `None` without direct I/O.
pub(crate) fn direct_unit(direct_alignment: u32, block_size: u32) -> Option<Align> {
    Some(
        block(direct_alignment)?
            .max(block(block_size)?)
            .max(Align::PAGE),
    )
}

impl Peer {
    fn check(facts: Option<Facts>) -> core::result::Result<Self, Reason> {
        let facts = facts.ok_or(Reason::Filesystem)?;
        if facts.transformed {
            return Err(Reason::File);
        }
        let read_unit = block(facts.direct_alignment)
            .ok_or(Reason::File)?
            .max(Align::PAGE);
        if facts.checksummed {
            return Err(Reason::Integrity);
        }
        if !facts.p2p_queue {
            return Err(Reason::Drive);
        }
        let distance = facts.distance.map_err(Reason::of_distance)?;
        Ok(Self {
            read_unit,
            write_unit: direct_unit(facts.direct_alignment, facts.block_size)
                .ok_or(Reason::File)?,
            distance,
        })
    }
}
