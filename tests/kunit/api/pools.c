// SPDX-License-Identifier: GPL-2.0

#include "pools.h"

struct raidz_config pool_config(struct kunit *test, enum disk_kind kind)
{
	struct raidz_config config = { .width = DISKS, .max_record = SZ_128K, .level = 1 };

	for (unsigned int n = 0; n < DISKS; n++)
		config.disks[n] = open_disk(test, kind, n);
	return config;
}

KUNIT_DEFINE_ACTION_WRAPPER(close_pool, raidz_close, struct raidz_pool *);

struct raidz_pool *open_pool(struct kunit *test, struct raidz_config config)
{
	struct raidz_pool *pool = raidz_open(&config);

	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, pool);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, close_pool, pool), 0);
	return pool;
}

struct outcome {
	struct completion done;
	int error;
};

static void wake(void *context, int error)
{
	struct outcome *outcome = context;

	outcome->error = error;
	complete(&outcome->done);
}

int write_and_wait(struct raidz_pool *pool, struct raidz_block *block, const void *data)
{
	struct outcome outcome = { COMPLETION_INITIALIZER_ONSTACK(outcome.done) };

	raidz_write(pool, block, data, wake, &outcome);
	wait_for_completion(&outcome.done);
	return outcome.error;
}

int read_and_wait(struct raidz_pool *pool, const struct raidz_block *block, void *data)
{
	struct outcome outcome = { COMPLETION_INITIALIZER_ONSTACK(outcome.done) };

	raidz_read(pool, block, data, wake, &outcome);
	wait_for_completion(&outcome.done);
	return outcome.error;
}

/* The records take turns with the checksums. */
struct record write_record(struct kunit *test, struct raidz_pool *pool, loff_t position,
			   size_t size,
			   size_t noisy)
{
	static unsigned int serial;
	struct record record = {
		.block = { position, size, serial++ % (NVME_CSD_SHA256 + 1) },
		.data = blank(test, size),
	};

	fill(record.data, size, noisy, serial);
	KUNIT_ASSERT_EQ(test, write_and_wait(pool, &record.block, record.data), 0);
	return record;
}

void assert_reads_back(struct kunit *test, struct raidz_pool *pool, struct record record)
{
	u8 *found = blank(test, record.block.size);

	KUNIT_ASSERT_EQ(test, read_and_wait(pool, &record.block, found), 0);
	ASSERT_SAME(test, found, record.data, record.block.size);
}
