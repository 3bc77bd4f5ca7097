// SPDX-License-Identifier: MIT OR Apache-2.0
//! A drive's limits on open and active zones. `drive` is its directory in sysfs.
//!
//! A job checks them before it resets or writes anything. A write that fails on one usually gives
//! just `EIO`, and makes zonefs read-only.

use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Zones;
use crate::blkzoned::Zone;
use crate::error::zoned::ZoneProblem;
use crate::peer::number;

fn limit(drive: &Path, name: &str) -> Option<usize> {
    let most = number(drive.join("queue").join(name))?;
    (most > 0).then_some(most as usize)
}

pub(super) fn max_active(drive: &Path) -> Option<usize> {
    limit(drive, "max_active_zones")
}

/// The limit that keeps the first zone of a namespace from being written, if any does.
pub(super) fn reached(drive: &Path, zones: &Zones) -> Option<ZoneProblem> {
    let others = |is: fn(&Zone) -> bool| zones.0.iter().skip(1).filter(|it| is(&it.1)).count();
    let is_reached = |most: Option<usize>, is| most.is_some_and(|most| others(is) >= most);
    if is_reached(limit(drive, "max_open_zones"), |it| it.is_explicitly_open) {
        Some(ZoneProblem::OpenLimit)
    } else {
        is_reached(max_active(drive), |it| it.is_active).then_some(ZoneProblem::ActiveLimit)
    }
}

/// The same for a zonefs file. zonefs itself keeps to the limit on open zones.
pub(super) fn reached_on_zonefs(drive: &Path, file: &File) -> Option<ZoneProblem> {
    let (most, own) = (max_active(drive)?, file.metadata().ok()?.ino());
    let name = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let entries = fs::read_dir(name.parent()?).ok()?.flatten();
    let is_active = |it: &Metadata| it.ino() != own && (1..it.blocks() * 512).contains(&it.len());
    let others = entries.flat_map(|it| it.metadata()).filter(is_active);
    (others.count() >= most).then_some(ZoneProblem::ActiveLimit)
}
