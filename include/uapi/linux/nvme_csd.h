/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The ioctl interface of /dev/nvme-csdN, where N is the number of the controller /dev/nvmeN.
 * Documentation/ioctl.md is the manual.
 *
 * Every structure has the same layout for 32-bit and 64-bit callers. The driver returns EINVAL for
 * an unknown flag, and for a nonzero value in a reserved input field or in a field that the opcode
 * does not use.
 */
#ifndef _UAPI_LINUX_NVME_CSD_H
#define _UAPI_LINUX_NVME_CSD_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* nvme_csd_info.transport */
#define NVME_CSD_TRANSPORT_PCIE		1
#define NVME_CSD_TRANSPORT_FABRICS	2

/* nvme_csd_info.features */
/* NVME_CSD_IOC_PROGRAM_TYPES, _LOAD_PROGRAM and _UNLOAD_PROGRAM, and NVME_CSD_F_LOADED_PROGRAM */
#define NVME_CSD_FEATURE_LOAD_PROGRAM	(1U << 0)
/* NVME_CSD_IOC_PROVE_FILE */
#define NVME_CSD_FEATURE_PROVE_FILE	(1U << 1)
/* NVME_CSD_IOC_PROGRAM_LIST and NVME_CSD_F_PROGRAM_INDEX */
#define NVME_CSD_FEATURE_PROGRAM_INDEX	(1U << 2)
/* NVME_CSD_F_DISCARD */
#define NVME_CSD_FEATURE_DISCARD	(1U << 3)

/**
 * struct nvme_csd_info - the device, and the limits of one open file
 * @features: NVME_CSD_FEATURE_*: the additions to this interface that the driver has
 * @memory_bytes: local memory that buffers are allocated from
 * @memory_free: the part of it that is not allocated now
 * @cmb_bytes: size of the CMB pool, the part of the CMB that the driver uses; 0 without one
 * @resets: controller resets that the driver has noticed
 * @max_memory_bytes: limit on the total size of this file's buffers, each rounded up to @alignment
 * @max_staged_bytes: limit on the total length of this file's LOAD_MEMORY and STORE_MEMORY
 *	operations that are submitted and not yet reaped
 * @controller: N of /dev/nvmeN
 * @transport: NVME_CSD_TRANSPORT_*
 * @compute_nsid: the compute namespace in use
 * @memory_nsid: the memory namespace in use
 * @alignment: an EXECUTE operand starts at a multiple of this; a power of two, at least 4
 * @max_transfer_bytes: the most that one command moves; longer operations are split
 * @max_operands: limit on nvme_csd_op.nr_operands
 * @max_params_bytes: limit on nvme_csd_op.params_len
 * @max_ops: limit on this file's operations that are submitted and not yet reaped
 * @max_buffers: limit on this file's buffers
 * @max_files: limit on this file's added files
 * @reserved0: zero
 * @model: from Identify Controller, without padding. This and the next three end with NUL
 * @serial: from Identify Controller
 * @firmware: from Identify Controller
 * @address: the PCI function, such as "0000:03:00.0"; empty on fabrics
 * @max_programs: limit on this file's loaded programs; 0 if the device takes none
 * @max_program_bytes: limit on nvme_csd_load_program.size
 * @lender: if @cmb_bytes is 0, the PCI address of the nearest provider whose CMB the device can
 *	borrow now, or empty; ends with NUL. A file may use another provider: the one that is
 *	nearest to both its drive and the device
 * @reserved: zero
 */
struct nvme_csd_info {
	__u64 features;
	__u64 memory_bytes;
	__u64 memory_free;
	__u64 cmb_bytes;
	__u64 resets;
	__u64 max_memory_bytes;
	__u64 max_staged_bytes;
	__u32 controller;
	__u32 transport;
	__u32 compute_nsid;
	__u32 memory_nsid;
	__u32 alignment;
	__u32 max_transfer_bytes;
	__u32 max_operands;
	__u32 max_params_bytes;
	__u32 max_ops;
	__u32 max_buffers;
	__u32 max_files;
	__u32 reserved0;
	__u8 model[48];
	__u8 serial[24];
	__u8 firmware[16];
	__u8 address[32];
	__u32 max_programs;
	__u32 max_program_bytes;
	__u8 lender[32];
	__u64 reserved[15];
};

/**
 * struct nvme_csd_program - a device-defined program that has an identifier
 * @id: its unique identifier (PUID), for nvme_csd_op.program
 * @reserved: zero
 */
struct nvme_csd_program {
	__u64 id;
	__u64 reserved;
};

/* nvme_csd_program_entry.flags */
#define NVME_CSD_PROGRAM_HAS_ID		(1U << 0)

/**
 * struct nvme_csd_program_entry - a device-defined program, with or without an identifier
 * @id: its unique identifier (PUID), or 0 without NVME_CSD_PROGRAM_HAS_ID
 * @index: its place in the Program List (PIND), for NVME_CSD_F_PROGRAM_INDEX; at most 65535
 * @code: its type (PTYPE)
 * @flags: NVME_CSD_PROGRAM_*
 * @reserved: zero
 */
struct nvme_csd_program_entry {
	__u64 id;
	__u32 index;
	__u32 code;
	__u32 flags;
	__u32 reserved;
};

/**
 * struct nvme_csd_program_type - a type of program that the device can load
 * @code: its number (PTYPE). Numbers from 0xc0 up are vendor specific
 * @version: of the type
 * @reserved: zero
 * @detail: the type-specific bytes that the device reports (SPT)
 */
struct nvme_csd_program_type {
	__u8 code;
	__u8 version;
	__u8 reserved[6];
	__u8 detail[24];
};

/**
 * struct nvme_csd_programs - argument of NVME_CSD_IOC_PROGRAMS, _PROGRAM_LIST and _PROGRAM_TYPES
 * @programs: address of an array of struct nvme_csd_program, struct nvme_csd_program_entry or
 *	struct nvme_csd_program_type respectively
 * @capacity: its length; no more entries than this are written
 * @count: out: the number of entries available, which may exceed @capacity
 */
struct nvme_csd_programs {
	__u64 programs;
	__u32 capacity;
	__u32 count;
};

/**
 * struct nvme_csd_load_program - argument of NVME_CSD_IOC_LOAD_PROGRAM
 * @image: address of the program, which is read during the call. The driver pads it with zeros
 *	to a multiple of the device's load granularity
 * @size: its length; not 0
 * @code: nvme_csd_program_type.code
 * @flags: none is defined
 * @program: out: a handle, never 0, that is valid only on this open file
 * @reserved: zero
 */
struct nvme_csd_load_program {
	__u64 image;
	__u32 size;
	__u32 code;
	__u32 flags;
	__u32 program;
	__u64 reserved[2];
};

/**
 * struct nvme_csd_alloc - argument of NVME_CSD_IOC_ALLOC
 * @size: bytes of zeroed local memory; not 0
 * @flags: none is defined
 * @buffer: out: a handle, never 0, that is valid only on this open file
 */
struct nvme_csd_alloc {
	__u64 size;
	__u32 flags;
	__u32 buffer;
};

/* The path that a file's data takes. */
#define NVME_CSD_PATH_NONE		0 /* the operation has no file, or did not start */
#define NVME_CSD_PATH_P2P		1 /* through a CMB, or inside the device */
#define NVME_CSD_PATH_HOST_MEMORY	2
#define NVME_CSD_PATH_CPU		3 /* only for a job: the host computed */

/* Why that path is not peer-to-peer. Later versions may add reasons. */
#define NVME_CSD_REASON_NONE		0
#define NVME_CSD_REASON_NO_CMB		1 /* the device has no usable CMB, and can borrow none */
#define NVME_CSD_REASON_FABRICS		2 /* the device is not on PCIe */
#define NVME_CSD_REASON_FILESYSTEM	3 /* not ext4, XFS, zonefs or a block device */
#define NVME_CSD_REASON_FILE		4 /* DAX, encrypted, verity, inline, journalled, realtime */
#define NVME_CSD_REASON_INTEGRITY	5 /* the CPU checksums this drive's data */
#define NVME_CSD_REASON_DRIVE		6 /* not on PCIe NVMe drives, directly or by md RAID 0 */
#define NVME_CSD_REASON_NO_ROUTE	7 /* PCIe does not route between the drive and the device */
#define NVME_CSD_REASON_UNALIGNED	8 /* see load_alignment and store_alignment */
#define NVME_CSD_REASON_CMB_BUSY	9 /* stuck file I/O holds the whole CMB pool */
#define NVME_CSD_REASON_INPUT		10 /* only for a job: no program takes its input */
#define NVME_CSD_REASON_DEVICE		11 /* only for a job: the device failed, or was full */
#define NVME_CSD_REASON_CMB_LOST	12 /* the provider of the CMB was reset or unbound */
#define NVME_CSD_REASON_UNREACHABLE	13 /* the device cannot copy its own namespace now */
#define NVME_CSD_REASON_UNPROVEN	14 /* the route from drive to CMB or back failed its proof */
#define NVME_CSD_REASON_DROPPED		15 /* a transfer to the CMB succeeded, but did not arrive */
#define NVME_CSD_REASON_IO_ERROR	16 /* the drive failed a peer-to-peer transfer */
#define NVME_CSD_REASON_CMB_DEAD	17 /* the device cannot move data through the CMB */
#define NVME_CSD_REASON_MERGING		18 /* md, under an IOMMU, on drives that merge requests */

/**
 * struct nvme_csd_file - argument of NVME_CSD_IOC_ADD_FILE and NVME_CSD_IOC_PROVE_FILE
 * @fd: a regular file or a block device; it needs no O_DIRECT, and may be closed afterwards
 * @flags: none is defined
 * @file: out: a handle, never 0, that is valid only on this open file
 * @path: out: NVME_CSD_PATH_* of aligned operations on it
 * @reason: out: NVME_CSD_REASON_*
 * @load_alignment: out: a peer-to-peer load starts at a file offset that is a multiple of this
 * @store_alignment: out: likewise for a store. A tail shorter than this goes through host memory
 * @distance: out: PCIe hops from the drive by way of the CMB to the device; 0 unless peer-to-peer
 * @reserved: zero
 */
struct nvme_csd_file {
	__s32 fd;
	__u32 flags;
	__u32 file;
	__u32 path;
	__u32 reason;
	__u32 load_alignment;
	__u32 store_alignment;
	__u32 distance;
	__u64 reserved[2];
};

/**
 * struct nvme_csd_operand - a part of a buffer
 * @buffer: the handle
 * @reserved: zero
 * @offset: a multiple of 4; for EXECUTE, of nvme_csd_info.alignment
 * @length: any number of bytes; for EXECUTE not 0, and for FILL and COPY a multiple of 4
 *
 * A load zeroes the bytes from the operand's end to the next multiple of 4. A program gets its
 * operands with their lengths rounded up to nvme_csd_info.alignment, and the rounded operands must
 * not overlap. The two operands of a COPY must not overlap either.
 */
struct nvme_csd_operand {
	__u32 buffer;
	__u32 reserved;
	__u64 offset;
	__u64 length;
};

/* nvme_csd_op.opcode                      operands     other fields */
#define NVME_CSD_OP_LOAD_FILE		1 /* to         file, position */
#define NVME_CSD_OP_LOAD_MEMORY		2 /* to         position */
#define NVME_CSD_OP_STORE_FILE		3 /* from       file, position */
#define NVME_CSD_OP_STORE_MEMORY	4 /* from       position */
#define NVME_CSD_OP_EXECUTE		5 /* any        program, cparam1, cparam2, params, params_len */
#define NVME_CSD_OP_FILL		6 /* to zero */
#define NVME_CSD_OP_COPY		7 /* from, to (of equal length) */

/* The next operation of the batch runs after this one, and only if this one succeeds. */
#define NVME_CSD_F_LINK			(1U << 0)
/*
 * For a store that is not first in its chain: take its length from the low 32 bits of the previous
 * operation's result. The operand's length is the upper limit.
 */
#define NVME_CSD_F_LENGTH_FROM_RESULT	(1U << 1)
/*
 * For LOAD_FILE and STORE_FILE: fail instead of taking NVME_CSD_PATH_HOST_MEMORY. A store's tail
 * that is shorter than store_alignment still goes through the page cache, even if it is the whole
 * store.
 */
#define NVME_CSD_F_REQUIRE_P2P		(1U << 2)
/* For EXECUTE: nvme_csd_op.program is a handle from NVME_CSD_IOC_LOAD_PROGRAM. */
#define NVME_CSD_F_LOADED_PROGRAM	(1U << 3)
/* For EXECUTE: nvme_csd_op.program is nvme_csd_program_entry.index. Not with the flag above. */
#define NVME_CSD_F_PROGRAM_INDEX	(1U << 4)
/*
 * For STORE_FILE: the caller has no further use for the operand's contents, which are undefined
 * afterwards. If the previous operation of the chain is a LOAD_FILE to the same operand, the driver
 * may pass the data from file to file through the CMB alone. The two file ranges must then not
 * overlap, and a failure of the load leaves the store's range undefined too.
 */
#define NVME_CSD_F_DISCARD		(1U << 5)

/**
 * struct nvme_csd_op - one operation
 * @opcode: NVME_CSD_OP_*
 * @flags: NVME_CSD_F_*
 * @user_data: returned in the completion
 * @operands: address of an array of struct nvme_csd_operand
 * @nr_operands: its length
 * @file: a handle from NVME_CSD_IOC_ADD_FILE
 * @position: the offset in that file, or the address in the caller's memory. LOAD_MEMORY reads the
 *	memory during NVME_CSD_IOC_SUBMIT; STORE_MEMORY writes it during NVME_CSD_IOC_REAP
 * @program: nvme_csd_program.id; with NVME_CSD_F_LOADED_PROGRAM a handle, and with
 *	NVME_CSD_F_PROGRAM_INDEX an index
 * @cparam1: given to the program
 * @cparam2: given to the program
 * @params: address of the program's parameter block, which is read during NVME_CSD_IOC_SUBMIT
 * @params_len: its length, a multiple of 4
 * @reserved0: zero
 * @reserved: zero
 */
struct nvme_csd_op {
	__u32 opcode;
	__u32 flags;
	__u64 user_data;
	__u64 operands;
	__u32 nr_operands;
	__u32 file;
	__u64 position;
	__u64 program;
	__u64 cparam1;
	__u64 cparam2;
	__u64 params;
	__u32 params_len;
	__u32 reserved0;
	__u64 reserved[2];
};

/**
 * struct nvme_csd_submit - argument of NVME_CSD_IOC_SUBMIT, which takes the whole batch or nothing
 * @ops: address of an array of struct nvme_csd_op; the last may not have NVME_CSD_F_LINK
 * @count: its length
 * @flags: none is defined
 * @refused: out, on failure: the index of the operation at fault, or @count if no single one is
 * @reserved: zero
 */
struct nvme_csd_submit {
	__u64 ops;
	__u32 count;
	__u32 flags;
	__u32 refused;
	__u32 reserved;
};

/* nvme_csd_completion.outcome. Later versions may add outcomes, all of them failures. */
#define NVME_CSD_DONE			0
#define NVME_CSD_CANCELED		1 /* not run: an earlier operation of its chain failed */
#define NVME_CSD_FILE_ERROR		2 /* the file could not be read or written: see error */
#define NVME_CSD_END_OF_FILE		3 /* the file ended after @result bytes of a load */
#define NVME_CSD_DEVICE_ERROR		4 /* the device or its program failed: see status */
#define NVME_CSD_RESET			5 /* a reset invalidated the buffers: allocate new ones */
#define NVME_CSD_GONE			6 /* the device was removed, or could not be reset */
#define NVME_CSD_NOT_P2P		7 /* NVME_CSD_F_REQUIRE_P2P could not be met: see reason */
#define NVME_CSD_TOO_LONG		8 /* the length from a result exceeds the operand */
#define NVME_CSD_NO_PROGRAM		9 /* the device has no such program */
#define NVME_CSD_HOST_ERROR		10 /* such as ENOMEM or EFAULT: see error */

/**
 * struct nvme_csd_completion - how an operation ended
 * @user_data: from the operation
 * @result: for EXECUTE the program's return value, otherwise the bytes moved
 * @outcome: NVME_CSD_DONE, or the kind of failure
 * @error: a positive errno, for NVME_CSD_FILE_ERROR and NVME_CSD_HOST_ERROR
 * @status: for NVME_CSD_DEVICE_ERROR, the NVMe status code type in bits 10:8 and code in bits 7:0
 * @path: NVME_CSD_PATH_*, for LOAD_FILE and STORE_FILE
 * @reason: NVME_CSD_REASON_*
 * @reserved: zero
 *
 * The completions of a chain become ready together and in order, once the driver has checked that
 * no reset came between its operations. Chains complete in any order.
 */
struct nvme_csd_completion {
	__u64 user_data;
	__u64 result;
	__u32 outcome;
	__u32 error;
	__u32 status;
	__u32 path;
	__u32 reason;
	__u32 reserved[3];
};

/* nvme_csd_reap.timeout_ms */
#define NVME_CSD_WAIT_FOREVER		0xffffffffU

/**
 * struct nvme_csd_reap - argument of NVME_CSD_IOC_REAP, which returns the number of completions
 * @completions: address of an array of struct nvme_csd_completion
 * @capacity: its length
 * @min: wait until this many are ready, or until nothing is left in flight
 * @timeout_ms: wait at most this long, and then return the completions that are ready
 * @flags: none is defined
 */
struct nvme_csd_reap {
	__u64 completions;
	__u32 capacity;
	__u32 min;
	__u32 timeout_ms;
	__u32 flags;
};

/**
 * struct nvme_csd_job - argument of NVME_CSD_IOC_COUNT_JOB
 * @path: the worst NVME_CSD_PATH_* that the job took, or NVME_CSD_PATH_NONE if it failed
 * @reason: NVME_CSD_REASON_*
 * @bytes: the size of its input
 *
 * The driver sees operations, not jobs, and sees nothing of a job that ran on the CPU. A program can
 * report each finished job so that struct nvme_csd_counters includes it. This has no other effect.
 */
struct nvme_csd_job {
	__u32 path;
	__u32 reason;
	__u64 bytes;
};

/**
 * struct nvme_csd_counters - result of NVME_CSD_IOC_COUNTERS
 * @operations: operations that have ended on this device, by nvme_csd_completion.outcome
 * @file_bytes: moved by the LOAD_FILE and STORE_FILE that succeeded, by NVME_CSD_PATH_*
 * @memory_bytes: moved by the LOAD_MEMORY and STORE_MEMORY that succeeded
 * @staged: file operations that took NVME_CSD_PATH_HOST_MEMORY, by NVME_CSD_REASON_*
 * @resets: as in struct nvme_csd_info
 * @jobs: by nvme_csd_job.path. This and the following fields are for all devices together
 * @job_bytes: by nvme_csd_job.path
 * @job_reasons: by nvme_csd_job.reason
 * @kernel_ok: calls and jobs of other modules, as struct nvme_csd_stats counts them
 * @kernel_no_room: likewise
 * @kernel_fallbacks: likewise, by enum nvme_csd_fallback
 * @reserved: zero
 */
struct nvme_csd_counters {
	__u64 operations[32];
	__u64 file_bytes[4];
	__u64 memory_bytes;
	__u64 staged[32];
	__u64 resets;
	__u64 jobs[4];
	__u64 job_bytes[4];
	__u64 job_reasons[32];
	__u64 kernel_ok;
	__u64 kernel_no_room;
	__u64 kernel_fallbacks[16];
	__u64 reserved[32];
};

#define NVME_CSD_IOC_TYPE		'N'

#define NVME_CSD_IOC_INFO		_IOR(NVME_CSD_IOC_TYPE, 0xc0, struct nvme_csd_info)
#define NVME_CSD_IOC_PROGRAMS		_IOWR(NVME_CSD_IOC_TYPE, 0xc1, struct nvme_csd_programs)
#define NVME_CSD_IOC_ALLOC		_IOWR(NVME_CSD_IOC_TYPE, 0xc2, struct nvme_csd_alloc)
/* The argument points to the handle. Operations in flight keep the buffer until they end. */
#define NVME_CSD_IOC_FREE		_IOW(NVME_CSD_IOC_TYPE, 0xc3, __u32)
#define NVME_CSD_IOC_ADD_FILE		_IOWR(NVME_CSD_IOC_TYPE, 0xc4, struct nvme_csd_file)
/* The argument points to the handle. Operations in flight keep the file until they end. */
#define NVME_CSD_IOC_REMOVE_FILE	_IOW(NVME_CSD_IOC_TYPE, 0xc5, __u32)
#define NVME_CSD_IOC_SUBMIT		_IOWR(NVME_CSD_IOC_TYPE, 0xc6, struct nvme_csd_submit)
#define NVME_CSD_IOC_REAP		_IOW(NVME_CSD_IOC_TYPE, 0xc7, struct nvme_csd_reap)
#define NVME_CSD_IOC_COUNTERS		_IOR(NVME_CSD_IOC_TYPE, 0xc8, struct nvme_csd_counters)
#define NVME_CSD_IOC_COUNT_JOB		_IOW(NVME_CSD_IOC_TYPE, 0xc9, struct nvme_csd_job)
#define NVME_CSD_IOC_PROGRAM_TYPES	_IOWR(NVME_CSD_IOC_TYPE, 0xca, struct nvme_csd_programs)
#define NVME_CSD_IOC_LOAD_PROGRAM	_IOWR(NVME_CSD_IOC_TYPE, 0xcb, struct nvme_csd_load_program)
/* The argument points to the handle. Operations in flight keep the program until they end. */
#define NVME_CSD_IOC_UNLOAD_PROGRAM	_IOW(NVME_CSD_IOC_TYPE, 0xcc, __u32)
/* Repeats the route's proof and returns what ADD_FILE would. It adds no file, so @file is 0. */
#define NVME_CSD_IOC_PROVE_FILE		_IOWR(NVME_CSD_IOC_TYPE, 0xcd, struct nvme_csd_file)
#define NVME_CSD_IOC_PROGRAM_LIST	_IOWR(NVME_CSD_IOC_TYPE, 0xce, struct nvme_csd_programs)

#endif /* _UAPI_LINUX_NVME_CSD_H */
