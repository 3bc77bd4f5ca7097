// SPDX-License-Identifier: GPL-2.0

//! Turns a batch from user space into chains. Each byte of it is copied in once.

use super::{
    completion::{Destination, Ticket},
    user, Session, MAX_OPS,
};
use crate::{
    chain::{
        buffer::Operand,
        op::{Execute, FileRange, Length, Op, MAX_PARAMS_BYTES},
        program::Code,
        Expect, Step,
    },
    quota::Charge,
    uapi::{self, nvme_csd_op, nvme_csd_operand, nvme_csd_submit},
};
use kernel::prelude::*;

/// The flags that say what `nvme_csd_op.program` is. They exclude each other.
const PROGRAM_FLAGS: u32 = uapi::NVME_CSD_F_LOADED_PROGRAM | uapi::NVME_CSD_F_PROGRAM_INDEX;

impl Session {
    pub(super) fn submit(&self, argument: UserPtr) -> Result {
        let mut request: nvme_csd_submit = user::read(argument)?;
        let mut batch = Batch {
            session: self,
            staged_bytes: 0,
            at: request.count,
        };
        batch.submit(&request).inspect_err(|_| {
            request.refused = batch.at;
            // The first error says more than a fault here would.
            let _ = user::write(argument, &request);
        })
    }
}

struct Batch<'a> {
    session: &'a Session,
    staged_bytes: u64,
    /// The index of the operation that is being read, or their count.
    at: u32,
}

impl Batch<'_> {
    fn submit(&mut self, request: &nvme_csd_submit) -> Result {
        self.session.controller.check_present()?;
        if request.flags != 0 || request.reserved != 0 {
            return Err(EINVAL);
        }
        if request.count > MAX_OPS {
            return Err(E2BIG);
        }

        let (mut chains, mut chain) = (KVec::new(), KVVec::new());
        for index in 0..request.count {
            self.at = index;
            let raw: nvme_csd_op = user::read(user::entry::<nvme_csd_op>(request.ops, index)?)?;
            check_fields(&raw, chain.is_empty())?;
            chain.push(self.step(&raw)?, GFP_KERNEL_ACCOUNT)?;
            if raw.flags & uapi::NVME_CSD_F_LINK == 0 {
                chains.push(core::mem::take(&mut chain), GFP_KERNEL_ACCOUNT)?;
            }
        }
        if !chain.is_empty() {
            return Err(EINVAL);
        }
        self.at = request.count;
        self.session.queue.start(chains)
    }

    fn step(&mut self, raw: &nvme_csd_op) -> Result<Step<Ticket>> {
        let mut ticket = Ticket {
            user_data: raw.user_data,
            destination: None,
            _slot: self.session.ops.charge(1).ok_or(EAGAIN)?,
            _staged: None,
        };
        let length = match raw.flags & uapi::NVME_CSD_F_LENGTH_FROM_RESULT {
            0 => Length::Whole,
            _ => Length::FromResult,
        };
        let op = match raw.opcode {
            uapi::NVME_CSD_OP_LOAD_FILE | uapi::NVME_CSD_OP_STORE_FILE => {
                self.file_op(raw, length)?
            }
            uapi::NVME_CSD_OP_LOAD_MEMORY => {
                let to = self.operand(raw, 0)?;
                ticket._staged = Some(self.charge_staging(&to)?);
                let read = |data: &mut [u8]| user::read_bytes(user::pointer(raw.position)?, data);
                Op::load_memory(to, GFP_KERNEL_ACCOUNT, read)?
            }
            uapi::NVME_CSD_OP_STORE_MEMORY => {
                let from = self.operand(raw, 0)?;
                ticket._staged = Some(self.charge_staging(&from)?);
                ticket.destination = Some(Destination::in_current_task(raw.position)?);
                Op::store_memory(from, GFP_KERNEL_ACCOUNT, length)?
            }
            uapi::NVME_CSD_OP_EXECUTE => Op::Execute(self.execute_op(raw)?),
            uapi::NVME_CSD_OP_FILL => Op::fill(self.operand(raw, 0)?)?,
            uapi::NVME_CSD_OP_COPY => Op::copy(self.operand(raw, 0)?, self.operand(raw, 1)?)?,
            _ => return Err(EINVAL),
        };
        Ok(Step::new(op, Expect::Anything, ticket))
    }

    fn execute_op(&self, raw: &nvme_csd_op) -> Result<Execute> {
        let controller = &self.session.controller;
        // `Execute::new` checks these too, but only after they have sized allocations.
        if raw.nr_operands > controller.namespaces.compute_limits.max_ranges
            || raw.params_len > MAX_PARAMS_BYTES
        {
            return Err(E2BIG);
        }
        let mut operands = KVec::with_capacity(raw.nr_operands as usize, GFP_KERNEL_ACCOUNT)?;
        for index in 0..raw.nr_operands {
            operands.push(self.operand(raw, index)?, GFP_KERNEL_ACCOUNT)?;
        }
        let mut params = KVec::zeroed(raw.params_len as usize, GFP_KERNEL)?;
        user::read_bytes(user::pointer(raw.params)?, &mut params)?;
        let code = match raw.flags & PROGRAM_FLAGS {
            0 => Code::BuiltIn(raw.program),
            uapi::NVME_CSD_F_PROGRAM_INDEX => Code::Indexed(raw.program.try_into()?),
            uapi::NVME_CSD_F_LOADED_PROGRAM => {
                let handle = raw.program.try_into().map_err(|_| ENOENT)?;
                Code::Loaded(self.session.programs.get(handle)?, handle)
            }
            _ => return Err(EINVAL),
        };
        Execute::new(
            controller,
            code,
            [raw.cparam1, raw.cparam2],
            operands,
            &params,
        )
    }

    fn operand(&self, raw: &nvme_csd_op, index: u32) -> Result<Operand> {
        let operand: nvme_csd_operand =
            user::read(user::entry::<nvme_csd_operand>(raw.operands, index)?)?;
        if operand.reserved != 0 {
            return Err(EINVAL);
        }
        Operand::new(
            self.session.buffers.get(operand.buffer)?,
            operand.offset,
            operand.length,
        )
    }

    fn file_op(&self, raw: &nvme_csd_op, length: Length) -> Result<Op> {
        let (operand, target) = (self.operand(raw, 0)?, self.session.files.get(raw.file)?);
        let exceeds_limit =
            raw.position.saturating_add(operand.length()) > target.file.size_limit();
        let require_p2p = raw.flags & uapi::NVME_CSD_F_REQUIRE_P2P != 0;
        let mut range = FileRange::new(target, raw.position, require_p2p);
        range.discards = raw.flags & uapi::NVME_CSD_F_DISCARD != 0;
        if raw.opcode == uapi::NVME_CSD_OP_LOAD_FILE {
            return Op::load_file(operand, range);
        }
        let store = Op::store_file(operand, range, length)?;
        if exceeds_limit {
            return Err(EFBIG);
        }
        Ok(store)
    }

    /// Charges the open file for the host memory that a load or store of `operand` needs.
    fn charge_staging(&mut self, operand: &Operand) -> Result<Charge> {
        let quota = &self.session.staged;
        self.staged_bytes = self.staged_bytes.saturating_add(operand.length());
        if self.staged_bytes > quota.limit() {
            return Err(E2BIG);
        }
        quota.charge(operand.length()).ok_or(EAGAIN)
    }
}

/// Refuses flags and fields that mean nothing to the opcode, so that they can get a meaning later.
fn check_fields(raw: &nvme_csd_op, first_in_chain: bool) -> Result {
    let from_result = if first_in_chain {
        0
    } else {
        uapi::NVME_CSD_F_LENGTH_FROM_RESULT
    };
    let require_p2p = uapi::NVME_CSD_F_REQUIRE_P2P;
    let base = nvme_csd_op {
        opcode: raw.opcode,
        user_data: raw.user_data,
        operands: raw.operands,
        nr_operands: 1,
        ..Default::default()
    };
    let with_memory = nvme_csd_op {
        position: raw.position,
        ..base
    };
    let with_file = nvme_csd_op {
        file: raw.file,
        ..with_memory
    };

    let (flags, mut allowed) = match raw.opcode {
        uapi::NVME_CSD_OP_LOAD_FILE => (require_p2p, with_file),
        uapi::NVME_CSD_OP_STORE_FILE => (
            require_p2p | from_result | uapi::NVME_CSD_F_DISCARD,
            with_file,
        ),
        uapi::NVME_CSD_OP_LOAD_MEMORY => (0, with_memory),
        uapi::NVME_CSD_OP_STORE_MEMORY => (from_result, with_memory),
        uapi::NVME_CSD_OP_COPY => (
            0,
            nvme_csd_op {
                nr_operands: 2,
                ..base
            },
        ),
        uapi::NVME_CSD_OP_EXECUTE => {
            let execute = nvme_csd_op {
                nr_operands: raw.nr_operands,
                program: raw.program,
                cparam1: raw.cparam1,
                cparam2: raw.cparam2,
                params: raw.params,
                params_len: raw.params_len,
                ..base
            };
            (PROGRAM_FLAGS, execute)
        }
        _ => (0, base),
    };
    allowed.flags = raw.flags & (flags | uapi::NVME_CSD_F_LINK);
    if raw.as_bytes() != allowed.as_bytes() {
        return Err(EINVAL);
    }
    Ok(())
}
