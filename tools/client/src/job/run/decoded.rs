// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running a program on compressed input, in the buffer that it was decoded to.
//!
//! A buffer ends where a member does, which is usually within a record, and the next member is on
//! another backend. So a backend runs the program up to a little before the end of its buffer. The
//! host fetches the rest and the start of the next buffer, and runs those few records itself.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nvme_csd_ebpf::{self as ebpf, FaultKind, Mode};
use parking_lot::Mutex;

use super::merger::Merger;
use super::runner::{Batch, Computed, MIN_SHORTENED_BYTES, Runner};
use super::window::{Records, Room, Window};
use super::{Buffers, Invocation, ProgramProblem};
use crate::backend::{Backend, CpuBackend, Fault, Loadable, Region, Step};
use crate::error::program::{MAX_OUTPUT_BYTES, MAX_RECORD_BYTES};
use crate::io::JobFile;
use crate::job::consumer::{self, Consumer, Input, LongRecords};
use crate::job::{Error, ErrorKind};

/// What the host fetches first on each side of a border. It tries eight times as much if a record is longer.
const BORDER_BYTES: u64 = 1 << 10;
/// The host interprets the program on up to this much, which is sooner done than compiling it.
const MAX_INTERPRETED_BYTES: usize = 64 << 10;

/// The work on one source.
pub(super) struct Decoded<'a, 'job> {
    runner: Runner<'a>,
    interpreted: Loadable,
    source: &'a JobFile,
    long_records: &'a LongRecords<'a>,
    store_unit: usize,
    chunk_bytes: AtomicU64,
    /// Known once the program has read the source's header.
    initial_state: OnceLock<Vec<u8>>,
    order: Mutex<Order<'a, 'job>>,
}

/// What goes in the order of the content.
struct Order<'a, 'job> {
    merger: &'a mut Merger<'job>,
    held: Held,
    /// What was held did not end a record. Trying again after each short member would take
    /// quadratic time, so the next try waits for the content up to here.
    next_try: u64,
}

/// The content that the host has, from the first chunk that has not been run.
#[derive(Default)]
struct Held {
    position: u64,
    bytes: Vec<u8>,
}

/// Some of the content in a backend's buffer, and how to run it there.
#[derive(Clone, Copy)]
struct Text<'a> {
    runner: Runner<'a>,
    bytes: Region,
    position: u64,
    ends_the_source: bool,
}

/// A chunk that was run before its turn, as if its first record followed its first delimiter.
type Guess = Option<(Range<u64>, Computed)>;

/// Why [`Decoded::advance`] stopped.
enum Stop {
    /// It reached the end that it was given, or a chunk whose last record is not whole.
    Done,
    /// The program did, in the chunk that ends at this offset.
    Program(ebpf::Fault, u64),
}

impl<'a, 'job> Decoded<'a, 'job> {
    pub(super) fn new(
        merger: &'a mut Merger<'job>,
        mut runner: Runner<'a>,
        (source, long_records): (&'a JobFile, &'a LongRecords<'a>),
        how: &Invocation,
    ) -> Self {
        runner.buffers = Buffers::from(consumer::OWN_BUFFERS);
        Self {
            runner,
            interpreted: Loadable::new(runner.program.chunk.clone(), Mode::Interpreted),
            source,
            long_records,
            store_unit: merger.store_unit().unwrap_or(0),
            chunk_bytes: AtomicU64::new(how.chunk_bytes as u64),
            initial_state: OnceLock::new(),
            order: Mutex::new(Order {
                merger,
                held: Held::default(),
                next_try: 0,
            }),
        }
    }

    /// Runs what is left after the last member, and gives the length of the content.
    pub(super) fn finish(&self) -> Result<u64, Error> {
        let order = &mut *self.order.lock();
        let end = order.held.end();
        let finished = self
            .begin(order, None)
            .and_then(|_| self.run_held(order, end, true));
        finished.map_err(|fault| fault.on_the_cpu(self.source))?;
        Ok(end)
    }

    /// Lets the program read the header, and says whether it has. With no more input, it must.
    fn begin(
        &self,
        Order { merger, held, .. }: &mut Order<'_, '_>,
        mut more: Option<(&mut dyn Backend, &Input<'_>)>,
    ) -> Result<bool, Fault> {
        if self.initial_state.get().is_some() {
            return Ok(true);
        }
        let state = merger.begin(self.runner.offset, |most| {
            if let Some((backend, input)) = &mut more {
                held.extend_to(most + 1, *backend, input)?;
            }
            let is_whole = held.end() <= most;
            let head = || {
                (
                    held.bytes[..held.end().min(most) as usize].to_vec(),
                    is_whole,
                )
            };
            Ok::<_, Fault>((more.is_none() || !is_whole).then(head))
        })?;
        Ok(state.map(|it| self.initial_state.set(it)).is_some())
    }

    fn output_room(&self, input_bytes: usize) -> usize {
        let room = Room::first(Records::None, input_bytes as u64);
        room.output as usize * usize::from(self.runner.program.chunk_emits)
    }

    /// How much of a buffer's end is left to the host at first.
    fn margin(&self) -> u64 {
        match self.runner.program.records {
            Records::None => 0,
            Records::Delimited(_) => BORDER_BYTES,
            Records::Sized(bytes) => bytes,
        }
    }

    /// `None` if the chunk's last record is not whole in `text`.
    fn compute(
        &self,
        backend: &mut dyn Backend,
        text: Text<'_>,
        chunk: &Range<u64>,
        (state, resume): (&[u8], Option<u64>),
    ) -> Result<Option<Computed>, Fault> {
        let (program, end) = (
            self.runner.program,
            text.position + text.bytes.length as u64,
        );
        let size = if text.ends_the_source { end } else { u64::MAX };
        let lookahead = end - chunk.end;
        let window = Window::new(
            program.records,
            chunk.start,
            chunk.end - chunk.start,
            lookahead,
            size,
        );
        let start = (chunk.start - text.position) as usize;
        if start + window.length > text.bytes.length {
            return Ok(None);
        }
        let input = text.bytes.part(start..start + window.length);
        let state = program.state_range(state, resume);
        let mut batch = Batch::new(text.runner, &state);
        let is_done = batch.run(backend, (&window, input), None, true)?;
        is_done.then(|| batch.finish(backend)).transpose()
    }

    fn next_chunk(&self, start: u64, end: u64) -> Range<u64> {
        start..end.min(start + self.chunk_bytes.load(Relaxed))
    }

    /// Runs the first chunk of `text` without waiting for those before it, if the program allows.
    fn guess(&self, backend: &mut dyn Backend, text: Text<'_>) -> Result<Guess, Fault> {
        let length = (text.bytes.length as u64).saturating_sub(self.margin());
        let chunk = self.next_chunk(text.position, text.position + length);
        let can_guess = !self.runner.program.is_serial() && !chunk.is_empty();
        let Some(state) = self.initial_state.get().filter(|_| can_guess) else {
            return Ok(None);
        };
        match self.compute(backend, text, &chunk, (state, None)) {
            // After a wrong guess the program saw parts of records, so its faults mean nothing.
            Err(Fault::Ebpf(_)) => Ok(None),
            computed => Ok(computed?.map(|it| (chunk, it))),
        }
    }

    /// Runs and merges the chunks from the next one up to `end`.
    fn advance(
        &self,
        Order { merger, held, .. }: &mut Order<'_, '_>,
        (backend, text): (&mut dyn Backend, Text<'_>),
        end: u64,
        mut guess: Guess,
    ) -> Result<Stop, Fault> {
        let program = self.runner.program;
        while held.position < end {
            let chunk = self.next_chunk(held.position, end);
            let state = self.initial_state.get().filter(|_| !program.is_serial());
            let before = (&state.unwrap_or(&merger.state)[..], merger.resume);
            let computed = match guess.take() {
                Some((guessed, it)) if guessed == chunk && merger.resume.is_none() => Ok(Some(it)),
                _ => self.compute(backend, text, &chunk, before),
            };
            match computed {
                Ok(Some(computed)) => merger.take(backend, text.runner.stub, computed)?,
                Ok(None) => break,
                Err(Fault::Ebpf(fault)) if self.shorten(fault.kind, &chunk) => continue,
                Err(Fault::Ebpf(fault)) => return Ok(Stop::Program(fault, chunk.end)),
                Err(fault) => return Err(fault),
            }
            held.drop_to(chunk.end);
        }
        Ok(Stop::Done)
    }

    /// Makes all chunks shorter than this one, if that may keep the program from stopping so.
    fn shorten(&self, kind: FaultKind, chunk: &Range<u64>) -> bool {
        let length = chunk.end - chunk.start;
        let helps = kind == FaultKind::NoRoom
            || kind == FaultKind::Budget && self.runner.program.may_shorten_chunks();
        let can = helps && length > MIN_SHORTENED_BYTES;
        if can {
            let shorter = MIN_SHORTENED_BYTES.max(length.next_power_of_two() / 4);
            self.chunk_bytes.store(shorter, Relaxed);
        }
        can
    }

    /// [`Self::advance`] on the host, over what it holds.
    fn run_held(
        &self,
        order: &mut Order<'_, '_>,
        end: u64,
        ends_the_source: bool,
    ) -> Result<(), Fault> {
        let (program, length) = (self.runner.program, order.held.bytes.len());
        let mut runner = self.runner;
        if length <= MAX_INTERPRETED_BYTES {
            runner.stub = &self.interpreted;
        }
        // Only the pages that are written cost anything.
        runner.output_room = MAX_OUTPUT_BYTES as usize * usize::from(program.chunk_emits);
        (runner.buffers, runner.stores) = (Buffers::from(0), false);
        let sizes = [length, program.state_buffer_bytes(), runner.output_room];
        let cpu = &mut CpuBackend::with_buffers(&sizes);
        let text = Text {
            runner,
            bytes: Region::start_of(runner.buffers.input, length),
            position: order.held.position,
            ends_the_source,
        };
        cpu.run(&[Step::Put(&order.held.bytes, text.bytes)])?;
        match self.advance(order, (cpu, text), end, None)? {
            Stop::Done => Ok(()),
            Stop::Program(fault, _) => {
                Err(program.stopped_in_chunk(fault, order.held.position).into())
            }
        }
    }

    /// Has the host run the chunks up to `end`, and says whether `input` has enough for that.
    fn run_on_the_host(
        &self,
        order: &mut Order<'_, '_>,
        (backend, input): (&mut dyn Backend, &Input<'_>),
        end: u64,
    ) -> Result<bool, Fault> {
        let mut lookahead = self.margin();
        while order.held.position < end {
            order.held.extend_to(end + lookahead, backend, input)?;
            let Held { position, bytes } = &order.held;
            self.long_records.allow(backend, *position, bytes.len())?;
            self.run_held(order, end, false)?;
            if order.held.position < end && order.held.end() >= input.end() {
                let (held, stuck) = (&order.held, self.next_chunk(order.held.position, end).end);
                if held.end() - stuck > MAX_RECORD_BYTES {
                    let kind = ErrorKind::Program(ProgramProblem::LongRecord(stuck));
                    return Err(self.source.error(kind).into());
                }
                order.next_try = held.end() + held.bytes.len() as u64 / 8;
                return Ok(false);
            }
            lookahead = BORDER_BYTES.max(8 * lookahead);
        }
        Ok(true)
    }

    /// Runs as much of `input` as ends in whole records.
    fn run_input(
        &self,
        order: &mut Order<'_, '_>,
        (backend, input): (&mut dyn Backend, &Input<'_>),
        text: Text<'_>,
        mut guess: Guess,
    ) -> Result<(), Fault> {
        let alignment = backend.info().map_or(1, |info| u64::from(info.alignment));
        let mut margin = self.margin();
        loop {
            let done = order.held.position.saturating_sub(input.position);
            let start = input.position + done.next_multiple_of(alignment);
            let end = input.end().saturating_sub(margin);
            if !self.run_on_the_host(order, (backend, input), start.min(input.end()))?
                || start >= end
            {
                return Ok(());
            }
            match self.advance(order, (backend, text), end, guess.take())? {
                Stop::Done if order.held.position == end => return Ok(()),
                Stop::Done => margin *= 8,
                // The host has room for more output, and can say where the program stopped.
                Stop::Program(fault, chunk_end) => {
                    let is_full = fault.kind == FaultKind::NoRoom;
                    let position = order.held.position;
                    order.held.extend_to(input.end(), backend, input)?;
                    self.run_held(order, chunk_end, false)?;
                    if !is_full {
                        let why = format!("it said that {}, and the CPU disagrees", fault.kind);
                        return Err(Fault::Backend(why));
                    }
                    self.long_records.allow(backend, position, usize::MAX)?;
                }
            }
        }
    }
}

impl Consumer for Decoded<'_, '_> {
    fn buffers(&self, chunk_bytes: usize) -> Vec<usize> {
        let (carried, state) = (self.store_unit, self.runner.program.state_buffer_bytes());
        vec![carried, state, carried + self.output_room(chunk_bytes)]
    }

    fn take(&self, backend: &mut dyn Backend, mut input: Input<'_>) -> Result<(), Fault> {
        let mut text = Text {
            runner: self.runner,
            bytes: input.bytes,
            position: input.position,
            ends_the_source: false,
        };
        text.runner.output_room = self.output_room(input.bytes.length);
        let guess = self.guess(backend, text)?;
        input.wait_for_earlier()?;
        let order = &mut *self.order.lock();
        if input.end() > order.held.position.max(order.next_try)
            && self.begin(order, Some((backend, &input)))?
        {
            self.run_input(order, (backend, &input), text, guess)?;
        }
        order.held.extend_to(input.end(), backend, &input)
    }
}

impl Held {
    fn end(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }

    /// Fetches what it lacks up to `end`, as far as `input` goes.
    fn extend_to(
        &mut self,
        end: u64,
        backend: &mut dyn Backend,
        input: &Input<'_>,
    ) -> Result<(), Fault> {
        let missing = self.end()..end.min(input.end());
        if !missing.is_empty() {
            self.bytes.extend(input.fetch(backend, missing)?);
        }
        Ok(())
    }

    fn drop_to(&mut self, position: u64) {
        self.bytes
            .drain(..(position.min(self.end()) - self.position) as usize);
        self.position = position;
    }
}
