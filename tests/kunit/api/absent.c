// SPDX-License-Identifier: GPL-2.0
/* A machine that has had no device since the driver was loaded. This phase is the last. */

#include <linux/delay.h>

#include "pools.h"

static void every_call_is_left_to_software(struct kunit *test)
{
	struct nvme_csd_memory columns[] = {
		nvme_csd_linear(blank(test, 512), 512),
		nvme_csd_linear(blank(test, 512), 512),
	};
	union nvme_csd_digest digest;
	size_t size;

	ASSERT_ENDS(test, "no device", nvme_csd_compress(columns[0], columns[1], 6, &size));
	ASSERT_ENDS(test, "no device", nvme_csd_compress_zstd(columns[0], columns[1], 3, &size));
	ASSERT_ENDS(test, "no device", nvme_csd_decompress(columns[0], columns[1], &size));
	ASSERT_ENDS(test, "no device", nvme_csd_checksum(NVME_CSD_SHA256, columns[0], &digest));
	ASSERT_ENDS(test, "no device", nvme_csd_generate(STRIPE(RAIDZ, 1, 1), columns));
	ASSERT_ENDS(test, "no device", nvme_csd_rebuild(STRIPE(RAIDZ, 1, 1), columns, BIT(0)));

	note_stats();
	KUNIT_EXPECT_NULL(test, nvme_csd_get());
	KUNIT_EXPECT_EQ(test, fallbacks(NVME_CSD_FALLBACK_NO_DEVICE), 1);
	nvme_csd_put(NULL);
	nvme_csd_free(NULL);
	nvme_csd_target_put(NULL);
	nvme_csd_barrier();
}

static void the_sample_works_with_no_device(struct kunit *test)
{
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));
	struct record record = write_record(test, pool, 0, SZ_32K, SZ_8K);

	KUNIT_EXPECT_TRUE(test, record.block.compressed);
	assert_reads_back(test, pool, record);
	ASSERT_WORK(test, pool, 0, 2);
}

/* Kmemleak reports an object once it is five seconds old, and two scans have seen it unchanged. */
static void no_earlier_phase_has_leaked(struct kunit *test)
{
	ssleep(5);
	KUNIT_EXPECT_STREQ(test, shell(test, "cd /sys/kernel/debug && echo scan >kmemleak && "
					     "echo scan >kmemleak && cat kmemleak"), "");
}

static struct kunit_case cases[] = {
	KUNIT_CASE(every_call_is_left_to_software),
	KUNIT_CASE(the_sample_works_with_no_device),
	KUNIT_CASE_SLOW(no_earlier_phase_has_leaked),
	{}
};

static struct kunit_suite suite = {
	.name = "absent_device",
	.test_cases = cases,
};
kunit_test_suite(suite);
