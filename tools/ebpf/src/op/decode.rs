// SPDX-License-Identifier: MIT OR Apache-2.0
//! Decodes an instruction's fields into an operation. Unused fields must be zero.

use super::{Alu, Atomic, FRAME_POINTER, Op, Operand, Place, Test};
use crate::{Helper, Instruction, Refusal};

type Decoded<T = Op> = Result<T, &'static str>;

const UNKNOWN: &str = "is not an instruction of RFC 9669";
const FROM_REGISTER: u8 = 0x08;
const FETCH: i32 = 0x01;

pub(super) fn instruction(code: &[Instruction], index: usize) -> Result<Op, Refusal> {
    let this = code[index];
    let target = |distance: i32| {
        let target = (index + 1).checked_add_signed(distance as isize);
        let target = target.filter(|&target| target < code.len());
        Ok(target.ok_or("jumps out of the program")? as u32)
    };
    let Instruction {
        opcode,
        dst,
        src,
        offset,
        imm,
    } = this;
    let op = match (opcode, dst, src, offset, imm) {
        _ if dst.max(src) > FRAME_POINTER => Err("names a register that does not exist"),
        (0x05, 0, 0, _, 0) => target(offset.into()).map(Op::Jump),
        (0x06, 0, 0, 0, _) => target(imm).map(Op::Jump),
        (0x85, 0, 0, 0, _) => {
            let helper = Helper::from_number(imm as u32);
            Ok(Op::Helper(
                helper.ok_or(Refusal::UnknownHelper(index, imm as u32))?,
            ))
        }
        (0x85, 0, 1, 0, _) => target(imm).map(Op::Call),
        (0x85, 0, 2, 0, _) => Err("calls a kernel function, and there are none"),
        (0x8d, ..) => Err("calls through a pointer, which RFC 9669 does not define"),
        (0x95, 0, 0, 0, 0) => Ok(Op::Exit),
        (0x18, _, 0, 0, _) => constant(this, code.get(index + 1)),
        (0x18, _, 1..=6, 0, _) => Err("refers to a map or a variable, and there are none"),
        (0x20 | 0x28 | 0x30 | 0x40 | 0x48 | 0x50, ..) => Err("reads a packet, and there is none"),
        _ => match opcode & 7 {
            1..=3 => access(this),
            4 | 7 => arithmetic(this),
            5 | 6 => branch(this, target(offset.into())),
            _ => Err(UNKNOWN),
        },
    };
    op.map_err(|why| Refusal::Instruction(index, why))
}

fn writable(register: u8) -> Decoded<u8> {
    match register {
        FRAME_POINTER => Err("writes to r10, which is read-only"),
        _ => Ok(register),
    }
}

fn operand(this: Instruction) -> Decoded<Operand> {
    match (this.opcode & FROM_REGISTER, this.src, this.imm) {
        (0, 0, imm) => Ok(Operand::Immediate(imm)),
        (FROM_REGISTER, src, 0) => Ok(Operand::Register(src)),
        _ => Err(UNKNOWN),
    }
}

fn constant(this: Instruction, next: Option<&Instruction>) -> Decoded {
    let next = next.filter(|next| **next == Instruction::new(0, 0, 0, 0, next.imm));
    let high = next.ok_or("lacks its second half")?.imm;
    Ok(Op::Constant {
        dst: writable(this.dst)?,
        value: u64::from(high as u32) << 32 | u64::from(this.imm as u32),
    })
}

fn arithmetic(this: Instruction) -> Decoded {
    let wide = this.opcode & 7 == 7;
    let dst = writable(this.dst)?;
    if let (0xd4 | 0xdc | 0xd7, 0, 0, 16 | 32 | 64) = (this.opcode, this.src, this.offset, this.imm)
    {
        let (size, swap) = (this.imm as u8 / 8, this.opcode != 0xd4);
        return Ok(Op::Order { dst, size, swap });
    }
    let src = operand(this)?;
    let op = match (this.opcode >> 4, this.offset, src) {
        (0x0, 0, _) => Alu::Add,
        (0x1, 0, _) => Alu::Sub,
        (0x2, 0, _) => Alu::Mul,
        (0x3, 0, _) => Alu::Div,
        (0x3, 1, _) => Alu::SignedDiv,
        (0x4, 0, _) => Alu::Or,
        (0x5, 0, _) => Alu::And,
        (0x6, 0, _) => Alu::Left,
        (0x7, 0, _) => Alu::Right,
        (0x8, 0, Operand::Immediate(0)) => Alu::Neg,
        (0x9, 0, _) => Alu::Mod,
        (0x9, 1, _) => Alu::SignedMod,
        (0xa, 0, _) => Alu::Xor,
        (0xb, 0, _) => Alu::Move,
        (0xb, 8, Operand::Register(_)) => Alu::Extend8,
        (0xb, 16, Operand::Register(_)) => Alu::Extend16,
        (0xb, 32, Operand::Register(_)) if wide => Alu::Extend32,
        (0xc, 0, _) => Alu::SignedRight,
        _ => return Err(UNKNOWN),
    };
    Ok(Op::Alu { op, wide, dst, src })
}

fn branch(this: Instruction, target: Decoded<u32>) -> Decoded {
    let test = match this.opcode >> 4 {
        0x1 => Test::Equal,
        0x2 => Test::Above,
        0x3 => Test::AboveOrEqual,
        0x4 => Test::AnyBit,
        0x5 => Test::NotEqual,
        0x6 => Test::Greater,
        0x7 => Test::GreaterOrEqual,
        0xa => Test::Below,
        0xb => Test::BelowOrEqual,
        0xc => Test::Less,
        0xd => Test::LessOrEqual,
        _ => return Err(UNKNOWN),
    };
    Ok(Op::Branch {
        test,
        wide: this.opcode & 7 == 5,
        dst: this.dst,
        src: operand(this)?,
        target: target?,
    })
}

fn access(this: Instruction) -> Decoded {
    let size = [4, 2, 1, 8][usize::from(this.opcode >> 3 & 3)];
    let place = |base| {
        let offset = this.offset;
        let place = Place { base, offset, size };
        if base == FRAME_POINTER && !place.is_in_frame() {
            return Err("reaches outside its function's 512 bytes of stack");
        }
        Ok(place)
    };
    Ok(match (this.opcode & !0x18, size, this.src, this.imm) {
        (0x61, _, _, 0) | (0x81, 1..=4, _, 0) => Op::Load {
            dst: writable(this.dst)?,
            from: place(this.src)?,
            signed: this.opcode & 0x80 != 0,
        },
        (0x62, _, 0, imm) => Op::Store {
            to: place(this.dst)?,
            src: Operand::Immediate(imm),
        },
        (0x63, _, src, 0) => Op::Store {
            to: place(this.dst)?,
            src: Operand::Register(src),
        },
        (0xc3, 4 | 8, src, imm) => {
            let (op, fetch) = match imm {
                0x00 | 0x01 => (Atomic::Apply(Alu::Add), src),
                0x40 | 0x41 => (Atomic::Apply(Alu::Or), src),
                0x50 | 0x51 => (Atomic::Apply(Alu::And), src),
                0xa0 | 0xa1 => (Atomic::Apply(Alu::Xor), src),
                0xe1 => (Atomic::Apply(Alu::Move), src),
                0xf1 => (Atomic::CompareExchange, 0),
                _ => return Err(UNKNOWN),
            };
            Op::Atomic {
                op,
                at: place(this.dst)?,
                src,
                fetch: (imm & FETCH != 0).then(|| writable(fetch)).transpose()?,
            }
        }
        _ => return Err(UNKNOWN),
    })
}
