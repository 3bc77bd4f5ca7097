/* SPDX-License-Identifier: GPL-2.0 */
/* The sample caller, for tests. */
#ifndef CSD_TEST_POOLS_H
#define CSD_TEST_POOLS_H

#include "raidz.h"
#include "support.h"

#define DATA_DISKS	(DISKS - RAIDZ_PARITY)

/* Opens the disks, for records of up to 128 KiB. */
struct raidz_config pool_config(struct kunit *test, enum disk_kind kind);
struct raidz_pool *open_pool(struct kunit *test, struct raidz_config config);

/* These wait, and need no test, so any thread can call them. */
int write_and_wait(struct raidz_pool *pool, struct raidz_block *block, const void *data);
int read_and_wait(struct raidz_pool *pool, const struct raidz_block *block, void *data);

struct record {
	struct raidz_block block;
	u8 *data;
};

/* Writes a new record, of which @noisy bytes do not compress. */
struct record write_record(struct kunit *test, struct raidz_pool *pool, loff_t position,
			   size_t size,
			   size_t noisy);
void assert_reads_back(struct kunit *test, struct raidz_pool *pool, struct record record);

#define ASSERT_WORK(test, pool, device, software) do {				\
	KUNIT_ASSERT_EQ(test, raidz_stats(pool).on_device, device);		\
	KUNIT_ASSERT_EQ(test, raidz_stats(pool).in_software, software);		\
} while (0)

#endif /* CSD_TEST_POOLS_H */
