// SPDX-License-Identifier: GPL-2.0

//! Knows every NVMe drive, and finds those that a file's I/O can be sent to.
//!
//! A drive here is a namespace as one controller has it, so each path of a multipath head is one.
//! Paths and members come and go, so the answer holds only for the moment.

use crate::{
    failure::{Failure, Outcome},
    route::{Layout, Reason, Route},
    sys::{
        file::DataFile,
        namespace::{DiskId, Namespace},
        without_io,
    },
};
use kernel::{
    pci,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        global_lock, Arc,
    },
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// How long a load or store waits for its drives to settle before it turns to host memory.
const SETTLE_MS: i64 = 10_000;
const SETTLE_PAUSE: Delta = Delta::from_millis(20);

global_lock! {
    // SAFETY: `init` initialises it before anything else here can run.
    unsafe(uninit) static KNOWN: Mutex<Known> = Known { drives: KVec::new(), additions: 0 };
}

struct Known {
    drives: KVec<Arc<Namespace>>,
    additions: u64,
}

/// Called once, before any other function here.
#[allow(unsafe_code)]
pub(crate) fn init() {
    // SAFETY: The module's `init` calls this once.
    unsafe { KNOWN.init() };
}

pub(crate) fn add(drive: Namespace) -> Result {
    let drive = Arc::new(drive, GFP_KERNEL)?;
    let mut known = KNOWN.lock();
    known.additions += 1;
    Ok(without_io(|| known.drives.push(drive, GFP_KERNEL))?)
}

/// Forgets `disk`, if it is a known drive.
pub(crate) fn remove(disk: DiskId) {
    let mut known = KNOWN.lock();
    let index = known.drives.iter().position(|drive| drive.disk() == disk);
    let removed = index.map(|index| known.drives.remove(index));
    if known.drives.is_empty() {
        // A static is never dropped, so this is what frees the vector before unloading.
        known.drives = KVec::new();
    }
    drop(known);
    drop(removed);
}

/// One of a file's drives.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) drive: Arc<Namespace>,
    /// Changes at each reset of its controller.
    pub(crate) resets: u64,
}

/// The drives of one file, at one moment.
pub(crate) struct Drives {
    /// Empty if anything else may hold a part of the file.
    pub(crate) members: KVec<Member>,
    pub(crate) layout: Layout,
    /// False while a drive is being reset, added or removed.
    pub(crate) is_settled: bool,
    /// How many drives were ever added. It reveals a path that came and went between two looks.
    additions: u64,
}

impl Drives {
    /// It never waits for a drive.
    pub(crate) fn of(file: &DataFile) -> Result<Self> {
        let additions = KNOWN.lock().additions;
        let none = Self {
            members: KVec::new(),
            layout: Layout::default(),
            is_settled: true,
            additions,
        };
        let Some(disks) = file.disks() else {
            return Ok(none);
        };
        let (mut members, mut is_settled) = (KVec::new(), disks.is_complete());
        for (diskseq, is_path) in disks.iter() {
            let is_it = |drive: &&Arc<Namespace>| drive.diskseq() == diskseq;
            let found = KNOWN.lock().drives.iter().find(is_it).cloned();
            let drive = match found {
                Some(drive) => drive,
                // A head takes a path into use before the path's disk is added.
                None if is_path => {
                    is_settled = false;
                    continue;
                }
                None => return Ok(none),
            };
            let resets = match drive.live_reset_count() {
                Ok(resets) => resets,
                Err(error) if error == ENODEV => continue,
                Err(error) if error == EAGAIN => {
                    is_settled = false;
                    0
                }
                Err(error) => return Err(error),
            };
            members.push(Member { drive, resets }, GFP_KERNEL)?;
        }
        Ok(Self {
            members,
            layout: disks.layout(),
            is_settled,
            additions,
        })
    }

    /// Waits until the drives have settled, and fails if there are none. The file's `is_overdue`
    /// flag records a time-out, so that its later loads and stores do not wait again.
    pub(crate) fn settled(file: &DataFile, is_overdue: &AtomicFlag) -> Outcome<Self> {
        let start = Instant::<Monotonic>::now();
        loop {
            let drives = Self::of(file)?;
            let is_on_fabric = |it: &Member| it.drive.function().is_none();
            if drives.members.iter().any(is_on_fabric)
                || (drives.is_settled && drives.members.is_empty())
            {
                return Err(Failure::NotP2p(Reason::Drive));
            }
            if drives.is_settled {
                is_overdue.store(false, Relaxed);
                return Ok(drives);
            }
            if is_overdue.load(Relaxed) || start.elapsed().as_millis() >= SETTLE_MS {
                is_overdue.store(true, Relaxed);
                return Err(Failure::NotP2p(Reason::Unproven));
            }
            fsleep(SETTLE_PAUSE);
        }
    }

    /// Whether all I/O on `file` since these were found went to them, with no reset in between.
    pub(crate) fn are_current(&self, file: &DataFile) -> Result<bool> {
        let now = Self::of(file)?;
        let identity = |it: &Member| (it.drive.diskseq(), it.resets);
        let same = (self.members.iter().map(identity)).eq(now.members.iter().map(identity));
        Ok(same && now.is_settled && now.additions == self.additions)
    }

    /// The route that Linux says they all have to the CMB of `cmb`.
    pub(crate) fn route(&self, file: &DataFile, cmb: &pci::Device) -> Route {
        let mut distances = self.members.iter().map(|it| it.drive.distance(cmb));
        // A frozen head hides its paths for a moment. Its loads and stores will look again.
        let unknown = if self.is_settled { Err(ENODEV) } else { Ok(0) };
        let first = distances.next().unwrap_or(unknown);
        let farthest = distances.fold(first, |farthest, next| Ok(farthest?.max(next?)));
        Route::choose(file.facts(farthest))
    }
}
