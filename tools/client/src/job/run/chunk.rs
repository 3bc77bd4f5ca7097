// SPDX-License-Identifier: MIT OR Apache-2.0
//! What a worker does with one ticket: a batch of chunks through `csd_chunk`, and then the merge.
//!
//! Where a delimiter may be quoted, only the batch before knows where a batch's first record starts.
//! A batch guesses that it follows the first delimiter, and is run again if that was wrong.

use std::ops::{ControlFlow, Range};

use crc32c::crc32c;
use nvme_csd_ebpf::{self as ebpf, FaultKind};
use parking_lot::Mutex;

use super::merger::Merger;
use super::output::Emitted;
use super::view::View;
use super::window::{Room, Window};
use super::{INPUT, Invocation, OUTPUT, ProgramProblem, STATE, UserProgram, parts, stub};
use crate::backend::{Backend, CpuBackend, Done, Fault, Loadable, Region, Step};
use crate::io::ROUND_CHUNKS;
use crate::job::{Error, ErrorKind};
use crate::pipeline::{Flow, Pipeline, Ticket};

/// A batch is long enough that its state is about this share of it, if it can be.
const INPUT_PER_STATE_BYTE: u64 = 8192;
const MAX_CHUNKS_IN_BATCH: u64 = 16;
/// Batches are not made longer unless that leaves so many.
const ENOUGH_BATCHES: u64 = 8;

/// A chunk that costs too much is not shortened to less than this.
const MIN_SHORTENED_BYTES: u64 = 64 << 10;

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
    stub: &'a Loadable,
    parameters: &'a [u8],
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

/// What a batch left.
struct Computed {
    state: Vec<u8>,
    emitted: Emitted,
    /// The output, unless the backend is to store it.
    fetched: Option<Vec<u8>>,
}

impl<'a, 'job> Job<'a, 'job> {
    pub(super) fn new(
        merger: &'a mut Merger<'job>,
        stub: &'a Loadable,
        view: &'a View<'a>,
        how: &Invocation,
    ) -> Result<Self, Error> {
        let (program, chunk_bytes) = (merger.program, how.chunk_bytes as u64);
        Ok(Self {
            program,
            stub,
            parameters: merger.parameters,
            view,
            chunk_bytes,
            store_unit: (merger.output.store_unit).filter(|_| program.value_bytes.is_none()),
            initial_state: merger.begin(view)?,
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
            self.program.state_range_bytes().next_multiple_of(4),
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
            backend.run(&[self.view.load(&self.window(start, self.usual_lookahead()))])?;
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
        let mut merger = self.merger.lock();
        match computed.fetched {
            Some(mut bytes) => merger.accept(&mut bytes)?,
            None => merger.output.store(backend, self.stub, computed.emitted)?,
        }
        // From here on no backend can fail, so nothing is merged twice.
        merger.merge(computed.state)?;
        drop(merger);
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
        let emitted = Emitted { length, checksum };
        let fetched = self.store_unit.is_none().then(|| emitted.fetch(backend));
        Ok(Computed {
            state,
            emitted,
            fetched: fetched.transpose().map_err(Halt::Other)?,
        })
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
        let state = Region::start_of(STATE, self.program.state_range_bytes());
        let put = put.unwrap_or_default();
        let mut puts = parts(put.len()).map(|part| match &put[part.clone()] {
            bytes if bytes.iter().any(|&byte| byte != 0) => Step::Put(bytes, state.part(part)),
            _ => Step::Fill(state.part(part.start..part.end.next_multiple_of(4))),
        });
        let mut fetches = parts(state.length * usize::from(fetch)).map(|part| state.part(part));
        // The first part of the state goes in the chain of the run, and is usually all of it.
        let (put, fetch) = (puts.next(), fetches.next().map(Step::Fetch));
        for step in puts {
            backend.run(&[step]).map_err(Halt::Other)?;
        }
        let mut lookahead = self.usual_lookahead();
        loop {
            let window = self.window(position, lookahead);
            let input = Region::start_of(INPUT, window.length);
            let operands = [input, state, Region::start_of(OUTPUT, self.output_room())];
            let cparams = stub::cparams(&window, self.view.offset);
            let run = Step::Run(self.stub, &operands, cparams, self.parameters);
            let load = (!is_loaded).then(|| self.view.load(&window));
            let chain = Vec::from_iter([put, load, Some(run), fetch].into_iter().flatten());
            let mut done = backend
                .run(&chain)
                .map_err(|why| self.halt(why, position))?;
            let data = fetch.and_then(|_| done.pop()).map(|fetched| fetched.data);
            let result = done.pop().map_or(0, |run| run.result);
            if result != stub::UNFINISHED {
                let mut data = data.unwrap_or_default();
                for part in fetches {
                    data.extend(backend.fetch(part).map_err(Halt::Other)?);
                }
                return Ok(Done { result, data });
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

    fn output_room(&self) -> usize {
        self.room.output as usize * usize::from(self.program.chunk_emits)
    }
}
