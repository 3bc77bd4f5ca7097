// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `shim/trace.h`. An operation's address pairs its two events.

use super::shim;
use crate::{codes, failure::Outcome, op::Op};
use core::ptr::from_ref;

pub(crate) fn submit(controller: u32, op: &Op) {
    let length = op.operands().first().map_or(0, |operand| operand.length());
    let (opcode, program) = (codes::opcode(op), op.program().unwrap_or(0));
    // SAFETY: The address is recorded, and never followed.
    unsafe { shim::csd_trace_submit(controller, from_ref(op).cast(), opcode, length, program) };
}

pub(crate) fn complete(controller: u32, op: &Op, outcome: Outcome<u64>) {
    let (opcode, (path, _)) = (codes::opcode(op), codes::path_and_reason(op.route()));
    let (code, result) = (codes::outcome(outcome), outcome.unwrap_or(0));
    // SAFETY: The address is recorded, and never followed.
    unsafe {
        shim::csd_trace_complete(controller, from_ref(op).cast(), opcode, code, result, path)
    };
}
