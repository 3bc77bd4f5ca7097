// SPDX-License-Identifier: MIT OR Apache-2.0
//! The operation that does a step.

use std::collections::HashMap;

use crate::device::{Buffer, File, Op, Operand};
use crate::job::engine::holding::Holding;
use crate::job::engine::loadable::Loaded;
use crate::job::engine::{Region, Step, exact_lengths};

/// What operations borrow, apart from the device that they are submitted to.
#[derive(Default)]
pub(super) struct Resources {
    pub(super) buffers: Vec<Buffer>,
    pub(super) holding: Holding,
    /// By each file's key.
    pub(super) files: HashMap<u64, File>,
    pub(super) program: Loaded,
    pub(super) require_p2p: bool,
}

impl Resources {
    pub(super) fn op<'a>(&'a self, step: Step<'a>, params: &'a [u8]) -> Op<'a> {
        let file_op = |op: Op<'a>| {
            if self.require_p2p {
                op.require_p2p()
            } else {
                op
            }
        };
        match step {
            Step::Load { file, position, to } => {
                let file = &self.files[&file.key()];
                file_op(Op::load_file(file, position, self.operand(to)))
            }
            Step::Execute {
                program,
                operands,
                cparams,
            } => Op::execute(program.id, &self.ranges(operands), cparams, params),
            Step::Run {
                operands, cparams, ..
            } => Op::run(self.program.get(), &self.ranges(operands), cparams, params),
            Step::Store {
                from,
                file,
                position,
            } => {
                let file = &self.files[&file.key()];
                file_op(Op::store_file(self.operand(from), file, position))
            }
            Step::Fetch { from } => Op::store_memory(self.operand(from)),
            Step::Put { bytes, to } => Op::load_memory(bytes, self.operand(to)),
            Step::Fill { to } => Op::fill(self.operand(to)),
        }
    }

    /// A device takes no empty range. The parameter block still says 0.
    fn ranges(&self, operands: &[Region]) -> Vec<Operand<'_>> {
        let range = |&region: &Region| {
            let length = region.length.max(1);
            self.operand(Region { length, ..region })
        };
        operands.iter().map(range).collect()
    }

    fn operand(&self, region: Region) -> Operand<'_> {
        self.buffers[region.buffer].part(region.offset as u64, region.length as u64)
    }
}

pub(super) fn params_of(step: &Step<'_>) -> Vec<u8> {
    match step {
        Step::Execute { operands, .. } => exact_lengths(operands),
        Step::Run {
            operands,
            parameters,
            ..
        } => [&exact_lengths(operands), *parameters].concat(),
        _ => Vec::new(),
    }
}
