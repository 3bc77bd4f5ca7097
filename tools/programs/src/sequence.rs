// SPDX-License-Identifier: MIT OR Apache-2.0
//! The sequence program: several runs and small writes for the price of one command.

use std::mem;

use crate::{Call, Failure, Program, SEQUENCE};

/// The most entries in a sequence.
pub const MAX_ENTRIES: usize = 16;
/// In place of a program's identifier: copy the entry's data to its operand, and zero the rest.
pub const WRITE: u64 = 0;

/// For CPARAM1: give the last result's low half, and its complement as the high half.
pub const WITH_COMPLEMENT: u64 = 1;

/// What an entry's result must be for the sequence to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Any result.
    Anything = 0,
    /// 0.
    Zero = 1,
    /// That of the entry before.
    Previous = 2,
}

/// A part of one of the sequence's ranges.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// An index into [`Call::ranges`], so 0 is range 1.
    pub range: u32,
    /// In bytes, from the start of that range.
    pub offset: u32,
    /// In bytes.
    pub length: u32,
}

/// One run or one write.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// A built-in program's identifier, or [`WRITE`].
    pub program: u64,
    /// CPARAM1 and CPARAM2.
    pub cparams: [u64; 2],
    /// What the result must be. That of a write is 0.
    pub expect: Expect,
    /// The program's ranges.
    pub operands: Vec<Operand>,
    /// The program's data, or the bytes to write.
    pub data: &'a [u8],
}

impl<'a> Entry<'a> {
    /// As it stands in the parameter block.
    pub fn to_bytes(&self) -> Vec<u8> {
        let qwords = [self.program, self.cparams[0], self.cparams[1]].map(u64::to_le_bytes);
        let (operands, data) = (self.operands.len() as u32, self.data.len() as u32);
        let operand = |it: &Operand| [it.range, it.offset, it.length];
        let dwords = [self.expect as u32, operands, data].into_iter();
        let dwords = dwords.chain(self.operands.iter().flat_map(operand));
        let mut bytes = qwords.as_flattened().to_vec();
        bytes.extend(dwords.flat_map(u32::to_le_bytes));
        bytes.extend(self.data);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut qword = || take(bytes).map(u64::from_le_bytes);
        let (program, cparams) = (qword()?, [qword()?, qword()?]);
        let mut dword = || take(bytes).map(u32::from_le_bytes);
        let expect = [Expect::Anything, Expect::Zero, Expect::Previous];
        let expect = *expect.get(dword()? as usize)?;
        let (count, data_bytes) = (dword()?, dword()? as usize);
        let operand = |_| {
            Some(Operand {
                range: dword()?,
                offset: dword()?,
                length: dword()?,
            })
        };
        let operands = (0..count).map(operand).collect::<Option<_>>()?;
        let padded = bytes.split_off(..data_bytes.checked_next_multiple_of(4)?)?;
        Some(Self {
            program,
            cparams,
            expect,
            operands,
            data: &padded[..data_bytes],
        })
    }

    /// `None` if an operand is outside its range, or overlaps another.
    fn slices<'r>(&self, ranges: &'r mut [&mut [u8]]) -> Option<Vec<&'r mut [u8]>> {
        let mut unused = Vec::from_iter(ranges.iter_mut().map(|range| &mut **range));
        let mut slices = Vec::from_iter(self.operands.iter().map(|_| &mut [][..]));
        // Each is cut from the end of what is left of its range, so the last goes first.
        let mut order = Vec::from_iter(self.operands.iter().zip(&mut slices));
        order.sort_by_key(|(operand, _)| operand.offset);
        for (operand, slice) in order.into_iter().rev() {
            let range = unused.get_mut(operand.range as usize)?;
            let (before, rest) = mem::take(range).split_at_mut_checked(operand.offset as usize)?;
            (*range, *slice) = (before, rest.get_mut(..operand.length as usize)?);
        }
        Some(slices)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

pub(crate) fn run(call: Call<'_, '_>) -> Result<u64, Failure> {
    run_with(call, &mut Progress::default(), |program, call| {
        program.run(call)
    })
}

/// How far a sequence has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    entries: usize,
    result: u64,
}

/// Runs what is left of a sequence, with `run` for each of its programs. A device can so count and
/// time each run. If `run` fails, another call with the same `progress` goes on from that entry.
pub fn run_with<E: From<Failure>>(
    call: Call<'_, '_>,
    progress: &mut Progress,
    mut run: impl FnMut(&'static Program, Call<'_, '_>) -> Result<u64, E>,
) -> Result<u64, E> {
    const INVALID: Failure = Failure::InvalidField;
    let (flags @ (0 | WITH_COMPLEMENT), 0) = (call.cparam1, call.cparam2) else {
        return Err(INVALID.into());
    };
    let (mut ranges, mut rest) = call.into_exact_and_rest()?;
    let mut entries = Vec::new();
    while !rest.is_empty() && entries.len() < MAX_ENTRIES {
        entries.push(Entry::take(&mut rest).ok_or(INVALID)?);
    }
    if entries.is_empty() || !rest.is_empty() {
        return Err(INVALID.into());
    }
    for entry in entries.iter().skip(progress.entries) {
        let mut operands = entry.slices(&mut ranges).ok_or(INVALID)?;
        let result = match (entry.program, &mut operands[..]) {
            (WRITE, [to]) if entry.cparams == [0, 0] => {
                let (data, zeros) = to.split_at_mut_checked(entry.data.len()).ok_or(INVALID)?;
                data.copy_from_slice(entry.data);
                zeros.fill(0);
                0
            }
            (id, ranges) => {
                let program = Program::find(id).filter(|_| id != SEQUENCE.id);
                let call = Call {
                    ranges,
                    cparam1: entry.cparams[0],
                    cparam2: entry.cparams[1],
                    data: entry.data,
                };
                run(program.ok_or(INVALID)?, call)?
            }
        };
        let expected = match entry.expect {
            Expect::Anything => result,
            Expect::Zero => 0,
            Expect::Previous => progress.result,
        };
        if result != expected {
            return Err(Failure::Difference.into());
        }
        (progress.entries, progress.result) = (progress.entries + 1, result);
    }
    let low = progress.result as u32;
    Ok(match flags {
        WITH_COMPLEMENT => u64::from(!low) << 32 | u64::from(low),
        _ => progress.result,
    })
}
