// SPDX-License-Identifier: MIT OR Apache-2.0
//! What native code shares with the host during one run.

use std::array;
use std::sync::atomic::AtomicU64;

use crate::machine::Machine;
use crate::memory::{REGION_SHIFT, REGIONS, address_of};
use crate::{Fault, FaultKind, Helper, MAX_FRAMES};

/// The number of kinds of access: reads and writes, each of 1, 2, 4 or 8 bytes.
const ACCESSES: usize = 8;

/// The state that native code and the host share. Native code finds the fields by their offsets.
#[repr(C)]
pub(super) struct Context<'run, 'memory> {
    /// For each region, the value to add to a program's address to get the host's address.
    pub(super) displacements: [u64; REGIONS],
    /// For each [`access`] and region, the lowest address at which that access is not allowed. The
    /// address's top bits select the region, so the bounds check needs only this one comparison.
    pub(super) limits: [[u64; REGIONS]; ACCESSES],
    /// A constant, kept here so that Cranelift shifts by a register and not by an immediate. On
    /// x86-64 such a shift preserves its operand, which saves a move in each bounds check.
    pub(super) region_shift: u64,
    /// r1 to r4, at the start of the run and when calling a helper.
    pub(super) arguments: [u64; 4],
    /// r0, after a helper call and at the end of the run. After a bad access, its address.
    pub(super) result: u64,
    /// The remaining budget. It is current at the start, and before and after a helper call.
    pub(super) fuel: u64,
    /// The same as the field of this name in [`Machine`].
    pub(super) reserve: &'memory AtomicU64,
    /// Calls a helper, and returns whether the run may continue.
    pub(super) call_helper: extern "C" fn(&mut Self, u32) -> bool,
    /// The saved state of each active call, indexed by call depth.
    pub(super) callers: [Caller; MAX_FRAMES],
    machine: &'run mut Machine<'memory>,
    helper_fault: Option<Fault>,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Caller {
    /// r6 to r9.
    pub(super) kept: [u64; 4],
    /// The number of the call site to return to.
    pub(super) site: u64,
}

/// Why native code returned.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Exit,
    Helper,
    Budget,
    Depth,
    Read,
    Write,
}

impl Stop {
    /// The value that native code returns if it stops at this instruction. `size` is the number of
    /// bytes that the instruction accesses.
    pub(super) fn encode(self, instruction: usize, size: u8) -> u64 {
        (instruction as u64) << 16 | u64::from(size) << 8 | self as u64
    }

    fn decode(word: u64) -> (Self, usize, u8) {
        let all = [
            Self::Exit,
            Self::Helper,
            Self::Budget,
            Self::Depth,
            Self::Read,
            Self::Write,
        ];
        let [stop, size, ..] = word.to_le_bytes();
        (all[usize::from(stop)], (word >> 16) as usize, size)
    }
}

/// An index into [`Context::limits`].
pub(super) fn access(writes: bool, size: u8) -> usize {
    4 * usize::from(writes) + size.ilog2() as usize
}

impl<'run, 'memory> Context<'run, 'memory> {
    pub(super) fn new(machine: &'run mut Machine<'memory>) -> Self {
        let memory = &machine.memory;
        let mut limits = [[0; REGIONS]; ACCESSES];
        for (writes, size) in [1, 2, 4, 8].map(|s| [(false, s), (true, s)]).concat() {
            limits[access(writes, size)] = array::from_fn(|index| {
                let region = memory.region(index);
                let length = region.length * usize::from(region.writable || !writes);
                address_of(index) + (length as u64 + 1).saturating_sub(size.into())
            });
        }
        Self {
            displacements: array::from_fn(|index| {
                let start = memory.region(index).start.expose_provenance();
                (start as u64).wrapping_sub(address_of(index))
            }),
            limits,
            region_shift: REGION_SHIFT.into(),
            arguments: [1, 2, 3, 4].map(|register| machine.registers[register]),
            result: 0,
            fuel: machine.fuel,
            reserve: machine.reserve,
            call_helper: Self::call_helper,
            callers: Default::default(),
            machine,
            helper_fault: None,
        }
    }

    extern "C" fn call_helper(&mut self, number: u32) -> bool {
        self.machine.fuel = self.fuel;
        let helper = Helper::from_number(number).ok_or(FaultKind::Argument.into());
        match helper.and_then(|helper| helper.call(self.machine, self.arguments)) {
            Ok(result) => (self.result, self.fuel) = (result, self.machine.fuel),
            Err(fault) => self.helper_fault = Some(fault),
        }
        self.helper_fault.is_none()
    }

    pub(super) fn into_outcome(self, stop: u64) -> Result<u64, Fault> {
        let (stop, instruction, size) = Stop::decode(stop);
        let stray = |access| self.machine.memory.stray(access, self.result, size.into());
        let fault = match stop {
            Stop::Exit => return Ok(self.result),
            Stop::Helper => self.helper_fault.expect("the helper said that it failed"),
            Stop::Budget => FaultKind::Budget.into(),
            Stop::Depth => FaultKind::Depth.into(),
            Stop::Read => stray(FaultKind::Read),
            Stop::Write => stray(FaultKind::Write),
        };
        Err(fault.at(instruction))
    }
}
