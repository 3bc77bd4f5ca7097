// SPDX-License-Identifier: MIT OR Apache-2.0
//! How well a device suits a job, and how much work it should be given at once.

use crate::device::Info;

/// Enough to keep several engines busy. NVMe does not say how many a device has.
const DEPTH: u64 = 8;
/// With smaller transfers than this, a lane spends more of its time on them than on programs.
const LARGE_TRANSFER_BYTES: u64 = 1 << 20;
/// The driver cuts its part of the CMB into this many windows.
const CMB_WINDOWS: u64 = 16;
/// A job tries for these even on a device that is short of memory.
const MIN_DEPTH: u64 = 4;
/// Less than any job holds.
const LOAD_UNIT_BYTES: u64 = 256 << 10;

/// The least is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::job) struct Rank {
    is_staged: bool,
    /// Every lane of every job holds local memory, so what is allocated shows how busy a device is.
    load: u64,
    distance: u64,
}

/// What depth follows from.
#[derive(Clone, Copy)]
pub(in crate::job) struct Limits {
    transfer_bytes: u64,
    memory_bytes: u64,
}

impl Rank {
    /// `distance` is the PCIe hops to all of the job's files.
    pub(super) fn new(is_staged: bool, allocated_bytes: u64, distance: u64) -> Self {
        Self {
            is_staged,
            load: allocated_bytes / LOAD_UNIT_BYTES,
            distance,
        }
    }
}

impl Limits {
    pub(super) fn of(info: &Info) -> Self {
        let window = Some(info.cmb_bytes / CMB_WINDOWS).filter(|&bytes| bytes > 0);
        Self {
            transfer_bytes: window
                .unwrap_or(u64::MAX)
                .min(info.max_transfer_bytes.into()),
            memory_bytes: info.memory_bytes,
        }
    }

    /// What a job may hold. It leaves three quarters of the memory to others.
    pub(super) fn share(self) -> u64 {
        self.memory_bytes / 4
    }

    /// The most lanes with these buffers.
    pub(in crate::job) fn depth(self, buffers: &[usize]) -> usize {
        let wanted = match self.transfer_bytes {
            LARGE_TRANSFER_BYTES.. => DEPTH,
            _ => DEPTH + DEPTH / 2,
        };
        let lane_bytes = buffers.iter().sum::<usize>().max(1) as u64;
        (self.share() / lane_bytes).clamp(MIN_DEPTH, wanted) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::{Limits, Rank};

    #[test]
    fn the_path_counts_first_then_the_load_then_the_distance() {
        let best_first = [
            Rank::new(false, 4096, 4),
            Rank::new(false, 0, 8),
            Rank::new(false, 8 << 20, 4),
            Rank::new(true, 0, 0),
        ];
        assert!(best_first.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn depth_rises_with_small_transfers_and_falls_with_little_memory() {
        let depth = |transfer_bytes, memory_bytes| {
            let limits = Limits {
                transfer_bytes,
                memory_bytes,
            };
            limits.depth(&[4 << 20, 4 << 20])
        };
        assert_eq!(depth(2 << 20, 1 << 30), 8);
        assert_eq!(depth(128 << 10, 1 << 30), 12);
        assert_eq!(depth(2 << 20, 192 << 20), 6);
        assert_eq!(depth(2 << 20, 16 << 20), 4);
    }
}
