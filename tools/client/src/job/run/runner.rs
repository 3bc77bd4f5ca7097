// SPDX-License-Identifier: MIT OR Apache-2.0
//! Running `csd_chunk` on a backend, and checking what it left.

use crc32c::crc32c;

use super::merger::Merger;
use super::output::Emitted;
use super::window::Window;
use super::{Buffers, UserProgram, stub};
use crate::backend::{Backend, Fault, Loadable, Region, Step};

/// A chunk that costs too much is not shortened to less than this.
pub(super) const MIN_SHORTENED_BYTES: u64 = 64 << 10;

/// A program on one source.
#[derive(Clone, Copy)]
pub(super) struct Runner<'a> {
    pub(super) program: &'a UserProgram,
    pub(super) stub: &'a Loadable,
    pub(super) parameters: &'a [u8],
    /// The length of the job's earlier sources, which a program's offsets include.
    pub(super) offset: u64,
    pub(super) buffers: Buffers,
    pub(super) output_room: usize,
    /// Whether the output stays in the backend, to be stored from there.
    pub(super) stores: bool,
}

/// Consecutive runs, between which the state stays on the backend.
pub(super) struct Batch<'a> {
    runner: Runner<'a>,
    /// The state for the first run, until that has been done.
    before: Option<&'a [u8]>,
    after: Vec<u8>,
    output_bytes: u64,
    checksum: u32,
}

/// What a batch left.
pub(super) struct Computed {
    pub(super) state: Vec<u8>,
    pub(super) emitted: Emitted,
    /// The output, unless the backend is to store it.
    pub(super) fetched: Option<Vec<u8>>,
}

impl<'a> Runner<'a> {
    /// It uses a backend's first buffers, and has no room for output yet.
    pub(super) fn new(merger: &Merger<'a>, stub: &'a Loadable, offset: u64) -> Self {
        Self {
            program: merger.program,
            stub,
            parameters: merger.parameters,
            offset,
            buffers: Buffers::from(0),
            output_room: 0,
            stores: merger.store_unit().is_some(),
        }
    }
}

impl<'a> Batch<'a> {
    /// `state` comes from [`UserProgram::state_range`].
    pub(super) fn new(runner: Runner<'a>, state: &'a [u8]) -> Self {
        Self {
            runner,
            before: Some(state),
            after: Vec::new(),
            output_bytes: 0,
            checksum: crc32c(state),
        }
    }

    /// Runs a window that is in `input`, or that `load` brings there. Gives false, having changed
    /// nothing, if its last record goes on past it. Only one run of a batch may have output.
    pub(super) fn run(
        &mut self,
        backend: &mut dyn Backend,
        (window, input): (&Window, Region),
        load: Option<Step<'_>>,
        is_last: bool,
    ) -> Result<bool, Fault> {
        let Runner {
            program, buffers, ..
        } = self.runner;
        let state = Region::start_of(buffers.state, program.state_range_bytes());
        let before = self.before.unwrap_or_default();
        let mut puts = state.part(0..before.len()).transfers().map(|to| {
            match &before[to.offset..][..to.length] {
                bytes if bytes.iter().any(|&byte| byte != 0) => Step::Put(bytes, to),
                _ => Step::Fill(to.part(0..to.length.next_multiple_of(4))),
            }
        });
        let wanted = state.part(0..state.length * usize::from(is_last));
        let mut fetches = wanted.transfers();
        // The first part of the state goes in the chain of the run, and is usually all of it.
        let (put, fetch) = (puts.next(), fetches.next().map(Step::Fetch));
        for step in puts {
            backend.run(&[step])?;
        }
        let output = Region::start_of(buffers.output, self.runner.output_room);
        let (operands, cparams) = (
            [input, state, output],
            stub::cparams(window, self.runner.offset),
        );
        let run = Step::Run(self.runner.stub, &operands, cparams, self.runner.parameters);
        let chain = Vec::from_iter([put, load, Some(run), fetch].into_iter().flatten());
        let mut done = backend.run(&chain)?;
        let data = fetch.and_then(|_| done.pop()).map(|fetched| fetched.data);
        let result = done.pop().map_or(0, |run| run.result);
        if result == stub::UNFINISHED {
            return Ok(false);
        }
        (self.before, self.after) = (None, data.unwrap_or_default());
        for part in fetches {
            self.after.extend(backend.fetch(part)?);
        }
        let length = (result >> 32).checked_sub(1);
        self.output_bytes += length.ok_or_else(Emitted::damage)?;
        self.checksum ^= result as u32;
        Ok(true)
    }

    pub(super) fn finish(self, backend: &mut dyn Backend) -> Result<Computed, Fault> {
        let (length, checksum) = (self.output_bytes, self.checksum ^ crc32c(&self.after));
        // The checksum of no output is 0.
        if length > self.runner.output_room as u64 || (length == 0 && checksum != 0) {
            return Err(Emitted::damage());
        }
        let emitted = Emitted {
            buffers: self.runner.buffers,
            length: length as usize,
            checksum,
        };
        let fetched = (!self.runner.stores).then(|| emitted.fetch(backend));
        Ok(Computed {
            state: self.after,
            emitted,
            fetched: fetched.transpose()?,
        })
    }
}
