// SPDX-License-Identifier: MIT OR Apache-2.0
//! The part of a job that goes in the source's order: its state, the functions that see only that,
//! and its output.

use std::mem;

use nvme_csd_ebpf::{Call, Mode, Program};

use super::UserProgram;
use super::output::Output;
use super::program::{Hook, refused};
use crate::error::program::MAX_OUTPUT_BYTES;
use crate::job::Error;

pub(super) struct Merger<'a> {
    pub(super) program: &'a UserProgram,
    pub(super) parameters: &'a [u8],
    /// After all the batches that have been merged.
    pub(super) state: Vec<u8>,
    pub(super) output: Output<'a>,
}

impl<'a> Merger<'a> {
    pub(super) fn start(
        program: &'a UserProgram,
        parameters: &'a [u8],
        output: Output<'a>,
    ) -> Result<Self, Error> {
        let mut merger = Self {
            program,
            parameters,
            state: vec![0; program.state_bytes],
            output,
        };
        merger.call(&program.start, &mut [])?;
        Ok(merger)
    }

    /// Takes the state that the next batch left.
    pub(super) fn merge(&mut self, mut state: Vec<u8>) -> Result<(), Error> {
        if self.program.is_serial() {
            mem::swap(&mut self.state, &mut state);
        }
        self.call(&self.program.merge, &mut state)
    }

    /// Gives the length of the whole output, and the output itself if it had nowhere to go.
    pub(super) fn finish(mut self) -> Result<(u64, Vec<u8>), Error> {
        self.call(&self.program.finish, &mut [])?;
        self.output.finish()
    }

    fn call(&mut self, hook: &Option<Hook>, input: &mut [u8]) -> Result<(), Error> {
        let Some(Hook { image, emits }) = hook else {
            return Ok(());
        };
        // These are short as a rule, and compiling would take longer than they do.
        let loaded = Program::load(image, Mode::Interpreted);
        let loaded = loaded.map_err(|why| self.program.error(refused(why, None)))?;
        // Only the pages that it writes cost anything.
        let mut room = vec![0; MAX_OUTPUT_BYTES as usize * usize::from(*emits)];
        let ranges = &mut [input, &mut self.state, &mut room];
        let lengths = ranges
            .each_ref()
            .map(|range| (range.len() as u32).to_le_bytes());
        let result = loaded.run(Call {
            ranges,
            cparam1: 0,
            cparam2: 0,
            data: &[lengths.as_flattened(), self.parameters].concat(),
        });
        let length = result.map_err(|fault| self.program.stopped(fault, None))?;
        self.output.write(&room[..length as usize])
    }
}
