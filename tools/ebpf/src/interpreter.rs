// SPDX-License-Identifier: MIT OR Apache-2.0
//! The interpreter. It needs no executable memory, and is the reference that the compiler is tested
//! against.

use crate::code::Code;
use crate::machine::Machine;
use crate::op::{Alu, Atomic, FRAME_POINTER, Op, Operand, Place, REGISTERS, Test};
use crate::{FRAME_BYTES, Fault, FaultKind, MAX_FRAMES};

struct Interpreter<'run, 'memory> {
    machine: &'run mut Machine<'memory>,
    registers: [u64; REGISTERS],
    /// For each active call, where it returns to, and the caller's r6 to r10.
    callers: Vec<(usize, [u64; 5])>,
}

pub(crate) fn run(code: &Code, machine: &mut Machine<'_>) -> Result<u64, Fault> {
    let mut interpreter = Interpreter {
        registers: machine.registers,
        machine,
        callers: Vec::new(),
    };
    let mut index = code.entry;
    loop {
        match interpreter.step(code, index) {
            Ok(Some(next)) => index = next,
            Ok(None) => return Ok(interpreter.registers[0]),
            Err(fault) => return Err(fault.at(index)),
        }
    }
}

impl Interpreter<'_, '_> {
    /// Runs one instruction, and returns the index of the next, unless the program has exited.
    #[inline(always)]
    fn step(&mut self, code: &Code, index: usize) -> Result<Option<usize>, Fault> {
        self.machine.charge(code.costs[index].into())?;
        match code.ops[index] {
            Op::Alu { op, wide, dst, src } => {
                self.set(dst, alu(op, wide, self.get(dst), self.operand(src)));
            }
            Op::Order { dst, size, swap } => {
                let (value, unused) = (self.get(dst), 64 - 8 * size);
                let high = if swap {
                    value.swap_bytes()
                } else {
                    value << unused
                };
                self.set(dst, high >> unused);
            }
            Op::Constant { dst, value } => self.set(dst, value),
            Op::Filler => {}
            Op::Load { dst, from, signed } => {
                let memory = &self.machine.memory;
                let value = load(memory.read(self.address(from), from.size.into())?);
                self.set(
                    dst,
                    if signed {
                        extend(value, from.size)
                    } else {
                        value
                    },
                );
            }
            Op::Store { to, src } => {
                let value = self.operand(src);
                store(self.writable(to)?, value);
            }
            // No other run shares this memory, so every instruction is already atomic.
            Op::Atomic { op, at, src, fetch } => {
                let (wide, value, expected) = (at.size == 8, self.get(src), self.get(0));
                let bytes = self.writable(at)?;
                let old = load(bytes);
                match op {
                    Atomic::Apply(op) => store(bytes, alu(op, wide, old, value)),
                    Atomic::CompareExchange if holds(Test::Equal, wide, old, expected) => {
                        store(bytes, value);
                    }
                    Atomic::CompareExchange => {}
                }
                if let Some(register) = fetch {
                    self.set(register, old);
                }
            }
            Op::Jump(target) => return Ok(Some(target as usize)),
            Op::Branch {
                test,
                wide,
                dst,
                src,
                target,
            } => {
                if holds(test, wide, self.get(dst), self.operand(src)) {
                    return Ok(Some(target as usize));
                }
            }
            Op::Call(target) => {
                if self.callers.len() + 1 == MAX_FRAMES {
                    return Err(FaultKind::Depth.into());
                }
                let [_, _, _, _, _, _, kept @ ..] = self.registers;
                self.callers.push((index + 1, kept));
                self.set(FRAME_POINTER, self.get(FRAME_POINTER) - FRAME_BYTES as u64);
                return Ok(Some(target as usize));
            }
            Op::Helper(helper) => {
                let arguments = [1, 2, 3, 4].map(|register| self.get(register));
                self.registers[0] = helper.call(self.machine, arguments)?;
            }
            Op::Exit => {
                return Ok(self.callers.pop().map(|(next, kept)| {
                    self.registers[6..].copy_from_slice(&kept);
                    next
                }));
            }
        }
        Ok(Some(index + 1))
    }

    fn get(&self, register: u8) -> u64 {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: u8, value: u64) {
        self.registers[usize::from(register)] = value;
    }

    fn operand(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Register(register) => self.get(register),
            Operand::Immediate(value) => value as u64,
        }
    }

    fn address(&self, place: Place) -> u64 {
        let base = self.get(place.base);
        base.wrapping_add_signed(place.offset.into())
    }

    #[inline(always)]
    fn writable(&mut self, place: Place) -> Result<&mut [u8], Fault> {
        let address = self.address(place);
        self.machine.memory.write(address, place.size.into())
    }
}

#[inline(always)]
fn load(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.try_into().map_or(0, u64::from_le_bytes),
    }
}

#[inline(always)]
fn store(bytes: &mut [u8], value: u64) {
    let value = value.to_le_bytes();
    // Constant lengths avoid a call to memcpy.
    match bytes.len() {
        1 => bytes.copy_from_slice(&value[..1]),
        2 => bytes.copy_from_slice(&value[..2]),
        4 => bytes.copy_from_slice(&value[..4]),
        _ => bytes.copy_from_slice(&value),
    }
}

/// Sign-extends the low `size` bytes.
fn extend(value: u64, size: u8) -> u64 {
    let unused = 64 - 8 * size;
    ((value << unused) as i64 >> unused) as u64
}

/// A register's value at the width of an operation, both unsigned and signed.
fn narrow(wide: bool, value: u64) -> (u64, i64) {
    if wide {
        (value, value as i64)
    } else {
        ((value as u32).into(), (value as i32).into())
    }
}

#[inline(always)]
fn alu(op: Alu, wide: bool, dst: u64, src: u64) -> u64 {
    let ((a, signed_a), (b, signed_b)) = (narrow(wide, dst), narrow(wide, src));
    let shift = b & if wide { 63 } else { 31 };
    let result = match op {
        Alu::Add => a.wrapping_add(b),
        Alu::Sub => a.wrapping_sub(b),
        Alu::Mul => a.wrapping_mul(b),
        Alu::Div | Alu::SignedDiv if b == 0 => 0,
        Alu::Mod | Alu::SignedMod if b == 0 => a,
        Alu::Div => a / b,
        Alu::SignedDiv => signed_a.wrapping_div(signed_b) as u64,
        Alu::Mod => a % b,
        Alu::SignedMod => signed_a.wrapping_rem(signed_b) as u64,
        Alu::Or => a | b,
        Alu::And => a & b,
        Alu::Xor => a ^ b,
        Alu::Left => a << shift,
        Alu::Right => a >> shift,
        Alu::SignedRight => (signed_a >> shift) as u64,
        Alu::Neg => a.wrapping_neg(),
        Alu::Move => b,
        Alu::Extend8 => extend(b, 1),
        Alu::Extend16 => extend(b, 2),
        Alu::Extend32 => extend(b, 4),
    };
    narrow(wide, result).0
}

#[inline(always)]
fn holds(test: Test, wide: bool, dst: u64, src: u64) -> bool {
    let ((a, signed_a), (b, signed_b)) = (narrow(wide, dst), narrow(wide, src));
    match test {
        Test::Equal => a == b,
        Test::NotEqual => a != b,
        Test::AnyBit => a & b != 0,
        Test::Above => a > b,
        Test::AboveOrEqual => a >= b,
        Test::Below => a < b,
        Test::BelowOrEqual => a <= b,
        Test::Greater => signed_a > signed_b,
        Test::GreaterOrEqual => signed_a >= signed_b,
        Test::Less => signed_a < signed_b,
        Test::LessOrEqual => signed_a <= signed_b,
    }
}
