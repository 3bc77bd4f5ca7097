// SPDX-License-Identifier: GPL-2.0
/* A device that flips a bit and reports success, or that reports an error. */

#include <linux/random.h>

#include "pools.h"

/* Even the stream is too long to travel inside a command, where no fault can flip its bits. */
#define SIZE	SZ_16K
#define NOISY	(SZ_8K + SZ_1K)

/* What every operation needs. Whatever one writes to the caller goes to @out. */
struct fixture {
	struct nvme_csd_device *device;
	struct nvme_csd_memory data, stream, out;
	struct nvme_csd_view columns[2];
};

static enum nvme_csd_answer compress(struct fixture *f)
{
	size_t size;

	return nvme_csd_compress(f->out, f->data, 6, &size);
}

static enum nvme_csd_answer decompress(struct fixture *f)
{
	size_t size;

	return nvme_csd_decompress(f->out, f->stream, &size);
}

static enum nvme_csd_answer fletcher4(struct fixture *f)
{
	return nvme_csd_checksum(NVME_CSD_FLETCHER4_LE, f->data, f->out.address);
}

static enum nvme_csd_answer hash(struct fixture *f)
{
	return nvme_csd_checksum(NVME_CSD_SHA256, f->data, f->out.address);
}

static enum nvme_csd_answer generate(struct fixture *f)
{
	struct nvme_csd_memory columns[] = { f->data, f->stream, f->out };

	return nvme_csd_generate(STRIPE(RAIDZ, 2, 1), columns);
}

static enum nvme_csd_answer rebuild(struct fixture *f)
{
	struct nvme_csd_memory columns[] = { f->out, f->stream, f->data };

	return nvme_csd_rebuild(STRIPE(RAIDZ, 2, 1), columns, BIT(0));
}

static enum nvme_csd_answer is_zero(struct fixture *f)
{
	return RUN_STEP(f->device, NVME_CSD_IS_ZERO, .from = f->columns[0]);
}

static enum nvme_csd_answer compare(struct fixture *f)
{
	return RUN_STEP(f->device, NVME_CSD_COMPARE, .stripe = STRIPE(RAIDZ, 1, 1),
			.columns = f->columns);
}

/* The one-call functions come first. */
#define CALLS	6

static const struct {
	const char *name;
	enum nvme_csd_answer (*run)(struct fixture *f);
} operations[] = {
	{ "compress", compress },
	{ "decompress", decompress },
	{ "fletcher4", fletcher4 },
	{ "sha256", hash },
	{ "generate", generate },
	{ "rebuild", rebuild },
	{ "is_zero", is_zero },
	{ "compare", compare },
};

static struct fixture *new_fixture(struct kunit *test)
{
	struct fixture *f = (void *)blank(test, sizeof(*f));

	f->device = get_csd(test);
	f->data = nvme_csd_linear(blank(test, SIZE), SIZE);
	fill(f->data.address, SIZE, NOISY, get_random_u64());
	f->stream = deflated(test, f->data.address, SIZE, 6);
	f->out = nvme_csd_linear(blank(test, SIZE), SIZE);
	f->columns[0] = view_of(test, f->device, f->data.address, SIZE);
	f->columns[1] = view_of(test, f->device, f->data.address, SIZE);
	return f;
}

static void expect_each_ends(struct kunit *test, struct fixture *f, const char *expected)
{
	for (unsigned int n = 0; n < ARRAY_SIZE(operations); n++) {
		memset(f->out.address, POISON, SIZE);
		KUNIT_EXPECT_STREQ_MSG(test, ENDING(operations[n].run(f)), expected, "%s",
				       operations[n].name);
		if (strcmp(expected, "ok"))
			KUNIT_EXPECT_TRUE_MSG(test, is_blank(f->out.address, SIZE), "%s",
					      operations[n].name);
	}
}

static void expect_is_caught(struct kunit *test, struct fixture *f, unsigned int n)
{
	KUNIT_EXPECT_STREQ_MSG(test, ENDING(operations[n].run(f)), "check", "%s",
			       operations[n].name);
	KUNIT_EXPECT_TRUE_MSG(test, is_blank(f->out.address, SIZE), "%s", operations[n].name);
}

static void a_flipped_bit_in_any_output_is_caught(struct kunit *test)
{
	struct fixture *f = new_fixture(test);
	u64 fired = rig_counters(test).faults_fired;

	for (unsigned int n = 0; n < ARRAY_SIZE(operations); n++) {
		arm_fault(test, "corrupt", "--after", 1);
		expect_is_caught(test, f, n);
	}
	KUNIT_EXPECT_EQ(test, rig_counters(test).faults_fired - fired, ARRAY_SIZE(operations));
	expect_each_ends(test, f, "ok");
}

static void a_flipped_bit_in_any_copy_of_a_call_is_caught(struct kunit *test)
{
	/* The inputs and outputs of each. The canary and the CRCs are shorter than any of them. */
	static const unsigned int copies[CALLS] = { 2, 2, 2, 2, 3, 3 };
	struct fixture *f = new_fixture(test);

	for (unsigned int n = 0; n < CALLS; n++) {
		for (unsigned int copy = 1; copy <= copies[n]; copy++) {
			arm_fault(test, "corrupt --at command --min-bytes 32", "--after", copy);
			/* A damaged stream fails its own checksum first. */
			if (operations[n].run == decompress && copy == 1)
				KUNIT_EXPECT_NE(test, decompress(f), NVME_CSD_OK);
			else
				expect_is_caught(test, f, n);
		}
	}
}

static void the_same_flipped_bit_in_every_run_is_caught(struct kunit *test)
{
	struct fixture *f = new_fixture(test);
	struct nvme_csd_step step = {
		NVME_CSD_CHECKSUM, .from = f->columns[0], .algorithm = NVME_CSD_SHA256,
	};

	arm_fault(test, "corrupt", "--every", 1);
	for (unsigned int n = 0; n < CALLS; n++)
		expect_is_caught(test, f, n);
	/* A job takes no CRCs, so here it is the two runs of SHA-256 that must disagree. */
	ASSERT_ENDS(test, "check", run_job(f->device, &step, 1));
}

static void a_device_that_gives_no_results_makes_no_empty_stream(struct kunit *test)
{
	struct fixture *f = new_fixture(test);
	size_t size;

	arm_fault(test, "no-result", "--every", 1);
	ASSERT_ENDS(test, "check", nvme_csd_compress(f->out, f->data, 6, &size));
	ASSERT_ENDS(test, "check", nvme_csd_decompress(f->out, f->stream, &size));
}

static void an_error_status_is_counted_and_passes(struct kunit *test)
{
	struct fixture *f = new_fixture(test);

	/* Each operation is at least two runs, so this strikes first the work, and then a check. */
	for (unsigned int period = 1; period <= 2; period++) {
		arm_fault(test, "fail", "--every", period);
		expect_each_ends(test, f, "device error");
	}
	clear_faults(test);
	expect_each_ends(test, f, "ok");
}

static void the_sample_stores_no_flipped_bit(struct kunit *test)
{
	struct raidz_config config = pool_config(test, SSD), degraded = config;
	struct raidz_pool *pool = open_pool(test, config), *reader;
	u64 fired = rig_counters(test).faults_fired;

	/* This reader needs both parity columns, and asks nothing of the device. */
	degraded.disks[0] = NULL;
	degraded.disks[1] = NULL;
	degraded.software_only = true;
	reader = open_pool(test, degraded);

	/* A write is six runs: compression, checksum and parity, each with its check. */
	for (unsigned int run = 1; run <= 6; run++) {
		arm_fault(test, "corrupt", "--after", run);
		assert_reads_back(test, reader, write_record(test, pool, 0, SZ_32K, SZ_16K));
	}
	ASSERT_WORK(test, pool, 0, 6);
	KUNIT_EXPECT_EQ(test, rig_counters(test).faults_fired - fired, 6);
}

static void the_sample_returns_no_flipped_bit(struct kunit *test)
{
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));
	struct record record = write_record(test, pool, 0, SZ_32K, SZ_16K);

	/* The checksum, its check, and decompression. */
	for (unsigned int run = 1; run <= 3; run++) {
		arm_fault(test, "corrupt", "--after", run);
		assert_reads_back(test, pool, record);
	}
	ASSERT_WORK(test, pool, 1, 3);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_SLOW(a_flipped_bit_in_any_output_is_caught),
	KUNIT_CASE_SLOW(a_flipped_bit_in_any_copy_of_a_call_is_caught),
	KUNIT_CASE_SLOW(the_same_flipped_bit_in_every_run_is_caught),
	KUNIT_CASE_SLOW(a_device_that_gives_no_results_makes_no_empty_stream),
	KUNIT_CASE_SLOW(an_error_status_is_counted_and_passes),
	KUNIT_CASE_SLOW(the_sample_stores_no_flipped_bit),
	KUNIT_CASE_SLOW(the_sample_returns_no_flipped_bit),
	{}
};

DEVICE_SUITE("healthy_corruption", cases);
