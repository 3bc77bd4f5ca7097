// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a job runs, and the threads that run it.
//!
//! A lane is a thread with an engine of its own. It takes one unit of work after another and runs
//! each as plain blocking code; the lanes together keep the drives and the device busy.

use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::Path;
use std::thread;

use nvme_csd_programs::Program;

use super::engine::{CpuEngine, DeviceEngine, Engine, Fault};
use super::file::JobFile;
use super::relay::{Relay, Turn};
use super::{DataPath, Error, ErrorKind, Reason};
use crate::device;

/// Enough that some lanes compute while the others move data or wait for their turn.
const DEVICE_LANES: usize = 4;
/// Bounds the memory of the `cpu` path on a large machine.
const MAX_CPU_LANES: usize = 16;

/// How a unit ends: with `Continue` once it has passed the baton on and finished its work, or with
/// `Break` and the job's last baton if the work ends before it.
pub(super) type Flow<T> = Result<ControlFlow<T>, Fault>;

pub(super) struct Lanes<'a> {
    /// The file that errors name when no other is to blame.
    subject: &'a Path,
    files: &'a [&'a JobFile],
    programs: &'a [&'a Program],
    require: Option<DataPath>,
    /// The calling thread's engine. The other lanes get engines like it, for one run.
    first: Box<dyn Engine>,
    reason: Option<Reason>,
}

impl<'a> Lanes<'a> {
    /// Finds the best place for units that use these files and programs.
    pub(super) fn open(
        subject: &'a Path,
        files: &'a [&'a JobFile],
        programs: &'a [&'a Program],
        require: Option<DataPath>,
    ) -> Result<Self, Error> {
        let mut lanes = Self {
            subject,
            files,
            programs,
            require,
            first: Box::new(CpuEngine::default()),
            reason: None,
        };
        let reason = match lanes.best_device() {
            Ok(engine) => {
                lanes.first = Box::new(engine);
                lanes.first.staging()
            }
            Err(reason) => Some(reason),
        };
        reason.map_or(Ok(()), |reason| lanes.settle_for(reason))?;
        Ok(lanes)
    }

    /// Accepts a lesser path, unless it is ruled out.
    pub(super) fn settle_for(&mut self, reason: Reason) -> Result<(), Error> {
        if self.require.is_some_and(|least| reason.path() < least) {
            return Err(ErrorKind::Required(reason).at(self.subject));
        }
        reason.record(&mut self.reason);
        Ok(())
    }

    /// What stores to `file` should start at a multiple of.
    pub(super) fn store_alignment(&self, file: &JobFile) -> usize {
        self.first.store_alignment(file)
    }

    /// Calls `work` for units 0, 1, 2 and on, in at most `max_lanes` lanes with buffers of these
    /// sizes, until a unit ends the job. Unit 0 receives `baton`.
    ///
    /// A unit may rely on nothing that an earlier one left in the buffers.
    pub(super) fn run<T: Copy + Send>(
        &mut self,
        buffers: &[usize],
        max_lanes: u64,
        baton: T,
        work: impl Fn(&mut dyn Engine, &mut Turn<'_, T>) -> Flow<T> + Sync,
    ) -> Result<T, Error> {
        while let Err(reason) = self.first.allocate(buffers) {
            self.settle_for(reason)?;
            self.first = Box::new(CpuEngine::default());
        }
        // The first engine that cannot be had, for want of memory say, sets the number of lanes.
        let wanted = max_lanes.min(self.lanes_wanted() as u64);
        let mut others: Vec<_> = (1..wanted).map_while(|_| self.another(buffers)).collect();

        let relay = Relay::new(baton);
        let subject = self.subject;
        let lane = |engine: &mut dyn Engine| {
            while let Some(mut turn) = relay.take_turn() {
                match work(engine, &mut turn) {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(ControlFlow::Break(baton)) => turn.end(Ok(baton)),
                    Err(fault) => {
                        if let Some(error) = judge(fault, engine, subject) {
                            turn.end(Err(error));
                        }
                    }
                }
            }
        };
        thread::scope(|scope| {
            for engine in &mut others {
                // A thread that cannot start is one lane fewer.
                let _ = thread::Builder::new().spawn_scoped(scope, || lane(engine.as_mut()));
            }
            lane(self.first.as_mut());
        });
        let engines = others.iter().chain([&self.first]);
        for reason in engines.filter_map(|engine| engine.staging()) {
            reason.record(&mut self.reason);
        }
        relay.into_outcome()
    }

    /// Lets the device go, and gives the reason for the least path taken.
    pub(super) fn close(self) -> Option<Reason> {
        self.reason
    }

    /// The first device that reaches every file peer-to-peer, else the first that works at all.
    fn best_device(&self) -> Result<DeviceEngine, Reason> {
        let mut best = Err(Reason::NoDevice);
        for node in device::nodes().unwrap_or_default() {
            match (self.open_device(&node), &best) {
                (Ok(engine), _) if engine.staging().is_none() => return Ok(engine),
                (found @ Ok(_), Err(_)) | (found, Err(Reason::NoDevice)) => best = found,
                _ => {}
            }
        }
        best
    }

    fn open_device(&self, node: &Path) -> Result<DeviceEngine, Reason> {
        let require_p2p = self.require == Some(DataPath::P2p);
        DeviceEngine::open(node, self.files, self.programs, require_p2p)
    }

    fn lanes_wanted(&self) -> usize {
        match self.first.node() {
            Some(_) => DEVICE_LANES,
            None => MAX_CPU_LANES.min(thread::available_parallelism().map_or(1, NonZero::get)),
        }
    }

    fn another(&self, buffers: &[usize]) -> Option<Box<dyn Engine>> {
        let mut engine: Box<dyn Engine> = match self.first.node() {
            Some(node) => Box::new(self.open_device(node).ok()?),
            None => Box::new(CpuEngine::default()),
        };
        engine.allocate(buffers).ok()?;
        Some(engine)
    }
}

/// What a unit's fault means for the job; `None` if nothing.
fn judge(fault: Fault, engine: &dyn Engine, subject: &Path) -> Option<Error> {
    let why = match fault {
        Fault::Superseded => return None,
        Fault::File(error) => return Some(error),
        Fault::Path(reason) => return Some(ErrorKind::Required(reason).at(subject)),
        Fault::Program(program, failure) => format!("{}: {failure}", program.name),
        Fault::Engine(why) => why,
    };
    let node = engine.node().map(Path::to_owned);
    Some(ErrorKind::Compute { node, why }.at(subject))
}
