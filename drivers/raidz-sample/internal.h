/* SPDX-License-Identifier: GPL-2.0 */
#ifndef RAIDZ_INTERNAL_H
#define RAIDZ_INTERNAL_H

#include <linux/mempool.h>
#include <linux/mutex.h>
#include <linux/workqueue.h>

#include "raidz.h"

#define RAIDZ_WORKSPACES	4

/* All the memory that software needs for one record, set aside because writeback cannot wait. */
struct raidz_workspace {
	struct mutex lock;
	void *scratch;
	void *zlib;
};

struct raidz_pool {
	struct raidz_config config;
	/* A bit for each disk that is NULL. */
	unsigned long missing;

	/* NULL if software does everything. */
	struct nvme_csd_device *device;
	struct nvme_csd_target *targets[RAIDZ_MAX_DISKS];

	mempool_t *ios;
	struct workqueue_struct *queue;
	struct raidz_workspace workspaces[RAIDZ_WORKSPACES];
	atomic_t next_workspace;

	atomic_long_t on_device, in_software, rebuilt;
};

/* One read or write. Column n is on disk n, and the last two columns are P and Q. */
struct raidz_io {
	struct raidz_pool *pool;
	struct raidz_block block;
	/* Where a write leaves the block pointer. NULL in a read. */
	struct raidz_block *written;
	void *data;
	raidz_done_t done;
	void *context;

	/* A bit for each column that is out of reach, and for each that a read is doing without. */
	unsigned long failed;
	unsigned long suspects;

	struct nvme_csd_buffer *scratch;
	struct nvme_csd_view columns[RAIDZ_MAX_DISKS];
	struct nvme_csd_step steps[RAIDZ_MAX_DISKS + 4];
	unsigned int count;

	struct work_struct work;
};

static inline unsigned int raidz_data_columns(const struct raidz_pool *pool)
{
	return pool->config.width - RAIDZ_PARITY;
}

/* pool.c */
void raidz_finish(struct raidz_io *io, int error);

/* layout.c */
struct raidz_extent {
	size_t offset;
	size_t size;
};

size_t raidz_scratch_size(const struct raidz_pool *pool, size_t record_size);
struct raidz_extent raidz_record(const struct raidz_io *io);
struct raidz_extent raidz_stream_room(const struct raidz_io *io);
struct raidz_extent raidz_stored(const struct raidz_io *io);
struct raidz_extent raidz_column(const struct raidz_io *io, unsigned int n);
struct raidz_extent raidz_spare(const struct raidz_io *io, unsigned int n);
struct raidz_extent raidz_lay_out(struct raidz_io *io, size_t stream_size);
bool raidz_first_guess(struct raidz_io *io);
bool raidz_next_guess(struct raidz_io *io);

/* device.c */
void raidz_attach(struct raidz_pool *pool);
void raidz_detach(struct raidz_pool *pool);
void raidz_start_on_device(struct raidz_io *io);

/* software.c */
void raidz_start_in_software(struct raidz_io *io);

/* parity.c */
void raidz_generate(const struct raidz_io *io, void *scratch);
void raidz_rebuild(const struct raidz_io *io, void *scratch);

#endif /* RAIDZ_INTERNAL_H */
