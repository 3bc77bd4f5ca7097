// SPDX-License-Identifier: GPL-2.0
/*
 * The pipelines on a computational device. A record crosses host memory once, on its way in or out.
 *
 *	write:	copy in, compress  ->  pad, checksum, generate parity, store
 *	read:	load, rebuild, checksum  ->  decompress, copy out
 *
 * Each arrow is a callback, where the host decides how to go on. If anything goes wrong, software
 * starts the record again from the beginning.
 */

#include <linux/bitops.h>
#include <linux/module.h>
#include <linux/string.h>

#include "internal.h"

MODULE_IMPORT_NS("NVME_CSD");

static struct nvme_csd_view view(const struct raidz_io *io, struct raidz_extent extent)
{
	return nvme_csd_view(io->scratch, extent.offset, extent.size);
}

static struct nvme_csd_step *add_step(struct raidz_io *io, enum nvme_csd_action action)
{
	struct nvme_csd_step *step = &io->steps[io->count++];

	*step = (struct nvme_csd_step) { .action = action };
	return step;
}

/* Submits the steps added since the last time. @next may have freed @io before this returns. */
static void submit(struct raidz_io *io, nvme_csd_done_t next)
{
	unsigned int count = io->count;

	io->count = 0;
	nvme_csd_submit(io->pool->device, io->steps, count, next, io);
}

/* The job that has just ended must have had such a step. */
static struct nvme_csd_step *find_step(struct raidz_io *io, enum nvme_csd_action action)
{
	struct nvme_csd_step *step = io->steps;

	while (step->action != action)
		step++;
	return step;
}

static void fall_back(struct raidz_io *io)
{
	nvme_csd_free(io->scratch);
	raidz_start_in_software(io);
}

static void succeed(struct raidz_io *io)
{
	nvme_csd_free(io->scratch);
	atomic_long_inc(&io->pool->on_device);
	raidz_finish(io, 0);
}

static void add_checksum(struct raidz_io *io)
{
	struct nvme_csd_step *step = add_step(io, NVME_CSD_CHECKSUM);

	step->from = view(io, raidz_stored(io));
	step->algorithm = io->block.algorithm;
}

static void add_parity(struct raidz_io *io, enum nvme_csd_action action)
{
	struct nvme_csd_step *step = add_step(io, action);

	step->stripe.scheme = NVME_CSD_RAIDZ;
	step->stripe.data = raidz_data_columns(io->pool);
	step->stripe.parity = RAIDZ_PARITY;
	step->columns = io->columns;
	step->lost = io->suspects;
	for (unsigned int n = 0; n < io->pool->config.width; n++)
		io->columns[n] = view(io, raidz_column(io, n));
}

/* Loads or stores each column that has its bit in @wanted. */
static void add_transfers(struct raidz_io *io, enum nvme_csd_action action, unsigned long wanted)
{
	unsigned int n;

	for_each_set_bit(n, &wanted, io->pool->config.width) {
		struct nvme_csd_view column = view(io, raidz_column(io, n));
		struct nvme_csd_step *step;

		if (!column.size)
			continue;
		step = add_step(io, action);
		step->target = io->pool->targets[n];
		step->position = io->block.position;
		if (action == NVME_CSD_LOAD)
			step->to = column;
		else
			step->from = column;
	}
}

/* Writing */

static void stored(void *context, enum nvme_csd_answer answer)
{
	struct raidz_io *io = context;

	if (answer != NVME_CSD_OK)
		return fall_back(io);
	io->block.checksum = find_step(io, NVME_CSD_CHECKSUM)->digest;
	succeed(io);
}

static void store(struct raidz_io *io, size_t stream_size)
{
	struct raidz_extent padding = raidz_lay_out(io, stream_size);

	if (padding.size)
		add_step(io, NVME_CSD_ZERO)->to = view(io, padding);
	add_checksum(io);
	add_parity(io, NVME_CSD_GENERATE);
	add_transfers(io, NVME_CSD_STORE, ~io->failed);
	submit(io, stored);
}

static void compressed(void *context, enum nvme_csd_answer answer)
{
	struct raidz_io *io = context;

	switch (answer) {
	case NVME_CSD_OK:
		return store(io, find_step(io, NVME_CSD_COMPRESS)->result);
	case NVME_CSD_NO_ROOM:
		return store(io, 0);
	case NVME_CSD_UNAVAILABLE:
		return fall_back(io);
	}
}

static void copy_in(struct raidz_io *io)
{
	struct nvme_csd_step *step = add_step(io, NVME_CSD_COPY_IN);

	step->to = view(io, raidz_record(io));
	step->memory = nvme_csd_linear(io->data, io->block.size);
	if (!raidz_stream_room(io).size)
		return store(io, 0);

	step = add_step(io, NVME_CSD_COMPRESS);
	step->to = view(io, raidz_stream_room(io));
	step->from = view(io, raidz_record(io));
	step->level = io->pool->config.level;
	submit(io, compressed);
}

/* Reading */

static void copied_out(void *context, enum nvme_csd_answer answer)
{
	struct raidz_io *io = context;

	if (answer != NVME_CSD_OK ||
	    (io->block.compressed && find_step(io, NVME_CSD_DECOMPRESS)->result != io->block.size))
		return fall_back(io);
	succeed(io);
}

static void copy_out(struct raidz_io *io)
{
	struct nvme_csd_step *step;

	if (io->block.compressed) {
		step = add_step(io, NVME_CSD_DECOMPRESS);
		step->to = view(io, raidz_record(io));
		step->from = view(io, raidz_stored(io));
	}
	step = add_step(io, NVME_CSD_COPY_OUT);
	step->from = view(io, raidz_record(io));
	step->memory = nvme_csd_linear(io->data, io->block.size);
	submit(io, copied_out);
}

/*
 * A wrong guess rebuilds rubbish, which need not end in zeros where a short column does. The driver
 * would call that a contradiction, so data is rebuilt at full length in a spare and then copied.
 */
static void add_rebuild(struct raidz_io *io)
{
	unsigned int n, spares = 0;

	add_parity(io, NVME_CSD_REBUILD);
	for_each_set_bit(n, &io->suspects, raidz_data_columns(io->pool)) {
		struct nvme_csd_view column = io->columns[n];
		struct nvme_csd_step *step;

		io->columns[n] = view(io, raidz_spare(io, spares++));
		if (!column.size)
			continue;
		step = add_step(io, NVME_CSD_COPY);
		step->to = column;
		step->from = io->columns[n];
		step->from.size = column.size;
	}
}

static void loaded(void *context, enum nvme_csd_answer answer);

static void load(struct raidz_io *io)
{
	if (io->suspects) {
		add_transfers(io, NVME_CSD_LOAD, ~io->suspects);
		add_rebuild(io);
	} else {
		add_transfers(io, NVME_CSD_LOAD, BIT(raidz_data_columns(io->pool)) - 1);
	}
	add_checksum(io);
	submit(io, loaded);
}

static void loaded(void *context, enum nvme_csd_answer answer)
{
	struct raidz_io *io = context;
	const union nvme_csd_digest *found = &find_step(io, NVME_CSD_CHECKSUM)->digest;

	if (answer != NVME_CSD_OK)
		fall_back(io);
	else if (!memcmp(found, &io->block.checksum, sizeof(*found)))
		copy_out(io);
	else if (raidz_next_guess(io))
		load(io);
	else
		fall_back(io);
}

void raidz_start_on_device(struct raidz_io *io)
{
	io->scratch = nvme_csd_alloc(io->pool->device,
				     raidz_scratch_size(io->pool, io->block.size));
	if (io->scratch && io->written)
		copy_in(io);
	else if (io->scratch && raidz_first_guess(io))
		load(io);
	else
		fall_back(io);
}

/* Targets belong to one device and cannot be made in writeback, so a pool keeps its device. */
void raidz_attach(struct raidz_pool *pool)
{
	pool->device = nvme_csd_get();
	if (!pool->device || nvme_csd_alignment(pool->device) > RAIDZ_SECTOR)
		return raidz_detach(pool);

	for (unsigned int n = 0; n < pool->config.width; n++) {
		if (!pool->config.disks[n])
			continue;
		pool->targets[n] = nvme_csd_target_get(pool->device, pool->config.disks[n]);
		/* With a larger unit, some columns of a disk would be cached and some not. */
		if (!pool->targets[n] || nvme_csd_target_p2p_unit(pool->targets[n]) > RAIDZ_SECTOR)
			return raidz_detach(pool);
	}
}

void raidz_detach(struct raidz_pool *pool)
{
	for (unsigned int n = 0; n < pool->config.width; n++) {
		nvme_csd_target_put(pool->targets[n]);
		pool->targets[n] = NULL;
	}
	nvme_csd_put(pool->device);
	pool->device = NULL;
}
