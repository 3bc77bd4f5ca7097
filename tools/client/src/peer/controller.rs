// SPDX-License-Identifier: MIT OR Apache-2.0
//! What sysfs shows of an NVMe controller.

use std::path::PathBuf;

use super::{attribute, number};

/// Its place in sysfs, below its PCI function if it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Controller(pub(super) PathBuf);

impl Controller {
    pub(super) fn is_pcie(&self) -> bool {
        attribute(self.0.join("transport")) == "pcie"
    }

    /// Changes at each reset. `None` during one, and once the controller has gone.
    pub(super) fn resets(&self) -> Option<u64> {
        let count = number(self.0.join("diag/reset_count"));
        count.filter(|_| attribute(self.0.join("state")) == "live")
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
