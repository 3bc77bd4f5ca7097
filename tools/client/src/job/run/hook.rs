// SPDX-License-Identifier: MIT OR Apache-2.0
//! Calling the functions of a program that the host runs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use nvme_csd_ebpf::{Call, Image, Mode, Program};

use super::UserProgram;
use super::program::refused;
use crate::error::program::MAX_OUTPUT_BYTES;
use crate::job::Error;

/// `csd_warn` puts a length of one byte and then its message in the first free slot.
const WARNING_SLOT_BYTES: usize = 256;
const WARNING_SLOTS: usize = 16;
/// A job keeps no more warnings than this.
const MAX_WARNINGS: usize = 256;
/// With a state up to this size, the hooks that run once for a batch end sooner than a compiler would.
const SMALL_STATE_BYTES: usize = 64 << 10;

/// Which function it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Start,
    Header,
    Merge,
    MergeValue,
    FinishKey,
    Finish,
}

/// A function that the host runs.
#[derive(Clone, Debug)]
pub(super) struct Hook {
    pub(super) image: Image,
    pub(super) emits: bool,
}

/// The hooks of one job, and the memory that their calls share.
pub(super) struct Hooks<'a> {
    program: &'a UserProgram,
    parameters: &'a [u8],
    mode: Mode,
    loaded: HashMap<Role, Program>,
    output: Vec<u8>,
    slots: Vec<u8>,
    pub(super) warnings: Vec<String>,
}

impl Role {
    pub(super) const NAMES: [(Self, &str); 6] = [
        (Self::Start, "csd_start"),
        (Self::Header, "csd_header"),
        (Self::Merge, "csd_merge"),
        (Self::MergeValue, "csd_merge_value"),
        (Self::FinishKey, "csd_finish_key"),
        (Self::Finish, "csd_finish"),
    ];
}

impl<'a> Hooks<'a> {
    pub(super) fn new(program: &'a UserProgram, parameters: &'a [u8], mode: Mode) -> Self {
        let emits = program.hooks.values().any(|hook| hook.emits);
        Self {
            program,
            parameters,
            mode,
            loaded: HashMap::new(),
            // Only the pages that are written cost anything.
            output: vec![0; MAX_OUTPUT_BYTES as usize * usize::from(emits)],
            slots: vec![0; WARNING_SLOTS * WARNING_SLOT_BYTES],
            warnings: Vec::new(),
        }
    }

    /// Gives the low half of the function's result, and its output. A function that the program
    /// lacks gives 0 and nothing.
    pub(super) fn call(
        &mut self,
        role: Role,
        state: &mut [u8],
        input: &mut [u8],
        [cparam1, cparam2]: [u64; 2],
    ) -> Result<(i32, &[u8]), Error> {
        let program = self.program;
        let loaded = match (self.loaded.entry(role), program.hooks.get(&role)) {
            (_, None) => return Ok((0, &[])),
            (Entry::Occupied(known), _) => known.into_mut(),
            (Entry::Vacant(place), Some(hook)) => {
                let is_busy = matches!(role, Role::MergeValue | Role::FinishKey)
                    || program.state_bytes > SMALL_STATE_BYTES;
                let mode = if is_busy {
                    self.mode
                } else {
                    Mode::Interpreted
                };
                let loaded = Program::load(&hook.image, mode);
                place.insert(loaded.map_err(|why| program.error(refused(why, None)))?)
            }
        };
        let ranges = &mut [input, state, &mut self.slots, &mut self.output];
        let lengths = ranges
            .each_ref()
            .map(|range| (range.len() as u32).to_le_bytes());
        let result = loaded.run(Call {
            ranges,
            cparam1,
            cparam2,
            data: &[lengths.as_flattened(), self.parameters].concat(),
        });
        let result = result.map_err(|fault| program.stopped_in_hook(fault, role))?;
        self.take_warnings();
        let output = self.output.get(..result as u32 as usize);
        Ok(((result >> 32) as i32, output.unwrap_or_default()))
    }

    /// Replaces control characters, because a message may quote the input and go to a terminal.
    fn take_warnings(&mut self) {
        let slots = self.slots.chunks_mut(WARNING_SLOT_BYTES);
        for slot in slots.take_while(|slot| slot[0] > 0) {
            let length = std::mem::take(&mut slot[0]).into();
            let text = String::from_utf8_lossy(&slot[1..][..length]).replace(char::is_control, " ");
            if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&text) {
                self.warnings.push(text);
            }
        }
    }
}
