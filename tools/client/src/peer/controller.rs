// SPDX-License-Identifier: MIT OR Apache-2.0
//! What sysfs shows of an NVMe controller.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::attribute;

/// Its place in sysfs, below its PCI function if it has one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Controller(pub(super) PathBuf);

/// A controller's count of resets and its state, which stay open because they are read so often.
pub(crate) struct Resets {
    /// `None` on a kernel that does not count.
    count: Option<File>,
    state: Option<File>,
}

impl Resets {
    /// For the controller at this place in sysfs.
    pub(crate) fn of(controller: &Path) -> Self {
        Self {
            count: File::open(controller.join("diag/reset_count")).ok(),
            state: File::open(controller.join("state")).ok(),
        }
    }

    pub(crate) fn are_counted(&self) -> bool {
        self.count.is_some()
    }

    /// Rises as a reset begins, or stays 0 if the kernel does not count. `None` once it has gone.
    pub(crate) fn count(&self) -> Option<u64> {
        self.count
            .as_ref()
            .map_or(Some(0), |count| read(count)?.parse().ok())
    }

    /// The same, but `None` during a reset too.
    pub(crate) fn count_if_live(&self) -> Option<u64> {
        let is_live = || {
            self.state
                .as_ref()
                .and_then(read)
                .is_some_and(|state| state == "live")
        };
        self.count().filter(|_| is_live())
    }
}

/// Each read from the start gives a fresh value.
fn read(attribute: &File) -> Option<String> {
    let mut bytes = [0; 32];
    let length = attribute.read_at(&mut bytes, 0).ok()?;
    Some(str::from_utf8(&bytes[..length]).ok()?.trim().into())
}

impl Controller {
    pub(super) fn is_pcie(&self) -> bool {
        attribute(self.0.join("transport")) == "pcie"
    }

    /// Changes at each reset. `None` during one, and once the controller has gone.
    pub(super) fn resets(&self) -> Option<u64> {
        Resets::of(&self.0).count_if_live()
    }

    /// The PCIe hops between the two, by way of the nearest bridge above both.
    pub(super) fn distance(&self, other: &Self) -> u64 {
        // Each is at `FUNCTION/nvme/nvmeN`.
        let depth = |it: &Self| it.0.iter().count().saturating_sub(2);
        let pairs = self.0.iter().zip(&other.0);
        let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        (depth(self).saturating_sub(shared) + depth(other).saturating_sub(shared)) as u64
    }

    /// Whether the kernel is new enough to count its resets.
    pub(super) fn shows_resets(&self) -> bool {
        self.0.join("diag/reset_count").exists()
    }

    /// Whether it reaches host memory and a CMB alike, by their physical addresses. Platforms other
    /// than x86 can add an offset to either, and sysfs does not show that.
    pub(super) fn uses_physical_addresses(&self) -> bool {
        let domain = attribute(self.0.join("device/iommu_group/type"));
        cfg!(target_arch = "x86_64") && matches!(&*domain, "" | "identity")
    }
}
