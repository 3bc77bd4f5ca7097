// SPDX-License-Identifier: MIT OR Apache-2.0
//! A backend around another, for a chunk of a job that has a file on a zoned drive.
//!
//! Jobs load and store as they do with any file. This cuts their loads at the ends of zones, makes
//! each store wait for the earlier chunks, and has the file's [`Appender`] say which of its bytes may
//! go straight to the drive.

use std::path::Path;

use nix::libc::EIO;

use super::{Backend, DWORD, Done, Fault, Needs, Profile, Region, Step, TRANSFER_BYTES};
use crate::device::{Info, ProgramEntry, Staging};
use crate::error::{Error, ErrorKind};
use crate::io::{Appender, JobFile, Part};
use crate::options::Direction;
use crate::report::Reason;

/// How often a store goes on from the write pointer after an I/O error, which a reset of the drive or
/// of a borrowed CMB also gives.
const MAX_IO_ERRORS: usize = 2;

pub(crate) struct Zoned<'a> {
    pub(crate) inner: &'a mut dyn Backend,
    /// Returns once the earlier chunks are finished.
    pub(crate) wait_for_earlier: &'a mut (dyn FnMut() -> Result<(), Fault> + Send),
    /// Accepts a lesser path, unless it is ruled out.
    pub(crate) settle_for: &'a (dyn Fn(Reason) -> Result<(), Error> + Sync),
}

impl Zoned<'_> {
    fn load(&mut self, file: &JobFile, position: u64, to: Region) -> Result<(), Fault> {
        let extents = file.zone_extents(position, to.length)?;
        if let [first, _, ..] = &extents[..]
            && !first.positions.start.is_multiple_of(DWORD as u64)
        {
            // The second would start within a dword of the buffer.
            (self.settle_for)(file.staged(Staging::Unaligned))?;
            return to.transfers().try_for_each(|part| {
                let mut bytes = vec![0; part.length];
                file.read(position + (part.offset - to.offset) as u64, &mut bytes)?;
                self.inner.run(&[Step::Put(&bytes, part)]).map(drop)
            });
        }
        let mut done = 0;
        for extent in extents {
            let length = (extent.positions.end - extent.positions.start) as usize;
            let part = |length| to.part(done..done + length);
            self.inner.run(&[match extent.offset {
                Some(_) => Step::Load(file, position + done as u64, part(length)),
                None => Step::Fill(part(length.next_multiple_of(DWORD))),
            }])?;
            done += length;
        }
        Ok(())
    }

    fn store(
        &mut self,
        mut from: Region,
        (file, appender): (&JobFile, &Appender),
        mut position: u64,
    ) -> Result<(), Fault> {
        let (unit, mut errors) = (self.inner.store_alignment(file), Vec::new());
        while from.length > 0 {
            let length = match appender.plan(position, from.length, unit)? {
                Part::Direct(length) if from.offset.is_multiple_of(DWORD) => {
                    let store = Step::Store(from.part(0..length), file, position);
                    let outcome = self.inner.run(&[store]);
                    appender.stored(outcome.is_ok().then_some(length))?;
                    match outcome {
                        Ok(_) => length,
                        Err(Fault::File(error)) => {
                            let goes_on = is_eio(&error) && errors.len() < MAX_IO_ERRORS;
                            errors.push(error);
                            if !goes_on {
                                // A later one may say only that zonefs has turned read-only.
                                return Err(errors.swap_remove(0).into());
                            }
                            0
                        }
                        Err(fault) => return Err(fault),
                    }
                }
                part @ (Part::Direct(length) | Part::Host(length)) => {
                    if matches!(part, Part::Direct(_)) {
                        (self.settle_for)(file.staged(Staging::Unaligned))?;
                    }
                    let part = from.part(0..length.min(TRANSFER_BYTES));
                    let bytes = self.inner.fetch_all(part)?;
                    file.pace(Direction::Write, bytes.len());
                    appender.append(position, &bytes)?;
                    bytes.len()
                }
            };
            (from, position) = (from.part(length..from.length), position + length as u64);
        }
        Ok(())
    }

    /// Runs a step that [`is_zoned`]. The CPU's own reads and writes already know of zones.
    fn step(&mut self, step: Step<'_>) -> Result<(), Fault> {
        let is_device = self.inner.node().is_some();
        match step {
            Step::Load(file, position, to) if is_device => return self.load(file, position, to),
            Step::Store(from, file, position) => {
                (self.wait_for_earlier)()?;
                if let Some(appender) = file.appender().filter(|_| is_device) {
                    return self.store(from, (file, appender), position);
                }
            }
            _ => {}
        }
        self.inner.run(&[step]).map(drop)
    }
}

fn is_zoned(step: &Step<'_>) -> bool {
    match step {
        _ if step.is_empty() => false,
        Step::Load(file, ..) => file.zones().is_some(),
        Step::Store(_, file, _) => file.appender().is_some(),
        _ => false,
    }
}

fn is_eio(error: &Error) -> bool {
    matches!(&error.kind, ErrorKind::Io { cause, .. } if cause.raw_os_error() == Some(EIO))
}

#[deny(clippy::missing_trait_methods)]
impl Backend for Zoned<'_> {
    fn run(&mut self, chain: &[Step<'_>]) -> Result<Vec<Done>, Fault> {
        let mut all = Vec::new();
        for steps in chain.chunk_by(|a, b| !is_zoned(a) && !is_zoned(b)) {
            match steps {
                [step] if is_zoned(step) => all.push(self.step(*step).map(|()| Done::default())?),
                _ => all.extend(self.inner.run(steps)?),
            }
        }
        Ok(all)
    }

    fn node(&self) -> Option<&Path> {
        self.inner.node()
    }

    fn allocate(&mut self, sizes: &[usize]) -> Result<(), Reason> {
        self.inner.allocate(sizes)
    }

    fn store_alignment(&self, file: &JobFile) -> usize {
        self.inner.store_alignment(file)
    }

    fn attach(&mut self, needs: &Needs<'_>) -> Result<(), Reason> {
        self.inner.attach(needs)
    }

    fn info(&self) -> Option<&Info> {
        self.inner.info()
    }

    fn programs(&self) -> &[ProgramEntry] {
        self.inner.programs()
    }

    fn profile(&self) -> Option<&Profile> {
        self.inner.profile()
    }

    fn distance(&self) -> u64 {
        self.inner.distance()
    }

    fn overtake(&mut self) {
        self.inner.overtake();
    }

    fn is_alone(&self) -> bool {
        self.inner.is_alone()
    }

    fn is_in_demand(&self) -> bool {
        self.inner.is_in_demand()
    }

    fn should_yield(&self) -> Option<Reason> {
        self.inner.should_yield()
    }

    fn staging(&self) -> Option<Reason> {
        self.inner.staging()
    }
}
