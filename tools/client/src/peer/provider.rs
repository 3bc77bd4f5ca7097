// SPDX-License-Identifier: MIT OR Apache-2.0
//! NVMe controllers that publish their CMB.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use super::controller::Controller;
use super::{Drive, attribute, number};

/// A controller with published peer-to-peer memory.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Provider(pub(super) Controller);

impl Provider {
    pub(crate) fn all() -> Vec<Self> {
        let entries = fs::read_dir("/sys/class/nvme").into_iter().flatten();
        let paths = entries.filter_map(|entry| fs::canonicalize(entry.ok()?.path()).ok());
        paths.filter_map(|path| Self::at(&path)).collect()
    }

    /// The controller at this place in sysfs, if it is one.
    pub(crate) fn at(controller: &Path) -> Option<Self> {
        let provider = Self(Controller(controller.to_owned()));
        (attribute(provider.memory().join("published")) == "1").then_some(provider)
    }

    /// Puts first those that share the most bridges with the drives.
    pub(crate) fn sort(providers: &mut [Self], drives: [&Drive; 2]) {
        let peers: Vec<_> = drives.into_iter().flat_map(Drive::controllers).collect();
        providers.sort_by_cached_key(|provider| provider.rank(&peers));
    }

    fn rank(&self, peers: &[&Controller]) -> (Reverse<usize>, PathBuf) {
        let path = &self.0.0;
        let shared = |peer: &&Controller| {
            let pairs = path.iter().zip(&peer.0);
            pairs.take_while(|(ours, theirs)| ours == theirs).count()
        };
        (Reverse(peers.iter().map(shared).sum()), path.clone())
    }

    /// Such as `nvme1`.
    pub(crate) fn name(&self) -> String {
        let name = self.0.0.file_name().unwrap_or_default();
        name.display().to_string()
    }

    /// The size of its CMB.
    pub(super) fn size(&self) -> u64 {
        number(self.memory().join("size")).unwrap_or(0)
    }

    /// The bytes of its CMB that are free.
    pub(crate) fn available(&self) -> u64 {
        number(self.memory().join("available")).unwrap_or(0)
    }

    /// The file that allocates from its CMB when it is mapped.
    pub(crate) fn allocator(&self) -> PathBuf {
        self.memory().join("allocate")
    }

    /// Whether the kernel is new enough to count its resets.
    pub(crate) fn shows_resets(&self) -> bool {
        self.0.shows_resets()
    }

    fn memory(&self) -> PathBuf {
        self.0.0.join("device/p2pmem")
    }
}

#[cfg(test)]
mod tests {
    use super::{Controller, Provider};

    #[test]
    fn a_drive_s_own_cmb_comes_first_and_one_beyond_the_switch_last() {
        let paths = [
            "/root/a/nvme0",
            "/root/switch/b/nvme1",
            "/root/switch/c/nvme2",
        ];
        let mut providers = paths.map(|path| Provider(Controller(path.into())));
        let peers = ["/root/switch/c/nvme2", "/root/switch/d/nvme3"];
        let peers = peers.map(|path| Controller(path.into()));
        providers.sort_by_key(|provider| provider.rank(&peers.each_ref()));
        assert_eq!(providers.map(|it| it.name()), ["nvme2", "nvme1", "nvme0"]);
    }
}
