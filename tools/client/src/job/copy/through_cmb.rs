// SPDX-License-Identifier: MIT OR Apache-2.0
//! Copying with no computational device: one drive reads into a CMB, and the other writes from it.
//!
//! Each attempt takes one CMB and copies the whole file. It first proves the route to each of the
//! destination's drives, with test data in blocks that the copy then overwrites.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use parking_lot::Mutex;

use crate::io::{JobFile, Sink, Source};
use crate::job::pair::Pair;
use crate::job::{Error, ErrorKind, Name};
use crate::options::Direction;
use crate::peer::{Drive, Extent, Extents, MAX_UNIT, Provider, TransferError, Window};
use crate::pipeline::in_parallel;

/// Enough that both drives are busy at once.
const WORKERS: u64 = 4;
const MAX_WINDOW_BYTES: u64 = 2 << 20;
/// How often one CMB is tried, if the destination's drive keeps being reset.
const ATTEMPTS: usize = 3;
const RESET_WAIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// Why the copy is not done.
pub(super) enum CopyError {
    /// No other way would do better.
    Failed(Error),
    /// In these words. The destination may be partly written.
    NotPeerToPeer(String),
}

impl From<Error> for CopyError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Copies through the first of `providers` that serves, the nearest first.
pub(super) fn copy(pair: &Pair<'_>, providers: &mut [Provider]) -> Result<(), CopyError> {
    let (source, sink) = (&pair.source, &pair.sink);
    let Some(to) = sink.file().filter(|_| !source.is_pipe() && !sink.is_pipe()) else {
        let why = "only the host can carry a stream";
        return Err(CopyError::NotPeerToPeer(why.into()));
    };
    if !source.file.is_private() || !to.is_private() {
        let why = "that works only between whole files that are named by their paths";
        return Err(CopyError::NotPeerToPeer(why.into()));
    }
    if to.appender().is_some() || source.file.zones().is_some() {
        let why = match to.appender() {
            Some(_) => "the proof of its route is a test block, which a zone could not overwrite",
            None => "that cannot skip what lies past the source's write pointers",
        };
        return Err(CopyError::NotPeerToPeer(why.into()));
    }
    source.file.limit(pair.options);
    to.limit(pair.options);
    // First, since an empty file can be of another kind, such as inline.
    let size = source.size();
    let keeps_holes = super::prepare(source, sink, pair.options)?;
    let drives = [drive_of(&source.file)?, drive_of(to)?];
    Provider::sort(providers, drives.each_ref());

    let unit = drives[0].unit.max(drives[1].unit);
    let end = size - size % unit;
    let parts = match keeps_holes {
        true => Vec::from_iter(source.holes().data(0..end, unit)),
        false => Vec::from_iter(Some(0..end)),
    };
    // Only a block that is allocated lies on a known drive.
    if keeps_holes {
        parts
            .iter()
            .try_for_each(|part| to.allocate(part.clone()))?;
    }
    let Some(positions) = drives[1].position_on_each_member(to.inner(), &parts) else {
        let why = format!("the drives that hold {} are not known", Name(to.name()));
        return Err(CopyError::NotPeerToPeer(why));
    };
    let job = Transfer {
        source,
        to,
        to_device: matches!(sink, Sink::InPlace(_)),
        unit,
        granule: drives[0].granule(),
        end,
        proofs: positions
            .iter()
            .flatten()
            .map(|at| at - at % unit)
            .collect(),
    };
    job.through_any(providers)?;

    let mut tail = vec![0; (size - job.end) as usize];
    source.file.read(job.end, &mut tail)?;
    Ok(to.write(job.end, &tail)?)
}

fn drive_of(file: &JobFile) -> Result<Drive, CopyError> {
    Drive::of(file.inner()).map_err(|why| {
        let name = Name(file.name());
        CopyError::NotPeerToPeer(format!("{name} cannot go peer-to-peer: {why}"))
    })
}

struct Transfer<'a> {
    source: &'a Source,
    to: &'a JobFile,
    /// A new file holds zeros until it is written, but a block device does not.
    to_device: bool,
    unit: u64,
    /// The source's [`Drive::granule`].
    granule: usize,
    /// Of the last whole unit.
    end: u64,
    /// The units of the destination that take test data. Each of its drives holds some of them.
    proofs: BTreeSet<u64>,
}

impl<'a> Transfer<'a> {
    /// Only trying shows whether the kernel routes between a provider and a drive.
    fn through_any(&self, providers: &[Provider]) -> Result<(), CopyError> {
        let direct = |file: &'a JobFile| {
            let why = || format!("{} has no direct I/O", Name(file.name()));
            file.direct().ok_or_else(|| CopyError::NotPeerToPeer(why()))
        };
        let _direct = (direct(&self.source.file)?, direct(self.to)?);
        let mut first_reason = None;
        for provider in providers {
            match self.through(provider) {
                Err(CopyError::NotPeerToPeer(why)) => first_reason = first_reason.or(Some(why)),
                outcome => return outcome,
            }
        }
        Err(CopyError::NotPeerToPeer(first_reason.unwrap_or_default()))
    }

    /// A proof holds until the destination's drive is reset. What was written after that is in
    /// doubt, and a new proof would overwrite what was written before, so the copy starts again.
    fn through(&self, provider: &Provider) -> Result<(), CopyError> {
        if !provider.shows_resets() {
            let why = format!(
                "this kernel does not show when {} is reset",
                provider.name()
            );
            return Err(CopyError::NotPeerToPeer(why));
        }
        for _ in 0..ATTEMPTS {
            let drive = self.live_drive()?;
            let outcome = self.attempt(provider, &drive);
            if drive.is_unchanged() {
                return outcome;
            }
        }
        Err(self.unsteady())
    }

    /// Examines the destination's drive, after any reset that is under way.
    fn live_drive(&self) -> Result<Drive, CopyError> {
        let start = Instant::now();
        loop {
            let drive = drive_of(self.to)?;
            if drive.is_unchanged() {
                return Ok(drive);
            }
            if start.elapsed() > RESET_WAIT {
                return Err(self.unsteady());
            }
            thread::sleep(POLL);
        }
    }

    fn attempt(&self, provider: &Provider, drive: &Drive) -> Result<(), CopyError> {
        let windows = self.windows(provider)?;
        let first = &windows[0];
        for &position in &self.proofs {
            let proof = first.prove_drain(self.to.inner(), position, self.unit as usize);
            // Whatever the loss of a window looks like, that is the cause.
            if !first.is_intact() {
                return Err(lost(provider));
            }
            proof.map_err(|error| blame(self.to, "write", provider, error))?;
        }

        let file = self.source.file.inner();
        let extents = Mutex::new(Extents::new(
            file,
            self.unit,
            first.len() as u64,
            0..self.end,
        ));
        in_parallel(windows, |window| {
            let outcome =
                iter::from_fn(|| extents.lock().next()).try_for_each(|extent| match extent {
                    Extent::Data(range) => self.carry(&window, range, provider, drive),
                    Extent::Hole(range) => self.zero(range),
                });
            extents.lock().stop();
            if !window.is_intact() {
                return Err(lost(provider));
            }
            outcome
        })
    }

    /// One or more of the same size. They leave half of what is free to other users, if they can.
    fn windows(&self, provider: &Provider) -> Result<Vec<Window>, CopyError> {
        let name = provider.name();
        let share = (provider.available() / 2 / WORKERS).min(MAX_WINDOW_BYTES);
        let mut bytes = (share.min(self.end) / MAX_UNIT).max(1) * MAX_UNIT;
        let first = loop {
            match Window::map(provider, bytes as usize) {
                Ok(window) => break window,
                Err(cause) if cause.kind() != io::ErrorKind::OutOfMemory => {
                    let why = format!("cannot map the CMB of {name} (p2pmem/allocate): {cause}");
                    return Err(CopyError::NotPeerToPeer(why));
                }
                Err(_) if bytes > MAX_UNIT => bytes = (bytes / 2).next_multiple_of(MAX_UNIT),
                Err(_) => {
                    let why = format!("the CMB of {name} has no free memory");
                    return Err(CopyError::NotPeerToPeer(why));
                }
            }
        };
        let others = 1..WORKERS.min(self.end.div_ceil(bytes));
        let others = others.map_while(|_| Window::map(provider, bytes as usize).ok());
        Ok(iter::once(first).chain(others).collect())
    }

    fn carry(
        &self,
        window: &Window,
        range: Range<u64>,
        provider: &Provider,
        drive: &Drive,
    ) -> Result<(), CopyError> {
        self.source.expect_not_cancelled()?;
        let (from, to) = (&self.source.file, self.to);
        let length = (range.end - range.start) as usize;
        from.pace(Direction::Read, length);
        let read = window.fill(from.inner(), range.start, length, 1, self.granule);
        read.map_err(|error| blame(from, "read", provider, error))?;
        // A reset wipes the markers as well as the data.
        if !window.is_intact() {
            return Err(lost(provider));
        }
        to.pace(Direction::Write, length);
        let written = window.drain(to.inner(), range.start, length);
        written.map_err(|error| blame(to, "write", provider, error))?;
        if !drive.is_unchanged() {
            return Err(self.unsteady());
        }
        self.source.meter.reach(range.end);
        Ok(())
    }

    fn zero(&self, range: Range<u64>) -> Result<(), CopyError> {
        if self.to_device || self.proofs.range(range.clone()).next().is_some() {
            let mode = FallocateFlags::FALLOC_FL_ZERO_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let (start, length) = (range.start as _, (range.end - range.start) as _);
            let zeroed = fallocate(self.to, mode, start, length);
            zeroed.map_err(|cause| self.to.io_error("write", cause))?;
        }
        self.source.meter.reach(range.end);
        Ok(())
    }

    fn unsteady(&self) -> CopyError {
        let name = Name(self.to.name());
        CopyError::NotPeerToPeer(format!(
            "the drive of {name} was reset or changed meanwhile"
        ))
    }
}

/// `action` is "read" or "write".
fn blame(
    file: &JobFile,
    action: &'static str,
    provider: &Provider,
    error: TransferError,
) -> CopyError {
    use TransferError::{Dropped, Io, Short, Unreachable};
    let (name, cmb) = (Name(file.name()), format!("the CMB of {}", provider.name()));
    CopyError::NotPeerToPeer(match (error, action) {
        (Short, "read") => return file.error(ErrorKind::Changed).into(),
        (Short, _) => return file.io_error(action, Errno::ENOSPC).into(),
        (Io(cause @ (Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG)), _) => {
            return file.io_error(action, cause).into();
        }
        // What the block layer says when it cannot map the memory for this drive.
        (Io(Errno::EINVAL | Errno::EREMOTEIO | Errno::EFAULT), _) => {
            format!("PCIe does not route between the drive of {name} and {cmb}")
        }
        // The CMB may be to blame as well as the medium. The next attempt tells which.
        (Io(cause), _) => {
            let cause = io::Error::from(cause);
            format!("cannot {action} {name} through {cmb}: {cause}")
        }
        (Dropped, "read") => {
            format!("a read of {name} into {cmb} succeeded, but its data did not arrive")
        }
        (Dropped, _) => {
            format!("test data did not get from {cmb} to the drive of {name}")
        }
        (Unreachable, _) => format!("{cmb} does not keep what the CPU writes to it"),
    })
}

fn lost(provider: &Provider) -> CopyError {
    let why = format!("{}, whose CMB it is, was reset or removed", provider.name());
    CopyError::NotPeerToPeer(why)
}
