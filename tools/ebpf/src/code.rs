// SPDX-License-Identifier: MIT OR Apache-2.0
//! A whole program's instructions, validated and cut into basic blocks.

use crate::op::Op;
use crate::{Helper, Instruction, MAX_INSTRUCTIONS, Refusal};

/// # Invariants
///
/// Control never leaves `ops`: `entry` and every target is the start of a block, and the last
/// instruction is a jump or an exit.
#[derive(Debug)]
pub(crate) struct Code {
    pub(crate) ops: Vec<Op>,
    /// For the first instruction of a basic block, the block's length; for any other
    /// instruction, 0. This much is subtracted from the budget before the instruction runs.
    pub(crate) costs: Vec<u32>,
    pub(crate) entry: usize,
}

impl Code {
    pub(crate) fn new(bytes: &[u8], entry: usize) -> Result<Self, Refusal> {
        let ops = decode(bytes)?;
        if matches!(ops.get(entry), None | Some(Op::Filler)) {
            return Err(Refusal::Malformed("its entry is not an instruction"));
        }
        let mut starts = vec![false; ops.len() + 1];
        (starts[0], starts[entry]) = (true, true);
        for (index, op) in ops.iter().enumerate() {
            if let Some(target) = target(op) {
                if let Op::Filler = ops[target] {
                    return Err(Refusal::Instruction(index, "jumps into an instruction"));
                }
                starts[target] = true;
            }
            starts[index + 1] |= target(op).is_some() || matches!(op, Op::Exit);
        }
        let (mut costs, mut start) = (vec![0; ops.len()], 0);
        for (index, op) in ops.iter().enumerate() {
            if starts[index] {
                start = index;
            }
            costs[start] += u32::from(!matches!(op, Op::Filler));
        }
        Ok(Self { ops, costs, entry })
    }

    /// Whether a run could call `helper`.
    pub(crate) fn reaches(&self, helper: Helper) -> bool {
        let (mut seen, mut pending) = (vec![false; self.ops.len()], vec![self.entry]);
        while let Some(index) = pending.pop() {
            match self.ops[index] {
                _ if std::mem::replace(&mut seen[index], true) => {}
                Op::Helper(called) if called == helper => return true,
                Op::Exit => {}
                Op::Jump(target) => pending.push(target as usize),
                op => pending.extend(target(&op).into_iter().chain([index + 1])),
            }
        }
        false
    }
}

fn decode(bytes: &[u8]) -> Result<Vec<Op>, Refusal> {
    let (slots @ [_, ..], []) = bytes.as_chunks() else {
        return Err(Refusal::CodeLength(bytes.len()));
    };
    if slots.len() > MAX_INSTRUCTIONS {
        return Err(Refusal::TooMuchCode(slots.len()));
    }
    let code: Vec<_> = slots.iter().copied().map(Instruction::from_bytes).collect();
    let mut ops = Vec::with_capacity(code.len());
    for index in 0..code.len() {
        ops.push(match ops.last() {
            Some(Op::Constant { .. }) => Op::Filler,
            _ => Op::decode(&code, index)?,
        });
    }
    match ops.last() {
        Some(Op::Exit | Op::Jump(_)) => Ok(ops),
        _ => Err(Refusal::Instruction(
            ops.len() - 1,
            "is the last, and is neither an exit nor a jump",
        )),
    }
}

fn target(op: &Op) -> Option<usize> {
    match *op {
        Op::Jump(target) | Op::Branch { target, .. } | Op::Call(target) => Some(target as usize),
        _ => None,
    }
}
