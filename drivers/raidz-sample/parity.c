// SPDX-License-Identifier: GPL-2.0
/*
 * RAID-Z2 from md's RAID-6 library, a row of sectors at a time.
 *
 * md weights its data columns 1, 2, 4 and so on. RAID-Z gives the same weights from the last column
 * to the first, so the library gets the data columns in reverse.
 */

#include <linux/bitops.h>
#include <linux/mm.h>
#include <linux/raid/pq.h>

#include "internal.h"

/* What md calls column @n. */
static unsigned int md_index(const struct raidz_io *io, unsigned int n)
{
	unsigned int data = raidz_data_columns(io->pool);

	return n < data ? data - 1 - n : n;
}

/* Past the end of a short column, a sector reads as zeros, and is rebuilt into a spare. */
static void find_row(const struct raidz_io *io, void *scratch, size_t offset, void **row)
{
	unsigned int spares = 0;

	for (unsigned int n = 0; n < io->pool->config.width; n++) {
		struct raidz_extent column = raidz_column(io, n);
		void **sector = &row[md_index(io, n)];

		if (offset < column.size)
			*sector = scratch + column.offset + offset;
		else if (io->suspects & BIT(n))
			*sector = scratch + raidz_spare(io, spares++).offset;
		else
			*sector = page_address(ZERO_PAGE(0));
	}
}

void raidz_generate(const struct raidz_io *io, void *scratch)
{
	void *row[RAIDZ_MAX_DISKS];

	for (size_t offset = 0; offset < raidz_column(io, 0).size; offset += RAIDZ_SECTOR) {
		find_row(io, scratch, offset, row);
		raid6_gen_syndrome(io->pool->config.width, RAIDZ_SECTOR, row);
	}
}

/* Rebuilds the data among the two suspects, of which at least one is a data column. */
void raidz_rebuild(const struct raidz_io *io, void *scratch)
{
	unsigned int width = io->pool->config.width, p = width - 2, q = width - 1;
	unsigned int first = md_index(io, __ffs(io->suspects));
	unsigned int second = md_index(io, __fls(io->suspects));
	void *row[RAIDZ_MAX_DISKS];

	for (size_t offset = 0; offset < raidz_column(io, 0).size; offset += RAIDZ_SECTOR) {
		find_row(io, scratch, offset, row);
		if (second == q) {
			/* The lost column is the P of the other data columns and P. */
			swap(row[first], row[p]);
			raid6_gen_syndrome(width, RAIDZ_SECTOR, row);
		} else if (second == p) {
			raid6_recov_datap(width, RAIDZ_SECTOR, first, row);
		} else {
			raid6_recov_2data(width, RAIDZ_SECTOR, second, first, row);
		}
	}
}
