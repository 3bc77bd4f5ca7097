// SPDX-License-Identifier: MIT OR Apache-2.0
//! The part of a job that goes in the order of its input: its state and its map, the functions that
//! see only those, and its output.

use std::collections::BTreeMap;
use std::mem;

use nvme_csd_ebpf::Mode;

use super::hook::{Hooks, Role};
use super::map::Entry;
use super::output::Output;
use super::view::View;
use super::{ProgramProblem, UserProgram};
use crate::job::Error;

/// `csd_header` is offered these lengths of a source in turn. They go through host memory.
const HEAD_BYTES: [u64; 3] = [4 << 10, 64 << 10, 1 << 20];
/// What `csd_header` returns to ask for a longer one.
const NEEDS_MORE: i32 = -1;
/// The output of `csd_finish_key` is gathered up to this much, so that a key does not cost a write.
const WRITE_BYTES: usize = 1 << 20;

pub(super) struct Merger<'a> {
    pub(super) program: &'a UserProgram,
    pub(super) parameters: &'a [u8],
    hooks: Hooks<'a>,
    /// What `csd_start` left, unless the program is serial.
    initial_state: Vec<u8>,
    /// After all the batches that have been merged.
    pub(super) state: Vec<u8>,
    /// The offset of the next batch's first record, unless that follows the batch's first delimiter.
    pub(super) resume: Option<u64>,
    map: BTreeMap<Box<[u8]>, Box<[u8]>>,
    pub(super) output: Output<'a>,
}

/// What a program leaves.
pub(super) struct Finished {
    /// The length of the whole output.
    pub(super) bytes: u64,
    /// The output itself, if it had nowhere to go.
    pub(super) output: Vec<u8>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Merger<'a> {
    pub(super) fn start(
        program: &'a UserProgram,
        parameters: &'a [u8],
        mode: Mode,
        output: Output<'a>,
    ) -> Result<Self, Error> {
        let mut merger = Self {
            program,
            parameters,
            hooks: Hooks::new(program, parameters, mode),
            initial_state: Vec::new(),
            state: vec![0; program.state_bytes],
            resume: None,
            map: BTreeMap::new(),
            output,
        };
        merger.call(Role::Start, &mut [])?;
        if !program.is_serial() {
            merger.initial_state.clone_from(&merger.state);
        }
        Ok(merger)
    }

    /// Lets the program read the start of the next source. Gives the state that each batch of that
    /// source starts with, unless the program is serial.
    pub(super) fn begin(&mut self, view: &View<'_>) -> Result<Vec<u8>, Error> {
        let (is_serial, mut skipped) = (self.program.is_serial(), 0);
        let mut initial_state = self.initial_state.clone();
        if self.program.hooks.contains_key(&Role::Header) {
            let state = match is_serial {
                true => &mut self.state,
                false => &mut initial_state,
            };
            let (bytes, output) = read_header(self.program, &mut self.hooks, state, view)?;
            self.output.write(&output)?;
            skipped = bytes;
        }
        self.resume = self.program.resumes().then_some(view.offset + skipped);
        Ok(initial_state)
    }

    /// Takes the state that the next batch left.
    pub(super) fn merge(&mut self, mut state: Vec<u8>) -> Result<(), Error> {
        self.resume = self.program.take_resume(&mut state);
        if self.program.is_serial() {
            mem::swap(&mut self.state, &mut state);
        }
        self.call(Role::Merge, &mut state)
    }

    /// Takes the output of the next batch, which for a program with a map is its entries.
    pub(super) fn accept(&mut self, mut bytes: &mut [u8]) -> Result<(), Error> {
        let Some(value_bytes) = self.program.value_bytes else {
            return self.output.write(bytes);
        };
        let printed = ProgramProblem::Declaration("has a map, so its csd_chunk must not print");
        while !bytes.is_empty() {
            let Some((Entry { key, value }, rest)) = Entry::split(bytes, value_bytes) else {
                return Err(self.program.error(printed));
            };
            match self.map.get_mut(key) {
                Some(total) => {
                    let (_, output) = self.hooks.call(Role::MergeValue, total, value, [0, 0])?;
                    self.output.write(output)?;
                }
                None => drop(self.map.insert(key.into(), (&*value).into())),
            }
            bytes = rest;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Finished, Error> {
        let mut lines = Vec::new();
        for (key, value) in mem::take(&mut self.map) {
            let (entry, sizes) = (&mut [&*value, &*key].concat(), [value.len(), key.len()]);
            let (state, sizes) = (&mut self.state, sizes.map(|size| size as u64));
            lines.extend(self.hooks.call(Role::FinishKey, state, entry, sizes)?.1);
            if lines.len() >= WRITE_BYTES {
                self.output.write(&mem::take(&mut lines))?;
            }
        }
        self.output.write(&lines)?;
        self.call(Role::Finish, &mut [])?;
        let (bytes, output) = self.output.finish()?;
        Ok(Finished {
            bytes,
            output,
            warnings: self.hooks.warnings,
        })
    }

    fn call(&mut self, role: Role, input: &mut [u8]) -> Result<(), Error> {
        let (_, output) = self.hooks.call(role, &mut self.state, input, [0, 0])?;
        self.output.write(output)
    }
}

/// Gives how much of the source `csd_header` skips, and its output. A call that asks for more
/// leaves no trace in the state or the output.
fn read_header(
    program: &UserProgram,
    hooks: &mut Hooks<'_>,
    state: &mut Vec<u8>,
    view: &View<'_>,
) -> Result<(u64, Vec<u8>), Error> {
    for most in HEAD_BYTES {
        let (mut head, is_whole) = view.head(most)?;
        if head.is_empty() {
            return Ok((0, Vec::new()));
        }
        let is_last = is_whole || Some(&most) == HEAD_BYTES.last();
        let (mut changed, cparams) = (state.clone(), [view.offset, is_last.into()]);
        match hooks.call(Role::Header, &mut changed, &mut head, cparams)? {
            (NEEDS_MORE, _) if !is_last => {}
            (skipped @ 0.., output) if skipped as usize <= head.len() => {
                *state = changed;
                return Ok((skipped as u64, output.to_vec()));
            }
            _ => break,
        }
    }
    let problem = "has a csd_header that asks for, or skips, more than it can be given";
    Err(program.error(ProgramProblem::Declaration(problem)))
}
