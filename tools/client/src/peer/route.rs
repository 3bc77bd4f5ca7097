// SPDX-License-Identifier: MIT OR Apache-2.0
//! A file whose data goes to and from a device through a CMB, and the proof of that route.
//!
//! Markers check every read. Only the drive sees what a write fetched, so each of the file's drives
//! first gets a test block, in a place that the store then overwrites.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

use super::controller::Controller;
use super::disk::Member;
use super::pool::Proof;
use super::{CmbPool, Drive, Extent, Extents, TransferError, Window};
use crate::device::{Failure, Staging};

/// How long a store waits for a drive that is being reset.
const RESET_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Route {
    /// The file, opened again for direct I/O. The job's own descriptor keeps its flags.
    direct: File,
    drive: Drive,
    pub(crate) pool: Arc<CmbPool>,
    /// PCIe hops from the farthest of its drives, by way of the CMB, to the device.
    pub(crate) distance: u64,
    /// Bytes that are known to hold no hole.
    known_data: Range<u64>,
}

impl Route {
    /// Takes the nearest of `pools` that the file's drive can read into. `device` is in sysfs.
    pub(crate) fn find(
        file: &File,
        device: &Path,
        pools: &[Arc<CmbPool>],
    ) -> Result<Self, Staging> {
        let (drive, device) = (Drive::of(file)?, Controller(device.to_owned()));
        let direct = reopen(file).ok_or(Staging::File)?;
        let distance = |pool: &CmbPool| {
            let cmb = &pool.provider.0;
            drive
                .controllers()
                .map(|it| it.distance(cmb))
                .max()
                .unwrap_or(0)
                + cmb.distance(&device)
        };
        let mut pools = Vec::from_iter(pools.iter().map(|pool| (distance(pool), pool)));
        pools.sort_by_key(|&(distance, _)| distance);
        let mut first_reason = None;
        for (distance, pool) in pools {
            match prove_loads(&drive, pool) {
                // Any other trouble may pass, and the markers will show if it has not.
                Err(Failure::NotP2p(
                    why @ (Staging::NoRoute | Staging::Unproven | Staging::NoCmb),
                )) => {
                    first_reason.get_or_insert(why);
                }
                _ => {
                    let (pool, known_data) = (Arc::clone(pool), 0..0);
                    return Ok(Self {
                        direct,
                        drive,
                        pool,
                        distance,
                        known_data,
                    });
                }
            }
        }
        Err(first_reason.unwrap_or(Staging::NoCmb))
    }

    /// Reads start at a multiple of this, and writes are whole multiples.
    pub(crate) fn unit(&self) -> u64 {
        self.drive.unit
    }

    /// The data and the holes in the units that cover `range`.
    pub(crate) fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>, Failure> {
        let unit = self.unit();
        let units = range.start - range.start % unit..range.end.next_multiple_of(unit);
        if self.known_data.start <= units.start && units.end <= self.known_data.end {
            return Ok(vec![Extent::Data(units)]);
        }
        let mut extents = Extents::new(&self.direct, unit, u64::MAX, units);
        let found = Vec::from_iter(&mut extents);
        if let Some(Extent::Data(last)) = found.last() {
            self.known_data = last.start..extents.data_end();
        } else if self
            .direct
            .metadata()
            .is_ok_and(|it| it.is_file() && it.len() < range.end)
        {
            // What lies past the end looks like a hole.
            return Err(Failure::EndOfFile(0));
        }
        Ok(found)
    }

    /// Reads at least `length` bytes, from a multiple of the unit, to the start of `window`.
    pub(crate) fn read(
        &self,
        window: &Window,
        position: u64,
        length: usize,
    ) -> Result<(), Failure> {
        let (unit, granule) = (self.unit() as usize, self.drive.granule());
        match window.fill(&self.direct, position, length, unit, granule) {
            Err(TransferError::Short) => Err(Failure::EndOfFile(0)),
            read => Ok(read?),
        }
    }

    /// Writes whole units, which `fetch` puts at the start of `window`. It says `false` if the
    /// file's drives changed meanwhile, so that their proofs do not vouch for this write.
    pub(crate) fn write(
        &mut self,
        window: &Window,
        range: Range<u64>,
        fetch: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<bool, Failure> {
        let start = Instant::now();
        while !self.drive.is_unchanged() {
            if start.elapsed() > RESET_WAIT {
                return Err(Failure::NotP2p(Staging::Unproven));
            }
            thread::sleep(POLL);
            self.drive = Drive::of(&self.direct).map_err(Failure::NotP2p)?;
        }
        let length = (range.end - range.start) as usize;
        let written = self.prove_stores(window, range.clone()).and_then(|()| {
            fetch()?;
            Ok(window.drain(&self.direct, range.start, length)?)
        });
        if !self.drive.is_unchanged() {
            return Ok(false);
        }
        written.map(|()| true)
    }

    /// Forgets the proofs of its drives, after a transfer was lost or has failed.
    pub(crate) fn doubt(&self) {
        let is_ours = |proof: &Proof| self.drive.controllers().any(|it| *it == proof.drive);
        self.pool.proofs.lock().retain(|proof| !is_ours(proof));
    }

    fn prove_stores(&self, window: &Window, range: Range<u64>) -> Result<(), Failure> {
        let (members, unproven) = (self.drive.members(), Failure::NotP2p(Staging::Unproven));
        let is_proven = |member| {
            self.pool
                .proofs
                .lock()
                .contains(&proof(member, window, true))
        };
        if members.iter().all(is_proven) {
            return Ok(());
        }
        if self.drive.is_array() {
            // Only blocks that are allocated are on a known member. A block device refuses this.
            let (start, length) = (range.start as _, (range.end - range.start) as _);
            let _ = fallocate(
                &self.direct,
                FallocateFlags::FALLOC_FL_KEEP_SIZE,
                start,
                length,
            );
        }
        let positions = self.drive.position_on_each_member(&self.direct, &[range]);
        for (member, position) in members.iter().zip(positions.ok_or(unproven)?) {
            if let Some(position) = position.filter(|_| !is_proven(member)) {
                let unit = self.unit();
                match window.prove_drain(&self.direct, position - position % unit, unit as usize) {
                    Err(TransferError::Dropped) => return Err(unproven),
                    outcome => outcome?,
                }
                self.pool.proofs.lock().insert(proof(member, window, true));
            }
        }
        Ok(())
    }
}

/// Has the block device read its first unit, since a new file has nothing to read. This finds a
/// missing route before a job starts. Of an array, it tests only the first member.
fn prove_loads(drive: &Drive, pool: &CmbPool) -> Result<(), Failure> {
    let Some(first) = drive.members().first() else {
        return Err(Failure::NotP2p(Staging::Unproven));
    };
    pool.with_window(|window| {
        let proof = proof(first, window, false);
        let is_proven = pool.proofs.lock().contains(&proof);
        let Some(device) = (!is_proven).then(|| drive.open()).flatten() else {
            return Ok(());
        };
        let read = || window.fill(&device, 0, drive.unit as usize, 1, drive.granule());
        // Twice, since one lost transfer does not show that the route is broken.
        match read().or_else(|_| read()) {
            Err(TransferError::Dropped) => return Err(Failure::NotP2p(Staging::Unproven)),
            outcome => outcome?,
        }
        pool.proofs.lock().insert(proof);
        Ok(())
    })
}

fn proof(member: &Member, window: &Window, is_store: bool) -> Proof {
    Proof {
        drive: member.controller.clone(),
        resets: [member.resets, window.resets()],
        is_store,
    }
}

/// A test block is read back, so even a file that is only written is opened for reading too.
fn reopen(file: &File) -> Option<File> {
    let access = OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL).ok()?) & OFlag::O_ACCMODE;
    let mut options = File::options();
    options.read(true).write(access != OFlag::O_RDONLY);
    options.custom_flags(OFlag::O_DIRECT.bits());
    options
        .open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        .ok()
}

impl From<TransferError> for Failure {
    fn from(error: TransferError) -> Self {
        Self::NotP2p(match error {
            TransferError::Short => return Self::File(Errno::ENOSPC as i32),
            TransferError::Io(cause @ (Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG)) => {
                return Self::File(cause as i32);
            }
            // What the block layer says when it cannot map the memory for this function.
            TransferError::Io(Errno::EINVAL | Errno::EREMOTEIO | Errno::EFAULT) => Staging::NoRoute,
            TransferError::Io(_) => Staging::IoError,
            TransferError::Dropped => Staging::Dropped,
            TransferError::Unreachable => Staging::CmbDead,
        })
    }
}
