// SPDX-License-Identifier: MIT OR Apache-2.0
//! What an instruction means: RFC 9669, sections 4 and 5.

mod decode;

use crate::{FRAME_BYTES, Helper, Instruction, Refusal};

pub(crate) const REGISTERS: usize = 11;
/// The frame pointer. It is read-only, and points just past the running function's stack frame.
pub(crate) const FRAME_POINTER: u8 = 10;

/// A valid instruction. Registers are below [`REGISTERS`], and targets are indexes into the code.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Alu {
        op: Alu,
        wide: bool,
        dst: u8,
        src: Operand,
    },
    /// Truncates a register to its low `size` bytes, and reverses them if `swap` is set.
    Order {
        dst: u8,
        size: u8,
        swap: bool,
    },
    /// The first half of a 64-bit immediate load.
    Constant {
        dst: u8,
        value: u64,
    },
    /// The second half of a 64-bit immediate load. It does nothing, and no jump may target it.
    Filler,
    Load {
        dst: u8,
        from: Place,
        signed: bool,
    },
    Store {
        to: Place,
        src: Operand,
    },
    /// `fetch` is the register that gets the old value.
    Atomic {
        op: Atomic,
        at: Place,
        src: u8,
        fetch: Option<u8>,
    },
    Jump(u32),
    Branch {
        test: Test,
        wide: bool,
        dst: u8,
        src: Operand,
        target: u32,
    },
    Call(u32),
    Helper(Helper),
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    Register(u8),
    /// An immediate value, sign-extended.
    Immediate(i32),
}

/// `size` bytes of memory. If `base` is the frame pointer, they are within the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) base: u8,
    pub(crate) offset: i16,
    pub(crate) size: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alu {
    Add,
    Sub,
    Mul,
    Div,
    SignedDiv,
    Mod,
    SignedMod,
    Or,
    And,
    Xor,
    Left,
    Right,
    SignedRight,
    Neg,
    Move,
    Extend8,
    Extend16,
    Extend32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Atomic {
    /// An atomic exchange is represented as a move.
    Apply(Alu),
    CompareExchange,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Test {
    Equal,
    NotEqual,
    AnyBit,
    Above,
    AboveOrEqual,
    Below,
    BelowOrEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
}

impl Op {
    /// Decodes the instruction at `index`, which is not a [`Self::Filler`].
    pub(crate) fn decode(code: &[Instruction], index: usize) -> Result<Self, Refusal> {
        decode::instruction(code, index)
    }
}

impl Place {
    pub(crate) fn is_in_frame(self) -> bool {
        (-(FRAME_BYTES as i16)..=-i16::from(self.size)).contains(&self.offset)
    }
}
