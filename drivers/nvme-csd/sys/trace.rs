// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `shim/trace.h`. An operation's address pairs its two events.

use super::shim;
use core::ptr::from_ref;

pub(crate) fn submit<T>(controller: u32, op: &T, opcode: u32, length: u64, program: u64) {
    // SAFETY: The address is recorded, and never followed.
    unsafe { shim::csd_trace_submit(controller, from_ref(op).cast(), opcode, length, program) };
}

pub(crate) fn complete<T>(
    controller: u32,
    op: &T,
    opcode: u32,
    outcome: u32,
    result: u64,
    path: u32,
) {
    // SAFETY: The address is recorded, and never followed.
    unsafe {
        shim::csd_trace_complete(
            controller,
            from_ref(op).cast(),
            opcode,
            outcome,
            result,
            path,
        )
    };
}
