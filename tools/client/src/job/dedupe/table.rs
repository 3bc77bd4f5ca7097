// SPDX-License-Identifier: MIT OR Apache-2.0
//! The fingerprints of all blocks, and the runs of equal ones.
//!
//! It is sorted in place, first by fingerprint and then by block, so that its memory is known.

use std::collections::TryReserveError;
use std::iter;

/// Of a block's SHA-256. A collision would cost only one comparison in the kernel.
pub(super) const FINGERPRINT_BYTES: usize = 16;
/// In [`Entry::block`] until the sorting by fingerprint is done.
const EXCLUSIVE: u64 = 1 << 63;

/// Where a block is stored.
#[derive(Clone, Copy, Default)]
pub(super) struct Storage {
    /// The same for blocks that share all their storage; 0 if it is not known.
    pub(super) place: u64,
    pub(super) is_shared: bool,
}

struct Entry {
    fingerprint: [u8; FINGERPRINT_BYTES],
    block: u64,
    /// [`Storage::place`], and later the block whose storage this one is to share.
    value: u64,
}

// The manual states this.
const _: () = assert!(size_of::<Entry>() == 32);

#[derive(Default)]
pub(super) struct Table(Vec<Entry>);

/// Consecutive blocks that equal as many others. No block is in both roles, in any runs.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Run {
    /// The first of those that keep their storage.
    pub(super) original: u64,
    pub(super) duplicate: u64,
    pub(super) blocks: u64,
}

impl Table {
    pub(super) fn add(
        &mut self,
        block: u64,
        fingerprint: [u8; FINGERPRINT_BYTES],
        storage: Storage,
    ) -> Result<(), TryReserveError> {
        self.0.try_reserve(1)?;
        self.0.push(Entry {
            fingerprint,
            block: block | if storage.is_shared { 0 } else { EXCLUSIVE },
            value: storage.place,
        });
        Ok(())
    }

    /// The runs, in the order of their duplicates. A duplicate that has its original's storage
    /// goes to `already_shared` instead.
    ///
    /// Of equal blocks, the original is the first whose storage is shared, since a snapshot may keep
    /// that in use anyway, or else the first.
    pub(super) fn into_runs(
        mut self,
        already_shared: &mut dyn FnMut(u64),
    ) -> impl Iterator<Item = Run> + use<> {
        let key = |entry: &Entry| (u128::from_ne_bytes(entry.fingerprint), entry.block);
        self.0.sort_unstable_by_key(key);
        let mut original = None;
        self.0.retain_mut(|entry| {
            entry.block &= !EXCLUSIVE;
            match original {
                Some((fingerprint, block, place)) if fingerprint == entry.fingerprint => {
                    if place == 0 || place != entry.value {
                        entry.value = block;
                        return true;
                    }
                    already_shared(entry.block);
                }
                _ => original = Some((entry.fingerprint, entry.block, entry.value)),
            }
            false
        });
        self.0.sort_unstable_by_key(|entry| entry.block);
        let mut pairs = self.0.into_iter().map(|it| (it.value, it.block)).peekable();
        iter::from_fn(move || {
            let ((original, duplicate), mut blocks) = (pairs.next()?, 1);
            while pairs
                .next_if_eq(&(original + blocks, duplicate + blocks))
                .is_some()
            {
                blocks += 1;
            }
            Some(Run {
                original,
                duplicate,
                blocks,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Storage, Table};

    /// Each byte is a block's content. Capitals are stored once for each letter, and are shared.
    fn runs(blocks: &str) -> (Vec<[u64; 3]>, Vec<u64>) {
        let (mut table, mut shared) = (Table::default(), Vec::new());
        for (block, content) in blocks.bytes().enumerate().rev() {
            let is_shared = content.is_ascii_uppercase();
            let place = u64::from(is_shared) * u64::from(content);
            let fingerprint = [content.to_ascii_lowercase(); _];
            let storage = Storage { place, is_shared };
            table.add(block as u64, fingerprint, storage).unwrap();
        }
        let runs = table.into_runs(&mut |block| shared.push(block));
        let runs = Vec::from_iter(runs.map(|it| [it.original, it.duplicate, it.blocks]));
        (runs, shared)
    }

    #[test]
    fn a_run_ends_where_either_side_does() {
        assert_eq!(runs("abcd-abxdcd").0, [[0, 5, 2], [3, 8, 1], [2, 9, 2]]);
    }

    #[test]
    fn no_run_overlaps_its_original() {
        assert_eq!(runs("ababab").0, [[0, 2, 2], [0, 4, 2]]);
        assert_eq!(runs("aaa").0, [[0, 1, 1], [0, 2, 1]]);
    }

    #[test]
    fn shared_storage_is_kept_and_is_not_shared_again() {
        assert_eq!(runs("a-A+A"), (vec![[2, 0, 1]], vec![4]));
    }
}
