// SPDX-License-Identifier: MIT OR Apache-2.0
//! Loads and stores, and their checks, in native code.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlags, Value};

use super::arithmetic;
use super::context::{Context, Stop, access};
use super::translator::{Translator, integer};
use crate::memory::REGIONS;
use crate::op::{Atomic, FRAME_POINTER, Op, Operand, Place, Test};

/// The flags for an access that has already been checked. It need not be aligned.
const CHECKED: MemFlags = MemFlags::new().with_notrap();

impl Translator<'_> {
    pub(super) fn load(&mut self, dst: u8, from: Place, signed: bool) {
        let store = self.store_that_follows(dst, from);
        let address = self.locate(from, true, store);
        self.checked = store.map(|_| address);
        let value = self.read(address, from.size, signed);
        self.set(dst, value);
    }

    pub(super) fn store(&mut self, to: Place, src: Operand) {
        let checked = self.checked.take();
        let address = checked.unwrap_or_else(|| self.locate(to, false, Some(self.index)));
        let value = self.operand(src);
        self.write(address, to.size, value);
    }

    /// No other run shares this memory, so plain accesses are enough for an atomic instruction.
    pub(super) fn atomic(&mut self, op: Atomic, at: Place, src: u8, fetch: Option<u8>) {
        let address = self.locate(at, false, Some(self.index));
        let (value, wide) = (self.get(src), at.size == 8);
        let old = self.read(address, at.size, false);
        let new = match op {
            Atomic::Apply(op) => arithmetic::alu(&mut self.builder, op, wide, [old, value]),
            Atomic::CompareExchange => {
                let operands = [old, self.get(0)];
                let equal = arithmetic::test(&mut self.builder, Test::Equal, wide, operands);
                self.builder.ins().select(equal, value, old)
            }
        };
        self.write(address, at.size, new);
        if let Some(register) = fetch {
            self.set(register, old);
        }
    }

    /// Finds the store that completes a `*p += x` which starts with this load. One bounds check
    /// then covers both, because no instruction between them can fault, have a visible effect, be a
    /// jump target, or change `p`.
    fn store_that_follows(&self, loaded: u8, place: Place) -> Option<usize> {
        for index in (self.index + 1..).take_while(|&index| self.code.costs[index] == 0) {
            match self.code.ops[index] {
                Op::Alu { dst, .. } if dst != place.base => {}
                Op::Store { to, .. } if to == place && loaded != place.base => return Some(index),
                _ => break,
            }
        }
        None
    }

    /// Emits the bounds check for `place`, and returns its host address. The check covers a read by
    /// this instruction if `reads` is set, and a write by the instruction at the index `writer`, if
    /// any. The run ends here if the access is not allowed.
    fn locate(&mut self, place: Place, reads: bool, writer: Option<usize>) -> Value {
        let offset = i64::from(place.offset);
        if place.base == FRAME_POINTER {
            let frame = self.read_cell(self.frame);
            return self.builder.ins().iadd_imm(frame, offset);
        }
        let base = self.get(place.base);
        let address = self.builder.ins().iadd_imm(base, offset);
        let region = self.builder.ins().ushr(address, self.region_shift);
        let column = self.builder.ins().ishl_imm(region, 3);
        let column = self.builder.ins().iadd(self.context, column);
        let look_up = |this: &mut Self, table: usize| {
            (this.builder.ins()).load(I64, MemFlags::trusted(), column, table as i32)
        };
        let allows = |this: &mut Self, writes| {
            let limits = offset_of!(Context, limits) + access(writes, place.size) * 8 * REGIONS;
            let limit = look_up(this, limits);
            (this.builder.ins()).icmp(IntCC::UnsignedLessThan, address, limit)
        };

        let allowed = allows(self, writer.is_some());
        self.unless(allowed, |this| {
            this.store_field(offset_of!(Context, result), address);
            let read = this.constant(Stop::Read.encode(this.index, place.size));
            let Some(writer) = writer else {
                return read;
            };
            let write = this.constant(Stop::Write.encode(writer, place.size));
            if !reads {
                return write;
            }
            let readable = allows(this, false);
            this.builder.ins().select(readable, write, read)
        });
        let displacement = look_up(self, offset_of!(Context, displacements));
        self.builder.ins().iadd(address, displacement)
    }

    fn read(&mut self, address: Value, size: u8, signed: bool) -> Value {
        let make = self.builder.ins();
        match (size, signed) {
            (1, false) => make.uload8(I64, CHECKED, address, 0),
            (1, true) => make.sload8(I64, CHECKED, address, 0),
            (2, false) => make.uload16(I64, CHECKED, address, 0),
            (2, true) => make.sload16(I64, CHECKED, address, 0),
            (4, false) => make.uload32(CHECKED, address, 0),
            (4, true) => make.sload32(CHECKED, address, 0),
            _ => make.load(I64, CHECKED, address, 0),
        }
    }

    fn write(&mut self, address: Value, size: u8, value: Value) {
        let value = arithmetic::narrow(&mut self.builder, value, integer(size));
        self.builder.ins().store(CHECKED, value, address, 0);
    }
}
