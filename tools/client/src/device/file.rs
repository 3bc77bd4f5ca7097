// SPDX-License-Identifier: MIT OR Apache-2.0
//! Files that a device loads from and stores to, and the way that their data takes.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{fmt, io};

use nvme_csd_sys::bindings::{self as sys, nvme_csd_file};

use super::Node;

/// A file that the driver holds for loads and stores.
///
/// Dropping it lets the file go, once the operations in flight on it have ended.
#[derive(Debug)]
pub struct File {
    node: Arc<Node>,
    raw: nvme_csd_file,
}

/// Why a file's data is staged in host memory instead of going peer-to-peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Staging {
    /// The device has no usable CMB, and can borrow none.
    NoCmb,
    /// The device is not on PCIe.
    Fabrics,
    /// It is not on ext4, XFS or zonefs, and is no block device.
    Filesystem,
    /// It is DAX, encrypted, verity, inline, journalled or realtime.
    File,
    /// The CPU checksums its drive's data.
    Integrity,
    /// It is not on PCIe NVMe drives that can do peer-to-peer DMA, directly or through md RAID 0.
    Drive,
    /// PCIe does not route between its drive and the device.
    NoRoute,
    /// The operation's file offset is not aligned.
    Unaligned,
    /// File I/O that makes no progress holds all of the CMB.
    CmbBusy,
    /// The function whose CMB the device borrows was reset or unbound.
    CmbLost,
    /// It is a namespace of the device, which cannot copy it to and from local memory.
    Unreachable,
    /// A reason that is newer than this library.
    Unknown,
    /// Test data did not get between one of its drives and the CMB.
    Unproven,
    /// A transfer to the CMB succeeded, but its data did not arrive.
    Dropped,
    /// Its drive failed a peer-to-peer transfer.
    IoError,
    /// The device cannot move data through the CMB.
    CmbDead,
    /// It is on md RAID 0 under an IOMMU, and a member of the array merges requests.
    Merging,
    /// The kernel publishes no CMB at all: no controller has one, or it lacks `CONFIG_PCI_P2PDMA`.
    Unpublished,
}

impl File {
    pub(super) fn new(node: &Arc<Node>, file: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self {
            raw: node.add_file(file)?,
            node: Arc::clone(node),
        })
    }

    /// Why aligned operations on it cannot go peer-to-peer; `None` if they can.
    pub fn staging(&self) -> Option<Staging> {
        Staging::on_path(self.raw.path, self.raw.reason)
    }

    /// A peer-to-peer load starts at a file offset that is a multiple of this.
    pub fn load_alignment(&self) -> u32 {
        self.raw.load_alignment
    }

    /// The same for a store, whose last partial block goes through host memory.
    pub fn store_alignment(&self) -> u32 {
        self.raw.store_alignment
    }

    /// PCIe hops from its drive by way of the CMB to the device; 0 unless it goes peer-to-peer.
    pub fn distance(&self) -> u32 {
        self.raw.distance
    }

    /// `None` for another node's file, whose handle would name a wrong file on this one.
    pub(super) fn handle(&self, node: &Arc<Node>) -> Option<u32> {
        Arc::ptr_eq(node, &self.node).then_some(self.raw.file)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // It fails only for an unknown handle, and this value owns its handle.
        let _ = self.node.remove_file(self.raw.file);
    }
}

impl Staging {
    pub(super) fn on_path(path: u32, reason: u32) -> Option<Self> {
        let staged = !matches!(path, sys::NVME_CSD_PATH_NONE | sys::NVME_CSD_PATH_P2P);
        staged.then(|| Self::from_raw(reason))
    }

    const CODES: [(Self, u32); 16] = [
        (Self::NoCmb, sys::NVME_CSD_REASON_NO_CMB),
        (Self::Fabrics, sys::NVME_CSD_REASON_FABRICS),
        (Self::Filesystem, sys::NVME_CSD_REASON_FILESYSTEM),
        (Self::File, sys::NVME_CSD_REASON_FILE),
        (Self::Integrity, sys::NVME_CSD_REASON_INTEGRITY),
        (Self::Drive, sys::NVME_CSD_REASON_DRIVE),
        (Self::NoRoute, sys::NVME_CSD_REASON_NO_ROUTE),
        (Self::Unaligned, sys::NVME_CSD_REASON_UNALIGNED),
        (Self::CmbBusy, sys::NVME_CSD_REASON_CMB_BUSY),
        (Self::CmbLost, sys::NVME_CSD_REASON_CMB_LOST),
        (Self::Unreachable, sys::NVME_CSD_REASON_UNREACHABLE),
        (Self::Unproven, sys::NVME_CSD_REASON_UNPROVEN),
        (Self::Dropped, sys::NVME_CSD_REASON_DROPPED),
        (Self::IoError, sys::NVME_CSD_REASON_IO_ERROR),
        (Self::CmbDead, sys::NVME_CSD_REASON_CMB_DEAD),
        (Self::Merging, sys::NVME_CSD_REASON_MERGING),
    ];

    pub(super) fn from_raw(reason: u32) -> Self {
        let known = Self::CODES.into_iter().find(|&(_, code)| code == reason);
        known.map_or(Self::Unknown, |(staging, _)| staging)
    }

    pub(crate) fn to_raw(self) -> u32 {
        let known = Self::CODES
            .into_iter()
            .find(|&(staging, _)| staging == self);
        known.map_or(sys::NVME_CSD_REASON_NONE, |(_, code)| code)
    }
}

impl fmt::Display for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoCmb => "the device has no usable controller memory buffer (CMB)",
            Self::Fabrics => "the device is on a fabric, not on PCIe",
            Self::Filesystem => "its filesystem is neither ext4 nor XFS",
            Self::File => "it is a DAX, encrypted, verity, inline, journalled or realtime file",
            Self::Integrity => "the CPU checksums its drive's data",
            Self::Drive => {
                "it is not on a PCIe drive that can do peer-to-peer DMA, or an md RAID 0 of those"
            }
            Self::NoRoute => "PCIe does not route between its drive and the device",
            Self::Unaligned => "some of its data is not aligned for direct I/O",
            Self::CmbBusy => "file I/O that is stuck, as on a frozen filesystem, holds the CMB",
            Self::CmbLost => "the drive whose CMB the device borrows was reset or removed",
            Self::Unreachable => {
                "the device cannot copy between that namespace and its local memory"
            }
            Self::Unproven => "test data did not get between its drive and the CMB",
            Self::Dropped => "a transfer to the CMB succeeded, but its data did not arrive",
            Self::IoError => "its drive gave an I/O error on the peer-to-peer path",
            Self::CmbDead => "the device cannot move data through the CMB",
            Self::Merging => {
                "it is on md RAID 0 under an IOMMU, and the array's drives merge requests"
            }
            Self::Unpublished => {
                "the kernel lacks CONFIG_PCI_P2PDMA, or no NVMe controller has a usable CMB"
            }
            Self::Unknown => "the driver gave a reason that is newer than this program",
        })
    }
}
