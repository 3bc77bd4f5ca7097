// SPDX-License-Identifier: MIT OR Apache-2.0
//! Operations, before they are submitted.

use std::sync::Arc;

use nvme_csd_sys::bindings::{self as sys, nvme_csd_op, nvme_csd_operand};

use super::{File, Node, Operand, Program};

/// One operation of a batch. Nothing that it borrows is needed after submission.
#[derive(Clone, Debug)]
#[must_use = "an operation does nothing until it is submitted"]
pub struct Op<'a> {
    /// The fields that hold no address and no handle.
    plain: nvme_csd_op,
    operands: Vec<Operand<'a>>,
    file: Option<&'a File>,
    program: Option<&'a Program>,
    /// What a memory load copies, or a program's parameter block.
    bytes: &'a [u8],
}

/// An operation as the driver reads it.
pub(super) struct Encoded {
    /// Its addresses point into the [`Op`]'s bytes and the heap blocks of the other two fields.
    pub(super) raw: nvme_csd_op,
    _operands: Vec<nvme_csd_operand>,
    /// Empty, with capacity for a memory store's whole operand.
    pub(super) landing: Vec<u8>,
}

impl<'a> Op<'a> {
    /// Fills `to` from `file` at `position`.
    pub fn load_file(file: &'a File, position: u64, to: Operand<'a>) -> Self {
        Self::new(sys::NVME_CSD_OP_LOAD_FILE, &[to]).at(file, position)
    }

    /// Copies `bytes`, during submission, to an operand of the same length.
    pub fn load_memory(bytes: &'a [u8], to: Operand<'a>) -> Self {
        Self {
            bytes,
            ..Self::new(sys::NVME_CSD_OP_LOAD_MEMORY, &[to])
        }
    }

    /// Writes `from` to `file` at `position`, without syncing.
    pub fn store_file(from: Operand<'a>, file: &'a File, position: u64) -> Self {
        Self::new(sys::NVME_CSD_OP_STORE_FILE, &[from]).at(file, position)
    }

    /// Copies `from` to [`Completion::data`](super::Completion::data).
    pub fn store_memory(from: Operand<'a>) -> Self {
        Self::new(sys::NVME_CSD_OP_STORE_MEMORY, &[from])
    }

    /// Runs a program with CPARAM1, CPARAM2 and a parameter block whose length is a multiple of 4.
    /// The operands may be neither empty nor overlapping.
    pub fn execute(
        program: u64,
        operands: &[Operand<'a>],
        cparams: [u64; 2],
        params: &'a [u8],
    ) -> Self {
        let mut op = Self::new(sys::NVME_CSD_OP_EXECUTE, operands);
        op.plain.program = program;
        [op.plain.cparam1, op.plain.cparam2] = cparams;
        op.bytes = params;
        op
    }

    /// Like [`Self::execute`], for the device-defined program at
    /// [`ProgramEntry::index`](super::ProgramEntry::index).
    pub fn execute_index(
        index: u16,
        operands: &[Operand<'a>],
        cparams: [u64; 2],
        params: &'a [u8],
    ) -> Self {
        Self::execute(index.into(), operands, cparams, params).flag(sys::NVME_CSD_F_PROGRAM_INDEX)
    }

    /// Like [`Self::execute`], for a program that this node has loaded.
    pub fn run(
        program: &'a Program,
        operands: &[Operand<'a>],
        cparams: [u64; 2],
        params: &'a [u8],
    ) -> Self {
        let op = Self {
            program: Some(program),
            ..Self::execute(0, operands, cparams, params)
        };
        op.flag(sys::NVME_CSD_F_LOADED_PROGRAM)
    }

    /// Zeroes an operand whose length is a multiple of 4.
    pub fn fill(to: Operand<'a>) -> Self {
        Self::new(sys::NVME_CSD_OP_FILL, &[to])
    }

    /// Copies between operands that do not overlap and have one length, a multiple of 4.
    pub fn copy(from: Operand<'a>, to: Operand<'a>) -> Self {
        Self::new(sys::NVME_CSD_OP_COPY, &[from, to])
    }

    /// Sets the value of its [`Completion::tag`](super::Completion::tag), which is otherwise 0.
    pub fn tag(mut self, tag: u64) -> Self {
        self.plain.user_data = tag;
        self
    }

    /// Makes the batch's next operation run after this one, and only if this one succeeds.
    pub fn link(self) -> Self {
        self.flag(sys::NVME_CSD_F_LINK)
    }

    /// Makes a store take its length from the low 32 bits of the result before it in its chain.
    /// The operand's length is the most that this may be.
    pub fn length_from_result(self) -> Self {
        self.flag(sys::NVME_CSD_F_LENGTH_FROM_RESULT)
    }

    /// Makes a file's load or store fail instead of staging through host memory.
    pub fn require_p2p(self) -> Self {
        self.flag(sys::NVME_CSD_F_REQUIRE_P2P)
    }

    /// Says that a file's store is the last use of what its operand holds. If the operation before
    /// it in its chain loads that operand from a file, the data may bypass local memory. It needs
    /// [`Info::can_discard`](super::Info::can_discard).
    pub fn discard(self) -> Self {
        self.flag(sys::NVME_CSD_F_DISCARD)
    }

    fn new(opcode: u32, operands: &[Operand<'a>]) -> Self {
        Self {
            plain: nvme_csd_op {
                opcode,
                ..Default::default()
            },
            operands: operands.to_vec(),
            file: None,
            program: None,
            bytes: &[],
        }
    }

    fn at(mut self, file: &'a File, position: u64) -> Self {
        self.file = Some(file);
        self.plain.position = position;
        self
    }

    fn flag(mut self, flag: u32) -> Self {
        self.plain.flags |= flag;
        self
    }

    /// Fills in the handles and addresses, or says what is wrong with the operation.
    pub(super) fn encode(&self, node: &Arc<Node>) -> Result<Encoded, &'static str> {
        let operands = self.operands.iter().map(|operand| operand.to_raw(node));
        let operands: Option<Vec<_>> = operands.collect();
        let operands = operands.ok_or("its buffer belongs to another open node")?;
        let mut raw = self.plain;
        if !operands.is_empty() {
            raw.operands = operands.as_ptr() as u64;
            raw.nr_operands = operands.len().try_into().or(Err("too many operands"))?;
        }
        if let Some(file) = self.file {
            let handle = file.handle(node);
            raw.file = handle.ok_or("its file belongs to another open node")?;
        }
        if let Some(program) = self.program {
            let handle = program.handle(node).map(u64::from);
            raw.program = handle.ok_or("its program belongs to another open node")?;
        }
        let length = self.operands.first().map_or(0, Operand::length);
        let mut landing = Vec::new();
        match raw.opcode {
            sys::NVME_CSD_OP_LOAD_MEMORY if length != self.bytes.len() as u64 => {
                return Err("its bytes and its operand differ in length");
            }
            sys::NVME_CSD_OP_LOAD_MEMORY => raw.position = self.bytes.as_ptr() as u64,
            sys::NVME_CSD_OP_STORE_MEMORY => {
                let length = usize::try_from(length).unwrap_or(usize::MAX);
                let reserved = landing.try_reserve_exact(length);
                reserved.or(Err("its operand is too long for this process's memory"))?;
                raw.position = landing.as_mut_ptr() as u64;
            }
            sys::NVME_CSD_OP_EXECUTE if !self.bytes.is_empty() => {
                let length = self.bytes.len().try_into();
                raw.params_len = length.or(Err("its parameter block is too long"))?;
                raw.params = self.bytes.as_ptr() as u64;
            }
            _ => {}
        }
        Ok(Encoded {
            raw,
            _operands: operands,
            landing,
        })
    }
}
