// SPDX-License-Identifier: MIT OR Apache-2.0
//! The driver's statistics.

use std::io;

use nvme_csd_sys::bindings::nvme_csd_job;

use super::Device;

/// Counts by name, zeros included. Codes that are newer than this library add up under `other`.
pub type Tally = Vec<(&'static str, u64)>;

// Each table is indexed by the header's codes. An empty name is a code that counts nothing.
const OUTCOMES: &[&str] = &[
    "done",
    "canceled",
    "file-error",
    "end-of-file",
    "device-error",
    "reset",
    "gone",
    "not-p2p",
    "too-long",
    "no-program",
    "host-error",
];
const FILE_PATHS: &[&str] = &["", "p2p", "host-memory"];
const JOB_PATHS: &[&str] = &["", "p2p", "host-memory", "cpu"];
const REASONS: &[&str] = &[
    "",
    "no-cmb",
    "fabrics",
    "filesystem",
    "file",
    "integrity",
    "drive",
    "no-route",
    "unaligned",
    "cmb-busy",
    "input",
    "device",
    "cmb-lost",
    "unreachable",
    "unproven",
    "dropped",
    "io-error",
    "cmb-dead",
    "merging",
];
const KERNEL_FALLBACKS: &[&str] = &[
    "no-device",
    "unsupported",
    "host-memory",
    "busy",
    "timeout",
    "reset",
    "device-error",
    "check",
    "bad-input",
    "file",
];

/// What one device has done since the driver bound it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Counters {
    /// Operations, by how they ended.
    pub operations: Tally,
    /// Bytes loaded from and stored to files, by path.
    pub file_bytes: Tally,
    /// Bytes loaded from and stored to callers' memory.
    pub memory_bytes: u64,
    /// File operations that went through host memory, by reason.
    pub staged: Tally,
    /// Controller resets that the driver has noticed.
    pub resets: u64,
    /// The same from every device.
    pub totals: Totals,
}

/// What all devices have been asked to do since the module was loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Totals {
    /// Finished jobs, by the least path that they took.
    pub jobs: Tally,
    /// The sizes of their inputs, by that path.
    pub job_bytes: Tally,
    /// Jobs that failed.
    pub failed_jobs: u64,
    /// Jobs that were not peer-to-peer, by reason.
    pub job_fallbacks: Tally,
    /// Calls of other kernel modules that were done.
    pub kernel_done: u64,
    /// Those whose output did not fit.
    pub kernel_no_room: u64,
    /// Those that were left to software, by reason.
    pub kernel_fallbacks: Tally,
}

fn tally(names: &[&'static str], counts: &[u64]) -> Tally {
    let known = names.iter().copied().zip(counts.iter().copied());
    let newer = counts[names.len()..]
        .iter()
        .copied()
        .fold(0, u64::wrapping_add);
    let other = (newer != 0).then_some(("other", newer));
    known
        .filter(|(name, _)| !name.is_empty())
        .chain(other)
        .collect()
}

impl Device {
    /// Reads the driver's statistics.
    pub fn counters(&self) -> io::Result<Counters> {
        let raw = self.node.counters()?;
        Ok(Counters {
            operations: tally(OUTCOMES, &raw.operations),
            file_bytes: tally(FILE_PATHS, &raw.file_bytes),
            memory_bytes: raw.memory_bytes,
            staged: tally(REASONS, &raw.staged),
            resets: raw.resets,
            totals: Totals {
                jobs: tally(JOB_PATHS, &raw.jobs),
                job_bytes: tally(JOB_PATHS, &raw.job_bytes),
                failed_jobs: raw.jobs[0],
                job_fallbacks: tally(REASONS, &raw.job_reasons),
                kernel_done: raw.kernel_ok,
                kernel_no_room: raw.kernel_no_room,
                kernel_fallbacks: tally(KERNEL_FALLBACKS, &raw.kernel_fallbacks),
            },
        })
    }

    pub(crate) fn count_job(&self, job: nvme_csd_job) -> io::Result<()> {
        self.node.count_job(job)
    }
}
