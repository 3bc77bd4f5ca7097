// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a job says about itself, while it runs and when it has finished.

mod loss;
mod lost;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub use loss::Loss;
pub use lost::{LostLength, LostRange};

use crate::device::{Staging, passthrough};

/// The usual length of a chunk, which is also the most that a member holds if a device decodes it.
pub(crate) const CHUNK_BYTES: usize = 4 << 20;

/// A finished job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The size of the source.
    pub bytes_in: u64,
    /// The size of the destination.
    pub bytes_out: u64,
    /// The time from opening the source until the destination was synced.
    pub elapsed: Duration,
    /// Why it was not peer-to-peer throughout; `None` if it was.
    pub reason: Option<Reason>,
    /// The work that was done again because a device failed at it; `None` if there was none.
    pub retries: Option<Retries>,
    /// What ran it: [`BackendKind::Cpu`] on the `cpu` path, and for a copy that needed no device.
    pub backend: BackendKind,
    /// Whether it read a [snapshot](crate::job::Options::snapshot) of the source.
    pub snapshot: bool,
    /// What the source has and the destination could not get.
    pub losses: Vec<Loss>,
    /// Where the trailing bytes start, if the source had any and
    /// [`Options::ignore_trailing_bytes`](crate::job::Options::ignore_trailing_bytes) is set. Zeros
    /// do not count.
    pub trailing_bytes_at: Option<u64>,
    /// Under [`Options::salvage`](crate::job::Options::salvage), the parts of the source that could
    /// not be decoded, in order. The destination is whole only if there are none.
    pub lost: Vec<LostRange>,
    /// Whether there was any data to move.
    pub action: Action,
}

/// What a [`Task`](crate::job::Task) did for a source. Every other job writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// It did the work.
    Written,
    /// The source is a hard link to an earlier one, so the destination is a hard link to that one's.
    /// The report has that job's sizes and path.
    Linked,
    /// Nothing: the destination is [current](crate::job::Options::update), or the source is an
    /// output of the same batch.
    Skipped,
}

/// Work that a job did again, on the same device or elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retries {
    /// How often a chunk was begun again. One reset can spoil several.
    pub count: u64,
    /// The device of the first fault.
    pub node: PathBuf,
    /// That fault, in words.
    pub why: String,
}

impl Retries {
    pub(crate) fn sum(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        earlier
            .into_iter()
            .chain(later)
            .reduce(|first, later| Self {
                count: first.count + later.count,
                ..first
            })
    }
}

/// The part of a report that the pipeline knows.
#[derive(Clone, Default)]
pub(crate) struct Summary {
    pub(crate) reason: Option<Reason>,
    pub(crate) retries: Option<Retries>,
    /// The least of those that drove a device, if any did.
    pub(crate) backend: Option<BackendKind>,
}

impl Summary {
    /// The summary of a job whose first pass gave `earlier`, and whose second went like this.
    pub(crate) fn after(self, earlier: Report) -> Self {
        let mut reason = earlier.reason;
        if let Some(later) = self.reason {
            later.record(&mut reason);
        }
        let retries = Retries::sum(earlier.retries, self.retries);
        let backend = self.backend.or(Some(earlier.backend));
        Self {
            reason,
            retries,
            backend,
        }
    }

    /// Notes that the device at `node` did some of the work.
    pub(crate) fn used(&mut self, node: &Path) {
        let kind = BackendKind::of(node);
        self.backend = Some(self.backend.map_or(kind, |other| other.min(kind)));
    }
}

impl Report {
    pub(crate) fn new(start: Instant, bytes_in: u64, bytes_out: u64, summary: Summary) -> Self {
        let is_on_device = Reason::path_of(summary.reason.as_ref()) > DataPath::Cpu;
        Self {
            backend: summary
                .backend
                .filter(|_| is_on_device)
                .unwrap_or(BackendKind::Cpu),
            bytes_in,
            bytes_out,
            elapsed: start.elapsed(),
            reason: summary.reason,
            retries: summary.retries,
            trailing_bytes_at: None,
            lost: Vec::new(),
            snapshot: false,
            losses: Vec::new(),
            action: Action::Written,
        }
    }

    /// What a user should hear of the job, in one line that follows its name; `None` if it went
    /// peer-to-peer at the first try.
    pub fn note(&self) -> Option<String> {
        let path = self.path();
        let retried = |Retries { count, .. }: &Retries| match count {
            1 => "needed 1 retry".into(),
            _ => format!("needed {count} retries"),
        };
        Some(match (&self.retries, &self.reason) {
            (None, None) => return None,
            (None, Some(reason)) => format!("took the {path} path: {reason}"),
            (Some(retries), None) => format!("{}: {retries}", retried(retries)),
            (Some(retries), Some(reason @ Reason::Failed { .. })) => {
                format!("{} and took the {path} path: {reason}", retried(retries))
            }
            (Some(retries), Some(reason)) => {
                let retried = retried(retries);
                format!("{retried} ({retries}) and took the {path} path: {reason}")
            }
        })
    }

    /// The least path that any part of the job took.
    pub fn path(&self) -> DataPath {
        Reason::path_of(self.reason.as_ref())
    }
}

/// The way that a job's data takes. A better path compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataPath {
    /// The host computes.
    Cpu,
    /// The device computes, and the data is staged in host memory.
    HostMemory,
    /// The data goes straight between the drives and the device.
    P2p,
}

/// What runs a job's chains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum BackendKind {
    /// The host, with no device.
    Cpu,
    /// A device, through the inbox driver's passthrough.
    Passthrough,
    /// A device, through `nvme_csd.ko`.
    Module,
}

impl BackendKind {
    /// The one that drives the device at `node`.
    pub fn of(node: &Path) -> Self {
        match passthrough::is_node(node) {
            true => Self::Passthrough,
            false => Self::Module,
        }
    }
}

/// Why a job takes a lesser path than peer-to-peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The driver stages a file's data in host memory.
    #[non_exhaustive]
    Staged {
        /// The file.
        file: PathBuf,
        /// The driver's reason.
        why: Staging,
    },
    /// A standard stream can only go through host memory.
    #[non_exhaustive]
    Stream {
        /// What messages call it.
        name: PathBuf,
    },
    /// There is no node.
    NoDevice,
    /// There is no node, and a copy cannot go through the CMB that a drive offers either.
    #[non_exhaustive]
    NoPeerMemory {
        /// What stands in the way, in words.
        why: String,
    },
    /// There is a node, but the job cannot run on it.
    #[non_exhaustive]
    Unusable {
        /// The node.
        node: PathBuf,
        /// What stands in the way, in words.
        why: String,
    },
    /// The device failed during the job, again and again or for good, and no other took over.
    #[non_exhaustive]
    Failed {
        /// The node.
        node: PathBuf,
        /// Its last fault, in words.
        why: String,
    },
    /// Others held the device's local memory for as long as the job would wait.
    #[non_exhaustive]
    MemoryFull {
        /// The node.
        node: PathBuf,
    },
    /// The user's other programs held all the local memory or open nodes that the driver allows one
    /// user, for as long as the job would wait.
    #[non_exhaustive]
    UserLimit {
        /// The node.
        node: PathBuf,
    },
    /// One chunk needs more local memory than the driver allows an open node.
    #[non_exhaustive]
    MemoryTooSmall {
        /// The node.
        node: PathBuf,
    },
    /// The source has a member or frame that is too large for the device, or not of its kind.
    #[non_exhaustive]
    Foreign {
        /// Where the first such one starts.
        offset: u64,
    },
    /// The job salvages, and the source has a member that is damaged or too large for one run.
    #[non_exhaustive]
    Salvage {
        /// Where the first such one starts.
        offset: u64,
    },
    /// The source has a record that spans chunks and is too long for the device, or that makes a
    /// program give too much output.
    #[non_exhaustive]
    LongRecord {
        /// Where the first such one is in the content, roughly.
        offset: u64,
    },
    /// The source or the destination is in host memory to begin with.
    InMemory,
    /// The destination is on a zoned drive, and the device is driven through passthrough.
    #[non_exhaustive]
    Zoned {
        /// The destination.
        file: PathBuf,
    },
}

impl Reason {
    /// The path that it leaves.
    pub fn path(&self) -> DataPath {
        match self {
            Self::Staged { .. } | Self::Stream { .. } | Self::InMemory | Self::Zoned { .. } => {
                DataPath::HostMemory
            }
            _ => DataPath::Cpu,
        }
    }

    /// Whether the device is worth waiting for.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Failed { .. } | Self::MemoryFull { .. } | Self::UserLimit { .. }
        )
    }

    pub(crate) fn path_of(reason: Option<&Self>) -> DataPath {
        reason.map_or(DataPath::P2p, Self::path)
    }

    /// Keeps in `least` the first reason for the least path.
    pub(crate) fn record(self, least: &mut Option<Self>) {
        if self.path() < Self::path_of(least.as_ref()) {
            *least = Some(self);
        }
    }
}

impl fmt::Display for DataPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::HostMemory => "host-memory",
            Self::P2p => "p2p",
        })
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Passthrough => "passthrough",
            Self::Module => "module",
        })
    }
}

/// Shows the first fault.
impl fmt::Display for Retries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", Name(&self.node), self.why)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Staged { file, why } => {
                write!(f, "{} cannot go peer-to-peer: {why}", Name(file))
            }
            Self::Stream { name } => write!(
                f,
                "{} is a stream, which only the host can carry",
                Name(name)
            ),
            Self::InMemory => f.write_str("its source or its destination is in host memory"),
            Self::Zoned { file } => write!(
                f,
                "{} is on a zoned drive, to which only the nvme_csd module can prove a route",
                Name(file)
            ),
            Self::NoDevice => f.write_str(
                "no computational storage device was found (is the nvme_csd module loaded?)",
            ),
            Self::NoPeerMemory { why } => write!(
                f,
                "no computational storage device was found, and no drive's CMB can stand in: {why}"
            ),
            Self::Unusable { node, why } => write!(f, "{} cannot be used: {why}", Name(node)),
            Self::Failed { node, why } => write!(f, "{} failed: {why}", Name(node)),
            Self::MemoryFull { node } => write!(
                f,
                "the local memory of {} stayed full while the job waited for it",
                Name(node)
            ),
            Self::UserLimit { node } => write!(
                f,
                "this user stayed at the limit on local memory or open files of {} while the job \
                 waited for it",
                Name(node)
            ),
            Self::MemoryTooSmall { node } => write!(
                f,
                "{} cannot be used: it has too little local memory for this job",
                Name(node)
            ),
            Self::LongRecord { offset } => write!(
                f,
                "a line or record near byte {offset} of the content is longer than 1 MiB and spans \
                 two chunks, or its output does not fit the device"
            ),
            Self::Salvage { offset } => write!(
                f,
                "only the CPU salvages a member or frame that is damaged or long, as at byte {offset}"
            ),
            Self::Foreign { offset } => write!(
                f,
                "the foreign member or frame at byte {offset} holds more than the {} MiB that the \
                 device decodes at once, does not fit its memory, or is of a kind that it does not read",
                CHUNK_BYTES >> 20
            ),
        }
    }
}

/// A path in a message: as it is, or quoted and escaped if that would be unclear or unsafe.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a>(pub &'a Path);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.to_str() {
            Some(name) if !name.is_empty() && !name.contains(char::is_control) => f.write_str(name),
            _ => write!(f, "{:?}", self.0),
        }
    }
}

/// A count of the source bytes that jobs have dealt with. Clones share it, so any thread can watch.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    /// The count so far, over all jobs that were given it.
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// One job's share of a [`Progress`]. Work that is done again counts once.
#[derive(Default)]
pub(crate) struct Meter {
    progress: Progress,
    furthest: AtomicU64,
}

impl Meter {
    pub(crate) fn new(progress: &Progress) -> Self {
        Self {
            progress: progress.clone(),
            furthest: AtomicU64::new(0),
        }
    }

    pub(crate) fn reach(&self, position: u64) {
        let before = self.furthest.fetch_max(position, Ordering::Relaxed);
        let gained = position.saturating_sub(before);
        self.progress.0.fetch_add(gained, Ordering::Relaxed);
    }
}
