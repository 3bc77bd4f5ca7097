// SPDX-License-Identifier: MIT OR Apache-2.0
//! One unit of work: some chunks through `csd_chunk`, and then its turn at the ledger.

use std::ops::{ControlFlow, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crc32c::crc32c;
use nvme_csd_ebpf::{self as ebpf, FaultKind};

use super::ledger::Ledger;
use super::output::Emitted;
use super::window::{Room, Window};
use super::{ProgramProblem, UserProgram, stub};
use crate::job::ErrorKind;
use crate::job::engine::{CpuEngine, Done, Engine, Fault, Loadable, Region, Step};
use crate::job::file::JobFile;
use crate::job::lanes::Flow;
use crate::job::progress::Meter;
use crate::job::relay::Turn;

pub(super) const INPUT: usize = 0;
pub(super) const STATE: usize = 1;
pub(super) const OUTPUT: usize = 2;

/// Where to start again, and with what room. Units pass on only their turn.
type Restart = Option<(u64, Room)>;

pub(super) struct Job<'a> {
    pub(super) program: &'a UserProgram,
    pub(super) stub: Loadable,
    pub(super) parameters: &'a [u8],
    pub(super) file: &'a JobFile,
    pub(super) meter: &'a Meter,
    pub(super) chunk_bytes: u64,
    /// What the output is stored in multiples of, if engines store it.
    pub(super) store_unit: Option<usize>,
    pub(super) initial_state: Vec<u8>,
    /// Only the unit whose turn it is takes it.
    pub(super) ledger: Mutex<Ledger<'a>>,
}

/// One run of the lanes.
pub(super) struct Pass<'pass, 'job> {
    pub(super) job: &'pass Job<'job>,
    /// The chunks that it works on.
    pub(super) part: Range<u64>,
    /// The source's size, or else less than that but more than any of its windows reach.
    pub(super) size: u64,
    pub(super) unit_bytes: u64,
    pub(super) room: Room,
}

/// Why the chunks of a unit were not all run.
enum Halt {
    Short(Room),
    /// In the chunk at this offset.
    Program(ebpf::Fault, u64),
    Other(Fault),
}

impl<'job> Pass<'_, 'job> {
    pub(super) fn units(&self) -> u64 {
        (self.part.end - self.part.start).div_ceil(self.unit_bytes)
    }

    pub(super) fn buffers(&self) -> [usize; 3] {
        let window = (self.job.chunk_bytes + self.room.lookahead).min(self.size - self.part.start);
        let carried = self.job.store_unit.unwrap_or(0);
        [
            carried.max(window as usize),
            self.job.program.state_bytes.next_multiple_of(4),
            carried + self.output_room(),
        ]
    }

    pub(super) fn unit(
        &self,
        engine: &mut dyn Engine,
        turn: &mut Turn<'_, Restart>,
    ) -> Flow<Restart> {
        let job = self.job;
        let start = self.part.start + turn.unit() * self.unit_bytes;
        let chunks = start..self.part.end.min(start + self.unit_bytes);
        if chunks.is_empty() {
            return Ok(ControlFlow::Break(turn.receive()?));
        }
        let is_serial = job.program.is_serial();
        let before = if is_serial {
            // All that can be done while it waits.
            if let Some(load) = self.load(&self.window(start, self.usual_lookahead())) {
                engine.run(&[load])?;
            }
            turn.receive()?;
            &self.ledger().state.clone()
        } else {
            &job.initial_state
        };
        let (state, emitted) = match self.compute(engine, &chunks, before, is_serial) {
            Ok(computed) => computed,
            Err(Halt::Other(fault)) => return Err(fault),
            Err(Halt::Short(room)) => return Ok(ControlFlow::Break(Some((start, room)))),
            Err(Halt::Program(fault, offset)) => {
                turn.receive()?;
                return Err(match engine.node() {
                    Some(_) => self.second_opinion(fault.kind, &chunks, before),
                    None => job.program.stopped(fault, Some(offset)).into(),
                });
            }
        };
        let fetched = job.store_unit.is_none().then(|| emitted.fetch(engine));
        let fetched = fetched.transpose()?;

        turn.receive()?;
        let mut ledger = self.ledger();
        match fetched {
            Some(bytes) => ledger.output.write(&bytes)?,
            None => ledger.output.store(engine, &job.stub, emitted)?,
        }
        // From here on no engine can fail, so nothing is entered twice.
        ledger.enter(state)?;
        drop(ledger);
        turn.pass(None);
        job.meter.reach(chunks.end);
        Ok(ControlFlow::Continue(()))
    }

    /// A status does not say where a program stopped, nor prove that it was to blame.
    fn second_opinion(&self, kind: FaultKind, chunks: &Range<u64>, before: &[u8]) -> Fault {
        let cpu = &mut CpuEngine::with_buffers(&self.buffers());
        match self.compute(cpu, chunks, before, false) {
            Err(Halt::Program(fault, at)) => self.job.program.stopped(fault, Some(at)).into(),
            Err(Halt::Other(fault)) => fault,
            _ => Fault::Engine(format!("it said that {kind}, and the CPU disagrees")),
        }
    }

    /// Gives the state after these chunks, and their output. Chunks that have any come one to a unit.
    fn compute(
        &self,
        engine: &mut dyn Engine,
        chunks: &Range<u64>,
        before: &[u8],
        is_loaded: bool,
    ) -> Result<(Vec<u8>, Emitted), Halt> {
        let (mut length, mut checksum, mut state) = (0, crc32c(before), Vec::new());
        for position in chunks.clone().step_by(self.job.chunk_bytes as usize) {
            let put = (position == chunks.start).then_some(before);
            let fetch = position + self.job.chunk_bytes >= chunks.end;
            let done = self.chunk(engine, position, is_loaded, put, fetch)?;
            (length, state) = (length + (done.result >> 32), done.data);
            checksum ^= done.result as u32;
        }
        checksum ^= crc32c(&state);
        // The checksum of no output is 0.
        if length > self.output_room() as u64 || (length == 0 && checksum != 0) {
            return Err(Halt::Other(Emitted::damage()));
        }
        let length = length as usize;
        Ok((state, Emitted { length, checksum }))
    }

    /// Gives the stub's result, and the state if it is to `fetch` it.
    fn chunk(
        &self,
        engine: &mut dyn Engine,
        position: u64,
        mut is_loaded: bool,
        put: Option<&[u8]>,
        fetch: bool,
    ) -> Result<Done, Halt> {
        let state = Region::start_of(STATE, self.job.program.state_bytes);
        let put = put.filter(|bytes| !bytes.is_empty()).map(|bytes| {
            if bytes.iter().any(|&byte| byte != 0) {
                return Step::Put { bytes, to: state };
            }
            let to = Region::start_of(STATE, bytes.len().next_multiple_of(4));
            Step::Fill { to }
        });
        let fetch = (fetch && state.length > 0).then_some(Step::Fetch { from: state });
        let mut lookahead = self.usual_lookahead();
        loop {
            let window = self.window(position, lookahead);
            let (input, output) = (window.length, self.output_room());
            let run = Step::Run {
                program: &self.job.stub,
                operands: &[
                    Region::start_of(INPUT, input),
                    state,
                    Region::start_of(OUTPUT, output),
                ],
                cparams: stub::cparams(&window),
                parameters: self.job.parameters,
            };
            let load = self.load(&window).filter(|_| !is_loaded);
            let chain = Vec::from_iter([put, load, Some(run), fetch].into_iter().flatten());
            let mut done = engine.run(&chain).map_err(|why| self.halt(why, position))?;
            let data = fetch.and_then(|_| done.pop()).map(|fetched| fetched.data);
            let result = done.pop().map_or(0, |run| run.result);
            if result != stub::UNFINISHED {
                let data = data.unwrap_or_default();
                return Ok(Done { result, data });
            }
            if lookahead == self.room.lookahead {
                return Err(self.long_record(position + window.mark));
            }
            (lookahead, is_loaded) = (self.room.lookahead.min(lookahead * 8), false);
        }
    }

    fn halt(&self, fault: Fault, position: u64) -> Halt {
        match (fault, self.room.for_more_output()) {
            (Fault::Ebpf(fault), Some(room)) if fault.kind == FaultKind::NoRoom => {
                Halt::Short(room)
            }
            (Fault::Ebpf(fault), _) => Halt::Program(fault, position),
            (fault, _) => Halt::Other(fault),
        }
    }

    fn long_record(&self, offset: u64) -> Halt {
        let error = || ErrorKind::Program(ProgramProblem::LongRecord(offset));
        let halt = self.room.for_a_longer_record().map(Halt::Short);
        halt.unwrap_or_else(|| Halt::Other(self.job.file.error(error()).into()))
    }

    /// One long record does not make every window long.
    fn usual_lookahead(&self) -> u64 {
        Room::first(self.job.program.records, self.job.chunk_bytes).lookahead
    }

    fn window(&self, position: u64, lookahead: u64) -> Window {
        let (records, chunk_bytes) = (self.job.program.records, self.job.chunk_bytes);
        Window::new(records, position, chunk_bytes, lookahead, self.size)
    }

    fn load(&self, window: &Window) -> Option<Step<'_>> {
        (window.length > 0).then_some(Step::Load {
            file: self.job.file,
            position: window.position,
            to: Region::start_of(INPUT, window.length),
        })
    }

    fn output_room(&self) -> usize {
        self.room.output as usize * usize::from(self.job.program.chunk_emits)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger<'job>> {
        self.job
            .ledger
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
