// SPDX-License-Identifier: MIT OR Apache-2.0
//! The few instructions that the stubs are made of. All work on 64 bits.

use nvme_csd_ebpf::{Helper, Instruction};

pub(super) const ADD: u8 = 0x07;
pub(super) const SUB: u8 = 0x17;
pub(super) const OR: u8 = 0x47;
pub(super) const LEFT: u8 = 0x67;
pub(super) const RIGHT: u8 = 0x77;
pub(super) const XOR: u8 = 0xa7;
pub(super) const MOVE: u8 = 0xb7;

pub(super) const EQUAL: u8 = 0x15;
pub(super) const HAS_BITS: u8 = 0x45;
pub(super) const UNEQUAL: u8 = 0x55;
pub(super) const ABOVE: u8 = 0x25;
pub(super) const AT_MOST: u8 = 0xb5;

const LOAD: u8 = 0x79;
const STORE: u8 = 0x7b;
const FROM_REGISTER: u8 = 0x08;
const FRAME_POINTER: u8 = 10;

pub(super) struct Assembler {
    /// The index that the first instruction will have.
    origin: usize,
    code: Vec<Instruction>,
}

/// A jump forward that has no target yet.
#[must_use]
pub(super) struct Jump(usize);

impl Assembler {
    pub(super) fn new(origin: usize) -> Self {
        let code = Vec::new();
        Self { origin, code }
    }

    pub(super) fn alu(&mut self, op: u8, dst: u8, src: u8) -> &mut Self {
        self.push(op | FROM_REGISTER, dst, src, 0, 0)
    }

    pub(super) fn imm(&mut self, op: u8, dst: u8, value: i32) -> &mut Self {
        self.push(op, dst, 0, 0, value)
    }

    pub(super) fn save(&mut self, slot: i16, src: u8) -> &mut Self {
        self.push(STORE, FRAME_POINTER, src, slot, 0)
    }

    pub(super) fn restore(&mut self, dst: u8, slot: i16) -> &mut Self {
        self.push(LOAD, dst, FRAME_POINTER, slot, 0)
    }

    pub(super) fn store(&mut self, address: u8, src: u8) -> &mut Self {
        self.push(STORE, address, src, 0, 0)
    }

    pub(super) fn load(&mut self, dst: u8, address: u8) -> &mut Self {
        self.push(LOAD, dst, address, 0, 0)
    }

    pub(super) fn helper(&mut self, helper: Helper) -> &mut Self {
        self.push(0x85, 0, 0, 0, helper as i32)
    }

    /// Gets a range's address. Like any call, it spoils r0 to r5.
    pub(super) fn range(&mut self, dst: u8, number: i32) -> &mut Self {
        self.imm(MOVE, 1, number)
            .helper(Helper::Range)
            .alu(MOVE, dst, 0)
    }

    pub(super) fn call(&mut self, function: usize) -> &mut Self {
        let next = self.origin + self.code.len() + 1;
        self.push(0x85, 0, 1, 0, function as i32 - next as i32)
    }

    pub(super) fn exit(&mut self) {
        self.push(0x95, 0, 0, 0, 0);
    }

    pub(super) fn jump(&mut self) -> Jump {
        self.jump_if(0x05, 0, 0)
    }

    pub(super) fn jump_if(&mut self, test: u8, register: u8, value: i32) -> Jump {
        Jump(self.push(test, register, 0, 0, value).code.len() - 1)
    }

    /// [`Self::jump_if`] with a second register in place of the value.
    pub(super) fn compare(&mut self, test: u8, left: u8, right: u8) -> Jump {
        Jump(
            self.push(test | FROM_REGISTER, left, right, 0, 0)
                .code
                .len()
                - 1,
        )
    }

    /// Makes the next instruction the jump's target.
    pub(super) fn land(&mut self, Jump(index): Jump) -> &mut Self {
        self.code[index].offset = (self.code.len() - index - 1) as i16;
        self
    }

    pub(super) fn finish(&self) -> Vec<u8> {
        self.code.iter().flat_map(|one| one.to_bytes()).collect()
    }

    fn push(&mut self, opcode: u8, dst: u8, src: u8, offset: i16, imm: i32) -> &mut Self {
        self.code
            .push(Instruction::new(opcode, dst, src, offset, imm));
        self
    }
}
