// SPDX-License-Identifier: MIT OR Apache-2.0
//! Sets of files that stay small for a million of them.

use std::collections::HashMap;

/// Files by their [`identity`](super::identity), a bit for each. Filesystems give neighbouring numbers to the files of
/// a folder, so 64 of them usually share an entry.
#[derive(Clone, Debug, Default)]
pub(crate) struct Files(HashMap<(u64, u64), u64>);

impl Files {
    pub(crate) fn insert(&mut self, file: (u64, u64)) {
        let (key, bit) = place(file);
        *self.0.entry(key).or_default() |= bit;
    }

    pub(crate) fn contains(&self, file: (u64, u64)) -> bool {
        let (key, bit) = place(file);
        self.0.get(&key).is_some_and(|bits| bits & bit != 0)
    }
}

fn place((device, inode): (u64, u64)) -> ((u64, u64), u64) {
    ((device, inode / 64), 1 << (inode % 64))
}

/// The destinations of a batch so far. Two of its names can be one, as on a filesystem that ignores
/// case, so these are kept from being replaced.
#[derive(Debug, Default)]
pub(crate) struct Outputs {
    pub(crate) written: Files,
    /// Those that were current, and were left alone.
    pub(crate) current: Files,
}
