// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a worker does with one ticket: a batch of chunks through `csd_chunk`, and then the merge.

use std::ops::{ControlFlow, Range};

use crc32c::crc32c;
use nvme_csd_ebpf::{self as ebpf, FaultKind};
use parking_lot::Mutex;

use super::merger::Merger;
use super::output::Emitted;
use super::view::View;
use super::window::{Room, Window};
use super::{INPUT, Invocation, OUTPUT, ProgramProblem, STATE, UserProgram, stub};
use crate::backend::{Backend, CpuBackend, Done, Fault, Loadable, Region, Step};
use crate::io::ROUND_CHUNKS;
use crate::job::{Error, ErrorKind};
use crate::pipeline::{Flow, Pipeline, Ticket};

/// A batch is long enough that its state is about this share of it, if it can be.
const INPUT_PER_STATE_BYTE: u64 = 8192;
const MAX_CHUNKS_IN_BATCH: u64 = 16;
/// Batches are not made longer unless that leaves so many.
const ENOUGH_BATCHES: u64 = 8;

/// Where to start again, and with what room. The cursor that batches pass on is `None`.
type Restart = Option<(u64, Room)>;

pub(super) struct Job<'a> {
    program: &'a UserProgram,
    stub: Loadable,
    parameters: &'a [u8],
    view: &'a View<'a>,
    chunk_bytes: u64,
    store_unit: Option<usize>,
    initial_state: Vec<u8>,
    /// Only the worker that has received the cursor takes it.
    pub(super) merger: Mutex<Merger<'a>>,
    /// The chunks that the present run of the pipeline works on.
    pub(super) part: Range<u64>,
    /// The source's size, or else less than that but more than any window of `part` reaches.
    pub(super) size: u64,
    pub(super) batch_bytes: u64,
    room: Room,
}

/// Why the chunks of a batch were not all run.
enum Halt {
    Short(Room),
    /// In the chunk at this offset.
    Program(ebpf::Fault, u64),
    Other(Fault),
}

impl<'a> Job<'a> {
    pub(super) fn new(merger: Merger<'a>, view: &'a View<'a>, how: &Invocation) -> Self {
        let (program, chunk_bytes) = (merger.program, how.chunk_bytes as u64);
        Self {
            program,
            stub: Loadable::new(program.chunk.clone(), how.mode),
            parameters: merger.parameters,
            view,
            chunk_bytes,
            store_unit: merger.output.store_unit,
            initial_state: merger.state.clone(),
            merger: Mutex::new(merger),
            part: 0..0,
            size: 0,
            batch_bytes: chunk_bytes,
            room: Room::first(program.records, chunk_bytes),
        }
    }

    /// Runs the pipeline over the whole source, and gives its size. It starts again, with larger
    /// buffers, at a chunk whose last record or whose output did not fit.
    pub(super) fn stream(&mut self, pipeline: &mut Pipeline<'_>) -> Result<u64, Error> {
        self.fit(pipeline)?;
        let (mut start, first_chunk_bytes) = (0, self.chunk_bytes);
        loop {
            let round = ROUND_CHUNKS * self.chunk_bytes;
            // One more byte tells whether the round's last window ends the source.
            self.size = self
                .view
                .source
                .fill(start, round + self.room.lookahead + 1)?;
            if start >= self.size {
                return Ok(self.size);
            }
            let most = self.view.source.is_pipe().then_some(round);
            let bytes = (self.size - start).min(most.unwrap_or(u64::MAX));
            self.part = start..start + bytes;
            // The state stays on the device from one chunk of a batch to the next.
            if !self.program.is_serial() && !self.program.chunk_emits {
                let wanted = self.initial_state.len() as u64 * INPUT_PER_STATE_BYTE;
                let chunks = wanted.min(bytes / ENOUGH_BATCHES) / self.chunk_bytes;
                self.batch_bytes = self.chunk_bytes * chunks.clamp(1, MAX_CHUNKS_IN_BATCH);
            }
            let (buffers, batches) = (self.buffers(), bytes.div_ceil(self.batch_bytes));
            let restart = pipeline.run(&buffers, batches, None, |backend, ticket| {
                self.process(backend, ticket)
            })?;
            start = restart.map_or(self.part.end, |(position, _)| position);
            if let Some((_, room)) = restart {
                self.make_room(pipeline, room, first_chunk_bytes);
            }
        }
    }

    /// Shortens the chunks if the device has no room for them.
    fn fit(&mut self, pipeline: &Pipeline<'_>) -> Result<(), Error> {
        self.size = self
            .view
            .source
            .fill(0, self.chunk_bytes + self.room.lookahead)?;
        let first = |bytes| Room::first(self.program.records, bytes);
        let buffers = |bytes| self.buffers_for(bytes as u64, first(bytes as u64)).to_vec();
        let bytes = pipeline.chunk_bytes(self.chunk_bytes as usize, buffers) as u64;
        (self.room, self.chunk_bytes, self.batch_bytes) = (first(bytes), bytes, bytes);
        Ok(())
    }

    /// If the device cannot give the buffers that `room` takes, half of a chunk gets the buffers that
    /// the whole had. When even the shortest fails, the job leaves the device, with its first chunks.
    fn make_room(&mut self, pipeline: &Pipeline<'_>, room: Room, first_chunk_bytes: u64) {
        let half = self.chunk_bytes / 2;
        if pipeline.fits(&self.buffers_for(self.chunk_bytes, room)) {
            self.room = room;
        } else if Invocation::CHUNK_BYTES.contains(&(half as usize)) {
            self.room.lookahead += half;
            self.chunk_bytes = half;
        } else {
            (self.room, self.chunk_bytes) = (room, first_chunk_bytes);
        }
        self.batch_bytes = self.chunk_bytes;
    }

    pub(super) fn buffers(&self) -> [usize; 3] {
        self.buffers_for(self.chunk_bytes, self.room)
    }

    fn buffers_for(&self, chunk_bytes: u64, room: Room) -> [usize; 3] {
        let window = (chunk_bytes + room.lookahead).min(self.size - self.part.start);
        let carried = self.store_unit.unwrap_or(0);
        [
            carried.max(window as usize),
            self.program.state_bytes.next_multiple_of(4),
            carried + room.output as usize * usize::from(self.program.chunk_emits),
        ]
    }

    pub(super) fn process(
        &self,
        backend: &mut dyn Backend,
        ticket: &mut Ticket<'_, Restart>,
    ) -> Flow<Restart> {
        let start = self.part.start + ticket.index() * self.batch_bytes;
        let chunks = start..self.part.end.min(start + self.batch_bytes);
        if chunks.is_empty() {
            return Ok(ControlFlow::Break(ticket.receive()?));
        }
        let is_serial = self.program.is_serial();
        let before = if is_serial {
            // All that can be done while it waits.
            backend.run(&[self.load(&self.window(start, self.usual_lookahead()))])?;
            ticket.receive()?;
            &self.merger.lock().state.clone()
        } else {
            &self.initial_state
        };
        let (state, emitted) = match self.compute(backend, &chunks, before, is_serial) {
            Ok(computed) => computed,
            Err(Halt::Other(fault)) => return Err(fault),
            Err(Halt::Short(room)) => return Ok(ControlFlow::Break(Some((start, room)))),
            Err(Halt::Program(fault, offset)) => {
                ticket.receive()?;
                return Err(match backend.node() {
                    Some(_) => self.confirm_on_the_cpu(fault.kind, &chunks, before),
                    None => self.program.stopped(fault, Some(offset)).into(),
                });
            }
        };
        let fetched = self.store_unit.is_none().then(|| emitted.fetch(backend));
        let fetched = fetched.transpose()?;

        ticket.receive()?;
        let mut merger = self.merger.lock();
        match fetched {
            Some(bytes) => merger.output.write(&bytes)?,
            None => merger.output.store(backend, &self.stub, emitted)?,
        }
        // From here on no backend can fail, so nothing is merged twice.
        merger.merge(state)?;
        drop(merger);
        ticket.pass(None)?;
        self.view.source.meter.reach(chunks.end);
        Ok(ControlFlow::Continue(()))
    }

    /// A status does not say where a program stopped, nor prove that it was to blame.
    fn confirm_on_the_cpu(&self, kind: FaultKind, chunks: &Range<u64>, before: &[u8]) -> Fault {
        let cpu = &mut CpuBackend::with_buffers(&self.buffers());
        match self.compute(cpu, chunks, before, false) {
            Err(Halt::Program(fault, at)) => self.program.stopped(fault, Some(at)).into(),
            Err(Halt::Other(fault)) => fault,
            _ => Fault::Backend(format!("it said that {kind}, and the CPU disagrees")),
        }
    }

    /// Gives the state after these chunks, and their output. Chunks that have any come one to a batch.
    fn compute(
        &self,
        backend: &mut dyn Backend,
        chunks: &Range<u64>,
        before: &[u8],
        is_loaded: bool,
    ) -> Result<(Vec<u8>, Emitted), Halt> {
        let (mut length, mut checksum, mut state) = (0, crc32c(before), Vec::new());
        for position in chunks.clone().step_by(self.chunk_bytes as usize) {
            let put = (position == chunks.start).then_some(before);
            let fetch = position + self.chunk_bytes >= chunks.end;
            let done = self.chunk(backend, position, is_loaded, put, fetch)?;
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
        backend: &mut dyn Backend,
        position: u64,
        mut is_loaded: bool,
        put: Option<&[u8]>,
        fetch: bool,
    ) -> Result<Done, Halt> {
        let state = Region::start_of(STATE, self.program.state_bytes);
        let put = put.filter(|bytes| !bytes.is_empty()).map(|bytes| {
            if bytes.iter().any(|&byte| byte != 0) {
                return Step::Put(bytes, state);
            }
            Step::Fill(state.part(0..bytes.len().next_multiple_of(4)))
        });
        let fetch = (fetch && state.length > 0).then_some(Step::Fetch(state));
        let mut lookahead = self.usual_lookahead();
        loop {
            let window = self.window(position, lookahead);
            let input = Region::start_of(INPUT, window.length);
            let operands = [input, state, Region::start_of(OUTPUT, self.output_room())];
            let cparams = stub::cparams(&window);
            let run = Step::Run(&self.stub, &operands, cparams, self.parameters);
            let load = (!is_loaded).then(|| self.load(&window));
            let chain = Vec::from_iter([put, load, Some(run), fetch].into_iter().flatten());
            let mut done = backend
                .run(&chain)
                .map_err(|why| self.halt(why, position))?;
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
        halt.unwrap_or_else(|| Halt::Other(self.view.source.file.error(error()).into()))
    }

    /// One long record does not make every window long.
    fn usual_lookahead(&self) -> u64 {
        Room::first(self.program.records, self.chunk_bytes).lookahead
    }

    fn window(&self, position: u64, lookahead: u64) -> Window {
        let (records, chunk_bytes) = (self.program.records, self.chunk_bytes);
        Window::new(records, position, chunk_bytes, lookahead, self.size)
    }

    fn load(&self, window: &Window) -> Step<'_> {
        let to = Region::start_of(INPUT, window.length);
        Step::Load(&self.view.source.file, window.position, to)
    }

    fn output_room(&self) -> usize {
        self.room.output as usize * usize::from(self.program.chunk_emits)
    }
}
