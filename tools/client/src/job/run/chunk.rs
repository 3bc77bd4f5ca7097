// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a worker does with one ticket: a batch of chunks through `csd_chunk`, and then the merge.
//!
//! Where a delimiter may be quoted, only the batch before knows where a batch's first record starts.
//! A batch guesses that it follows the first delimiter, and is run again if that was wrong.

use std::ops::{ControlFlow, Range};

use nvme_csd_ebpf::{self as ebpf, FaultKind};
use parking_lot::Mutex;

use super::merger::Merger;
use super::runner::{Batch, Computed, MIN_SHORTENED_BYTES, Runner};
use super::view::View;
use super::window::{Room, Window};
use super::{Invocation, ProgramProblem, UserProgram};
use crate::backend::{Backend, CpuBackend, Fault, Region};
use crate::io::ROUND_CHUNKS;
use crate::job::{Error, ErrorKind};
use crate::pipeline::{Flow, Pipeline, Ticket};

/// A batch is long enough that its state is about this share of it, if it can be.
const INPUT_PER_STATE_BYTE: u64 = 8192;
const MAX_CHUNKS_IN_BATCH: u64 = 16;
/// Batches are not made longer unless that leaves so many.
const ENOUGH_BATCHES: u64 = 8;

/// Where to start again, and with what. The cursor that batches pass on is `None`.
type Restart = Option<(u64, Need)>;

#[derive(Clone, Copy)]
pub(super) enum Need {
    Room(Room),
    ShorterChunks,
}

/// The work on one source.
pub(super) struct Job<'a, 'job> {
    program: &'a UserProgram,
    runner: Runner<'a>,
    view: &'a View<'a>,
    chunk_bytes: u64,
    store_unit: Option<usize>,
    initial_state: Vec<u8>,
    /// Only the worker that has received the cursor takes it.
    merger: Mutex<&'a mut Merger<'job>>,
    /// The chunks that the present run of the pipeline works on.
    pub(super) part: Range<u64>,
    /// The source's size, or else less than that but more than any window of `part` reaches.
    pub(super) size: u64,
    pub(super) batch_bytes: u64,
    room: Room,
}

/// Why the chunks of a batch were not all run.
enum Halt {
    Short(Need),
    /// It holds the byte at this offset.
    LongRecord(u64),
    /// In the chunk at this offset.
    Program(ebpf::Fault, u64),
    Other(Fault),
}

impl<'a, 'job> Job<'a, 'job> {
    pub(super) fn new(
        merger: &'a mut Merger<'job>,
        runner: Runner<'a>,
        view: &'a View<'a>,
        how: &Invocation,
    ) -> Result<Self, Error> {
        let (program, chunk_bytes) = (merger.program, how.chunk_bytes as u64);
        let initial_state = merger.begin(runner.offset, |most| view.head(most).map(Some))?;
        Ok(Self {
            program,
            runner,
            view,
            chunk_bytes,
            store_unit: merger.store_unit(),
            initial_state: initial_state.unwrap_or_default(),
            merger: Mutex::new(merger),
            part: 0..0,
            size: 0,
            batch_bytes: chunk_bytes,
            room: Room::first(program.records, chunk_bytes),
        })
    }

    /// Runs the pipeline over the whole source, and gives its size. It starts again, with larger
    /// buffers, at a chunk whose last record or whose output did not fit, and with shorter chunks
    /// at one that cost too much.
    pub(super) fn stream(&mut self, pipeline: &mut Pipeline<'_>) -> Result<u64, Error> {
        self.fit(pipeline)?;
        let (mut start, mut first_chunk_bytes) = (0, self.chunk_bytes);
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
            match restart {
                Some((_, Need::Room(room))) => self.make_room(pipeline, room, first_chunk_bytes),
                Some((_, Need::ShorterChunks)) => {
                    self.chunk_bytes = MIN_SHORTENED_BYTES.max(self.chunk_bytes / 4);
                    (self.batch_bytes, first_chunk_bytes) = (self.chunk_bytes, self.chunk_bytes);
                }
                None => {}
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
            self.program.state_buffer_bytes(),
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
        if is_serial {
            // All that can be done while it waits.
            let window = self.window(start, self.usual_lookahead());
            backend.run(&[self.view.load(&window, self.runner.buffers.input)])?;
        }
        let (mut guess, mut serial_state) = (None, None);
        if is_serial || ticket.index() == 0 {
            ticket.receive()?;
            let merger = self.merger.lock();
            (guess, serial_state) = (merger.resume, is_serial.then(|| merger.state.clone()));
        }
        let state = serial_state.as_ref().unwrap_or(&self.initial_state);
        let mut before = self.program.state_range(state, guess);
        let mut computed = self.compute(backend, &chunks, &before, is_serial);
        if let Err(Halt::Other(fault)) = computed {
            return Err(fault);
        }

        // After a wrong guess the program saw parts of records, so even its faults mean nothing.
        ticket.receive()?;
        let resume = self.merger.lock().resume;
        if resume != guess {
            before = self.program.state_range(state, resume);
            computed = self.compute(backend, &chunks, &before, false);
        }
        let computed = match computed {
            Ok(computed) => computed,
            Err(Halt::Short(need)) => return Ok(ControlFlow::Break(Some((start, need)))),
            Err(Halt::Program(fault, _)) if backend.node().is_some() => {
                return Err(self.confirm_on_the_cpu(fault.kind, &chunks, &before));
            }
            Err(Halt::Program(fault, at)) => {
                return Err(self.program.stopped_in_chunk(fault, at).into());
            }
            Err(Halt::LongRecord(offset)) => {
                let kind = ErrorKind::Program(ProgramProblem::LongRecord(offset));
                return Err(self.view.source.file.error(kind).into());
            }
            Err(Halt::Other(fault)) => return Err(fault),
        };
        (self.merger.lock()).take(backend, self.runner.stub, computed)?;
        ticket.pass(None)?;
        self.view.source.meter.reach(chunks.end);
        Ok(ControlFlow::Continue(()))
    }

    /// A status does not say where a program stopped, nor prove that it was to blame.
    fn confirm_on_the_cpu(&self, kind: FaultKind, chunks: &Range<u64>, before: &[u8]) -> Fault {
        let cpu = &mut CpuBackend::with_buffers(&self.buffers());
        match self.compute(cpu, chunks, before, false) {
            Err(Halt::Program(fault, at)) => self.program.stopped_in_chunk(fault, at).into(),
            Err(Halt::Other(fault)) => fault,
            _ => Fault::Backend(format!("it said that {kind}, and the CPU disagrees")),
        }
    }

    /// Runs these chunks. Those that have any output come one to a batch.
    fn compute(
        &self,
        backend: &mut dyn Backend,
        chunks: &Range<u64>,
        before: &[u8],
        is_loaded: bool,
    ) -> Result<Computed, Halt> {
        let mut runner = self.runner;
        runner.output_room = self.room.output as usize * usize::from(self.program.chunk_emits);
        let mut batch = Batch::new(runner, before);
        for position in chunks.clone().step_by(self.chunk_bytes as usize) {
            let is_last = position + self.chunk_bytes >= chunks.end;
            self.chunk(backend, &mut batch, position, is_loaded, is_last)?;
        }
        batch.finish(backend).map_err(Halt::Other)
    }

    /// Runs one chunk, in ever longer windows until its last record is whole.
    fn chunk(
        &self,
        backend: &mut dyn Backend,
        batch: &mut Batch<'_>,
        position: u64,
        mut is_loaded: bool,
        is_last: bool,
    ) -> Result<(), Halt> {
        let (mut lookahead, buffer) = (self.usual_lookahead(), self.runner.buffers.input);
        loop {
            let window = self.window(position, lookahead);
            let input = Region::start_of(buffer, window.length);
            let load = (!is_loaded).then(|| self.view.load(&window, buffer));
            let is_done = batch.run(backend, (&window, input), load, is_last);
            if is_done.map_err(|why| self.halt(why, position))? {
                return Ok(());
            }
            if lookahead == self.room.lookahead {
                let need = self.room.for_a_longer_record().map(Need::Room);
                return Err(need.map_or(Halt::LongRecord(position + window.mark), Halt::Short));
            }
            (lookahead, is_loaded) = (self.room.lookahead.min(lookahead * 8), false);
        }
    }

    fn halt(&self, fault: Fault, position: u64) -> Halt {
        let Fault::Ebpf(fault) = fault else {
            return Halt::Other(fault);
        };
        let may_shorten =
            self.program.may_shorten_chunks() && self.chunk_bytes > MIN_SHORTENED_BYTES;
        match (fault.kind, self.room.for_more_output()) {
            (FaultKind::NoRoom, Some(room)) => Halt::Short(Need::Room(room)),
            (FaultKind::NoRoom | FaultKind::Budget, _) if may_shorten => {
                Halt::Short(Need::ShorterChunks)
            }
            _ => Halt::Program(fault, position),
        }
    }

    /// One long record does not make every window long.
    fn usual_lookahead(&self) -> u64 {
        Room::first(self.program.records, self.chunk_bytes).lookahead
    }

    fn window(&self, position: u64, lookahead: u64) -> Window {
        let (records, chunk_bytes) = (self.program.records, self.chunk_bytes);
        Window::new(records, position, chunk_bytes, lookahead, self.size)
    }
}
