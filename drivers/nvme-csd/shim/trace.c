// SPDX-License-Identifier: GPL-2.0
/* Tracepoints, which only C can define. */

#include "shim.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

void csd_trace_submit(__u32 controller, const void *op, __u32 opcode, __u64 length, __u64 program)
{
	trace_nvme_csd_submit(controller, op, opcode, length, program);
}

void csd_trace_complete(__u32 controller, const void *op, __u32 opcode, __u32 outcome, __u64 result,
			__u32 path)
{
	trace_nvme_csd_complete(controller, op, opcode, outcome, result, path);
}
