// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a job runs, and the threads that run it.
//!
//! A lane is a thread with an engine of its own. It takes one unit of work after another and runs
//! each as plain blocking code; the lanes together keep the drives and the devices busy.

mod crew;
mod places;
mod redo;
mod roster;
mod shares;
mod width;

use std::ops::ControlFlow;
use std::path::Path;

use crew::Crew;
use nvme_csd_programs::Program;
use places::Places;

use super::engine::{Engine, Fault, Operands};
use super::file::JobFile;
use super::relay::Turn;
use super::report::Course;
use super::{Error, Options, Reason};

/// How a unit ends: with `Continue` once it has passed the baton on and finished its work, or with
/// `Break` and the job's last baton if the work ends before it.
pub(super) type Flow<T> = Result<ControlFlow<T>, Fault>;

/// Whether a job's work can do several units as one, in buffers that many times as large.
#[derive(Clone, Copy)]
pub(super) enum Turns {
    Narrow,
    MayWiden,
}

pub(super) struct Lanes<'a> {
    places: Places<'a>,
    /// The calling thread's engine. The other lanes have theirs for one run.
    first: Box<dyn Engine>,
}

impl<'a> Lanes<'a> {
    /// Finds the best place for units that use these files and programs.
    pub(super) fn open(
        subject: &'a Path,
        files: &'a [&'a JobFile],
        programs: &'a [&'a Program],
        options: &'a Options,
    ) -> Result<Self, Error> {
        Self::open_for(Operands::ANY_DEVICE, subject, files, programs, options)
    }

    /// The same, among the devices that can give a program such operands.
    pub(super) fn open_for(
        operands: Operands,
        subject: &'a Path,
        files: &'a [&'a JobFile],
        programs: &'a [&'a Program],
        options: &'a Options,
    ) -> Result<Self, Error> {
        let places = Places::new(subject, files, programs, operands, options);
        let first = places.best()?;
        Ok(Self { places, first })
    }

    /// Accepts a lesser path, unless it is ruled out.
    pub(super) fn settle_for(&mut self, reason: Reason) -> Result<(), Error> {
        self.places.settle_for(reason)
    }

    /// Whether units would now run on a device.
    pub(super) fn has_device(&self) -> bool {
        self.first.node().is_some()
    }

    /// What stores to `file` should start at a multiple of.
    pub(super) fn store_alignment(&self, file: &JobFile) -> usize {
        self.first.store_alignment(file)
    }

    /// Calls `work` for units 0, 1, 2 and on, in at most `max_lanes` lanes with buffers of these
    /// sizes, until a unit ends the job. Unit 0 receives `baton`.
    ///
    /// A unit at which a device fails is called again, perhaps with another engine. So it may rely
    /// on nothing that is left in the buffers, and what it does to the world must bear repeating.
    pub(super) fn run<T: Copy + Send>(
        &mut self,
        buffers: &[usize],
        max_lanes: u64,
        baton: T,
        work: impl Fn(&mut dyn Engine, &mut Turn<'_, T>) -> Flow<T> + Sync,
    ) -> Result<T, Error> {
        self.run_in(Turns::Narrow, buffers, max_lanes, baton, work)
    }

    /// The same, in turns of that kind. Whether they widen goes by `max_lanes` as the number of units.
    pub(super) fn run_in<T: Copy + Send>(
        &mut self,
        turns: Turns,
        buffers: &[usize],
        max_lanes: u64,
        baton: T,
        work: impl Fn(&mut dyn Engine, &mut Turn<'_, T>) -> Flow<T> + Sync,
    ) -> Result<T, Error> {
        let places = &self.places;
        places.expect_a_place()?;
        if let Err(reason) = self.first.allocate(buffers) {
            places.replace(&mut self.first, buffers, reason, || {})?;
        }
        Crew::run(
            places,
            &mut self.first,
            buffers,
            turns,
            max_lanes,
            baton,
            &work,
        )
    }

    /// [`Self::run`] for `units` units that need nothing from each other.
    pub(super) fn for_each(
        &mut self,
        buffers: &[usize],
        units: u64,
        work: impl Fn(&mut dyn Engine, u64) -> Result<(), Fault> + Sync,
    ) -> Result<(), Error> {
        self.run(buffers, units, (), |engine, turn| match turn.unit() {
            unit if unit < units => work(engine, unit).map(ControlFlow::Continue),
            _ => Ok(ControlFlow::Break(())),
        })
    }

    /// Lets the device go, and says how the job went.
    pub(super) fn close(mut self) -> Course {
        self.places.withdraw(&mut self.first).retire();
        self.places.course()
    }
}
