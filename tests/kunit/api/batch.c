// SPDX-License-Identifier: GPL-2.0
/* Calls that share a batch, and zstd, against the kernel's own decoders. */

#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/zstd.h>

#include "support.h"

#define CALLERS	40

struct caller {
	struct nvme_csd_memory from, to;
	bool zstd;
	size_t size;
	enum nvme_csd_answer answer;
	struct completion started, done;
};

static void assert_unzstds_to(struct kunit *test, const void *frame, size_t frame_size,
			      const void *expected, size_t size)
{
	size_t bytes = zstd_dctx_workspace_bound();
	zstd_dctx *decoder = zstd_init_dctx(blank(test, bytes), bytes);
	u8 *found = blank(test, size);

	KUNIT_ASSERT_NOT_NULL(test, decoder);
	KUNIT_ASSERT_EQ(test, zstd_decompress_dctx(decoder, found, size, frame, frame_size), size);
	ASSERT_SAME(test, found, expected, size);
}

static void the_kernel_decodes_the_device_s_zstd(struct kunit *test)
{
	/* The last is too long for a batch. */
	static const size_t sizes[] = { 513, SZ_16K + 1, SZ_16K, SZ_1M + 1 };
	static const unsigned int levels[] = { 3, 1, 19, 1 };

	for (unsigned int n = 0; n < ARRAY_SIZE(sizes); n++) {
		struct nvme_csd_memory from = nvme_csd_linear(text(test, sizes[n]), sizes[n]);
		struct nvme_csd_memory to = nvme_csd_linear(blank(test, sizes[n]), sizes[n]);
		size_t size;

		ASSERT_ENDS(test, "unsupported", nvme_csd_compress_zstd(to, from, 0, &size));
		ASSERT_ENDS(test, "unsupported", nvme_csd_compress_zstd(to, from, 20, &size));
		ASSERT_ENDS(test, "no room", nvme_csd_compress_zstd(nvme_csd_linear(to.address, 20),
								    from, levels[n], &size));
		ASSERT_OK(test, nvme_csd_compress_zstd(to, from, levels[n], &size));
		KUNIT_ASSERT_TRUE(test, is_blank(to.address + size, to.size - size));
		assert_unzstds_to(test, to.address, size, from.address, from.size);
	}
}

static int call(void *context)
{
	struct caller *it = context;

	complete(&it->started);
	it->answer = (it->zstd ? nvme_csd_compress_zstd : nvme_csd_compress)(it->to, it->from, 6,
									     &it->size);
	kthread_complete_and_exit(&it->done, 0);
}

/* Every fifth record does not fit its room. */
static void start(struct kunit *test, struct caller *it, unsigned int n, bool zstd)
{
	size_t size = 1001 + 37 * n;

	*it = (struct caller) {
		.from = nvme_csd_linear(n % 5 == 4 ? noise(test, size) : text(test, size), size),
		.to = nvme_csd_linear(blank(test, size - 99), size - 99),
		.zstd = zstd,
	};
	init_completion(&it->started);
	init_completion(&it->done);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, kthread_run(call, it, "caller/%u", n));
	wait_for_completion(&it->started);
}

/* The device holds the first caller's batch, so the others gather behind it. */
static struct caller *start_behind_a_held_call(struct kunit *test, unsigned int count)
{
	struct caller *callers = (void *)blank(test, count * sizeof(*callers));
	u64 fired = rig_counters(test).faults_fired;

	arm_fault(test, "hold", "--after", 1);
	start(test, &callers[0], 0, false);
	while (rig_counters(test).faults_fired == fired)
		msleep(20);
	for (unsigned int n = 1; n < count; n++)
		start(test, &callers[n], n, false);
	return callers;
}

/* Gives how many were left to software. Each of the others must have the answer for its own record. */
static unsigned int finish(struct kunit *test, struct caller *callers, unsigned int count)
{
	unsigned int unavailable = 0;

	for (unsigned int n = 0; n < count; n++)
		wait_for_completion(&callers[n].done);
	for (unsigned int n = 0; n < count; n++) {
		struct caller *it = &callers[n];
		size_t size = it->answer == NVME_CSD_OK ? it->size : 0;

		KUNIT_ASSERT_TRUE(test, is_blank(it->to.address + size, it->to.size - size));
		if (it->answer == NVME_CSD_UNAVAILABLE)
			unavailable++;
		else
			KUNIT_ASSERT_EQ(test, it->answer, n % 5 == 4 ? NVME_CSD_NO_ROOM : NVME_CSD_OK);
		if (size)
			(it->zstd ? assert_unzstds_to : assert_inflates_to)
				(test, it->to.address, size, it->from.address, it->from.size);
	}
	return unavailable;
}

static void many_callers_share_a_few_runs_and_each_gets_its_own_answer(struct kunit *test)
{
	u64 runs = rig_counters(test).program_runs;
	struct caller *callers = start_behind_a_held_call(test, CALLERS);

	clear_faults(test);
	KUNIT_EXPECT_EQ(test, finish(test, callers, CALLERS), 0);
	KUNIT_EXPECT_LT(test, rig_counters(test).program_runs - runs, CALLERS / 2);
}

static void a_call_waits_for_no_batch_of_another_codec(struct kunit *test)
{
	struct caller *held = start_behind_a_held_call(test, 2);
	struct caller *other = (void *)blank(test, sizeof(*other));

	start(test, other, 0, true);
	wait_for_completion(&other->done);
	complete(&other->done);
	KUNIT_EXPECT_FALSE(test, completion_done(&held[0].done));
	clear_faults(test);
	KUNIT_EXPECT_EQ(test, finish(test, held, 2) + finish(test, other, 1), 0);
}

static void a_flipped_bit_in_a_shared_copy_reaches_no_caller(struct kunit *test)
{
	struct caller *callers = start_behind_a_held_call(test, 32);
	struct caller *more = (void *)blank(test, 4 * sizeof(*more));

	arm_fault(test, "corrupt --at command --min-bytes 8192", "--every", 1);
	/* These fill the batch that has gathered, which then starts by itself. */
	for (unsigned int n = 0; n < 4; n++)
		start(test, &more[n], n, false);
	wait_for_completion(&callers[1].done);
	complete(&callers[1].done);
	clear_faults(test);
	/* One bit flips in the load and one in the store, and each spoils one record. */
	KUNIT_EXPECT_TRUE(test, in_range(finish(test, callers, 32) + finish(test, more, 4), 1, 2));
}

static struct kunit_case cases[] = {
	KUNIT_CASE_SLOW(the_kernel_decodes_the_device_s_zstd),
	KUNIT_CASE_SLOW(many_callers_share_a_few_runs_and_each_gets_its_own_answer),
	KUNIT_CASE_SLOW(a_call_waits_for_no_batch_of_another_codec),
	KUNIT_CASE_SLOW(a_flipped_bit_in_a_shared_copy_reaches_no_caller),
	{}
};

DEVICE_SUITE("healthy_batch", cases);
