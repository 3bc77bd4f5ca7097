// SPDX-License-Identifier: MIT OR Apache-2.0
//! Arithmetic and comparisons, in native code. Operands and results have 64 bits.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use cranelift_frontend::FunctionBuilder;

use crate::op::{Alu, Test};

type Builder<'a> = FunctionBuilder<'a>;

pub(super) fn alu(builder: &mut Builder<'_>, op: Alu, wide: bool, operands: [Value; 2]) -> Value {
    let [a, b] = at_width(builder, wide, operands);
    let result = match op {
        Alu::Add => builder.ins().iadd(a, b),
        Alu::Sub => builder.ins().isub(a, b),
        Alu::Mul => builder.ins().imul(a, b),
        Alu::Div | Alu::SignedDiv | Alu::Mod | Alu::SignedMod => divide(builder, op, a, b),
        Alu::Or => builder.ins().bor(a, b),
        Alu::And => builder.ins().band(a, b),
        Alu::Xor => builder.ins().bxor(a, b),
        // Cranelift masks the shift count as RFC 9669 requires.
        Alu::Left => builder.ins().ishl(a, b),
        Alu::Right => builder.ins().ushr(a, b),
        Alu::SignedRight => builder.ins().sshr(a, b),
        Alu::Neg => builder.ins().ineg(a),
        Alu::Move => b,
        Alu::Extend8 => extend(builder, b, I8),
        Alu::Extend16 => extend(builder, b, I16),
        Alu::Extend32 => extend(builder, b, I32),
    };
    widen(builder, result)
}

/// The processor traps on a divisor of 0, and can trap on -1. For those divisors the code divides
/// by 1 instead, and corrects the result afterwards.
fn divide(builder: &mut Builder<'_>, op: Alu, a: Value, b: Value) -> Value {
    let ty = builder.func.dfg.value_type(a);
    let [zero, one] = [0, 1].map(|value| builder.ins().iconst(ty, value));
    let is_safe = match op {
        Alu::SignedDiv | Alu::SignedMod => {
            let successor = builder.ins().iadd(b, one);
            (builder.ins()).icmp(IntCC::UnsignedGreaterThan, successor, one)
        }
        _ => builder.ins().icmp(IntCC::NotEqual, b, zero),
    };
    let divisor = builder.ins().select(is_safe, b, one);
    let usual = match op {
        Alu::Div => builder.ins().udiv(a, divisor),
        Alu::SignedDiv => builder.ins().sdiv(a, divisor),
        Alu::Mod => builder.ins().urem(a, divisor),
        _ => builder.ins().srem(a, divisor),
    };
    let special = match op {
        // In eBPF, dividing by 0 gives 0 and dividing by -1 negates. Multiplying does the same.
        Alu::Div | Alu::SignedDiv => builder.ins().imul(a, b),
        _ => builder.ins().select(b, zero, a),
    };
    builder.ins().select(is_safe, usual, special)
}

pub(super) fn order(builder: &mut Builder<'_>, value: Value, ty: Type, swap: bool) -> Value {
    let mut value = narrow(builder, value, ty);
    if swap {
        value = builder.ins().bswap(value);
    }
    widen(builder, value)
}

/// Returns a value that is nonzero if the test holds.
pub(super) fn test(builder: &mut Builder<'_>, test: Test, wide: bool, of: [Value; 2]) -> Value {
    let [a, b] = at_width(builder, wide, of);
    let condition = match test {
        Test::AnyBit => return builder.ins().band(a, b),
        Test::Equal => IntCC::Equal,
        Test::NotEqual => IntCC::NotEqual,
        Test::Above => IntCC::UnsignedGreaterThan,
        Test::AboveOrEqual => IntCC::UnsignedGreaterThanOrEqual,
        Test::Below => IntCC::UnsignedLessThan,
        Test::BelowOrEqual => IntCC::UnsignedLessThanOrEqual,
        Test::Greater => IntCC::SignedGreaterThan,
        Test::GreaterOrEqual => IntCC::SignedGreaterThanOrEqual,
        Test::Less => IntCC::SignedLessThan,
        Test::LessOrEqual => IntCC::SignedLessThanOrEqual,
    };
    builder.ins().icmp(condition, a, b)
}

pub(super) fn narrow(builder: &mut Builder<'_>, value: Value, ty: Type) -> Value {
    match ty {
        I64 => value,
        _ => builder.ins().ireduce(ty, value),
    }
}

fn widen(builder: &mut Builder<'_>, value: Value) -> Value {
    match builder.func.dfg.value_type(value) {
        I64 => value,
        _ => builder.ins().uextend(I64, value),
    }
}

fn at_width(builder: &mut Builder<'_>, wide: bool, operands: [Value; 2]) -> [Value; 2] {
    operands.map(|value| narrow(builder, value, if wide { I64 } else { I32 }))
}

/// Sign-extends a value's low bits over the rest of it.
fn extend(builder: &mut Builder<'_>, value: Value, from: Type) -> Value {
    let ty = builder.func.dfg.value_type(value);
    let low = builder.ins().ireduce(from, value);
    builder.ins().sextend(ty, low)
}
