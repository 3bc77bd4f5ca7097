// SPDX-License-Identifier: MIT OR Apache-2.0
//! The state of one run, which every mode and the helpers share.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::memory::{DATA, FIRST_RANGE, HEAP, Memory, PARAMETERS, STACK, address_of};
use crate::op::REGISTERS;
use crate::{Call, FRAME_BYTES, Fault, FaultKind, Image, MAX_FRAMES, MAX_RANGES};

pub(crate) const STACK_BYTES: usize = MAX_FRAMES * FRAME_BYTES;
/// The frame pointer of the first function.
pub(crate) const STACK_TOP: u64 = address_of(STACK) + STACK_BYTES as u64;

pub(crate) struct Machine<'a> {
    pub(crate) memory: Memory<'a>,
    /// The registers' values at the start of the run.
    pub(crate) registers: [u64; REGISTERS],
    /// What is left of the budget.
    pub(crate) fuel: u64,
    /// The run stops when its fuel falls below this. It is 0 until another thread raises it to end
    /// the run.
    pub(crate) reserve: &'a AtomicU64,
    pub(crate) ranges: usize,
    pub(crate) heap_used: u64,
    pub(crate) output_bytes: u64,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(
        image: &'a Image,
        call: Call<'a, '_>,
        stack: &'a mut [u8; STACK_BYTES],
        heap: &'a mut [u8],
        reserve: &'a AtomicU64,
    ) -> Result<Self, Fault> {
        let ranges = call.ranges.len();
        let (lengths, parameters) = match call.data {
            _ if ranges > MAX_RANGES => None,
            [] => Some((call.data, call.data)),
            data => data.split_at_checked(4 * ranges),
        }
        .ok_or(FaultKind::InvalidField)?;

        let mut memory = Memory::new();
        memory.map_mut(STACK, stack);
        memory.map(DATA, &image.data);
        memory.map_mut(HEAP, heap);
        memory.map(PARAMETERS, parameters);
        for (index, range) in call.ranges.iter_mut().enumerate() {
            let exact = lengths.as_chunks().0.get(index);
            let exact = exact.map_or(range.len(), |&exact| u32::from_le_bytes(exact) as usize);
            let range = range.get_mut(..exact).ok_or(FaultKind::InvalidField)?;
            match image.read_only >> index & 1 {
                0 => memory.map_mut(FIRST_RANGE + index, range),
                _ => memory.map(FIRST_RANGE + index, range),
            }
        }

        let mut machine = Self {
            memory,
            registers: [
                0,
                0,
                0,
                call.cparam1,
                call.cparam2,
                0,
                0,
                0,
                0,
                0,
                STACK_TOP,
            ],
            fuel: image.budget,
            reserve,
            ranges,
            heap_used: 0,
            output_bytes: 0,
        };
        (machine.registers[1], machine.registers[2]) = machine.range(1);
        Ok(machine)
    }

    /// The address and exact length of the range with this number, or zeros.
    pub(crate) fn range(&self, number: u64) -> (u64, u64) {
        if !(1..=self.ranges as u64).contains(&number) {
            return (0, 0);
        }
        let region = FIRST_RANGE + number as usize - 1;
        (address_of(region), self.memory.region(region).length as u64)
    }

    #[inline]
    pub(crate) fn charge(&mut self, cost: u64) -> Result<(), Fault> {
        let reserve = self.reserve.load(Ordering::Relaxed);
        let left = self.fuel.checked_sub(cost).filter(|&left| left >= reserve);
        self.fuel = left.ok_or(FaultKind::Budget)?;
        Ok(())
    }
}
