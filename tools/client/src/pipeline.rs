// SPDX-License-Identifier: MIT OR Apache-2.0
//! Runs a job's chunks: many at once, in order where that matters, and again if a device fails.
//!
//! A *worker* is a thread with a backend of its own. It takes the next chunk's *ticket* from the
//! `sequencer`, and runs the job's code for that chunk as plain blocking code. The `selector` gives
//! each worker its backend, and another when that one fails. `depth` decides how many workers each
//! device has, which is how many chunks are in flight there.

mod chunks;
mod depth;
mod selector;
mod sequencer;
mod workers;

use std::iter;
use std::ops::{ControlFlow, Range};
use std::path::Path;

pub use chunks::Chunk;
pub(crate) use chunks::{Cut, HEAD, LARGE, TAIL};
use nvme_csd_programs::Program;
pub(crate) use selector::Pool;
use selector::Selector;
pub use sequencer::Ticket;
#[cfg(test)]
pub(crate) use sequencer::tests::run_serially;
pub(crate) use workers::in_parallel;

use crate::backend::{Backend, CpuBackend, Fault, Needs};
use crate::error::Error;
use crate::io::{JobFile, ROUND_BYTES, Sink, Source};
use crate::options::Options;
use crate::report::{Reason, Summary};

/// No job cuts its source any finer: this is one block of most filesystems.
const MIN_CHUNK_BYTES: usize = 4 << 10;

/// What to do with each chunk of a source.
pub trait Job: Sync {
    /// What each chunk hands to the next, such as the position of its output.
    type Cursor: Copy + Send;

    /// The size of each buffer that it needs for a chunk of at most this many bytes.
    fn buffers(&self, chunk_bytes: usize) -> Vec<usize>;

    /// Does the work for one chunk, on any thread, while other chunks are in flight.
    ///
    /// If a device fails, this is called again, perhaps with another backend. So it must not rely on
    /// what is in the buffers, and it must be safe to repeat. If it does not pass a cursor on, the
    /// next chunk gets the one that this chunk got.
    fn process(
        &self,
        backend: &mut dyn Backend,
        chunk: Chunk<'_>,
        ticket: &mut Ticket<'_, Self::Cursor>,
    ) -> Result<(), Fault>;

    /// The length of the output so far, given the cursor that the latest chunk passed on. The job
    /// must have stored every byte before that, and the destination is cut off there.
    fn output_bytes(&self, cursor: Self::Cursor) -> u64;
}

/// How the work on a chunk ends: with `Continue` once it is done, or with `Break` and the last
/// cursor if the run ends before this chunk.
pub(crate) type Flow<C> = Result<ControlFlow<C>, Fault>;

pub(crate) struct Pipeline<'a> {
    selector: Selector<'a>,
    /// The first worker's backend, which is kept from one run to the next.
    backend: Box<dyn Backend>,
}

impl<'a> Pipeline<'a> {
    /// Chooses the best device for a job. Errors name `subject` when no other file is to blame.
    pub(crate) fn open(
        subject: &'a Path,
        needs: Needs<'a>,
        options: &'a Options,
        pool: Option<&'a Pool>,
    ) -> Result<Self, Error> {
        let selector = Selector::new(subject, needs, options, pool);
        let backend = selector.best()?;
        Ok(Self { selector, backend })
    }

    /// Whether the next chunk would run on a device.
    pub(crate) fn has_device(&self) -> bool {
        self.backend.node().is_some()
    }

    /// Whether that device takes all the job's files peer-to-peer.
    pub(crate) fn is_peer_to_peer(&self) -> bool {
        self.has_device() && self.backend.staging().is_none()
    }

    /// The node of that device.
    pub(crate) fn node(&self) -> Option<&Path> {
        self.backend.node()
    }

    /// Whether the next chunk could run these programs, which the job can also do without.
    pub(crate) fn can_run(&self, programs: &[&Program], operands: usize) -> bool {
        self.backend.can_run(programs, operands)
    }

    /// What the ranges of a profile's programs start at a multiple of; `None` with no profile.
    pub(crate) fn profile_alignment(&self) -> Option<usize> {
        let info = self.backend.profile().and(self.backend.info());
        info.map(|info| info.alignment as usize)
    }

    /// What a program's ranges start at a multiple of.
    pub(crate) fn range_alignment(&self) -> usize {
        self.backend.info().map_or(1, |it| it.alignment as usize)
    }

    /// Whether the device lets a worker hold these buffers. The CPU always does.
    pub(crate) fn fits(&self, buffers: &[usize]) -> bool {
        self.backend.limits().is_none_or(|it| it.allow(buffers))
    }

    /// Whether the device lets a job hold enough of these buffers to keep it busy.
    pub(crate) fn has_room(&self, buffers: &[usize]) -> bool {
        self.backend.limits().is_some_and(|it| it.has_room(buffers))
    }

    /// The longest chunk whose `buffers` fit the device, found by halving `most`. If none does, the
    /// job will have to leave the device, and so has no reason to shorten its chunks.
    pub(crate) fn chunk_bytes(&self, most: usize, buffers: impl Fn(usize) -> Vec<usize>) -> usize {
        let halve = |&bytes: &usize| Some(bytes / 2).filter(|&half| half >= MIN_CHUNK_BYTES);
        let mut lengths = iter::successors(Some(most), halve);
        let fitting = lengths.find(|&bytes| self.fits(&buffers(bytes)));
        fitting.unwrap_or(most)
    }

    /// Accepts a lesser path, unless it is ruled out.
    pub(crate) fn settle_for(&self, reason: Reason) -> Result<(), Error> {
        self.selector.settle_for(reason)
    }

    /// What stores to `file` should start at a multiple of.
    pub(crate) fn store_alignment(&self, file: Option<&JobFile>) -> usize {
        file.map_or(1, |file| self.backend.store_alignment(file))
    }

    /// Whether a job of this many usual chunks should use [`LARGE`] ones, with these buffers.
    ///
    /// They take fewer commands, and commands are what a job costs the host. But whoever waits for
    /// a chunk waits longer, so they are only for a long job that has the only device to itself.
    pub(crate) fn suits_large_chunks(&self, chunks: u64, buffers: &[usize]) -> bool {
        chunks >= 4 * TAIL
            && !self.selector.has_rate()
            && self.has_room(buffers)
            && self.backend.is_alone()
            && self.selector.nodes().len() == 1
    }

    /// Runs `job` on each chunk of `source`, and gives the last cursor. The chunks are shorter than
    /// `cut` says if the device has no room for those.
    ///
    /// With a pipe at either end it works in rounds, which bounds the memory. `after_round` gets the
    /// part of the source that a round covered, while that can still be read.
    pub(crate) fn stream<J: Job>(
        &mut self,
        job: &J,
        (source, sink): (&Source, &Sink<'_>),
        mut cut: Cut,
        mut cursor: J::Cursor,
        after_round: impl Fn(Range<u64>) -> Result<(), Error>,
    ) -> Result<J::Cursor, Error> {
        let known = source.fill(0, ROUND_BYTES + 1)?;
        let buffers = |bytes: usize| job.buffers(known.min(bytes as u64) as usize);
        let fitting = self.chunk_bytes(cut.bytes as usize, buffers);
        if fitting < cut.bytes as usize {
            cut = Cut::even(fitting);
        }
        let mut start = 0;
        loop {
            // One more byte tells whether the round's last chunk is the source's.
            let size = source.fill(start, ROUND_BYTES + 1)?;
            let end = match source.is_pipe() || sink.is_pipe() {
                true => size.min(start + ROUND_BYTES),
                false => size,
            };
            let (chunks, longest) = (cut.count(end - start), cut.longest(end - start));
            cursor = self.run(&job.buffers(longest), chunks, cursor, |backend, ticket| {
                if ticket.index() >= chunks {
                    return Ok(ControlFlow::Break(ticket.receive()?));
                }
                let part = cut.range(ticket.index(), end - start);
                let chunk = Chunk::new(source, sink, start + part.start..start + part.end, size);
                ticket.weight = chunk.length as f64 / longest.max(1) as f64;
                job.process(backend, chunk, ticket)?;
                let received = ticket.receive()?;
                ticket.pass(received)?;
                source.meter.reach(start + part.end);
                Ok(ControlFlow::Continue(()))
            })?;
            after_round(start..end)?;
            sink.commit(job.output_bytes(cursor))?;
            if end == size {
                return Ok(cursor);
            }
            start = end;
        }
    }

    /// Calls `work` for chunks 0, 1, 2 and on, until one ends the run. This is for a job that finds
    /// its own chunks, of which there are about `chunks`. [`Job::process`] has the rules for `work`.
    pub(crate) fn run<C: Copy + Send>(
        &mut self,
        buffers: &[usize],
        chunks: u64,
        cursor: C,
        work: impl Fn(&mut dyn Backend, &mut Ticket<'_, C>) -> Flow<C> + Sync,
    ) -> Result<C, Error> {
        self.selector.allocate(&mut self.backend, buffers)?;
        let first = std::mem::replace(&mut self.backend, Box::new(CpuBackend::default()));
        let (outcome, last) = workers::run(&self.selector, first, buffers, chunks, cursor, &work);
        self.backend = last;
        outcome
    }

    /// [`Self::run`] for exactly `chunks` chunks that need nothing from each other.
    pub(crate) fn for_each(
        &mut self,
        buffers: &[usize],
        chunks: u64,
        work: impl Fn(&mut dyn Backend, u64) -> Result<(), Fault> + Sync,
    ) -> Result<(), Error> {
        self.run(buffers, chunks, (), |backend, ticket| {
            match ticket.index() {
                index if index < chunks => work(backend, index).map(ControlFlow::Continue),
                _ => Ok(ControlFlow::Break(())),
            }
        })
    }

    /// Lets the device go, and says how the job went.
    pub(crate) fn close(self) -> Summary {
        self.selector.close(self.backend)
    }
}
