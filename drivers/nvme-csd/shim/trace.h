/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM nvme_csd

#if !defined(_NVME_CSD_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define _NVME_CSD_TRACE_H

#include <linux/nvme_csd.h>
#include <linux/tracepoint.h>

#define show_opcode(opcode) __print_symbolic(opcode,		\
	{ NVME_CSD_OP_LOAD_FILE,	"load_file" },		\
	{ NVME_CSD_OP_LOAD_MEMORY,	"load_memory" },	\
	{ NVME_CSD_OP_STORE_FILE,	"store_file" },		\
	{ NVME_CSD_OP_STORE_MEMORY,	"store_memory" },	\
	{ NVME_CSD_OP_EXECUTE,		"execute" },		\
	{ NVME_CSD_OP_FILL,		"fill" },		\
	{ NVME_CSD_OP_COPY,		"copy" })

#define show_outcome(outcome) __print_symbolic(outcome,		\
	{ NVME_CSD_DONE,		"done" },		\
	{ NVME_CSD_CANCELED,		"canceled" },		\
	{ NVME_CSD_FILE_ERROR,		"file_error" },		\
	{ NVME_CSD_END_OF_FILE,		"end_of_file" },	\
	{ NVME_CSD_DEVICE_ERROR,	"device_error" },	\
	{ NVME_CSD_RESET,		"reset" },		\
	{ NVME_CSD_GONE,		"gone" },		\
	{ NVME_CSD_NOT_P2P,		"not_p2p" },		\
	{ NVME_CSD_TOO_LONG,		"too_long" },		\
	{ NVME_CSD_NO_PROGRAM,		"no_program" },		\
	{ NVME_CSD_HOST_ERROR,		"host_error" })

#define show_path(path) __print_symbolic(path,			\
	{ NVME_CSD_PATH_NONE,		"none" },		\
	{ NVME_CSD_PATH_P2P,		"p2p" },		\
	{ NVME_CSD_PATH_HOST_MEMORY,	"host-memory" })

TRACE_EVENT(nvme_csd_submit,
	TP_PROTO(u32 controller, const void *op, u32 opcode, u64 length, u64 program),
	TP_ARGS(controller, op, opcode, length, program),
	TP_STRUCT__entry(
		__field(const void *, op)
		__field(u64, length)
		__field(u64, program)
		__field(u32, controller)
		__field(u32, opcode)
	),
	TP_fast_assign(
		__entry->op = op;
		__entry->length = length;
		__entry->program = program;
		__entry->controller = controller;
		__entry->opcode = opcode;
	),
	TP_printk("nvme%u op=%p %s length=%llu program=%#llx", __entry->controller, __entry->op,
		  show_opcode(__entry->opcode), __entry->length, __entry->program)
);

TRACE_EVENT(nvme_csd_complete,
	TP_PROTO(u32 controller, const void *op, u32 opcode, u32 outcome, u64 result, u32 path),
	TP_ARGS(controller, op, opcode, outcome, result, path),
	TP_STRUCT__entry(
		__field(const void *, op)
		__field(u64, result)
		__field(u32, controller)
		__field(u32, opcode)
		__field(u32, outcome)
		__field(u32, path)
	),
	TP_fast_assign(
		__entry->op = op;
		__entry->result = result;
		__entry->controller = controller;
		__entry->opcode = opcode;
		__entry->outcome = outcome;
		__entry->path = path;
	),
	TP_printk("nvme%u op=%p %s outcome=%s result=%llu path=%s", __entry->controller,
		  __entry->op, show_opcode(__entry->opcode), show_outcome(__entry->outcome),
		  __entry->result, show_path(__entry->path))
);

#endif /* _NVME_CSD_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
