// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which device a job's lanes run on, and where they go when it fails them.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nvme_csd_programs::Program;

use crate::device;
use crate::job::engine::{CpuEngine, DeviceEngine, Engine, LONGEST_WAIT, Operands};
use crate::job::file::JobFile;
use crate::job::report::Course;
use crate::job::{DataPath, Error, ErrorKind, Reason, Retries};

/// How long a lane waits for a device to come back or to have room, if the CPU would do instead.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

/// What all lanes of a job share.
pub(super) struct Places<'a> {
    /// The file that errors name when no other is to blame.
    pub(super) subject: &'a Path,
    files: &'a [&'a JobFile],
    programs: &'a [&'a Program],
    operands: Operands,
    require: Option<DataPath>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    course: Course,
    /// The nodes that the job has given up, and why.
    given_up: Vec<(PathBuf, Reason)>,
    /// Why a search found no device. No lane waits for one again.
    stranded: Option<Reason>,
}

impl<'a> Places<'a> {
    pub(super) fn new(
        subject: &'a Path,
        files: &'a [&'a JobFile],
        programs: &'a [&'a Program],
        operands: Operands,
        require: Option<DataPath>,
    ) -> Self {
        Self {
            subject,
            files,
            programs,
            operands,
            require,
            state: Mutex::default(),
        }
    }

    /// The first device that reaches every file peer-to-peer, else the first that works at all,
    /// else the CPU. It has no buffers yet.
    pub(super) fn best(&self) -> Result<Box<dyn Engine>, Error> {
        let mut best = Err(Reason::NoDevice);
        for node in device::nodes().unwrap_or_default() {
            match (self.open(&node), &best) {
                (Ok(engine), _) if engine.staging().is_none() => return Ok(Box::new(engine)),
                (found @ Ok(_), Err(_)) | (found, Err(Reason::NoDevice)) => best = found,
                _ => {}
            }
        }
        let (reason, engine): (_, Box<dyn Engine>) = match best {
            Ok(engine) => (engine.staging(), Box::new(engine)),
            Err(reason) => (Some(reason), Box::new(CpuEngine::default())),
        };
        reason.map_or(Ok(()), |reason| self.settle_for(reason))?;
        Ok(engine)
    }

    /// One more engine like `model`, if there is room for it now.
    pub(super) fn another(&self, model: &dyn Engine, buffers: &[usize]) -> Option<Box<dyn Engine>> {
        let mut engine: Box<dyn Engine> = match model.node() {
            Some(node) => Box::new(self.open(node).ok()?),
            None => Box::new(CpuEngine::default()),
        };
        engine.allocate(buffers).ok()?;
        Some(engine)
    }

    /// Replaces an engine that cannot go on, for the reason `why`, by one with these buffers: on the
    /// same device, else on another, else on the CPU.
    pub(super) fn replace(
        &self,
        engine: &mut Box<dyn Engine>,
        buffers: &[usize],
        why: Reason,
    ) -> Result<(), Error> {
        let home = engine.node().map(Path::to_owned);
        self.release(engine);
        match self.search(home.as_deref(), buffers, why) {
            Ok(found) => *engine = Box::new(found),
            Err(reason) => {
                let reason = self.state().stranded.get_or_insert(reason).clone();
                self.settle_for(reason)?;
                *engine = Box::new(CpuEngine::with_buffers(buffers));
            }
        }
        Ok(())
    }

    /// Frees what an engine holds, and leaves one without buffers in its place.
    pub(super) fn release(&self, engine: &mut Box<dyn Engine>) {
        self.withdraw(engine);
    }

    /// The same, but gives the engine instead of dropping it.
    pub(super) fn withdraw(&self, engine: &mut Box<dyn Engine>) -> Box<dyn Engine> {
        if let Some(reason) = engine.staging() {
            reason.record(&mut self.state().course.reason);
        }
        std::mem::replace(engine, Box::new(CpuEngine::default()))
    }

    /// Accepts a lesser path, unless it is ruled out.
    pub(super) fn settle_for(&self, reason: Reason) -> Result<(), Error> {
        if !self.allows(Some(&reason)) {
            return Err(ErrorKind::Required(reason).at(self.subject));
        }
        reason.record(&mut self.state().course.reason);
        Ok(())
    }

    /// Fails if a lane has lost its device and may not use the CPU. The unit that found that out
    /// may have been beyond the end of its run, where failures do not count.
    pub(super) fn expect_a_place(&self) -> Result<(), Error> {
        let stranded = self.state().stranded.clone();
        stranded.map_or(Ok(()), |reason| self.settle_for(reason))
    }

    /// Keeps all lanes off `node` for the rest of the job.
    pub(super) fn give_up(&self, node: &Path, why: Reason) {
        self.state().given_up.push((node.to_owned(), why));
    }

    pub(super) fn why_given_up(&self, node: &Path) -> Option<Reason> {
        let state = self.state();
        let entry = state.given_up.iter().find(|(other, _)| other == node);
        entry.map(|(_, why)| why.clone())
    }

    pub(super) fn count_retry(&self, node: &Path, why: &str) {
        let mut state = self.state();
        let retries = state.course.retries.get_or_insert_with(|| Retries {
            count: 0,
            node: node.to_owned(),
            why: why.to_owned(),
        });
        retries.count += 1;
    }

    pub(super) fn course(&self) -> Course {
        self.state().course.clone()
    }

    /// Waits, for as long as there is hope and patience, for a device that takes these buffers.
    fn search(
        &self,
        home: Option<&Path>,
        buffers: &[usize],
        mut why: Reason,
    ) -> Result<DeviceEngine, Reason> {
        let start = Instant::now();
        let patience = match self.require {
            Some(DataPath::P2p | DataPath::HostMemory) => LONGEST_WAIT,
            Some(DataPath::Cpu) | None => PATIENCE,
        };
        let may_return = why.may_pass();
        // Those that are kept from one round to the next hold a place in the line for memory.
        let mut engines = Vec::new();
        loop {
            if let Some(reason) = &self.state().stranded {
                return Err(reason.clone());
            }
            let last_round = start.elapsed() >= patience;
            self.add_candidates(&mut engines);
            engines.sort_by_key(|engine| (engine.node() != home, engine.staging().is_some()));
            for mut engine in std::mem::take(&mut engines) {
                if last_round {
                    // Whoever is ahead may be stopped, or may want more than this lane does.
                    engine.jump_the_line();
                }
                match engine.allocate(buffers) {
                    Ok(()) => return Ok(engine),
                    Err(full @ Reason::MemoryFull { .. }) => {
                        why = full;
                        engine.join_the_line();
                        engines.push(engine);
                    }
                    Err(_) => {}
                }
            }
            let expected = may_return && home.is_some_and(|home| self.why_given_up(home).is_none());
            if last_round || (engines.is_empty() && !expected) {
                return Err(why);
            }
            thread::sleep(POLL);
        }
    }

    /// Opens the devices that the job may use and that are not in `engines` yet.
    fn add_candidates(&self, engines: &mut Vec<DeviceEngine>) {
        for node in device::nodes().unwrap_or_default() {
            let is_open = engines.iter().any(|engine| engine.node() == Some(&node));
            if !is_open && self.why_given_up(&node).is_none() {
                let engine = self.open(&node).ok();
                engines.extend(engine.filter(|engine| self.allows(engine.staging().as_ref())));
            }
        }
    }

    fn open(&self, node: &Path) -> Result<DeviceEngine, Reason> {
        let require_p2p = self.require == Some(DataPath::P2p);
        let engine = DeviceEngine::open(node, self.files, self.programs, require_p2p)?;
        engine.supports(self.operands).map(|()| engine)
    }

    fn allows(&self, reason: Option<&Reason>) -> bool {
        self.require
            .is_none_or(|least| Reason::path_of(reason) >= least)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
