// SPDX-License-Identifier: GPL-2.0
/* The life of a pool, and the beginning and end of each read and write. */

#include <linux/blkdev.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "codec.h"
#include "internal.h"

/* So many reads and writes can be under way when no memory is left. */
#define RESERVED_IOS	16

static int configure(struct raidz_pool *pool, const struct raidz_config *config)
{
	if (config->width < RAIDZ_MIN_DISKS || config->width > RAIDZ_MAX_DISKS ||
	    !in_range(config->max_record, 1, NVME_CSD_MAX_BYTES) || !in_range(config->level, 1, 9))
		return -EINVAL;

	for (unsigned int n = 0; n < config->width; n++) {
		struct file *disk = config->disks[n];

		if (!disk)
			pool->missing |= BIT(n);
		else if (!S_ISBLK(file_inode(disk)->i_mode) ||
			 bdev_logical_block_size(file_bdev(disk)) > RAIDZ_SECTOR)
			return -EINVAL;
	}
	if (hweight_long(pool->missing) > RAIDZ_PARITY)
		return -ENXIO;
	pool->config = *config;
	return 0;
}

static int reserve(struct raidz_pool *pool)
{
	for (unsigned int n = 0; n < RAIDZ_WORKSPACES; n++) {
		struct raidz_workspace *space = &pool->workspaces[n];

		mutex_init(&space->lock);
		space->scratch = vmalloc(raidz_scratch_size(pool, pool->config.max_record));
		space->zlib = kvmalloc(raidz_zlib_size(), GFP_KERNEL);
		if (!space->scratch || !space->zlib)
			return -ENOMEM;
	}
	pool->ios = mempool_create_kmalloc_pool(RESERVED_IOS, sizeof(struct raidz_io));
	pool->queue = alloc_workqueue("raidz", WQ_UNBOUND | WQ_MEM_RECLAIM, RAIDZ_WORKSPACES);
	return pool->ios && pool->queue ? 0 : -ENOMEM;
}

struct raidz_pool *raidz_open(const struct raidz_config *config)
{
	struct raidz_pool *pool = kzalloc_obj(*pool);
	int error;

	if (!pool)
		return ERR_PTR(-ENOMEM);
	error = configure(pool, config) ?: reserve(pool);
	if (error) {
		raidz_close(pool);
		return ERR_PTR(error);
	}
	if (!config->software_only)
		raidz_attach(pool);
	return pool;
}
EXPORT_SYMBOL_NS_GPL(raidz_open, "RAIDZ_SAMPLE");

void raidz_close(struct raidz_pool *pool)
{
	/* The last callbacks may not have returned yet. */
	if (pool->device)
		nvme_csd_barrier();
	if (pool->queue)
		destroy_workqueue(pool->queue);

	raidz_detach(pool);
	mempool_destroy(pool->ios);
	for (unsigned int n = 0; n < RAIDZ_WORKSPACES; n++) {
		vfree(pool->workspaces[n].scratch);
		kvfree(pool->workspaces[n].zlib);
	}
	kfree(pool);
}
EXPORT_SYMBOL_NS_GPL(raidz_close, "RAIDZ_SAMPLE");

static bool is_valid(const struct raidz_pool *pool, const struct raidz_block *block, bool write)
{
	size_t raw = round_up(block->size, RAIDZ_SECTOR);

	if (block->position < 0 || !IS_ALIGNED(block->position, RAIDZ_SECTOR) ||
	    !block->size || block->size > pool->config.max_record ||
	    block->algorithm > NVME_CSD_SHA256)
		return false;
	if (write)
		return true;
	if (!block->compressed)
		return block->stored == raw;
	return block->stored && block->stored < raw && IS_ALIGNED(block->stored, RAIDZ_SECTOR);
}

static void start(struct raidz_pool *pool, const struct raidz_block *block,
		  struct raidz_block *written, void *data, raidz_done_t done, void *context)
{
	struct raidz_io *io;

	if (!is_valid(pool, block, written))
		return done(context, -EINVAL);

	io = mempool_alloc(pool->ios, GFP_NOIO);
	memset(io, 0, sizeof(*io));
	io->pool = pool;
	io->block = *block;
	io->written = written;
	io->data = data;
	io->done = done;
	io->context = context;
	io->failed = pool->missing;

	if (pool->device)
		raidz_start_on_device(io);
	else
		raidz_start_in_software(io);
}

void raidz_finish(struct raidz_io *io, int error)
{
	raidz_done_t done = io->done;
	void *context = io->context;

	if (!error && io->written)
		*io->written = io->block;
	if (!error && io->suspects)
		atomic_long_inc(&io->pool->rebuilt);
	mempool_free(io, io->pool->ios);
	done(context, error);
}

void raidz_write(struct raidz_pool *pool, struct raidz_block *block, const void *data,
		 raidz_done_t done, void *context)
{
	start(pool, block, block, (void *)data, done, context);
}
EXPORT_SYMBOL_NS_GPL(raidz_write, "RAIDZ_SAMPLE");

void raidz_read(struct raidz_pool *pool, const struct raidz_block *block, void *data,
		raidz_done_t done, void *context)
{
	start(pool, block, NULL, data, done, context);
}
EXPORT_SYMBOL_NS_GPL(raidz_read, "RAIDZ_SAMPLE");

int raidz_sync(struct raidz_pool *pool)
{
	unsigned int failures = 0;

	for (unsigned int n = 0; n < pool->config.width; n++)
		failures += !pool->config.disks[n] || vfs_fsync(pool->config.disks[n], true);
	return failures > RAIDZ_PARITY ? -EIO : 0;
}
EXPORT_SYMBOL_NS_GPL(raidz_sync, "RAIDZ_SAMPLE");

struct raidz_stats raidz_stats(const struct raidz_pool *pool)
{
	return (struct raidz_stats) {
		.on_device = atomic_long_read(&pool->on_device),
		.in_software = atomic_long_read(&pool->in_software),
		.rebuilt = atomic_long_read(&pool->rebuilt),
	};
}
EXPORT_SYMBOL_NS_GPL(raidz_stats, "RAIDZ_SAMPLE");

MODULE_DESCRIPTION("A ZFS-style record store, as a sample caller of nvme_csd");
MODULE_LICENSE("GPL");
