// SPDX-License-Identifier: GPL-2.0
/* Jobs on resident buffers: each action, and the rules for handles and callbacks. */

#include <linux/delay.h>

#include "support.h"

static void views_are_copied_without_touching_their_neighbours(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	u8 *expected = noise(test, 1000), *patch = noise(test, 101);
	struct nvme_csd_view view = view_of(test, device, expected, 1000);
	struct nvme_csd_step steps[] = {
		{ NVME_CSD_COPY_IN, .to = part(view, 4, 101),
		  .memory = nvme_csd_linear(patch, 101) },
		{ NVME_CSD_COPY, .to = part(view, 500, 200), .from = part(view, 8, 200) },
	};

	KUNIT_EXPECT_EQ(test, nvme_csd_size(view.buffer), 1000);
	ASSERT_OK(test, run_job(device, steps, ARRAY_SIZE(steps)));
	memcpy(expected + 4, patch, 101);
	memset(expected + 105, 0, 3);
	memcpy(expected + 500, expected + 8, 200);
	ASSERT_SAME(test, contents(test, device, view), expected, 1000);
	ASSERT_SAME(test, contents(test, device, part(view, 12, 7)), expected + 12, 7);
}

static void zeroing_starts_at_any_byte(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);

	for (size_t offset = 100; offset < 104; offset++) {
		u8 *expected = noise(test, 1024);
		struct nvme_csd_view view = view_of(test, device, expected, 1024);

		ASSERT_OK(test,
			  RUN_STEP(device, NVME_CSD_ZERO, .to = part(view, offset, 512 - offset)));
		memset(expected + offset, 0, 512 - offset);
		ASSERT_SAME(test, contents(test, device, view), expected, 1024);
	}
}

static void the_test_for_zeros_sees_the_last_byte_and_no_further(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	static const u8 data[1002] = { [1001] = 1 };
	struct nvme_csd_view view = view_of(test, device, data, sizeof(data));
	struct nvme_csd_step steps[] = {
		{ NVME_CSD_IS_ZERO, .from = part(view, 0, 1001) },
		{ NVME_CSD_IS_ZERO, .from = view, .result = POISON },
	};

	ASSERT_OK(test, run_job(device, steps, ARRAY_SIZE(steps)));
	KUNIT_EXPECT_EQ(test, steps[0].result, 1);
	KUNIT_EXPECT_EQ(test, steps[1].result, 0);
}

static void one_job_compresses_decompresses_and_checksums(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	size_t offset = nvme_csd_alignment(device);
	u8 *data = text(test, SZ_16K);
	struct nvme_csd_view stream = part(new_view(test, device, offset + SZ_8K), offset, SZ_8K);
	struct nvme_csd_view found = new_view(test, device, SZ_32K);
	struct nvme_csd_step steps[] = {
		{ NVME_CSD_COMPRESS, .to = stream, .from = view_of(test, device, data, SZ_16K),
		  .level = 6 },
		{ NVME_CSD_DECOMPRESS, .to = found, .from = stream },
		{ NVME_CSD_CHECKSUM, .from = part(found, 0, SZ_16K), .algorithm = NVME_CSD_SHA256 },
		{ NVME_CSD_CHECKSUM, .from = part(found, 0, SZ_16K),
		  .algorithm = NVME_CSD_FLETCHER4_BE },
	};

	KUNIT_EXPECT_TRUE(test, is_power_of_2(offset));
	ASSERT_OK(test, run_job(device, steps, ARRAY_SIZE(steps)));
	KUNIT_ASSERT_LT(test, steps[0].result, SZ_8K);
	assert_inflates_to(test, contents(test, device, stream), steps[0].result, data, SZ_16K);
	KUNIT_EXPECT_EQ(test, steps[1].result, SZ_16K);
	for (unsigned int n = 2; n < 4; n++) {
		union nvme_csd_digest expected = raidz_checksum(steps[n].algorithm, data, SZ_16K);

		KUNIT_EXPECT_MEMEQ(test, &steps[n].digest, &expected, sizeof(expected));
	}
}

static void parity_is_generated_compared_and_rebuilt(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	struct nvme_csd_memory plain[5] = {};
	struct nvme_csd_view columns[5];
	struct nvme_csd_step step = { NVME_CSD_GENERATE, .stripe = STRIPE(RAIDZ, 2, 3),
				      .columns = columns };

	for (unsigned int n = 0; n < 5; n++) {
		plain[n] = nvme_csd_linear(noise(test, 1024), n == 1 ? 512 : 1024);
		columns[n] = view_of(test, device, plain[n].address, plain[n].size);
	}
	ASSERT_OK(test, run_job(device, &step, 1));
	for (unsigned int row = 0; row < 3; row++)
		ASSERT_SAME(test, contents(test, device, columns[2 + row]),
			    parity_by_rule(test, step.stripe, plain, row), 1024);

	step.action = NVME_CSD_COMPARE;
	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_ZERO, .to = part(columns[3], 1020, 4)));
	ASSERT_OK(test, run_job(device, &step, 1));
	KUNIT_EXPECT_EQ(test, step.result, BIT(1));

	step.action = NVME_CSD_REBUILD;
	step.lost = BIT(1) | BIT(3);
	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_ZERO, .to = columns[1]));
	ASSERT_OK(test, run_job(device, &step, 1));
	ASSERT_SAME(test, contents(test, device, columns[1]), plain[1].address, 512);

	step.action = NVME_CSD_COMPARE;
	ASSERT_OK(test, run_job(device, &step, 1));
	KUNIT_EXPECT_EQ(test, step.result, 0);
}

static void no_room_keeps_earlier_steps_and_skips_later_ones(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	struct nvme_csd_view record = new_view(test, device, SZ_4K);
	u8 *data = noise(test, SZ_4K), *early = blank(test, SZ_4K);
	struct nvme_csd_step steps[] = {
		{ NVME_CSD_COPY_IN, .to = record, .memory = nvme_csd_linear(data, SZ_4K) },
		{ NVME_CSD_COPY_OUT, .from = record, .memory = nvme_csd_linear(early, SZ_4K) },
		{ NVME_CSD_COMPRESS, .to = new_view(test, device, SZ_2K), .from = record,
		  .level = 1 },
		{ NVME_CSD_ZERO, .to = record },
	};

	ASSERT_ENDS(test, "no room", run_job(device, steps, ARRAY_SIZE(steps)));
	KUNIT_EXPECT_TRUE(test, is_blank(early, SZ_4K));
	ASSERT_SAME(test, contents(test, device, record), data, SZ_4K);
}

static void handles_and_input_can_go_once_a_job_is_submitted(struct kunit *test)
{
	struct nvme_csd_device *device = nvme_csd_get();
	struct nvme_csd_view view = nvme_csd_view(nvme_csd_alloc(device, SZ_4K), 0, SZ_4K);
	u8 *data = noise(test, SZ_4K), *found = blank(test, SZ_4K);
	u8 *input = memcpy(blank(test, SZ_4K), data, SZ_4K);
	struct nvme_csd_step steps[] = {
		{ NVME_CSD_COPY_IN, .to = view, .memory = nvme_csd_linear(input, SZ_4K) },
		{ NVME_CSD_COPY_OUT, .from = view, .memory = nvme_csd_linear(found, SZ_4K) },
	};
	struct waiter waiter;

	start_job(&waiter, device, steps, ARRAY_SIZE(steps));
	memset(input, 0, SZ_4K);
	nvme_csd_free(view.buffer);
	nvme_csd_put(device);
	KUNIT_ASSERT_EQ(test, finish_job(&waiter), NVME_CSD_OK);
	ASSERT_SAME(test, found, data, SZ_4K);
}

static void a_job_can_have_the_most_steps_and_no_more(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	size_t size = 4 * (NVME_CSD_MAX_STEPS + 1);
	struct nvme_csd_step *steps = (void *)blank(test,
						    (NVME_CSD_MAX_STEPS + 1) * sizeof(*steps));
	u8 *expected = noise(test, size);
	struct nvme_csd_view view = view_of(test, device, expected, size);

	for (unsigned int n = 0; n <= NVME_CSD_MAX_STEPS; n++)
		steps[n] = (struct nvme_csd_step) { NVME_CSD_ZERO, .to = part(view, 4 * n, 4) };
	ASSERT_ENDS(test, "unsupported", run_job(device, steps, NVME_CSD_MAX_STEPS + 1));
	ASSERT_ENDS(test, "unsupported", run_job(device, steps, 0));
	ASSERT_OK(test, run_job(device, steps, NVME_CSD_MAX_STEPS));
	ASSERT_SAME(test, contents(test, device, view), memset(expected, 0, size - 4), size);
}

static void return_slowly(void *returned, enum nvme_csd_answer answer)
{
	msleep(200);
	if (answer == NVME_CSD_OK)
		atomic_inc(returned);
}

static void the_barrier_waits_for_callbacks_that_sleep(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	atomic_t returned = ATOMIC_INIT(0);
	struct nvme_csd_step steps[3];

	for (unsigned int n = 0; n < 3; n++)
		steps[n] = (struct nvme_csd_step) { NVME_CSD_ZERO,
						    .to = new_view(test, device, 512) };
	for (unsigned int n = 0; n < 3; n++)
		nvme_csd_submit(device, &steps[n], 1, return_slowly, &returned);
	nvme_csd_barrier();
	KUNIT_EXPECT_EQ(test, atomic_read(&returned), 3);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(views_are_copied_without_touching_their_neighbours),
	KUNIT_CASE(zeroing_starts_at_any_byte),
	KUNIT_CASE(the_test_for_zeros_sees_the_last_byte_and_no_further),
	KUNIT_CASE(one_job_compresses_decompresses_and_checksums),
	KUNIT_CASE(parity_is_generated_compared_and_rebuilt),
	KUNIT_CASE(no_room_keeps_earlier_steps_and_skips_later_ones),
	KUNIT_CASE(handles_and_input_can_go_once_a_job_is_submitted),
	KUNIT_CASE(a_job_can_have_the_most_steps_and_no_more),
	KUNIT_CASE(the_barrier_waits_for_callbacks_that_sleep),
	{}
};

DEVICE_SUITE("healthy_resident", cases);
