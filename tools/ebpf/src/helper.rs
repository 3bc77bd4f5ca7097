// SPDX-License-Identifier: MIT OR Apache-2.0
//! The functions that the machine offers a program.

mod checksum;

use std::cmp::Ordering;

use memchr::memmem;

use crate::machine::Machine;
use crate::memory::{HEAP, PARAMETERS, address_of};
use crate::{Fault, FaultKind};

/// The fixed cost of a helper call, in instructions. The bytes that it processes cost extra.
const CALL_COST: u64 = 4;
/// Moving, comparing or searching this many bytes costs as much as one instruction.
const BYTES_PER_COST: u64 = 8;
const MAX_MESSAGE_BYTES: u64 = 256;
/// A search's result if there is no match.
const NOT_FOUND: u64 = u64::MAX;

/// A helper function. The discriminant is the helper's number in a call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Helper {
    /// `(number)`: the address of a range, or 0.
    Range = 1,
    /// `(number)`: the exact length of a range, or 0.
    RangeSize = 2,
    /// `()`: the address of the parameters.
    Parameters = 3,
    /// `()`: the length of the parameters.
    ParametersSize = 4,
    /// `(x)`: its base-2 logarithm with 32 fraction bits, or 0 for 0.
    Log2 = 5,
    /// `(size)`: the address of `size` new bytes of heap, or 0 if they do not fit.
    Alloc = 6,
    /// `(data, size)`: appends to the last range, and returns the length of all output so far.
    Output = 7,
    /// `(message, size)`: ends the run with [`FaultKind::Failed`].
    Fail = 8,
    /// `(to, from, size)`: C's `memmove`.
    Move = 9,
    /// `(to, byte, size)`: C's `memset`.
    Set = 10,
    /// `(a, b, size)`: C's `memcmp`, which gives -1, 0 or 1.
    Compare = 11,
    /// `(data, size, needle, needle_size)`: the offset of the first match, or -1.
    Find = 12,
    /// `(data, size, byte)`: the offset of the first such byte, or -1.
    FindByte = 13,
    /// `(data, size, byte)`: the offset of the last such byte, or -1.
    FindLastByte = 14,
    /// `(crc, data, size)`: the built-in crc32 program.
    Crc32 = 15,
    /// `(crc, data, size)`: the built-in crc32c program.
    Crc32c = 16,
    /// `(state, data, size, flags)`: the built-in sha256 program.
    Sha256 = 17,
    /// `(sums, data, size, big_endian)`: the built-in fletcher4 program.
    Fletcher4 = 18,
}

impl Helper {
    /// The helper with this number.
    pub fn from_number(number: u32) -> Option<Self> {
        [
            Self::Range,
            Self::RangeSize,
            Self::Parameters,
            Self::ParametersSize,
            Self::Log2,
            Self::Alloc,
            Self::Output,
            Self::Fail,
            Self::Move,
            Self::Set,
            Self::Compare,
            Self::Find,
            Self::FindByte,
            Self::FindLastByte,
            Self::Crc32,
            Self::Crc32c,
            Self::Sha256,
            Self::Fletcher4,
        ]
        .into_iter()
        .find(|&helper| helper as u32 == number)
    }

    /// How many argument registers the helper reads, starting at r1.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub(crate) fn arguments(self) -> u8 {
        match self {
            Self::Parameters | Self::ParametersSize => 0,
            Self::Range | Self::RangeSize | Self::Log2 | Self::Alloc => 1,
            Self::Output | Self::Fail => 2,
            Self::Move | Self::Set | Self::Compare | Self::FindByte | Self::FindLastByte => 3,
            Self::Crc32 | Self::Crc32c => 3,
            Self::Find | Self::Sha256 | Self::Fletcher4 => 4,
        }
    }

    /// Calls the helper with r1 to r4. The cost is subtracted afterwards, because a search may end
    /// early. A run can therefore exceed its budget by one pass over its memory.
    pub(crate) fn call(self, machine: &mut Machine<'_>, arguments: [u64; 4]) -> Result<u64, Fault> {
        let [a, b, c, d] = arguments;
        let memory = &mut machine.memory;
        let found = |offset: Option<usize>| offset.map_or(NOT_FOUND, |offset| offset as u64);
        let (result, bytes) = match self {
            Self::Range => (machine.range(a).0, 0),
            Self::RangeSize => (machine.range(a).1, 0),
            Self::Parameters => (address_of(PARAMETERS), 0),
            Self::ParametersSize => (memory.region(PARAMETERS).length as u64, 0),
            Self::Log2 => (log2(a), 0),
            Self::Alloc => (alloc(machine, a), 0),
            Self::Output => (output(machine, a, b)?, b),
            Self::Fail => return Err(failure(memory.read(a, b.min(MAX_MESSAGE_BYTES))?)),
            Self::Move => memory.copy(a, b, c).map(|()| (a, c))?,
            Self::Set => {
                memory.write(a, c)?.fill(b as u8);
                (a, c)
            }
            Self::Compare => {
                let order: Ordering = memory.read(a, c)?.cmp(memory.read(b, c)?);
                (order as i64 as u64, c)
            }
            Self::Find => {
                let offset = found(memmem::find(memory.read(a, b)?, memory.read(c, d)?));
                (offset, offset.min(b) + d * BYTES_PER_COST)
            }
            Self::FindByte => {
                let offset = found(memchr::memchr(c as u8, memory.read(a, b)?));
                (offset, offset.min(b))
            }
            Self::FindLastByte => {
                let offset = memchr::memrchr(c as u8, memory.read(a, b)?);
                (found(offset), b - offset.unwrap_or(0) as u64)
            }
            Self::Crc32 => (checksum::crc32(a, memory.read(b, c)?), c),
            Self::Crc32c => (checksum::crc32c(a, memory.read(b, c)?), c),
            Self::Sha256 => {
                checksum::sha256(memory, arguments)?;
                (0, (c + checksum::SHA256_PADDING) * BYTES_PER_COST)
            }
            Self::Fletcher4 => checksum::fletcher4(memory, arguments).map(|()| (0, c))?,
        };
        machine.charge(CALL_COST + bytes / BYTES_PER_COST)?;
        Ok(result)
    }
}

/// Each squaring of the mantissa yields one bit. The result is less than 2^-31 too small.
fn log2(x: u64) -> u64 {
    let Some(whole) = x.checked_ilog2() else {
        return 0;
    };
    let (mut result, mut mantissa) = (u64::from(whole), x << (63 - whole));
    for _ in 0..32 {
        let square = u128::from(mantissa) * u128::from(mantissa);
        let bit = (square >> 127) as u64;
        (result, mantissa) = (result << 1 | bit, (square >> (63 + bit)) as u64);
    }
    result
}

fn alloc(machine: &mut Machine<'_>, size: u64) -> u64 {
    let start = machine.heap_used;
    if size > machine.memory.region(HEAP).length as u64 - start {
        return 0;
    }
    machine.heap_used += size.next_multiple_of(8);
    address_of(HEAP) + start
}

fn output(machine: &mut Machine<'_>, data: u64, size: u64) -> Result<u64, Fault> {
    let (start, room) = machine.range(machine.ranges as u64);
    // Check the source first. An invalid size is a bad read, which a larger output would not fix.
    machine.memory.read(data, size)?;
    if size > room - machine.output_bytes {
        return Err(FaultKind::NoRoom.into());
    }
    let end = start + machine.output_bytes;
    machine.memory.copy(end, data, size)?;
    machine.output_bytes += size;
    Ok(machine.output_bytes)
}

/// Replaces control characters, because the message may come from the input and go to a terminal.
fn failure(message: &[u8]) -> Fault {
    Fault {
        detail: String::from_utf8_lossy(message).replace(char::is_control, " "),
        ..FaultKind::Failed.into()
    }
}
