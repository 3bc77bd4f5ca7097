/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Compression, checksums and parity on an NVMe computational device, for other modules.
 * Documentation/kernel-api.md is the manual. Callers need MODULE_IMPORT_NS("NVME_CSD").
 *
 * Every function may sleep. All but nvme_csd_target_get() and nvme_csd_barrier() are safe in
 * writeback, because none of their allocations starts I/O. The device checks every output with a
 * second run.
 */
#ifndef _LINUX_NVME_CSD_H
#define _LINUX_NVME_CSD_H

#include <linux/types.h>

struct file;
struct scatterlist;

/* The largest struct nvme_csd_memory that a call or a step accepts. */
#define NVME_CSD_MAX_BYTES	(16 << 20)
/* The most data and parity columns in a stripe, together. */
#define NVME_CSD_MAX_COLUMNS	64
/* The most steps in a job. */
#define NVME_CSD_MAX_STEPS	256

/**
 * enum nvme_csd_answer - how a call or a job ended
 * @NVME_CSD_OK: done
 * @NVME_CSD_NO_ROOM: the output of compression or decompression does not fit
 * @NVME_CSD_UNAVAILABLE: do it in software. This includes damaged input and invalid arguments, so
 *	that the caller's software path decides on those. &struct nvme_csd_stats counts each reason
 *
 * The caller's memory is written only on %NVME_CSD_OK.
 */
enum nvme_csd_answer {
	NVME_CSD_OK,
	NVME_CSD_NO_ROOM,
	NVME_CSD_UNAVAILABLE,
};

/**
 * struct nvme_csd_memory - kernel memory of any kind and alignment
 * @address: where it is mapped, or NULL to use @sg
 * @sg: a terminated list with at least @size bytes; it needs no DMA mapping
 * @size: in bytes
 */
struct nvme_csd_memory {
	void *address;
	struct scatterlist *sg;
	size_t size;
};

static inline struct nvme_csd_memory nvme_csd_linear(const void *address, size_t size)
{
	return (struct nvme_csd_memory) { .address = (void *)address, .size = size };
}

static inline struct nvme_csd_memory nvme_csd_scattered(struct scatterlist *sg, size_t size)
{
	return (struct nvme_csd_memory) { .sg = sg, .size = size };
}

/* Fletcher-4 reads 32-bit words in the named byte order, so it takes a multiple of 4 bytes. */
enum nvme_csd_checksum {
	NVME_CSD_FLETCHER4_LE,
	NVME_CSD_FLETCHER4_BE,
	NVME_CSD_SHA256,
};

union nvme_csd_digest {
	__le64 fletcher4[4];
	u8 sha256[32];
};

/**
 * enum nvme_csd_scheme - how parity is computed
 * @NVME_CSD_CAUCHY: Reed-Solomon with ISA-L's Cauchy matrix
 * @NVME_CSD_RAIDZ: ZFS's P, Q and R, for one to three parity columns
 * @NVME_CSD_RAID6: md's P and Q, for one or two
 */
enum nvme_csd_scheme {
	NVME_CSD_CAUCHY,
	NVME_CSD_RAIDZ,
	NVME_CSD_RAID6,
};

/**
 * struct nvme_csd_stripe - the shape of an array of columns
 * @scheme: the kind of parity
 * @data: the number of data columns, which come first. One that is shorter than the parity
 *	columns, or empty, is treated as padded with zeros
 * @parity: the number of parity columns, which all have one size
 */
struct nvme_csd_stripe {
	enum nvme_csd_scheme scheme;
	unsigned int data;
	unsigned int parity;
};

/*
 * One call
 *
 * Each of these functions picks a device, and waits at most the module's call_timeout_ms. The
 * device works on copies, so nothing touches the caller's pages after the call has returned.
 */

/* Writes a zlib stream (RFC 1950) at @level, from 1 to 9, and its length to @size. */
enum nvme_csd_answer nvme_csd_compress(struct nvme_csd_memory to, struct nvme_csd_memory from,
				       unsigned int level, size_t *size);
/* Reads a zlib stream, and ignores any padding after it. */
enum nvme_csd_answer nvme_csd_decompress(struct nvme_csd_memory to, struct nvme_csd_memory from,
					 size_t *size);
enum nvme_csd_answer nvme_csd_checksum(enum nvme_csd_checksum algorithm,
				       struct nvme_csd_memory from, union nvme_csd_digest *digest);
/* Writes the parity columns. */
enum nvme_csd_answer nvme_csd_generate(struct nvme_csd_stripe stripe,
				       const struct nvme_csd_memory *columns);
/*
 * Writes each column n, data or parity, that has bit n set in @lost. If the other columns
 * contradict each other, the answer is NVME_CSD_UNAVAILABLE.
 */
enum nvme_csd_answer nvme_csd_rebuild(struct nvme_csd_stripe stripe,
				      const struct nvme_csd_memory *columns, u64 lost);

/*
 * Resident buffers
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
