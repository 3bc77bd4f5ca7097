/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * libnvme-csd: jobs on an NVMe computational storage device, or on the CPU if there is none.
 *
 * Make a job, give it its inputs, outputs and options, run it, and free it. The manual is
 * c-library.md. Build with $(pkg-config --cflags --libs nvme-csd).
 *
 * Functions give 0 or more on success, and a negative errno on failure. A call that fails to set a
 * job up also ends the job with that error, so it is enough to check csd_job_run() or
 * csd_job_start(). Every function accepts a NULL job. Any thread may call any function at any time,
 * except that nothing else may use a job during or after csd_job_free().
 */
#ifndef NVME_CSD_JOB_H
#define NVME_CSD_JOB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct csd_job;

enum csd_operation {
	CSD_COMPRESS = 1,	/* One input and one output */
	CSD_DECOMPRESS = 2,	/* The same. Reads gzip, zstd or lz4, whoever wrote it */
	CSD_COPY = 3,		/* The same */
	CSD_HASH = 4,		/* One input. csd_job_data(job, 0, &size) gives the digest */
	CSD_EC_ENCODE = 5,	/* One input, and an output for each shard, in order */
	CSD_EC_DECODE = 6,	/* An input for each shard that is left, in any order, and one output */
};

enum csd_option {
	CSD_OPT_FLAGS = 1,		/* enum csd_flag, ORed */
	CSD_OPT_REQUIRE = 2,		/* enum csd_path: fail with -ENODEV rather than take a lesser one */
	CSD_OPT_DEPTH = 3,		/* Chunks in flight on each device, 1 to 64 */
	CSD_OPT_FORMAT = 4,		/* CSD_COMPRESS: enum csd_format; gzip by default */
	CSD_OPT_LEVEL = 5,		/* CSD_COMPRESS: 1 to 9, or to 19 for zstd */
	CSD_OPT_ALGORITHM = 6,		/* CSD_HASH: enum csd_algorithm; SHA-256 by default */
	CSD_OPT_PARITY_SHARDS = 7,	/* CSD_EC_ENCODE, required: how many of the outputs may be lost */
	CSD_OPT_MAX_WINDOW = 8,		/* CSD_DECOMPRESS: the largest zstd window, 1 KiB to 2 GiB; 128 MiB by default */
};

enum csd_flag {
	CSD_FORCE = 1 << 0,			/* Replace an output that exists and is not empty */
	CSD_READ_BACK = 1 << 1,			/* Read each output again from its drive, and compare */
	CSD_NO_VERIFY = 1 << 2,			/* CSD_COMPRESS: do not check each compressed chunk */
	CSD_SKIP_INCOMPRESSIBLE = 1 << 3,	/* CSD_COMPRESS: store chunks that look random */
	CSD_NO_SPARSE = 1 << 4,			/* Write zeros where an output would have holes */
	CSD_SNAPSHOT = 1 << 5,			/* Read a reflink of an input that is a path, if possible */
};

enum csd_path {
	CSD_PATH_CPU = 1,		/* The host computes */
	CSD_PATH_HOST_MEMORY = 2,	/* The device computes, and the data goes through host memory */
	CSD_PATH_P2P = 3,		/* The data goes straight between the drives and the device */
};

enum csd_format {
	CSD_GZIP = 1,
	CSD_ZSTD = 2,
	CSD_LZ4 = 3,
};

enum csd_algorithm {
	CSD_SHA256 = 1,	/* 32 bytes */
	CSD_CRC32C = 2,	/* 4 bytes, the most significant first */
};

enum csd_info {
	CSD_INFO_PROGRESS = 1,		/* Bytes of the input so far. This one is known at any time */
	CSD_INFO_BYTES_IN = 2,
	CSD_INFO_BYTES_OUT = 3,
	CSD_INFO_PATH = 4,		/* enum csd_path: the least that any part of the job took */
	CSD_INFO_RETRIES = 5,		/* Chunks that were begun again because a device failed */
	CSD_INFO_SHARD_PROBLEMS = 6,	/* CSD_EC_DECODE: shards found missing, damaged or foreign */
};

/* The version of the library that is running, such as "0.1.0". */
const char *csd_version(void);

/* A job for an enum csd_operation. On failure NULL, with errno set: to EINVAL if that is unknown. */
struct csd_job *csd_job_new(int operation);

/* Cancels the job if it is running, waits for it to end, and frees it. */
void csd_job_free(struct csd_job *job);

/* Sets an enum csd_option. -EINVAL if it or its value is unknown, or is not for this operation. */
int csd_job_set(struct csd_job *job, int option, uint64_t value);

/* Limits the job to the devices that are named so, by their nodes. By default it uses all. */
int csd_job_use_device(struct csd_job *job, const char *node);

/*
 * Each of these adds one input or output. The job takes its own copy of a descriptor, a path or
 * memory, so the caller may close or reuse that as soon as the call returns.
 *
 * A regular file or a block device is used from its start, or from the range's, whatever the
 * descriptor's offset is, and the offset does not change. A pipe, a socket or a terminal is a
 * stream, in blocking mode or not. An output that is a path appears whole and synced, or not at all.
 * One that is a descriptor is written in place, and keeps what a failed job wrote.
 */
int csd_job_input_fd(struct csd_job *job, int fd);
int csd_job_input_range(struct csd_job *job, int fd, uint64_t offset, uint64_t length);
int csd_job_input_path(struct csd_job *job, const char *path);
int csd_job_input_memory(struct csd_job *job, const void *data, size_t size);
int csd_job_output_fd(struct csd_job *job, int fd);
int csd_job_output_range(struct csd_job *job, int fd, uint64_t offset, uint64_t length);
int csd_job_output_path(struct csd_job *job, const char *path);
int csd_job_output_memory(struct csd_job *job);	/* See csd_job_data() */

/* Starts the job, and waits for its result. A job runs once. */
int csd_job_run(struct csd_job *job);

/*
 * Starts the job, and gives a descriptor that polls as readable from when the job has ended. It
 * belongs to the job: do not read or close it.
 */
int csd_job_start(struct csd_job *job);

/*
 * The result of a job that was started, or -EINPROGRESS if it has not ended within the timeout. A
 * negative timeout has no limit. Signals do not interrupt the wait.
 */
int csd_job_wait(struct csd_job *job, int timeout_ms);

/* Asks the job to end, and returns at once. Its result is -ECANCELED, unless it ends otherwise first. */
int csd_job_cancel(struct csd_job *job);

/* An enum csd_info of a job that succeeded. Otherwise the job's error, or -EINPROGRESS. */
int64_t csd_job_info(struct csd_job *job, int info);

/*
 * One line of UTF-8 that says why the job failed, or why it took a lesser path and what damage it
 * met. Empty if there is nothing to say yet. Never NULL, and valid until csd_job_free().
 */
const char *csd_job_message(struct csd_job *job);

/*
 * The bytes of an output in memory, by its index among all the outputs, from 0. They are valid until
 * csd_job_free(). NULL, with *size set to 0, unless the job succeeded and has such an output.
 */
const void *csd_job_data(struct csd_job *job, size_t index, size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* NVME_CSD_JOB_H */
