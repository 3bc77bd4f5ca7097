// SPDX-License-Identifier: GPL-2.0
/*
 * Where the parts of a record lie while it is worked on, and which columns a read tries.
 *
 * The scratch area has the same shape in the device's memory and in the host's:
 *
 *	| record | zlib stream | P | Q | spare | spare |
 *
 * The data columns are slices of the stream if that was worth keeping. Otherwise there is none, and
 * they are slices of the record. Either way P and Q follow them at once, so that the driver can
 * fetch all the columns of a write from the device's memory together.
 */

#include <linux/bitops.h>
#include <linux/export.h>
#include <linux/minmax.h>

#include "internal.h"

static size_t padded(size_t size)
{
	return round_up(size, RAIDZ_SECTOR);
}

size_t raidz_footprint(const struct raidz_pool *pool, size_t size)
{
	return DIV_ROUND_UP(size, RAIDZ_SECTOR * raidz_data_columns(pool)) * RAIDZ_SECTOR;
}
EXPORT_SYMBOL_NS_GPL(raidz_footprint, "RAIDZ_SAMPLE");

size_t raidz_scratch_size(const struct raidz_pool *pool, size_t record_size)
{
	return 2 * padded(record_size) + 2 * RAIDZ_PARITY * raidz_footprint(pool, record_size);
}

struct raidz_extent raidz_record(const struct raidz_io *io)
{
	return (struct raidz_extent) { 0, io->block.size };
}

/* A stream must save an eighth, and a sector. A record of one sector gets no room at all. */
struct raidz_extent raidz_stream_room(const struct raidz_io *io)
{
	size_t size = io->block.size;

	return (struct raidz_extent) { padded(size),
				       min(size - size / 8, padded(size) - RAIDZ_SECTOR) };
}

struct raidz_extent raidz_stored(const struct raidz_io *io)
{
	const struct raidz_block *block = &io->block;

	return (struct raidz_extent) { block->compressed ? padded(block->size) : 0, block->stored };
}

/* Settles what a write stores, given its stream's size or 0, and gives the padding to be zeroed. */
struct raidz_extent raidz_lay_out(struct raidz_io *io, size_t stream_size)
{
	size_t size = stream_size ?: io->block.size;

	io->block.compressed = stream_size;
	io->block.stored = padded(size);
	return (struct raidz_extent) { raidz_stored(io).offset + size, padded(size) - size };
}

/* P, Q and the spares, counted from 0. */
static struct raidz_extent full_column(const struct raidz_io *io, unsigned int n)
{
	size_t size = raidz_footprint(io->pool, io->block.stored);

	return (struct raidz_extent) { raidz_stored(io).offset + io->block.stored + n * size, size };
}

struct raidz_extent raidz_spare(const struct raidz_io *io, unsigned int n)
{
	return full_column(io, RAIDZ_PARITY + n);
}

/* Sectors that do not divide evenly go to the first columns. The rest are short, or even empty. */
struct raidz_extent raidz_column(const struct raidz_io *io, unsigned int n)
{
	unsigned int data = raidz_data_columns(io->pool);
	unsigned int sectors = io->block.stored / RAIDZ_SECTOR;
	unsigned int each = sectors / data, extra = sectors % data;

	if (n >= data)
		return full_column(io, n - data);
	return (struct raidz_extent) {
		.offset = raidz_stored(io).offset + (n * each + min(n, extra)) * RAIDZ_SECTOR,
		.size = (each + (n < extra)) * RAIDZ_SECTOR,
	};
}

/* The data columns that are not empty. */
static unsigned long filled_columns(const struct raidz_io *io)
{
	return BIT(min_t(size_t, io->block.stored / RAIDZ_SECTOR,
			 raidz_data_columns(io->pool))) - 1;
}

/*
 * A checksum says that a record is damaged, but not where. So a read first trusts the data columns,
 * and then does without each pair of columns in turn, until the checksum is right. These two set
 * io->suspects, or give false when nothing is left to try.
 */
bool raidz_first_guess(struct raidz_io *io)
{
	io->suspects = 0;
	return !(io->failed & filled_columns(io)) || raidz_next_guess(io);
}

bool raidz_next_guess(struct raidz_io *io)
{
	while (++io->suspects < BIT(io->pool->config.width)) {
		if (hweight_long(io->suspects) == RAIDZ_PARITY && !(io->failed & ~io->suspects) &&
		    (io->suspects & filled_columns(io)))
			return true;
	}
	return false;
}
