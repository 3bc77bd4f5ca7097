// SPDX-License-Identifier: MIT OR Apache-2.0
//! Copying with no computational device: one drive reads into a CMB, and the other writes from it.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::{io, iter, thread};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

use super::pieces::{Piece, Pieces};
use crate::job::file::JobFile;
use crate::job::sink::Sink;
use crate::job::source::Source;
use crate::job::{Error, ErrorKind, Name};
use crate::peer::{Drive, Lender, MAX_UNIT, Window};

/// Enough that both drives are busy at once.
const LANES: u64 = 4;
const MAX_WINDOW_BYTES: u64 = 2 << 20;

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
    Lender::sort(lenders, &drives);

    let unit = drives[0].unit.max(drives[1].unit);
    let job = Job {
        source,
        to,
        to_device: matches!(sink, Sink::Device { .. }),
        unit,
        end: size - size % unit,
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
    /// Of the last whole unit.
    end: u64,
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

    fn through(&self, lender: &Lender) -> Result<(), Setback> {
        let (first, others) = self.windows(lender)?;
        let file = self.source.file.inner();
        let pieces = Mutex::new(Pieces::new(file, self.unit, first.len() as u64, self.end));
        let pieces = || pieces.lock().unwrap_or_else(PoisonError::into_inner);
        let lane = |window: Window<'_>| {
            let outcome = iter::from_fn(|| pieces().next()).try_for_each(|piece| match piece {
                Piece::Data(range) => self.carry(&window, range, lender),
                Piece::Hole(range) => self.zero(range),
            });
            pieces().stop();
            // Whatever a lane made of the loss of its window, that is the cause.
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
        if !lender.shows_resets() {
            let why = format!("this kernel does not show when {name} is reset");
            return Err(Setback::NotPeerToPeer(why));
        }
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
    ) -> Result<(), Setback> {
        let (from, to) = (&self.source.file, self.to);
        let length = (range.end - range.start) as usize;
        let blame = |file: &JobFile, action, cause| match cause {
            // What the block layer says when it cannot map the memory for this drive.
            Errno::EINVAL | Errno::EREMOTEIO | Errno::EFAULT => Setback::NotPeerToPeer(format!(
                "PCIe does not route between the drive of {} and the CMB of {}",
                Name(file.name()),
                lender.name()
            )),
            // The CMB may be to blame as well as the medium. The next attempt tells which.
            Errno::EIO => Setback::NotPeerToPeer(format!(
                "cannot {action} {} through the CMB of {}: {}",
                Name(file.name()),
                lender.name(),
                io::Error::from(cause)
            )),
            _ => file.io_error(action, cause).into(),
        };

        let read = window.fill(from.inner(), range.start, length);
        if read.map_err(|cause| blame(from, "read", cause))? < length {
            return Err(from.error(ErrorKind::Changed).into());
        }
        // A window that missed the read holds another user's data.
        if !window.is_intact() {
            return Err(lost(lender));
        }
        let written = window.drain(to.inner(), range.start, length);
        if written.map_err(|cause| blame(to, "write", cause))? < length {
            return Err(to.io_error("write", Errno::ENOSPC).into());
        }
        self.source.meter.reach(range.end);
        Ok(())
    }

    fn zero(&self, range: Range<u64>) -> Result<(), Setback> {
        if self.to_device {
            let mode = FallocateFlags::FALLOC_FL_ZERO_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let (start, length) = (range.start as _, (range.end - range.start) as _);
            let zeroed = fallocate(self.to, mode, start, length);
            zeroed.map_err(|cause| self.to.io_error("write", cause))?;
        }
        self.source.meter.reach(range.end);
        Ok(())
    }
}

fn lost(lender: &Lender) -> Setback {
    let why = format!("{}, whose CMB it is, was reset or removed", lender.name());
    Setback::NotPeerToPeer(why)
}
