// SPDX-License-Identifier: MIT OR Apache-2.0
//! Publishing many destinations for the price of two syncs.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, fstatfs};
use nix::unistd::syncfs;

use super::Destination;
use crate::error::Error;

/// Syncing a whole filesystem also waits for other writers' data, which a few files are not worth.
const MIN_SHARED_FILES: usize = 8;

/// Does what [`Destination::publish`] does for each, and gives the outcomes in the same order.
pub(crate) fn publish_together(mut group: Vec<Destination<'_>>) -> Vec<Result<(), Error>> {
    let synced = sync_filesystems(&group);
    let named = group.iter_mut().zip(synced).map(|(destination, synced)| {
        if !synced {
            destination.file.sync()?;
        }
        destination.take_name()
    });
    let named: Vec<_> = named.collect();
    let outcomes = group.iter().zip(named).zip(sync_filesystems(&group));
    let outcomes = outcomes.map(|((destination, replaced), synced)| match synced {
        true => replaced.map(drop),
        false => destination.sync_name(replaced?),
    });
    outcomes.collect()
}

/// Says for each whether it is now synced. After a failure, each file's own sync finds out whose
/// it was.
fn sync_filesystems(group: &[Destination<'_>]) -> Vec<bool> {
    let mut filesystems = BTreeMap::<_, Vec<_>>::new();
    for (index, destination) in group.iter().enumerate() {
        if let Ok(file) = destination.file.metadata() {
            filesystems.entry(file.dev()).or_default().push(index);
        }
    }
    let mut synced = vec![false; group.len()];
    for members in filesystems
        .values()
        .filter(|members| members.len() >= MIN_SHARED_FILES)
    {
        // A descriptor hears of the write errors since it was opened, so the oldest hears of all.
        let files = members.iter().map(|&index| &group[index].file);
        let done = files.min_by_key(|file| file.key()).is_some_and(|file| {
            // Elsewhere, as on FUSE, syncfs may promise less than fsync.
            let trusted = [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC];
            fstatfs(file).is_ok_and(|about| trusted.contains(&about.filesystem_type()))
                && syncfs(file).is_ok()
        });
        members.iter().for_each(|&index| synced[index] = done);
    }
    synced
}
