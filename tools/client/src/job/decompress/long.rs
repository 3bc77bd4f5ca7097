// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decoding one gzip member of any length on the device, with inflate-part.
//!
//! Each run fills the output buffer, and leaves the next its state in local memory. So there is a
//! single worker. A chunk is several runs, and ends by fetching the state. That *checkpoint* is what
//! the next chunk starts from, also when it is retried or has to take another backend.

use std::mem;

use nvme_csd_programs::decode::{self, Refusal};
use nvme_csd_programs::inflate_part::{self, FIRST, HEAD_BYTES, Head, STATE_BYTES};
use nvme_csd_programs::member::TRAILER_BYTES;
use nvme_csd_programs::{Failure, Format, INFLATE_PART, INFLATE_PART_CHECK, Program};
use parking_lot::Mutex;

use super::batches::MIN_LOAD_BYTES;
use super::output::Output;
use super::stream::{Stream, error_kind};
use super::unpack::Lengths;
use super::{Boundary, MAX_PLAIN_BYTES, PACKED, PLAIN, Round, most_packed};
use crate::backend::{Backend, CpuBackend, DWORD, Fault, Region, Step};
use crate::job::{Error, ErrorKind};
use crate::pipeline::Pipeline;

const PROGRAMS: [&Program; 2] = [&INFLATE_PART, &INFLATE_PART_CHECK];
const OPERANDS: usize = 4;
/// A state goes to the host and back for this much output, which is 0.4% of it.
const CHECKPOINT_BYTES: usize = 16 << 20;
/// Bounds the time of a chunk on a device with little local memory.
const MAX_RUNS: usize = 256;
/// A run's output ends at a multiple of this, so that stores are aligned on any filesystem.
const ALIGNMENT_BYTES: usize = 64 << 10;
/// Most headers are within the first. One that is not within the last is left to the CPU.
const HEADER_BYTES: [u64; 3] = [256, 8 << 10, 128 << 10];

const DIFFERENCE: Fault = Fault::Program(&INFLATE_PART, Failure::Difference);

/// A point between two runs.
#[derive(Clone, Copy)]
struct Cursor {
    at: Boundary,
    /// `None` before the first run.
    head: Option<Head>,
    /// How much input will probably fill the output.
    load_bytes: usize,
}

struct Checkpoint {
    cursor: Cursor,
    /// Empty before the first run and after the last.
    state: Vec<u8>,
}

/// Why a run made no progress.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stuck {
    OutOfInput,
    Invalid,
}

/// Whether the next chunk would run on a device that can do this.
pub(super) fn suits(pipeline: &Pipeline<'_>) -> bool {
    pipeline.has_device() && pipeline.can_run(&PROGRAMS, OPERANDS)
}

/// Decodes the member that `stream` is looking at, and gives its end. Gives `at`, having done
/// nothing, if its header is not valid or the device has too little memory.
pub(super) fn decode(
    pipeline: &mut Pipeline<'_>,
    stream: &Stream<'_>,
    output: Output<'_>,
    at: Boundary,
) -> Result<Boundary, Error> {
    let most = |room| buffers(output, most_packed(room), room);
    let room = pipeline.chunk_bytes(MAX_PLAIN_BYTES, most);
    let header_bytes = header_bytes(stream, at.packed)?;
    let Some(header_bytes) = header_bytes.filter(|_| pipeline.fits(&most(room))) else {
        return Ok(at);
    };
    let mut checkpoint = Checkpoint {
        cursor: Cursor {
            at: at.after(header_bytes as u32, 0, false),
            head: None,
            load_bytes: usize::MAX,
        },
        state: Vec::new(),
    };
    let fail = |refusal: Option<Refusal>| {
        let kind = refusal.map(|it| error_kind(Format::Gzip, at.packed, it));
        Err((stream.source.file).error(kind.unwrap_or(ErrorKind::CutOff)))
    };
    let start = at.plain;
    let (end, head) = loop {
        let Cursor { at, head, .. } = checkpoint.cursor;
        if !output.wants(start) {
            return Ok(at);
        }
        if let Some(head) = head.filter(|head| head.has_ended()) {
            break (at, head);
        }
        let round = Round::at(at, stream.source, output, Format::Gzip)?;
        checkpoint = match round.next_checkpoint(pipeline, &checkpoint, room)? {
            Ok(next) => next,
            Err(Stuck::OutOfInput) => return fail(None),
            Err(Stuck::Invalid) => return fail(Some(decode::INVALID)),
        };
        output.commit(checkpoint.cursor.at.plain)?;
    };
    let trailer = stream.peek(end.packed..end.packed + TRAILER_BYTES as u64)?;
    match trailer.as_chunks().0 {
        [crc, ..] if *crc != head.crc.to_le_bytes() => fail(Some(decode::BAD_CRC)),
        [_, size] if *size != (head.total_bytes as u32).to_le_bytes() => {
            fail(Some(decode::BAD_LENGTH))
        }
        [_, _] => Ok(end.after(TRAILER_BYTES as u32, 0, false)),
        _ => fail(None),
    }
}

fn header_bytes(stream: &Stream<'_>, offset: u64) -> Result<Option<usize>, Error> {
    for bytes in HEADER_BYTES {
        if let Some(found) = decode::gzip_header_bytes(&stream.peek(offset..offset + bytes)?) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn buffers(output: Output<'_>, packed: usize, plain: usize) -> Vec<usize> {
    [
        output.buffers(DWORD + packed, DWORD + plain),
        vec![STATE_BYTES; 2],
    ]
    .concat()
}

fn state(buffer: usize) -> Region {
    Region::start_of(buffer, STATE_BYTES)
}

impl Round<'_> {
    /// Decodes one chunk, in runs of at most `room` bytes.
    fn next_checkpoint(
        &self,
        pipeline: &mut Pipeline<'_>,
        from: &Checkpoint,
        room: usize,
    ) -> Result<Result<Checkpoint, Stuck>, Error> {
        let buffers = buffers(self.output, self.loadable(from.cursor.at, room), room);
        // A run reads its state from one of these buffers, and writes the other.
        let states = [buffers.len() - 2, buffers.len() - 1];
        let runs = Mutex::new((CHECKPOINT_BYTES / room).min(MAX_RUNS));
        let outcome = Mutex::new(Err(Stuck::OutOfInput));
        pipeline.for_each(&buffers, 1, |backend, _| {
            // A retry is a single run, which a device that fails often can still finish.
            let runs = mem::replace(&mut *runs.lock(), 1);
            let reached = self.chunk(backend, from, states, room, runs)?;
            if let (Err(stuck), Some(_)) = (&reached, backend.node()) {
                let mut cpu = CpuBackend::beside(&self.source.file, &buffers)?;
                from.restore(&mut cpu, states)?;
                if self.decode_part(&mut cpu, from.cursor, states, room)?.err() != Some(*stuck) {
                    let name = INFLATE_PART.name;
                    return Err(Fault::Backend(format!("{name} refused a sound member")));
                }
            }
            *outcome.lock() = reached;
            Ok(())
        })?;
        Ok(outcome.into_inner())
    }

    /// It ends before a run that is stuck, unless that is its first.
    fn chunk(
        &self,
        backend: &mut dyn Backend,
        from: &Checkpoint,
        mut states: [usize; 2],
        room: usize,
        runs: usize,
    ) -> Result<Result<Checkpoint, Stuck>, Fault> {
        if !backend.can_run(&PROGRAMS, OPERANDS) {
            let why = format!("it cannot run {}", INFLATE_PART.name);
            return Err(Fault::Unsuitable(why));
        }
        from.restore(backend, states)?;
        let mut cursor = from.cursor;
        for run in 0..runs {
            let next = match self.decode_part(backend, cursor, states, room)? {
                Ok(next) => next,
                Err(stuck) if run == 0 => return Ok(Err(stuck)),
                Err(_) => break,
            };
            let written = next.at.plain - cursor.at.plain;
            self.output
                .take(backend, cursor.at.plain, written as usize)?;
            self.source.meter.reach(next.at.packed);
            cursor = next;
            if cursor.head.is_some_and(Head::has_ended) {
                let state = Vec::new();
                return Ok(Ok(Checkpoint { cursor, state }));
            }
            states.reverse();
        }
        let state = backend.fetch(state(states[0]))?;
        if !inflate_part::is_valid(&state) || Head::parse(&state) != cursor.head {
            return Err(DIFFERENCE);
        }
        Ok(Ok(Checkpoint { cursor, state }))
    }

    /// Loads the input of one run, decodes it from the first of `states`, and checks that.
    fn decode_part(
        &self,
        backend: &mut dyn Backend,
        cursor: Cursor,
        states: [usize; 2],
        room: usize,
    ) -> Result<Result<Cursor, Stuck>, Fault> {
        let (at, skips, [before, after]) = (cursor.at, self.skips(cursor.at), states.map(state));
        let first = if cursor.head.is_none() { FIRST } else { 0 };
        let cparams = [skips.cparams()[0] | first, 0];
        let wanted = room - (at.plain % room.min(ALIGNMENT_BYTES) as u64) as usize;
        let output = |bytes| Region::start_of(PLAIN, usize::from(skips.plain) + bytes);
        let most = self.loadable(at, room);
        let mut loaded = cursor.load_bytes.min(most);
        let (input, result, head) = loop {
            let input = Region::start_of(PACKED, usize::from(skips.packed) + loaded);
            let done = backend.run(&[
                Step::Load(
                    &self.source.file,
                    at.packed - u64::from(skips.packed),
                    input,
                ),
                Step::Execute(
                    &INFLATE_PART,
                    &[input, output(wanted), before, after],
                    cparams,
                ),
                Step::Fetch(after.part(0..HEAD_BYTES)),
            ]);
            let done = match done {
                Err(Fault::Program(_, Failure::InvalidInput)) => return Ok(Err(Stuck::Invalid)),
                done => done?,
            };
            let (result, head) = (done[1].result, Head::parse(&done[2].data));
            let head = head.ok_or(DIFFERENCE)?;
            // A short output would end within a block, which then goes through host memory.
            if Lengths::of(result).plain >= wanted || head.has_ended() || loaded == most {
                break (input, result, head);
            }
            loaded = most;
        };

        let (used, earlier) = (Lengths::of(result), cursor.head.unwrap_or_default());
        let check = [output(used.plain), input, before, after];
        let check = Step::Execute(&INFLATE_PART_CHECK, &check, cparams);
        let is_sound = used.packed <= loaded
            && used.plain <= wanted
            && head.total_bytes == earlier.total_bytes + used.plain as u64
            && (backend.node().is_none() || backend.run(&[check])?[0].result == result);
        if !is_sound {
            return Err(DIFFERENCE);
        }
        if used.packed == 0 && head == earlier {
            return Ok(Err(Stuck::OutOfInput));
        }
        let to_fill = used.packed as u64 * room as u64 / used.plain.max(1) as u64;
        Ok(Ok(Cursor {
            at: at.after(used.packed as u32, used.plain as u32, false),
            head: Some(head),
            load_bytes: (to_fill * 5 / 4).min(most as u64) as usize + MIN_LOAD_BYTES,
        }))
    }
}

impl Checkpoint {
    /// Gives a backend the state for its first run.
    fn restore(&self, backend: &mut dyn Backend, states: [usize; 2]) -> Result<(), Fault> {
        if !self.state.is_empty() {
            backend.run(&[Step::Put(&self.state, state(states[0]))])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
