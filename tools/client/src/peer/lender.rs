// SPDX-License-Identifier: MIT OR Apache-2.0
//! NVMe controllers that publish their CMB.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;

use super::{Drive, attribute};

/// A controller with published peer-to-peer memory.
pub(crate) struct Lender {
    /// Its place in sysfs, below its PCI function.
    path: PathBuf,
}

impl Lender {
    pub(crate) fn all() -> Vec<Self> {
        let entries = fs::read_dir("/sys/class/nvme").into_iter().flatten();
        let paths = entries.filter_map(|entry| fs::canonicalize(entry.ok()?.path()).ok());
        let lenders = paths.map(|path| Self { path });
        let is_published = |lender: &Self| attribute(lender.memory().join("published")) == "1";
        lenders.filter(is_published).collect()
    }

    /// Puts first those that share the most bridges with the drives.
    pub(crate) fn sort(lenders: &mut [Self], drives: &[Drive]) {
        lenders.sort_by_cached_key(|lender| {
            let shared = |drive: &Drive| {
                let pairs = lender.path.iter().zip(&drive.path);
                pairs.take_while(|(ours, theirs)| ours == theirs).count()
            };
            let shared: usize = drives.iter().map(shared).sum();
            (Reverse(shared), lender.path.clone())
        });
    }

    /// Such as `nvme1`.
    pub(crate) fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default();
        name.display().to_string()
    }

    /// The bytes of its CMB that are free.
    pub(crate) fn available(&self) -> u64 {
        let bytes = attribute(self.memory().join("available"));
        bytes.parse().unwrap_or(0)
    }

    /// The file that allocates from its CMB when it is mapped.
    pub(crate) fn allocator(&self) -> PathBuf {
        self.memory().join("allocate")
    }

    /// Changes at each reset. `None` during one, and once the controller has gone.
    pub(super) fn resets(&self) -> Option<u64> {
        let count = attribute(self.path.join("diag/reset_count")).parse().ok();
        count.filter(|_| attribute(self.path.join("state")) == "live")
    }

    /// Whether the kernel is new enough to count its resets.
    pub(crate) fn shows_resets(&self) -> bool {
        self.path.join("diag/reset_count").exists()
    }

    fn memory(&self) -> PathBuf {
        self.path.join("device/p2pmem")
    }
}

#[cfg(test)]
mod tests {
    use super::{Drive, Lender};

    #[test]
    fn a_drive_s_own_cmb_comes_first_and_one_beyond_the_switch_last() {
        let paths = [
            "/root/a/nvme0",
            "/root/switch/b/nvme1",
            "/root/switch/c/nvme2",
        ];
        let mut lenders = paths.map(|path| Lender { path: path.into() });
        let drives = ["/root/switch/c/nvme2/n1", "/root/switch/d/nvme3/n1"].map(|path| Drive {
            path: path.into(),
            unit: 4096,
        });
        Lender::sort(&mut lenders, &drives);
        assert_eq!(lenders.map(|it| it.name()), ["nvme2", "nvme1", "nvme0"]);
    }
}
