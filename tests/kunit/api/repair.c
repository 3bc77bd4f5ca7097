// SPDX-License-Identifier: GPL-2.0
/* The sample reads through missing and silently damaged columns, on the device and in software. */

#include <linux/blkdev.h>

#include "pools.h"

/* Four sectors when compressed: a column of two, and two short ones. */
#define SIZE	SZ_32K
#define NOISY	10000

static const bool software_only[] = { false, true };

static void name_path(const bool *software, char *name)
{
	strscpy(name, *software ? "in software" : "on the device", KUNIT_PARAM_DESC_SIZE);
}

KUNIT_ARRAY_PARAM(path, software_only, name_path);

static struct raidz_config config_for_path(struct kunit *test)
{
	struct raidz_config config = pool_config(test, SSD);

	config.software_only = *(const bool *)test->param_value;
	return config;
}

static void assert_stayed_on_path(struct kunit *test, struct raidz_pool *pool)
{
	struct raidz_stats stats = raidz_stats(pool);

	KUNIT_EXPECT_EQ(test,
			*(const bool *)test->param_value ? stats.on_device : stats.in_software, 0);
}

static void damage(struct kunit *test, const struct raidz_config *config, unsigned long columns)
{
	unsigned int n;

	for_each_set_bit(n, &columns, DISKS)
		write_file(test, config->disks[n], 0, noise(test, RAIDZ_SECTOR), RAIDZ_SECTOR);
}

static void any_one_or_two_damaged_columns_are_found_and_rebuilt(struct kunit *test)
{
	struct raidz_config config = config_for_path(test);
	struct raidz_pool *pool = open_pool(test, config);
	unsigned long rebuilt = 0;

	for (unsigned long columns = 1; columns < BIT(DISKS); columns++) {
		struct record record;

		if (hweight_long(columns) > RAIDZ_PARITY)
			continue;
		record = write_record(test, pool, 0, SIZE, NOISY);
		KUNIT_ASSERT_EQ(test, record.block.stored, 4 * RAIDZ_SECTOR);
		damage(test, &config, columns);
		assert_reads_back(test, pool, record);
		rebuilt += !!(columns & (BIT(DATA_DISKS) - 1));
		KUNIT_ASSERT_EQ_MSG(test, raidz_stats(pool).rebuilt, rebuilt, "columns %#lx",
				    columns);
	}
	assert_stayed_on_path(test, pool);
}

static void a_record_of_one_sector_survives_on_q_alone(struct kunit *test)
{
	struct raidz_config config = config_for_path(test);
	struct raidz_pool *pool = open_pool(test, config);
	struct record record = write_record(test, pool, 0, 512, 0);

	damage(test, &config, BIT(DISKS - 1) - 1);
	assert_reads_back(test, pool, record);
	assert_stayed_on_path(test, pool);
}

static void three_damaged_columns_are_an_error(struct kunit *test)
{
	struct raidz_config config = config_for_path(test);
	struct raidz_pool *pool = open_pool(test, config);
	struct record record = write_record(test, pool, 0, SIZE, NOISY);

	damage(test, &config, BIT(0) | BIT(2) | BIT(3));
	KUNIT_EXPECT_EQ(test, read_and_wait(pool, &record.block, blank(test, SIZE)), -EIO);
}

static void a_missing_disk_and_a_damaged_one_lose_nothing(struct kunit *test)
{
	struct raidz_config config = config_for_path(test);
	struct raidz_pool *pool;
	struct record record;

	config.disks[1] = NULL;
	pool = open_pool(test, config);
	record = write_record(test, pool, 0, SIZE, NOISY);
	assert_reads_back(test, pool, record);
	damage(test, &config, BIT(3));
	assert_reads_back(test, pool, record);
	assert_stayed_on_path(test, pool);
}

static void two_disks_may_be_missing_but_not_three(struct kunit *test)
{
	struct raidz_config config = config_for_path(test);
	struct raidz_pool *pool;

	config.disks[0] = NULL;
	config.disks[2] = NULL;
	pool = open_pool(test, config);
	assert_reads_back(test, pool, write_record(test, pool, 0, SIZE, NOISY));
	KUNIT_EXPECT_EQ(test, raidz_sync(pool), 0);
	assert_stayed_on_path(test, pool);

	config.disks[4] = NULL;
	KUNIT_EXPECT_PTR_EQ(test, raidz_open(&config), ERR_PTR(-ENXIO));
}

/* The loop devices are smaller than the SSDs, so I/O past their end fails. */
static void two_disks_may_fail_but_not_three(struct kunit *test)
{
	struct raidz_config config = pool_config(test, SSD);
	struct raidz_pool *pool;
	struct record record;

	config.disks[0] = open_disk(test, LOOP, 0);
	config.disks[3] = open_disk(test, LOOP, 3);
	pool = open_pool(test, config);
	record = write_record(test, pool, bdev_nr_bytes(file_bdev(config.disks[0])), SIZE, NOISY);
	assert_reads_back(test, pool, record);
	ASSERT_WORK(test, pool, 0, 2);

	config.disks[1] = open_disk(test, LOOP, 1);
	KUNIT_EXPECT_EQ(test, write_and_wait(open_pool(test, config), &record.block, record.data),
			-EIO);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM_ATTR(any_one_or_two_damaged_columns_are_found_and_rebuilt,
			      path_gen_params, { .speed = KUNIT_SPEED_SLOW }),
	KUNIT_CASE_PARAM(a_record_of_one_sector_survives_on_q_alone, path_gen_params),
	KUNIT_CASE_PARAM(three_damaged_columns_are_an_error, path_gen_params),
	KUNIT_CASE_PARAM(a_missing_disk_and_a_damaged_one_lose_nothing, path_gen_params),
	KUNIT_CASE_PARAM(two_disks_may_be_missing_but_not_three, path_gen_params),
	KUNIT_CASE(two_disks_may_fail_but_not_three),
	{}
};

DEVICE_SUITE("healthy_repair", cases);
