// SPDX-License-Identifier: GPL-2.0
/* The same pipelines on the host's processors. They have the last word on every record. */

#include <linux/bitops.h>
#include <linux/fs.h>
#include <linux/sched/mm.h>
#include <linux/uio.h>

#include "codec.h"
#include "internal.h"

/*
 * Each path must see the other's writes. So software uses a disk's page cache if the driver does,
 * and otherwise stays clear of it, as peer-to-peer I/O does.
 */
static bool is_cached(const struct raidz_pool *pool, unsigned int n)
{
	return pool->device && !nvme_csd_target_p2p_unit(pool->targets[n]);
}

/* Reads or writes each column that has its bit in @wanted, and notes those that fail. */
static void transfer(struct raidz_io *io, void *scratch, unsigned long wanted)
{
	unsigned int n;

	for_each_set_bit(n, &wanted, io->pool->config.width) {
		struct raidz_extent column = raidz_column(io, n);
		struct kvec memory = { scratch + column.offset, column.size };
		struct file *disk = io->pool->config.disks[n];
		struct iov_iter iter;
		struct kiocb kiocb;
		ssize_t moved;

		if (!column.size)
			continue;
		init_sync_kiocb(&kiocb, disk);
		kiocb.ki_pos = io->block.position;
		kiocb.ki_flags = is_cached(io->pool, n) ? 0 : IOCB_DIRECT;
		iov_iter_kvec(&iter, io->written ? ITER_SOURCE : ITER_DEST, &memory, 1,
			      column.size);
		moved = io->written ? vfs_iocb_iter_write(disk, &kiocb, &iter) :
				      vfs_iocb_iter_read(disk, &kiocb, &iter);
		if (moved != column.size)
			io->failed |= BIT(n);
	}
}

static union nvme_csd_digest checksum(const struct raidz_io *io, void *scratch)
{
	return raidz_checksum(io->block.algorithm, scratch + raidz_stored(io).offset,
			      io->block.stored);
}

static int write_record(struct raidz_io *io, void *scratch, void *zlib)
{
	struct raidz_extent room = raidz_stream_room(io), padding;
	size_t stream_size = 0;

	if (room.size)
		stream_size = raidz_deflate(zlib, scratch + room.offset, room.size, io->data,
					    io->block.size, io->pool->config.level);
	if (!stream_size)
		memcpy(scratch + raidz_record(io).offset, io->data, io->block.size);
	padding = raidz_lay_out(io, stream_size);
	memset(scratch + padding.offset, 0, padding.size);

	io->block.checksum = checksum(io, scratch);
	raidz_generate(io, scratch);
	transfer(io, scratch, ~io->failed);
	return hweight_long(io->failed) > RAIDZ_PARITY ? -EIO : 0;
}

/* Whether the stored bytes can be had without the suspects. */
static bool load(struct raidz_io *io, void *scratch)
{
	unsigned long wanted = io->suspects ? ~io->suspects : BIT(raidz_data_columns(io->pool)) - 1;
	union nvme_csd_digest found;

	transfer(io, scratch, wanted);
	if (io->suspects)
		raidz_rebuild(io, scratch);
	found = checksum(io, scratch);
	return !memcmp(&found, &io->block.checksum, sizeof(found));
}

static int read_record(struct raidz_io *io, void *scratch, void *zlib)
{
	const void *stored = scratch + raidz_stored(io).offset;
	size_t size = io->block.size;
	bool hope = raidz_first_guess(io);

	while (hope && !load(io, scratch))
		hope = raidz_next_guess(io);
	if (!hope)
		return -EIO;

	if (!io->block.compressed)
		memcpy(io->data, stored, size);
	else if (raidz_inflate(zlib, io->data, size, stored, io->block.stored) != size)
		return -EIO;
	return 0;
}

static void work(struct work_struct *item)
{
	struct raidz_io *io = container_of(item, struct raidz_io, work);
	struct raidz_pool *pool = io->pool;
	unsigned int turn = atomic_inc_return(&pool->next_workspace);
	struct raidz_workspace *space = &pool->workspaces[turn % RAIDZ_WORKSPACES];
	unsigned int flags = memalloc_noio_save();
	int error;

	scoped_guard(mutex, &space->lock)
		error = io->written ? write_record(io, space->scratch, space->zlib) :
				      read_record(io, space->scratch, space->zlib);
	memalloc_noio_restore(flags);

	if (!error)
		atomic_long_inc(&pool->in_software);
	raidz_finish(io, error);
}

void raidz_start_in_software(struct raidz_io *io)
{
	INIT_WORK(&io->work, work);
	queue_work(io->pool->queue, &io->work);
}
