// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which device a job's lanes run on, and where they go when it fails them.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nvme_csd_programs::Program;

use crate::device;
use crate::job::engine::{
    CpuEngine, DeviceEngine, Engine, Holding, LONGEST_WAIT, Limits, Line, Operands, Place, spare,
};
use crate::job::file::JobFile;
use crate::job::report::Course;
use crate::job::{DataPath, Error, ErrorKind, Options, Reason, Retries};

/// How long a lane waits for a device to come back or to have room, if the CPU would do instead.
/// Linux waits 10 seconds before it connects again to a device that it has lost.
const PATIENCE: Duration = Duration::from_secs(12);
const POLL: Duration = Duration::from_millis(50);

/// What all lanes of a job share.
pub(super) struct Places<'a> {
    /// The file that errors name when no other is to blame.
    pub(super) subject: &'a Path,
    files: &'a [&'a JobFile],
    programs: &'a [&'a Program],
    operands: Operands,
    options: &'a Options,
    holding: Holding,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    course: Course,
    /// The nodes that the job has given up, and why.
    given_up: Vec<(PathBuf, Reason)>,
    /// Why a search found no device. No lane waits for one again.
    stranded: Option<Reason>,
    /// The job has overtaken a line that did not move, and makes no more room for it.
    has_overtaken: bool,
    /// Of every node that the job has opened.
    limits: HashMap<PathBuf, Limits>,
}

impl<'a> Places<'a> {
    pub(super) fn new(
        subject: &'a Path,
        files: &'a [&'a JobFile],
        programs: &'a [&'a Program],
        operands: Operands,
        options: &'a Options,
    ) -> Self {
        Self {
            subject,
            files,
            programs,
            operands,
            options,
            holding: Holding::default(),
            state: Mutex::default(),
        }
    }

    /// The device of the best rank, else the CPU. It has no buffers yet.
    pub(super) fn best(&self) -> Result<Box<dyn Engine>, Error> {
        // The job before chose it, and looking at the others costs as much as a small file does.
        let kept = spare::node().and_then(|node| self.open(&node).ok());
        if let Some(engine) = kept.filter(|engine| engine.staging().is_none()) {
            return Ok(Box::new(engine));
        }
        let mut best: Result<DeviceEngine, _> = Err(Reason::NoDevice);
        for node in self.nodes() {
            match (self.open(&node), &best) {
                (Ok(engine), Ok(rival)) if engine.rank() < rival.rank() => best = Ok(engine),
                (found @ (Ok(_) | Err(Reason::UserLimit { .. })), Err(_))
                | (found, Err(Reason::NoDevice)) => best = found,
                _ => {}
            }
        }
        if let Err(limit @ Reason::UserLimit { .. }) = best {
            best = self.search(None, &[], limit, || {});
        }
        let (reason, engine): (_, Box<dyn Engine>) = match best {
            Ok(engine) => (engine.staging(), Box::new(engine)),
            Err(reason) => (Some(reason), Box::new(CpuEngine::default())),
        };
        reason.map_or(Ok(()), |reason| self.settle_for(reason))?;
        Ok(engine)
    }

    /// The devices besides `home` that the job may spread over, best first.
    pub(super) fn others(&self, home: &Path, even_staged: bool) -> Vec<PathBuf> {
        let rank = |node: PathBuf| {
            let engine = self.candidate(&node).ok()?;
            (even_staged || engine.staging().is_none()).then(|| (engine.rank(), node))
        };
        let others = self.nodes().into_iter().filter(|node| node != home);
        let mut others: Vec<_> = others.filter_map(rank).collect();
        others.sort_by_key(|&(rank, _)| rank);
        others.into_iter().map(|(_, node)| node).collect()
    }

    /// The most lanes with these buffers on a node that the job has opened.
    pub(super) fn depth(&self, node: &Path, buffers: &[usize]) -> usize {
        let by_limits = || Some(self.state().limits.get(node)?.depth(buffers));
        let chosen = self.options.depth.map(NonZero::get);
        chosen.or_else(by_limits).unwrap_or(1)
    }

    /// One more engine on `node`, if there is room for it now.
    pub(super) fn another(&self, node: &Path, buffers: &[usize]) -> Option<Box<dyn Engine>> {
        let mut engine = self.candidate(node).ok()?;
        engine.allocate(buffers).ok()?;
        Some(Box::new(engine))
    }

    /// Replaces an engine that cannot go on, for the reason `why`, by one with these buffers: on the
    /// same device, else on another, else on the CPU. `when_full` is called while it waits for memory.
    pub(super) fn replace(
        &self,
        engine: &mut Box<dyn Engine>,
        buffers: &[usize],
        why: Reason,
        when_full: impl Fn(),
    ) -> Result<(), Error> {
        let home = engine.node().map(Path::to_owned);
        self.release(engine);
        match self.search(home.as_deref(), buffers, why, when_full) {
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

    /// Why `engine` should give up its buffers for a job that waits.
    pub(super) fn why_yield(&self, engine: &dyn Engine) -> Option<Reason> {
        engine
            .should_yield()
            .filter(|_| !self.state().has_overtaken)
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

    pub(super) fn has_retried(&self) -> bool {
        self.state().course.retries.is_some()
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
        when_full: impl Fn(),
    ) -> Result<DeviceEngine, Reason> {
        let (mut start, mut last_move) = (Instant::now(), None);
        let patience = match self.options.require {
            Some(DataPath::P2p | DataPath::HostMemory) => LONGEST_WAIT,
            Some(DataPath::Cpu) | None => PATIENCE,
        };
        let may_return = why.may_pass();
        let mut places = HashMap::<_, Place>::new();
        loop {
            if let Some(reason) = &self.state().stranded {
                return Err(reason.clone());
            }
            if places.values_mut().any(Place::has_line_moved) {
                last_move = Some(Instant::now());
            }
            let last_round = start.elapsed() >= patience;
            let refusals = match self.try_each(home, buffers, &places, last_round) {
                Ok(engine) => {
                    self.state().has_overtaken |= last_round && last_move.is_none();
                    return Ok(engine);
                }
                Err(refusals) => refusals,
            };
            let mut earlier = std::mem::take(&mut places);
            for (node, refusal) in refusals {
                if let Some(line) = Line::after(&refusal)
                    && let Ok(place) = earlier.remove(&node).map_or_else(|| Place::new(&node), Ok)
                {
                    place.join(line);
                    places.insert(node, place);
                    why = refusal;
                } else if Line::after(&why).is_some_and(|line| line.reason(&node) == why) {
                    // A lack of room is no longer what keeps the job off this device.
                    why = refusal;
                }
            }
            let expected = may_return && home.is_some_and(|home| self.why_given_up(home).is_none());
            if last_round {
                // Anyone can move a line. But only this user's own jobs make the driver refuse.
                let is_at_limit = matches!(why, Reason::UserLimit { .. });
                match last_move.take().filter(|_| is_at_limit) {
                    Some(moved) => start = moved,
                    None => return Err(why),
                }
            }
            if places.is_empty() && !expected {
                return Err(why);
            }
            if !places.is_empty() {
                when_full();
            }
            thread::sleep(POLL);
        }
    }

    /// The best device that takes these buffers now, or else each node and why it does not.
    ///
    /// A lane that waits keeps no engine, since the job ahead of it may be waiting to open one.
    fn try_each(
        &self,
        home: Option<&Path>,
        buffers: &[usize],
        places: &HashMap<PathBuf, Place>,
        last_round: bool,
    ) -> Result<DeviceEngine, Vec<(PathBuf, Reason)>> {
        let (mut engines, mut refusals) = (Vec::new(), Vec::new());
        for node in self.nodes() {
            // In the end it overtakes: whoever is ahead may be stopped, or may want more than it does.
            let behind = places.get(&node).and_then(Place::behind);
            let opened = match behind.filter(|_| !last_round) {
                Some(line) => Err(line.reason(&node)),
                None => self.candidate(&node),
            };
            match opened {
                Ok(engine) => engines.push((node, engine)),
                Err(refusal) => refusals.push((node, refusal)),
            }
        }
        engines.sort_by_key(|(_, engine)| (engine.node() != home, engine.rank()));
        for (node, mut engine) in engines {
            if last_round || places.contains_key(&node) {
                engine.jump_the_line();
            }
            match engine.allocate(buffers) {
                Ok(()) => return Ok(engine),
                Err(refusal) => refusals.push((node, refusal)),
            }
        }
        Err(refusals)
    }

    /// Opens `node`, unless the job has given it up or may not take its path.
    fn candidate(&self, node: &Path) -> Result<DeviceEngine, Reason> {
        self.why_given_up(node).map_or(Ok(()), Err)?;
        let engine = self.open(node)?;
        let ruled_out = engine.staging().filter(|why| !self.allows(Some(why)));
        ruled_out.map_or(Ok(engine), Err)
    }

    pub(super) fn nodes(&self) -> Vec<PathBuf> {
        match &self.options.devices[..] {
            [] => device::nodes().unwrap_or_default(),
            pinned => pinned.to_vec(),
        }
    }

    fn open(&self, node: &Path) -> Result<DeviceEngine, Reason> {
        let require_p2p = self.options.require == Some(DataPath::P2p);
        let engine =
            DeviceEngine::open(node, self.files, self.programs, require_p2p, &self.holding)?;
        self.state().limits.insert(node.to_owned(), engine.limits());
        engine.supports(self.operands).map(|()| engine)
    }

    fn allows(&self, reason: Option<&Reason>) -> bool {
        self.options
            .require
            .is_none_or(|least| Reason::path_of(reason) >= least)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
