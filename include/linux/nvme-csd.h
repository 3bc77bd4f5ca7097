/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Compression, checksums and parity on an NVMe computational device, for other modules.
 * Documentation/kernel-api.md is the manual. Callers need MODULE_IMPORT_NS("NVME_CSD").
 *
 * The one-call functions are in <linux/nvme-csd-call.h>. Those in this file are exported GPL-only.
 *
 * Every function may sleep. All but nvme_csd_target_get() and nvme_csd_barrier() are safe in
 * writeback, because none of their allocations starts I/O. The device checks every output with a
 * second run.
 */
#ifndef _LINUX_NVME_CSD_H
#define _LINUX_NVME_CSD_H

#include "nvme-csd-call.h"

struct file;

/* The most steps in a job. */
#define NVME_CSD_MAX_STEPS	256

/*
 * Resident buffers
 *
 * Unlike a one-call function, a job does not check its copies to and from the device.
 *
 * Handles stay valid when the device is reset or removed, and jobs on them then answer
 * NVME_CSD_UNAVAILABLE. A reset invalidates the contents of every buffer. A job holds its own
 * references, so a handle can be released at any time after nvme_csd_submit(). The functions that
 * release a handle accept NULL.
 */

struct nvme_csd_device;
struct nvme_csd_buffer;
struct nvme_csd_target;

/*
 * Returns the least busy device that has the built-in programs, or NULL; it never waits for one.
 * A caller that has targets must keep using the device that they belong to. Any other caller can
 * get a device for each record.
 */
struct nvme_csd_device *nvme_csd_get(void);
void nvme_csd_put(struct nvme_csd_device *device);

/* A view that a program reads or writes must start at a multiple of this power of two. */
size_t nvme_csd_alignment(const struct nvme_csd_device *device);

/* Allocates local memory, not zeroed, or returns NULL. Never waits for the device or for space. */
struct nvme_csd_buffer *nvme_csd_alloc(struct nvme_csd_device *device, size_t size);
size_t nvme_csd_size(const struct nvme_csd_buffer *buffer);
void nvme_csd_free(struct nvme_csd_buffer *buffer);

/**
 * struct nvme_csd_view - a part of a buffer
 * @buffer: the buffer
 * @offset: any for %NVME_CSD_ZERO, a multiple of 4 for the other steps that only move bytes, and
 *	otherwise a multiple of nvme_csd_alignment()
 * @size: in bytes. A step that moves bytes into the view also zeroes up to the next multiple of 4
 */
struct nvme_csd_view {
	struct nvme_csd_buffer *buffer;
	size_t offset;
	size_t size;
};

static inline struct nvme_csd_view nvme_csd_view(struct nvme_csd_buffer *buffer, size_t offset,
						 size_t size)
{
	return (struct nvme_csd_view) { .buffer = buffer, .offset = offset, .size = size };
}

/*
 * Prepares a regular file, or a block device from bdev_file_open_by_path(), for loads and stores on
 * @device, with the current credentials. Takes its own reference. Returns NULL on failure.
 */
struct nvme_csd_target *nvme_csd_target_get(struct nvme_csd_device *device, struct file *file);
/*
 * Returns 0 if the target's data goes through the page cache. Otherwise a store goes peer-to-peer
 * when its position and size are multiples of the returned value.
 */
size_t nvme_csd_target_p2p_unit(const struct nvme_csd_target *target);
void nvme_csd_target_put(struct nvme_csd_target *target);

/* Each comment lists the step's fields that the action reads, and after "->" those that it sets. */
enum nvme_csd_action {
	NVME_CSD_COPY_IN = 1,	/* to, memory (of equal size; read during nvme_csd_submit()) */
	NVME_CSD_COPY_OUT,	/* from, memory (of equal size) */
	NVME_CSD_COPY,		/* to, from (of equal size, a multiple of 4) */
	NVME_CSD_ZERO,		/* to */
	NVME_CSD_LOAD,		/* to, target, position */
	NVME_CSD_STORE,		/* from, target, position; durable only after vfs_fsync() */
	NVME_CSD_IS_ZERO,	/* from -> result, 1 or 0 */
	NVME_CSD_COMPRESS,	/* to, from, level -> result, the size; the rest of to is undefined */
	NVME_CSD_DECOMPRESS,	/* to, from -> result, likewise */
	NVME_CSD_CHECKSUM,	/* from, algorithm -> digest */
	NVME_CSD_GENERATE,	/* stripe, columns */
	NVME_CSD_COMPARE,	/* stripe, columns -> result, with bit n set if parity column n is wrong */
	NVME_CSD_REBUILD,	/* stripe, columns, lost */
};

/* One step of a job. The views of a step may not overlap. */
struct nvme_csd_step {
	enum nvme_csd_action action;
	struct nvme_csd_view to;
	struct nvme_csd_view from;
	struct nvme_csd_memory memory;
	struct nvme_csd_target *target;
	loff_t position;
	unsigned int level;
	enum nvme_csd_checksum algorithm;
	struct nvme_csd_stripe stripe;
	const struct nvme_csd_view *columns;
	u64 lost;

	u64 result;
	union nvme_csd_digest digest;
};

typedef void (*nvme_csd_done_t)(void *context, enum nvme_csd_answer answer);

/**
 * nvme_csd_submit() - run steps in order, until one fails
 * @device: the one that all their buffers and targets belong to
 * @steps: must stay valid until @done, as must the memory that a step copies out to
 * @count: from 1 to %NVME_CSD_MAX_STEPS
 * @done: called once, when neither the device nor the driver will touch anything of the job again.
 *	If the job cannot start, it is called before this function returns. Otherwise it is called
 *	from a worker, where it may sleep and submit jobs, but must not wait for one
 * @context: for @done
 *
 * After %NVME_CSD_NO_ROOM, the steps before the one that did not fit have had their effect on
 * buffers and targets. After %NVME_CSD_UNAVAILABLE, all buffers of the job are undefined, and so are
 * the ranges of the targets that it was to store to.
 */
void nvme_csd_submit(struct nvme_csd_device *device, struct nvme_csd_step *steps,
		     unsigned int count, nvme_csd_done_t done, void *context);

/* Waits until the callbacks of all jobs submitted so far have returned. Call it before unloading. */
void nvme_csd_barrier(void);

/*
 * Statistics
 */

/* Why the answer was NVME_CSD_UNAVAILABLE, or a handle NULL. Later versions may add reasons. */
enum nvme_csd_fallback {
	NVME_CSD_FALLBACK_NO_DEVICE,	/* none exists, or it was removed */
	NVME_CSD_FALLBACK_UNSUPPORTED,	/* wrong arguments, past a limit, or no such program */
	NVME_CSD_FALLBACK_HOST_MEMORY,	/* host memory was not available without reclaim */
	NVME_CSD_FALLBACK_BUSY,		/* local memory is full, or too much is in flight */
	NVME_CSD_FALLBACK_TIMEOUT,	/* this call timed out, or an earlier one is overdue */
	NVME_CSD_FALLBACK_RESET,
	NVME_CSD_FALLBACK_DEVICE_ERROR,
	NVME_CSD_FALLBACK_CHECK,	/* the second run did not confirm the first */
	NVME_CSD_FALLBACK_BAD_INPUT,	/* not a valid stream */
	NVME_CSD_FALLBACK_FILE,		/* a target could not be read or written */
};

/* Since the module was loaded. Each call and each job adds one to exactly one counter. */
struct nvme_csd_stats {
	u64 ok;
	u64 no_room;
	u64 fallbacks[16];
};

void nvme_csd_read_stats(struct nvme_csd_stats *stats);

#endif /* _LINUX_NVME_CSD_H */
