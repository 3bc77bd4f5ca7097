// SPDX-License-Identifier: GPL-2.0
/* Wrong arguments and exhausted limits are left to software, each under its own reason. */

#include <linux/scatterlist.h>

#include "support.h"

#define ASSERT_REFUSED(test, call)	ASSERT_ENDS(test, "unsupported", call)

static void wrong_arguments_to_a_call_are_refused(struct kunit *test)
{
	struct nvme_csd_memory from = nvme_csd_linear(text(test, 1024), 1024);
	struct nvme_csd_memory to = nvme_csd_linear(blank(test, 1024), 1024);
	struct nvme_csd_memory huge = nvme_csd_linear(from.address, NVME_CSD_MAX_BYTES + 4);
	union nvme_csd_digest *digest = to.address;
	size_t *size = to.address;
	struct scatterlist sg;

	ASSERT_REFUSED(test, nvme_csd_compress(to, from, 0, size));
	ASSERT_REFUSED(test, nvme_csd_compress(to, from, 10, size));
	ASSERT_REFUSED(test, nvme_csd_compress(to, huge, 6, size));
	ASSERT_REFUSED(test, nvme_csd_decompress(huge, from, size));
	ASSERT_REFUSED(test, nvme_csd_checksum(NVME_CSD_SHA256 + 1, from, digest));
	ASSERT_REFUSED(test, nvme_csd_checksum(NVME_CSD_SHA256, huge, digest));
	ASSERT_REFUSED(test,
		       nvme_csd_checksum(NVME_CSD_SHA256, nvme_csd_linear(NULL, 512), digest));
	ASSERT_REFUSED(test, nvme_csd_checksum(NVME_CSD_FLETCHER4_LE,
					       nvme_csd_linear(from.address, 514), digest));

	sg_init_one(&sg, from.address, 1023);
	ASSERT_REFUSED(test,
		       nvme_csd_checksum(NVME_CSD_SHA256, nvme_csd_scattered(&sg, 1024), digest));
	KUNIT_EXPECT_TRUE(test, is_blank(to.address, to.size));
}

static void wrong_stripes_are_refused(struct kunit *test)
{
	static const struct nvme_csd_stripe shapes[] = {
		{ NVME_CSD_RAIDZ, 0, 2 },
		{ NVME_CSD_RAIDZ, 2, 0 },
		{ NVME_CSD_RAIDZ, 2, 4 },
		{ NVME_CSD_RAID6, 2, 3 },
		{ NVME_CSD_RAID6 + 1, 2, 2 },
		{ NVME_CSD_CAUCHY, NVME_CSD_MAX_COLUMNS, 1 },
		{ NVME_CSD_CAUCHY, UINT_MAX, 2 },
	};
	struct nvme_csd_memory columns[6];
	u8 *memory = blank(test, 6 * 512);

	for (unsigned int n = 0; n < 6; n++)
		columns[n] = nvme_csd_linear(memory + n * 512, 512);
	for (unsigned int n = 0; n < ARRAY_SIZE(shapes); n++)
		KUNIT_EXPECT_STREQ_MSG(test, ENDING(nvme_csd_generate(shapes[n], columns)),
				       "unsupported",
				       "shape %u", n);

	ASSERT_REFUSED(test,
		       nvme_csd_rebuild(STRIPE(RAIDZ, 2, 2), columns, BIT(0) | BIT(1) | BIT(2)));
	ASSERT_REFUSED(test, nvme_csd_rebuild(STRIPE(RAIDZ, 2, 2), columns, BIT(4)));
	/* Parity of two sizes, and then parity that is shorter than the data. */
	columns[2].size = 256;
	ASSERT_REFUSED(test, nvme_csd_generate(STRIPE(RAIDZ, 2, 2), columns));
	ASSERT_REFUSED(test, nvme_csd_generate(STRIPE(RAIDZ, 2, 1), columns));
	KUNIT_EXPECT_TRUE(test, is_blank(memory, 6 * 512));
}

static void a_job_with_a_wrong_step_calls_back_at_once_and_does_nothing(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	u8 *data = noise(test, SZ_8K);
	struct nvme_csd_view view = view_of(test, device, data, SZ_8K), half = part(view, 0, SZ_4K);
	struct nvme_csd_step wrong[] = {
		{ 0, .to = view },
		{ NVME_CSD_REBUILD + 1, .to = view },
		{ NVME_CSD_ZERO, .to = nvme_csd_view(NULL, 0, 4) },
		{ NVME_CSD_ZERO, .to = part(view, 4, SZ_8K) },
		{ NVME_CSD_ZERO, .to = part(view, 5, SIZE_MAX) },
		{ NVME_CSD_COPY_IN, .to = half, .memory = nvme_csd_linear(data, SZ_8K) },
		{ NVME_CSD_COPY_OUT, .from = part(view, 2, 4), .memory = nvme_csd_linear(data, 4) },
		{ NVME_CSD_COPY, .to = half, .from = part(view, 4, SZ_4K) },
		{ NVME_CSD_COMPRESS, .to = half, .from = view, .level = 6 },
		{ NVME_CSD_STORE, .from = view },
		{ NVME_CSD_GENERATE, .stripe = STRIPE(RAIDZ, 2, 1) },
	};

	for (unsigned int n = 0; n < ARRAY_SIZE(wrong); n++) {
		struct nvme_csd_step steps[] = { { NVME_CSD_ZERO, .to = view }, wrong[n] };
		struct waiter waiter;

		note_stats();
		start_job(&waiter, device, steps, ARRAY_SIZE(steps));
		KUNIT_EXPECT_TRUE_MSG(test, completion_done(&waiter.done), "step %u", n);
		KUNIT_EXPECT_STREQ_MSG(test, ending(finish_job(&waiter)), "unsupported", "step %u",
				       n);
	}
	ASSERT_SAME(test, contents(test, device, view), data, SZ_8K);
}

static void full_local_memory_is_busy_until_it_is_freed(struct kunit *test)
{
	struct nvme_csd_memory from = nvme_csd_linear(blank(test, SZ_4K), SZ_4K);
	struct nvme_csd_device *device = get_csd(test);
	struct nvme_csd_buffer *buffers[64];
	union nvme_csd_digest digest;
	unsigned int count = 0;
	size_t total = 0;

	note_stats();
	for (size_t size = SZ_1G; size >= SZ_4K && count < ARRAY_SIZE(buffers);) {
		buffers[count] = nvme_csd_alloc(device, size);
		if (buffers[count])
			total += nvme_csd_size(buffers[count++]);
		else
			size /= 2;
	}
	KUNIT_EXPECT_GT(test, fallbacks(NVME_CSD_FALLBACK_BUSY), 0);
	/* Half of the emulator's gibibyte. */
	KUNIT_EXPECT_LE(test, total, SZ_512M);
	KUNIT_EXPECT_GT(test, total, SZ_512M - SZ_1M);
	KUNIT_EXPECT_STREQ(test, ENDING(nvme_csd_checksum(NVME_CSD_SHA256, from, &digest)), "busy");

	while (count)
		nvme_csd_free(buffers[--count]);
	ASSERT_OK(test, nvme_csd_checksum(NVME_CSD_SHA256, from, &digest));
}

static void staging_of_over_128_mib_is_busy(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	struct nvme_csd_memory memory = nvme_csd_linear(blank(test, SZ_16M), SZ_16M);
	struct nvme_csd_view view = new_view(test, device, SZ_16M);
	struct nvme_csd_step *steps = (void *)blank(test, 9 * sizeof(*steps));

	for (unsigned int n = 0; n < 9; n++)
		steps[n] = (struct nvme_csd_step) { NVME_CSD_COPY_OUT, .from = view,
						    .memory = memory };
	ASSERT_ENDS(test, "busy", run_job(device, steps, 9));
}

static struct kunit_case cases[] = {
	KUNIT_CASE(wrong_arguments_to_a_call_are_refused),
	KUNIT_CASE(wrong_stripes_are_refused),
	KUNIT_CASE(a_job_with_a_wrong_step_calls_back_at_once_and_does_nothing),
	KUNIT_CASE(full_local_memory_is_busy_until_it_is_freed),
	KUNIT_CASE(staging_of_over_128_mib_is_busy),
	{}
};

DEVICE_SUITE("healthy_refusals", cases);
