// SPDX-License-Identifier: MIT OR Apache-2.0
//! Copying with no computational device: one drive reads into a CMB, and the other writes from it.
//!
//! Each attempt takes one CMB and copies the whole file. It first proves the route to each of the
//! destination's drives, with test data in blocks that the copy then overwrites.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

use super::pieces::{Piece, Pieces};
use crate::job::file::JobFile;
use crate::job::sink::Sink;
use crate::job::source::Source;
use crate::job::{Error, ErrorKind, Name};
use crate::peer::{Drive, Lender, MAX_UNIT, TransferError, Window};

/// Enough that both drives are busy at once.
const LANES: u64 = 4;
const MAX_WINDOW_BYTES: u64 = 2 << 20;
/// How often one CMB is tried, if the destination's drive keeps being reset.
const ATTEMPTS: usize = 3;
const RESET_WAIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// Why the copy is not done.
pub(super) enum Setback {
    /// No other way would do better.
    Failed(Error),
    /// In these words. The destination may be partly written.
    NotPeerToPeer(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Copies through the first of `lenders` that serves, the nearest first.
pub(super) fn copy(
    source: &Source,
    sink: &Sink<'_>,
    lenders: &mut [Lender],
) -> Result<(), Setback> {
    let Some(to) = sink.file().filter(|_| !source.is_pipe() && !sink.is_pipe()) else {
        let why = "only the host can carry a stream";
        return Err(Setback::NotPeerToPeer(why.into()));
    };
    // First, since an empty file can be of another kind, such as inline.
    let size = source.size();
    sink.reserve(size)?;
    let drives = [drive_of(&source.file)?, drive_of(to)?];
    Lender::sort(lenders, drives.each_ref());

    let unit = drives[0].unit.max(drives[1].unit);
    let end = size - size % unit;
    let Some(positions) = drives[1].position_on_each_member(to.inner(), end) else {
        let why = format!("the drives that hold {} are not known", Name(to.name()));
        return Err(Setback::NotPeerToPeer(why));
    };
    let job = Job {
        source,
        to,
        to_device: matches!(sink, Sink::Device { .. }),
        unit,
        granule: drives[0].granule(),
        end,
        proofs: positions.iter().map(|at| at - at % unit).collect(),
    };
    job.through_any(lenders)?;

    let mut tail = vec![0; (size - job.end) as usize];
    source.file.read(job.end, &mut tail)?;
    Ok(to.write(job.end, &tail)?)
}

fn drive_of(file: &JobFile) -> Result<Drive, Setback> {
    Drive::of(file.inner()).map_err(|why| {
        let name = Name(file.name());
        Setback::NotPeerToPeer(format!("{name} cannot go peer-to-peer: {why}"))
    })
}

/// Gives a file `O_DIRECT` for as long as it lives.
struct Direct<'a>(&'a JobFile);

impl<'a> Direct<'a> {
    fn new(file: &'a JobFile) -> Result<Self, Setback> {
        match fcntl(file, FcntlArg::F_SETFL(OFlag::O_DIRECT)) {
            Ok(_) => Ok(Self(file)),
            Err(_) => {
                let why = format!("{} has no direct I/O", Name(file.name()));
                Err(Setback::NotPeerToPeer(why))
            }
        }
    }
}

impl Drop for Direct<'_> {
    fn drop(&mut self) {
        // Clearing flags does not fail.
        let _ = fcntl(self.0, FcntlArg::F_SETFL(OFlag::empty()));
    }
}

struct Job<'a> {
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

impl Job<'_> {
    /// Only trying shows whether the kernel routes between a lender and a drive.
    fn through_any(&self, lenders: &[Lender]) -> Result<(), Setback> {
        let _direct = (Direct::new(&self.source.file)?, Direct::new(self.to)?);
        let mut first_excuse = None;
        for lender in lenders {
            match self.through(lender) {
                Err(Setback::NotPeerToPeer(why)) => first_excuse = first_excuse.or(Some(why)),
                outcome => return outcome,
            }
        }
        Err(Setback::NotPeerToPeer(first_excuse.unwrap_or_default()))
    }

    /// A proof holds until the destination's drive is reset. What was written after that is in
    /// doubt, and a new proof would overwrite what was written before, so the copy starts again.
    fn through(&self, lender: &Lender) -> Result<(), Setback> {
        if !lender.shows_resets() {
            let why = format!("this kernel does not show when {} is reset", lender.name());
            return Err(Setback::NotPeerToPeer(why));
        }
        for _ in 0..ATTEMPTS {
            let drive = self.live_drive()?;
            let outcome = self.attempt(lender, &drive);
            if drive.is_unchanged() {
                return outcome;
            }
        }
        Err(self.unsteady())
    }

    /// Examines the destination's drive, after any reset that is under way.
    fn live_drive(&self) -> Result<Drive, Setback> {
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

    fn attempt(&self, lender: &Lender, drive: &Drive) -> Result<(), Setback> {
        let (first, others) = self.windows(lender)?;
        for &position in &self.proofs {
            let proof = first.prove_drain(self.to.inner(), position, self.unit as usize);
            // Whatever the loss of a window looks like, that is the cause.
            if !first.is_intact() {
                return Err(lost(lender));
            }
            proof.map_err(|error| blame(self.to, Access::Write, lender, error))?;
        }

        let file = self.source.file.inner();
        let pieces = Mutex::new(Pieces::new(file, self.unit, first.len() as u64, self.end));
        let pieces = || pieces.lock().unwrap_or_else(PoisonError::into_inner);
        let lane = |window: Window<'_>| {
            let outcome = iter::from_fn(|| pieces().next()).try_for_each(|piece| match piece {
                Piece::Data(range) => self.carry(&window, range, lender, drive),
                Piece::Hole(range) => self.zero(range),
            });
            pieces().stop();
            if !window.is_intact() {
                return Err(lost(lender));
            }
            outcome
        };
        thread::scope(|scope| {
            // A thread that cannot start is one lane fewer.
            let spawn = |window| thread::Builder::new().spawn_scoped(scope, move || lane(window));
            let others: Vec<_> = others.into_iter().flat_map(spawn).collect();
            let outcome = lane(first);
            others.into_iter().fold(outcome, |outcome, other| {
                outcome.and(
                    other
                        .join()
                        .unwrap_or_else(|it| std::panic::resume_unwind(it)),
                )
            })
        })
    }

    /// One or more of the same size. They leave half of what is free to other users, if they can.
    fn windows<'a>(&self, lender: &'a Lender) -> Result<(Window<'a>, Vec<Window<'a>>), Setback> {
        let name = lender.name();
        let share = (lender.available() / 2 / LANES).min(MAX_WINDOW_BYTES);
        let mut bytes = (share.min(self.end) / MAX_UNIT).max(1) * MAX_UNIT;
        let first = loop {
            match Window::map(lender, bytes as usize) {
                Ok(window) => break window,
                Err(cause) if cause.kind() != io::ErrorKind::OutOfMemory => {
                    let why = format!("cannot map the CMB of {name} (p2pmem/allocate): {cause}");
                    return Err(Setback::NotPeerToPeer(why));
                }
                Err(_) if bytes > MAX_UNIT => bytes = (bytes / 2).next_multiple_of(MAX_UNIT),
                Err(_) => {
                    let why = format!("the CMB of {name} has no free memory");
                    return Err(Setback::NotPeerToPeer(why));
                }
            }
        };
        let others = 1..LANES.min(self.end.div_ceil(bytes));
        let others = others.map_while(|_| Window::map(lender, first.len()).ok());
        let others = others.collect();
        Ok((first, others))
    }

    fn carry(
        &self,
        window: &Window<'_>,
        range: Range<u64>,
        lender: &Lender,
        drive: &Drive,
    ) -> Result<(), Setback> {
        let (from, to) = (&self.source.file, self.to);
        let length = (range.end - range.start) as usize;
        let read = window.fill(from.inner(), range.start, length, self.granule);
        read.map_err(|error| blame(from, Access::Read, lender, error))?;
        // A reset wipes the markers as well as the data.
        if !window.is_intact() {
            return Err(lost(lender));
        }
        let written = window.drain(to.inner(), range.start, length);
        written.map_err(|error| blame(to, Access::Write, lender, error))?;
        if !drive.is_unchanged() {
            return Err(self.unsteady());
        }
        self.source.meter.reach(range.end);
        Ok(())
    }

    fn zero(&self, range: Range<u64>) -> Result<(), Setback> {
        if self.to_device || self.proofs.range(range.clone()).next().is_some() {
            let mode = FallocateFlags::FALLOC_FL_ZERO_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let (start, length) = (range.start as _, (range.end - range.start) as _);
            let zeroed = fallocate(self.to, mode, start, length);
            zeroed.map_err(|cause| self.to.io_error("write", cause))?;
        }
        self.source.meter.reach(range.end);
        Ok(())
    }

    fn unsteady(&self) -> Setback {
        let name = Name(self.to.name());
        Setback::NotPeerToPeer(format!(
            "the drive of {name} was reset or changed meanwhile"
        ))
    }
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

fn blame(file: &JobFile, access: Access, lender: &Lender, error: TransferError) -> Setback {
    use TransferError::{Dropped, Io, Short, Unreachable};
    let (name, cmb) = (Name(file.name()), format!("the CMB of {}", lender.name()));
    let action = match access {
        Access::Read => "read",
        Access::Write => "write",
    };
    Setback::NotPeerToPeer(match (error, access) {
        (Short, Access::Read) => return file.error(ErrorKind::Changed).into(),
        (Short, Access::Write) => return file.io_error(action, Errno::ENOSPC).into(),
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
        (Dropped, Access::Read) => {
            format!("a read of {name} into {cmb} succeeded, but its data did not arrive")
        }
        (Dropped, Access::Write) => {
            format!("test data did not get from {cmb} to the drive of {name}")
        }
        (Unreachable, _) => format!("{cmb} does not keep what the CPU writes to it"),
    })
}

fn lost(lender: &Lender) -> Setback {
    let why = format!("{}, whose CMB it is, was reset or removed", lender.name());
    Setback::NotPeerToPeer(why)
}
