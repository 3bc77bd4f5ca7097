// SPDX-License-Identifier: MIT OR Apache-2.0
//! The encoding of one instruction: RFC 9669, section 3, little-endian.

/// The fields of 8 bytes of code, which need not be a valid instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instruction {
    /// The operation, with its class in bits 2:0.
    pub opcode: u8,
    /// The destination register, in 4 bits.
    pub dst: u8,
    /// The source register, in 4 bits.
    pub src: u8,
    /// The offset of an access, or of a jump from the next instruction.
    pub offset: i16,
    /// The immediate value.
    pub imm: i32,
}

impl Instruction {
    /// The length of an encoded instruction.
    pub const BYTES: usize = 8;

    /// Makes an instruction from its fields, in the order of their declaration.
    pub const fn new(opcode: u8, dst: u8, src: u8, offset: i16, imm: i32) -> Self {
        Self {
            opcode,
            dst,
            src,
            offset,
            imm,
        }
    }

    /// Decodes an instruction.
    pub const fn from_bytes([opcode, registers, a, b, imm @ ..]: [u8; Self::BYTES]) -> Self {
        Self {
            opcode,
            dst: registers & 15,
            src: registers >> 4,
            offset: i16::from_le_bytes([a, b]),
            imm: i32::from_le_bytes(imm),
        }
    }

    /// Encodes the instruction.
    pub const fn to_bytes(self) -> [u8; Self::BYTES] {
        let ([a, b], [c, d, e, f]) = (self.offset.to_le_bytes(), self.imm.to_le_bytes());
        let registers = self.src << 4 | self.dst & 15;
        [self.opcode, registers, a, b, c, d, e, f]
    }
}
