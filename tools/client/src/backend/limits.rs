// SPDX-License-Identifier: MIT OR Apache-2.0
//! How much work a device can take at once, by what it says of itself.

use crate::device::Info;

/// Enough to keep several engines busy. NVMe does not say how many a device has.
const DEPTH: u64 = 8;
/// With smaller transfers than this, a chunk spends more of its time on them than on programs.
const LARGE_TRANSFER_BYTES: u64 = 1 << 20;
/// The driver cuts its part of the CMB into this many windows.
const CMB_WINDOWS: u64 = 16;
/// A job tries for this depth even on a device that is short of memory.
const MIN_DEPTH: u64 = 4;

#[derive(Clone, Copy)]
pub struct Limits {
    transfer_bytes: u64,
    /// What one job may hold. That leaves three quarters of the local memory to others.
    job_bytes: u64,
    /// What one backend may hold.
    backend_bytes: u64,
    /// Each buffer is rounded up to a multiple of this.
    alignment: u64,
}

impl Limits {
    pub(super) fn of(info: &Info) -> Self {
        let window = Some(info.cmb_bytes / CMB_WINDOWS).filter(|&bytes| bytes > 0);
        let window = window.unwrap_or(u64::MAX);
        Self {
            transfer_bytes: window.min(info.max_transfer_bytes.into()),
            job_bytes: info.memory_bytes / 4,
            backend_bytes: info.max_memory_bytes,
            alignment: info.alignment.into(),
        }
    }

    /// The most chunks in flight, if each has these buffers.
    pub(crate) fn max_depth(self, buffers: &[usize]) -> usize {
        let wanted = match self.transfer_bytes {
            LARGE_TRANSFER_BYTES.. => DEPTH,
            _ => DEPTH + DEPTH / 2,
        };
        self.chunks_that_fit(buffers).clamp(MIN_DEPTH, wanted) as usize
    }

    /// Whether one backend may hold these buffers.
    pub(crate) fn allow(self, buffers: &[usize]) -> bool {
        self.round(buffers).iter().sum::<u64>() <= self.backend_bytes
    }

    /// The memory that each buffer takes. A program is given its operands rounded up, and they have
    /// to stay in their buffers.
    pub(super) fn round(self, buffers: &[usize]) -> Vec<u64> {
        let round = |&size: &usize| (size.max(1) as u64).next_multiple_of(self.alignment);
        buffers.iter().map(round).collect()
    }

    /// Whether one job's part of the memory holds enough chunks with these buffers.
    pub(crate) fn has_room(self, buffers: &[usize]) -> bool {
        self.chunks_that_fit(buffers) >= MIN_DEPTH
    }

    fn chunks_that_fit(self, buffers: &[usize]) -> u64 {
        self.job_bytes / buffers.iter().sum::<usize>().max(1) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::Limits;

    #[test]
    fn depth_rises_with_small_transfers_and_falls_with_little_memory() {
        let depth = |transfer_bytes, job_bytes| {
            let limits = Limits {
                transfer_bytes,
                job_bytes,
                backend_bytes: 2 * job_bytes,
                alignment: 4,
            };
            limits.max_depth(&[4 << 20, 4 << 20])
        };
        assert_eq!(depth(2 << 20, 256 << 20), 8);
        assert_eq!(depth(128 << 10, 256 << 20), 12);
        assert_eq!(depth(2 << 20, 48 << 20), 6);
        assert_eq!(depth(2 << 20, 4 << 20), 4);
    }
}
