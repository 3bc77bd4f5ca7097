// SPDX-License-Identifier: MIT OR Apache-2.0
//! Calls and exits, in native code.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, InstBuilder, JumpTableData, MemFlags, SigRef, Signature, Value,
};
use cranelift_frontend::FunctionBuilder;

use super::context::{Caller, Context, Stop};
use super::translator::{Translator, argument};
use crate::machine::STACK_TOP;
use crate::op::FRAME_POINTER;
use crate::{FRAME_BYTES, Helper, MAX_FRAMES};

const KEPT_REGISTERS: [u8; 4] = [6, 7, 8, 9];
const SITE: i32 = (offset_of!(Context, callers) + offset_of!(Caller, site)) as i32;

/// The blocks that calls return to.
pub(super) struct Returns {
    /// Every exit goes here.
    exit: Block,
    /// The block that follows each call within the program.
    sites: Vec<Block>,
    helper_signature: SigRef,
}

impl Returns {
    pub(super) fn new(builder: &mut FunctionBuilder<'_>) -> Self {
        let mut signature = Signature::new(builder.func.signature.call_conv);
        signature.params.extend([I64, I32].map(AbiParam::new));
        signature.returns.push(AbiParam::new(I8));
        Self {
            exit: builder.create_block(),
            sites: Vec::new(),
            helper_signature: builder.import_signature(signature),
        }
    }
}

impl Translator<'_> {
    pub(super) fn call_helper(&mut self, helper: Helper) {
        // Pass only the registers that the helper reads. Any other would be kept live needlessly.
        for register in 1..=helper.arguments() {
            let value = self.get(register);
            self.store_field(argument(register), value);
        }
        let fuel = self.read_cell(self.fuel);
        self.store_field(offset_of!(Context, fuel), fuel);

        let callee = self.load_field(offset_of!(Context, call_helper));
        let arguments = [self.context, self.builder.ins().iconst(I32, helper as i64)];
        let signature = self.returns.helper_signature;
        let call = (self.builder.ins()).call_indirect(signature, callee, &arguments);
        self.require(self.builder.inst_results(call)[0], Stop::Helper);

        let result = self.load_field(offset_of!(Context, result));
        self.set(0, result);
        let fuel = self.load_field(offset_of!(Context, fuel));
        self.write_cell(self.fuel, fuel);
    }

    pub(super) fn call(&mut self, target: usize) {
        let depth = self.depth();
        let deepest = MAX_FRAMES as i64 - 1;
        let has_room = (self.builder.ins()).icmp_imm(IntCC::UnsignedLessThan, depth, deepest);
        self.require(has_room, Stop::Depth);

        let (caller, flags) = (self.caller(depth), MemFlags::trusted());
        for (slot, register) in KEPT_REGISTERS.into_iter().enumerate() {
            let value = self.get(register);
            self.builder.ins().store(flags, value, caller, kept(slot));
        }
        let site = self.constant(self.returns.sites.len() as u64);
        self.builder.ins().store(flags, site, caller, SITE);
        self.returns.sites.push(self.block(self.index + 1));
        self.move_frame(-(FRAME_BYTES as i64));
        self.jump(target);
    }

    pub(super) fn exit(&mut self) {
        self.builder.ins().jump(self.returns.exit, &[]);
    }

    /// Builds the block that every exit jumps to. All calls must be known by then.
    pub(super) fn finish_returns(&mut self) {
        self.builder.switch_to_block(self.returns.exit);
        if let Some(last_site) = self.returns.sites.pop() {
            let (back, end) = (self.builder.create_block(), self.builder.create_block());
            let depth = self.depth();
            self.builder.ins().brif(depth, back, &[], end, &[]);
            self.builder.switch_to_block(back);
            self.return_to_caller(last_site);
            self.builder.switch_to_block(end);
        }
        let result = self.get(0);
        self.store_field(offset_of!(Context, result), result);
        let stop = self.constant(Stop::Exit.encode(0, 0));
        self.builder.ins().return_(&[stop]);
    }

    fn return_to_caller(&mut self, last_site: Block) {
        self.move_frame(FRAME_BYTES as i64);
        let depth = self.depth();
        let (caller, flags) = (self.caller(depth), MemFlags::trusted());
        for (slot, register) in KEPT_REGISTERS.into_iter().enumerate() {
            let value = self.builder.ins().load(I64, flags, caller, kept(slot));
            self.set(register, value);
        }
        let site = self.builder.ins().load(I32, flags, caller, SITE);
        let mut edge = |block| self.builder.func.dfg.block_call(block, &[]);
        let others: Vec<_> = self.returns.sites.iter().copied().map(&mut edge).collect();
        let table = JumpTableData::new(edge(last_site), &others);
        let table = self.builder.create_jump_table(table);
        self.builder.ins().br_table(site, table);
    }

    /// The number of active calls. It is computed from r10, which only calls and exits change.
    fn depth(&mut self) -> Value {
        let pointer = self.get(FRAME_POINTER);
        let used = self.builder.ins().irsub_imm(pointer, STACK_TOP as i64);
        (self.builder.ins()).ushr_imm(used, i64::from(FRAME_BYTES.ilog2()))
    }

    /// The context's address, plus the size of `depth` entries of its `callers`.
    fn caller(&mut self, depth: Value) -> Value {
        let offset = (self.builder.ins()).imul_imm(depth, size_of::<Caller>() as i64);
        self.builder.ins().iadd(self.context, offset)
    }

    fn move_frame(&mut self, bytes: i64) {
        let frame = self.read_cell(self.frame);
        let frame = self.builder.ins().iadd_imm(frame, bytes);
        self.write_cell(self.frame, frame);
    }
}

fn kept(slot: usize) -> i32 {
    (offset_of!(Context, callers) + offset_of!(Caller, kept) + 8 * slot) as i32
}
