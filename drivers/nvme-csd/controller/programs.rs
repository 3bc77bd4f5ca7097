// SPDX-License-Identifier: GPL-2.0

//! Finds, activates and runs programs.
//!
//! The driver trusts no record of what is active, which a reset or nvme-cli could falsify. It
//! activates what fits when an epoch begins, and after that when the device says that it has to.
//! Its record only suggests what to deactivate, since a whole Program List can have 4 MiB.

use super::{downloads::Image, epoch::Epoch, namespaces::Namespaces, Controller};
use crate::{
    failure::{Failure, Outcome},
    module_parameters,
    nvme::{
        command::{Command, Execute},
        program_list::{self, Program},
        status::Status,
    },
    sys::{namespace::Data, without_io},
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// Within any MDTS.
const LOG_PIECE_BYTES: usize = 4096;
const BUSY_PAUSE: Delta = Delta::from_millis(2);

/// Which program to run.
#[derive(Clone, Copy)]
pub(crate) enum Selector<'a> {
    /// A device-defined program.
    Id(u64),
    /// The same. An index that holds a downloaded program counts as empty.
    Index(u16),
    /// One that is downloaded, unless the device already holds it.
    Image(&'a Image),
}

fn collect<T>(items: impl Iterator<Item = T>) -> Result<KVVec<T>> {
    let mut list = KVVec::new();
    for item in items {
        list.push(item, GFP_KERNEL)?;
    }
    Ok(list)
}

impl Namespaces {
    /// Lists the programs and the empty indexes, after unloading what an earlier epoch or driver
    /// left. It activates as many programs as the device allows, to keep its error log clean.
    pub(super) fn ready_programs(&self) -> Outcome<(KVVec<Program>, KVVec<u16>)> {
        let mut log = self.program_log()?;
        if !self.shares_programs && program_list::downloaded_indexes(&log).next().is_some() {
            program_list::downloaded_indexes(&log).try_for_each(|index| self.unload(index))?;
            log = self.program_log()?;
        }
        let programs = collect(program_list::programs(&log))?;
        let active = program_list::active_indexes(&log).count();
        // One without an identifier is a vendor's, which may never be run.
        let idle = programs
            .iter()
            .filter(|program| !program.active && program.id.is_some());
        for program in idle.take(self.compute_limits.max_active.saturating_sub(active)) {
            match self.set_active(program.index, true) {
                // A run of the program will report the error.
                Err(Failure::Device(_)) => {}
                outcome => outcome?,
            }
        }
        Ok((programs, collect(program_list::empty_indexes(&log))?))
    }

    fn program_log(&self) -> Outcome<KVVec<u8>> {
        let read = |offset: usize, to: &mut [u8]| {
            let command =
                Command::program_list(self.compute.nsid(), offset as u32, to.len() as u32);
            self.send(&command, Data::In(to))
        };
        let mut header = KVec::zeroed(64, GFP_KERNEL)?;
        read(0, &mut header)?;
        let mut log = KVVec::zeroed(program_list::log_bytes(&header)?, GFP_KERNEL)?;
        for (n, piece) in log.chunks_mut(LOG_PIECE_BYTES).enumerate() {
            read(n * LOG_PIECE_BYTES, piece)?;
        }
        Ok(log)
    }

    pub(super) fn set_active(&self, index: u16, active: bool) -> Outcome {
        let command = Command::set_active(self.compute.nsid(), index, active);
        self.send(&command, Data::None).map(|_| ())
    }

    /// Activates a program, in place of an idle one if the device has no room (MAXACT). `active`
    /// is the record of what is active.
    fn activate(&self, index: u16, active: &mut KVVec<u16>) -> Outcome {
        let start = Instant::<Monotonic>::now();
        let patience = module_parameters::timeout_ms.value().into();
        active.retain(|other| *other != index);
        loop {
            match self.set_active(index, true) {
                Ok(()) => return Ok(active.push(index, GFP_KERNEL)?),
                Err(Failure::Device(Status::MAXIMUM_PROGRAMS_ACTIVATED))
                    if start.elapsed().as_millis() < patience => {}
                Err(failure) => return Err(failure),
            }
            // The device is full, so a record with fewer programs has missed some.
            if active.len() < self.compute_limits.max_active {
                *active = collect(program_list::active_indexes(&self.program_log()?))?;
            }
            if !self.deactivate_one(active)? {
                fsleep(BUSY_PAUSE);
            }
        }
    }

    /// Prefers the latest. A job runs its programs in a cycle, so the oldest is needed next.
    fn deactivate_one(&self, active: &mut KVVec<u16>) -> Outcome<bool> {
        let mut attempts = active
            .iter()
            .rev()
            .map(|&it| (it, self.set_active(it, false)));
        let in_use = Err(Failure::Device(Status::PROGRAM_IN_USE));
        let Some((index, outcome)) = attempts.find(|(_, outcome)| *outcome != in_use) else {
            return Ok(false);
        };
        active.retain(|other| *other != index);
        match outcome {
            // It was unloaded meanwhile.
            Err(Failure::Device(Status::NO_PROGRAM)) => Ok(true),
            outcome => outcome.map(|()| true),
        }
    }
}

impl Controller {
    /// Runs a program. `data` is `ranges` range descriptors and then the parameter block.
    pub(crate) fn execute(
        &self,
        epoch: &Epoch,
        program: Selector<'_>,
        cparam: [u64; 2],
        ranges: u32,
        data: &[u8],
    ) -> Outcome<u64> {
        let resident;
        let index = match program {
            Selector::Id(id) => {
                let program = epoch.programs.iter().find(|it| it.id == Some(id));
                program.ok_or(Failure::NoProgram)?.index
            }
            Selector::Index(index) => {
                let found = epoch.programs.binary_search_by_key(&index, |it| it.index);
                found.map(|_| index).map_err(|_| Failure::NoProgram)?
            }
            Selector::Image(image) => {
                resident = self.resident(epoch, image)?;
                resident.index
            }
        };
        let execute = Execute {
            index,
            ranges,
            data_bytes: data.len() as u32,
            cparam,
        };
        let command = Command::execute(self.namespaces.compute.nsid(), &execute);
        let run = || self.namespaces.send(&command, Data::Out(data));
        // Wait while a worker needs room, or overlapping runs could keep a program active for ever.
        if self.crowded.load(Relaxed) {
            drop(self.activation.lock());
        }
        match run() {
            Err(Failure::Device(Status::PROGRAM_NOT_ACTIVATED)) => {
                // Held until the run ends, or two programs could evict each other for ever.
                let mut active = self.activation.lock();
                self.crowded.store(true, Relaxed);
                let activated = without_io(|| self.namespaces.activate(index, &mut active));
                self.crowded.store(false, Relaxed);
                activated.and_then(|()| run())
            }
            outcome => outcome,
        }
    }
}
