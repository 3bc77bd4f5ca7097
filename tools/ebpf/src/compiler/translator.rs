// SPDX-License-Identifier: MIT OR Apache-2.0
//! Translates eBPF instructions to Cranelift's IR, including registers, memory and the budget.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, MemFlags, Signature, StackSlot, StackSlotData,
    StackSlotKind, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

use super::context::{Context, Stop};
use super::flow::Returns;
use super::{arithmetic, is_optimised};
use crate::code::Code;
use crate::machine::STACK_TOP;
use crate::memory::STACK;
use crate::op::{FRAME_POINTER, Op, Operand};

/// Where a value is kept from one instruction to the next.
#[derive(Clone, Copy)]
pub(super) enum Cell {
    /// Cranelift gives it a register. The time that takes can grow with the square of the code.
    Variable(Variable),
    Slot(StackSlot),
}

pub(super) struct Translator<'a> {
    pub(super) builder: FunctionBuilder<'a>,
    pub(super) code: &'a Code,
    pub(super) context: Value,
    pub(super) region_shift: Value,
    /// The address of the fuel threshold. The run stops when its fuel falls below that value.
    reserve: Value,
    /// r0 to r9.
    registers: [Cell; FRAME_POINTER as usize],
    /// r10 as a host address, so that an access to the stack frame needs no translation.
    pub(super) frame: Cell,
    pub(super) fuel: Cell,
    /// The Cranelift block for each instruction that starts a basic block.
    blocks: Vec<Option<Block>>,
    pub(super) returns: Returns,
    /// The host address for the next store, if the preceding load has already checked it.
    pub(super) checked: Option<Value>,
    /// The instruction that is being translated.
    pub(super) index: usize,
}

pub(super) fn translate(code: &Code, convention: CallConv) -> Function {
    let mut signature = Signature::new(convention);
    signature.params.push(AbiParam::new(I64));
    signature.returns.push(AbiParam::new(I64));
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let mut scratch = FunctionBuilderContext::new();
    let mut translator = Translator::new(FunctionBuilder::new(&mut function, &mut scratch), code);

    translator.start(code.entry);
    let mut falls_through = false;
    for (index, (&op, &cost)) in code.ops.iter().zip(&code.costs).enumerate() {
        translator.index = index;
        if cost > 0 {
            translator.start_block(falls_through, cost);
        }
        falls_through = translator.instruction(op);
    }
    translator.finish_returns();
    translator.builder.seal_all_blocks();
    translator.builder.finalize();
    function
}

impl Cell {
    fn new(builder: &mut FunctionBuilder<'_>, code: &Code) -> Self {
        if is_optimised(code) {
            return Self::Variable(builder.declare_var(I64));
        }
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, I64.bytes(), 3);
        Self::Slot(builder.create_sized_stack_slot(slot))
    }
}

impl<'a> Translator<'a> {
    fn new(mut builder: FunctionBuilder<'a>, code: &'a Code) -> Self {
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let blocks = code.costs.iter();
        let context = builder.block_params(entry)[0];
        let region_shift = offset_of!(Context, region_shift) as i32;
        let reserve = offset_of!(Context, reserve) as i32;
        Self {
            context,
            reserve: (builder.ins()).load(I64, MemFlags::trusted(), context, reserve),
            region_shift: (builder.ins()).load(I64, MemFlags::trusted(), context, region_shift),
            registers: std::array::from_fn(|_| Cell::new(&mut builder, code)),
            frame: Cell::new(&mut builder, code),
            fuel: Cell::new(&mut builder, code),
            blocks: Vec::from_iter(blocks.map(|&cost| (cost > 0).then(|| builder.create_block()))),
            returns: Returns::new(&mut builder),
            checked: None,
            index: 0,
            code,
            builder,
        }
    }

    fn start(&mut self, entry: usize) {
        for register in 0..FRAME_POINTER {
            let value = match register {
                1..=4 => self.load_field(argument(register)),
                _ => self.constant(0),
            };
            self.set(register, value);
        }
        let displacement = self.stack_displacement();
        let frame = self.builder.ins().iadd_imm(displacement, STACK_TOP as i64);
        self.write_cell(self.frame, frame);
        let fuel = self.load_field(offset_of!(Context, fuel));
        self.write_cell(self.fuel, fuel);
        self.jump(entry);
    }

    fn start_block(&mut self, falls_through: bool, cost: u32) {
        if falls_through {
            self.jump(self.index);
        }
        self.builder.switch_to_block(self.block(self.index));
        let fuel = self.read_cell(self.fuel);
        let fuel = self.builder.ins().iadd_imm(fuel, -i64::from(cost));
        self.write_cell(self.fuel, fuel);
        let affordable = IntCC::SignedGreaterThanOrEqual;
        let reserve = (self.builder.ins()).atomic_load(I64, MemFlags::trusted(), self.reserve);
        let affordable = self.builder.ins().icmp(affordable, fuel, reserve);
        self.require(affordable, Stop::Budget);
    }

    /// Translates one instruction, and returns whether control falls through to the next.
    fn instruction(&mut self, op: Op) -> bool {
        match op {
            Op::Alu { op, wide, dst, src } => {
                let operands = [self.get(dst), self.operand(src)];
                let result = arithmetic::alu(&mut self.builder, op, wide, operands);
                self.set(dst, result);
            }
            Op::Order { dst, size, swap } => {
                let value = self.get(dst);
                let result = arithmetic::order(&mut self.builder, value, integer(size), swap);
                self.set(dst, result);
            }
            Op::Constant { dst, value } => {
                let value = self.constant(value);
                self.set(dst, value);
            }
            Op::Filler => {}
            Op::Load { dst, from, signed } => self.load(dst, from, signed),
            Op::Store { to, src } => self.store(to, src),
            Op::Atomic { op, at, src, fetch } => self.atomic(op, at, src, fetch),
            Op::Helper(helper) => self.call_helper(helper),
            Op::Jump(target) => self.jump(target as usize),
            Op::Branch {
                test,
                wide,
                dst,
                src,
                target,
            } => {
                let operands = [self.get(dst), self.operand(src)];
                let holds = arithmetic::test(&mut self.builder, test, wide, operands);
                let (taken, next) = (self.block(target as usize), self.block(self.index + 1));
                self.builder.ins().brif(holds, taken, &[], next, &[]);
            }
            Op::Call(target) => self.call(target as usize),
            Op::Exit => self.exit(),
        }
        !matches!(op, Op::Jump(_) | Op::Branch { .. } | Op::Call(_) | Op::Exit)
    }

    /// Ends the run at this instruction unless `condition` holds.
    pub(super) fn require(&mut self, condition: Value, stop: Stop) {
        self.unless(condition, |this| this.constant(stop.encode(this.index, 0)));
    }

    /// Ends the run unless the condition holds, with the encoded [`Stop`] from `otherwise`.
    pub(super) fn unless(&mut self, condition: Value, otherwise: impl FnOnce(&mut Self) -> Value) {
        let (onward, out) = (self.builder.create_block(), self.builder.create_block());
        self.builder.ins().brif(condition, onward, &[], out, &[]);
        self.builder.seal_block(onward);
        self.builder.seal_block(out);
        self.builder.set_cold_block(out);
        self.builder.switch_to_block(out);
        let stop = otherwise(self);
        self.builder.ins().return_(&[stop]);
        self.builder.switch_to_block(onward);
    }

    pub(super) fn block(&self, index: usize) -> Block {
        self.blocks[index].expect("validation made it the start of a block")
    }

    pub(super) fn jump(&mut self, index: usize) {
        let block = self.block(index);
        self.builder.ins().jump(block, &[]);
    }

    pub(super) fn get(&mut self, register: u8) -> Value {
        if register != FRAME_POINTER {
            return self.read_cell(self.registers[usize::from(register)]);
        }
        let (frame, displacement) = (self.read_cell(self.frame), self.stack_displacement());
        self.builder.ins().isub(frame, displacement)
    }

    pub(super) fn set(&mut self, register: u8, value: Value) {
        self.write_cell(self.registers[usize::from(register)], value);
    }

    pub(super) fn read_cell(&mut self, cell: Cell) -> Value {
        match cell {
            Cell::Variable(variable) => self.builder.use_var(variable),
            Cell::Slot(slot) => self.builder.ins().stack_load(I64, slot, 0),
        }
    }

    pub(super) fn write_cell(&mut self, cell: Cell, value: Value) {
        match cell {
            Cell::Variable(variable) => self.builder.def_var(variable, value),
            Cell::Slot(slot) => _ = self.builder.ins().stack_store(value, slot, 0),
        }
    }

    pub(super) fn operand(&mut self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.get(register),
            Operand::Immediate(value) => self.constant(value as u64),
        }
    }

    pub(super) fn constant(&mut self, value: u64) -> Value {
        self.builder.ins().iconst(I64, value as i64)
    }

    fn stack_displacement(&mut self) -> Value {
        self.load_field(offset_of!(Context, displacements) + 8 * STACK)
    }

    pub(super) fn load_field(&mut self, offset: usize) -> Value {
        let flags = MemFlags::trusted();
        (self.builder.ins()).load(I64, flags, self.context, offset as i32)
    }

    pub(super) fn store_field(&mut self, offset: usize, value: Value) {
        let flags = MemFlags::trusted();
        (self.builder.ins()).store(flags, value, self.context, offset as i32);
    }
}

/// The offset in the context of one of r1 to r4.
pub(super) fn argument(register: u8) -> usize {
    offset_of!(Context, arguments) + 8 * usize::from(register - 1)
}

pub(super) fn integer(size: u8) -> Type {
    Type::int_with_byte_size(size.into()).expect("validation allows 1, 2, 4 and 8")
}
