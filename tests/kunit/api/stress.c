// SPDX-License-Identifier: GPL-2.0
/* Many writers, while the device is first reset and then pulled. */

#include <linux/kthread.h>

#include "pools.h"

#define THREADS		16
#define RECORDS		2000
#define MAX_SIZE	(5 * RAIDZ_SECTOR)
/* A thread reads a record this many of its writes later, so that many span a fault. */
#define LAG		4

/* In program runs, of which a record takes about eight. */
#define RESET_AT	800
#define PULL_AT		1600

struct writer {
	struct raidz_pool *pool;
	unsigned int first;
	struct raidz_block blocks[RECORDS / THREADS];
	u8 expected[MAX_SIZE], found[MAX_SIZE];
	unsigned int good;
	struct completion done;
};

/* Most are small, for speed. Every fourth takes several sectors, and half of those compress. */
static size_t make_record(u8 *data, unsigned int serial)
{
	size_t size = serial % 4 ? 512 * (1 + serial % 7) : SZ_8K + 512 * (serial % 25);

	fill(data, size, serial % 8 ? size : size / 4, serial);
	return size;
}

static int write_and_read(void *context)
{
	struct writer *writer = context;
	const unsigned int count = ARRAY_SIZE(writer->blocks);

	for (unsigned int n = 0; n < count + LAG; n++) {
		if (n < count) {
			unsigned int serial = writer->first + n;
			struct raidz_block *block = &writer->blocks[n];

			block->position = serial * raidz_footprint(writer->pool, MAX_SIZE);
			block->size = make_record(writer->expected, serial);
			block->algorithm = serial % (NVME_CSD_SHA256 + 1);
			if (write_and_wait(writer->pool, block, writer->expected))
				break;
		}
		if (n >= LAG) {
			size_t size = make_record(writer->expected, writer->first + n - LAG);

			if (read_and_wait(writer->pool, &writer->blocks[n - LAG], writer->found) ||
			    memcmp(writer->found, writer->expected, size))
				break;
			writer->good++;
		}
	}
	kthread_complete_and_exit(&writer->done, 0);
}

static unsigned int run_writers(struct kunit *test, struct raidz_pool *pool)
{
	struct writer *writers = (void *)blank(test, THREADS * sizeof(*writers));
	unsigned int good = 0;

	memset(writers, 0, THREADS * sizeof(*writers));
	for (unsigned int n = 0; n < THREADS; n++) {
		writers[n].pool = pool;
		writers[n].first = n * (RECORDS / THREADS);
		init_completion(&writers[n].done);
		if (IS_ERR(kthread_run(write_and_read, &writers[n], "writer/%u", n)))
			complete(&writers[n].done);
	}
	for (unsigned int n = 0; n < THREADS; n++) {
		wait_for_completion(&writers[n].done);
		good += writers[n].good;
	}
	return good;
}

static void no_record_of_16_threads_is_lost_to_a_reset_and_a_pull(struct kunit *test)
{
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));
	struct rig_counters before = rig_counters(test), after;
	struct raidz_stats stats;

	arm_fault(test, "reset", "--after", RESET_AT);
	arm_fault(test, "pull", "--after", PULL_AT);
	note_stats();
	KUNIT_EXPECT_EQ(test, run_writers(test, pool), RECORDS);

	stats = raidz_stats(pool);
	kunit_info(test, "%lu reads and writes on the device, %lu in software\n", stats.on_device,
		   stats.in_software);
	KUNIT_EXPECT_EQ(test, stats.on_device + stats.in_software, 2 * RECORDS);
	/* Parity would have hidden a column that a fault had spoiled. */
	KUNIT_EXPECT_EQ(test, stats.rebuilt, 0);

	/* The pull can only fire if the device went back to work after the reset. */
	after = rig_counters(test);
	KUNIT_EXPECT_EQ(test, after.faults_fired - before.faults_fired, 2);
	KUNIT_EXPECT_GT(test, fallbacks(NVME_CSD_FALLBACK_RESET), 0);
	KUNIT_EXPECT_GT(test, fallbacks(NVME_CSD_FALLBACK_NO_DEVICE), 0);
	KUNIT_EXPECT_GT(test, stats.on_device, PULL_AT / 8);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_SLOW(no_record_of_16_threads_is_lost_to_a_reset_and_a_pull),
	{}
};

DEVICE_SUITE("outage_stress", cases);
