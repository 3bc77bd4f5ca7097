// SPDX-License-Identifier: MIT OR Apache-2.0
//! The part of a job that goes in the order of its input: its state and its map, the functions that
//! see only those, and its output.

use std::collections::BTreeMap;
use std::mem;

use nvme_csd_ebpf::Mode;

use super::hook::{Hooks, Role};
use super::map::Entry;
use super::output::Output;
use super::runner::Computed;
use super::{ProgramProblem, UserProgram};
use crate::backend::{Backend, Fault, Loadable};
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
    output: Output<'a>,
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

    /// What the output is stored in multiples of, if backends store it.
    pub(super) fn store_unit(&self) -> Option<usize> {
        (self.output.store_unit).filter(|_| self.program.value_bytes.is_none())
    }

    /// Lets the program read the start of the next source, which is at `offset` of the input. Gives
    /// the state that each batch of that source starts with, unless the program is serial.
    ///
    /// `head` gives at most so many bytes, and whether they are the whole source. If it cannot yet,
    /// this gives `None` and changes nothing.
    pub(super) fn begin<E: From<Error>>(
        &mut self,
        offset: u64,
        head: impl FnMut(u64) -> Result<Option<(Vec<u8>, bool)>, E>,
    ) -> Result<Option<Vec<u8>>, E> {
        let (is_serial, mut skipped) = (self.program.is_serial(), 0);
        let mut initial_state = self.initial_state.clone();
        if self.program.hooks.contains_key(&Role::Header) {
            let state = match is_serial {
                true => &mut self.state,
                false => &mut initial_state,
            };
            let header = read_header(self.program, &mut self.hooks, state, offset, head)?;
            let Some((bytes, output)) = header else {
                return Ok(None);
            };
            self.output.write(&output)?;
            skipped = bytes;
        }
        self.resume = self.program.resumes().then_some(offset + skipped);
        Ok(Some(initial_state))
    }

    /// Takes what the next batch left on `backend`. If that fails, this can be done again.
    pub(super) fn take(
        &mut self,
        backend: &mut dyn Backend,
        stub: &Loadable,
        computed: Computed,
    ) -> Result<(), Fault> {
        match computed.fetched {
            Some(mut bytes) => self.accept(&mut bytes)?,
            None => self.output.store(backend, stub, computed.emitted)?,
        }
        // From here on no backend can fail, so nothing is merged twice.
        Ok(self.merge(computed.state)?)
    }

    fn merge(&mut self, mut state: Vec<u8>) -> Result<(), Error> {
        self.resume = self.program.take_resume(&mut state);
        if self.program.is_serial() {
            mem::swap(&mut self.state, &mut state);
        }
        self.call(Role::Merge, &mut state)
    }

    /// Takes the output of the next batch, which for a program with a map is its entries.
    fn accept(&mut self, mut bytes: &mut [u8]) -> Result<(), Error> {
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
fn read_header<E: From<Error>>(
    program: &UserProgram,
    hooks: &mut Hooks<'_>,
    state: &mut Vec<u8>,
    offset: u64,
    mut head_of: impl FnMut(u64) -> Result<Option<(Vec<u8>, bool)>, E>,
) -> Result<Option<(u64, Vec<u8>)>, E> {
    for most in HEAD_BYTES {
        let Some((mut head, is_whole)) = head_of(most)? else {
            return Ok(None);
        };
        if head.is_empty() {
            return Ok(Some((0, Vec::new())));
        }
        let is_last = is_whole || Some(&most) == HEAD_BYTES.last();
        let (mut changed, cparams) = (state.clone(), [offset, is_last.into()]);
        match hooks.call(Role::Header, &mut changed, &mut head, cparams)? {
            (NEEDS_MORE, _) if !is_last => {}
            (skipped @ 0.., output) if skipped as usize <= head.len() => {
                *state = changed;
                return Ok(Some((skipped as u64, output.to_vec())));
            }
            _ => break,
        }
    }
    let problem = "has a csd_header that asks for, or skips, more than it can be given";
    Err(program.error(ProgramProblem::Declaration(problem)).into())
}
