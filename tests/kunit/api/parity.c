// SPDX-License-Identifier: GPL-2.0
/* One-call parity, against known answers, its definition and the kernel's RAID-6 library. */

#include <linux/raid/pq.h>

#include "support.h"

static struct nvme_csd_memory *new_columns(struct kunit *test)
{
	return (void *)blank(test, NVME_CSD_MAX_COLUMNS * sizeof(struct nvme_csd_memory));
}

/* Data columns that get shorter by odd amounts, down to an empty one, with the device's parity. */
static struct nvme_csd_memory *generated(struct kunit *test, struct nvme_csd_stripe stripe,
					 size_t size)
{
	struct nvme_csd_memory *columns = new_columns(test);

	for (unsigned int n = 0; n < stripe.data; n++) {
		size_t length = size - size * n / max(stripe.data - 1, 1);

		columns[n] = nvme_csd_linear(noise(test, length), length);
	}
	for (unsigned int n = 0; n < stripe.parity; n++)
		columns[stripe.data + n] = nvme_csd_linear(blank(test, size), size);
	ASSERT_OK(test, nvme_csd_generate(stripe, columns));
	return columns;
}

static void assert_known_answer(struct kunit *test, struct nvme_csd_stripe stripe,
				const char *expected)
{
	struct nvme_csd_memory *columns = new_columns(test);
	u8 *bytes = memcpy(blank(test, 7), "\x11\x82\xc3\xf4", 4);

	for (unsigned int n = 0; n < 4 + stripe.parity; n++)
		columns[n] = nvme_csd_linear(bytes + n, 1);
	ASSERT_OK(test, nvme_csd_generate(stripe, columns));
	KUNIT_ASSERT_MEMEQ(test, bytes + 4, expected, stripe.parity);
	for (unsigned int row = 0; row < stripe.parity; row++)
		KUNIT_ASSERT_MEMEQ(test, parity_by_rule(test, stripe, columns, row), expected + row,
				   1);
}

static void each_scheme_gives_its_known_bytes(struct kunit *test)
{
	assert_known_answer(test, STRIPE(RAIDZ, 4, 3), "\xa4\xd5\x23");
	assert_known_answer(test, STRIPE(RAID6, 4, 2), "\xa4\xd0");
	assert_known_answer(test, STRIPE(CAUCHY, 4, 2), "\x5a\x5b");
}

static void assert_follows_rule(struct kunit *test, struct nvme_csd_stripe stripe, size_t size)
{
	struct nvme_csd_memory *columns = generated(test, stripe, size);

	for (unsigned int row = 0; row < stripe.parity; row++)
		ASSERT_SAME(test, columns[stripe.data + row].address,
			    parity_by_rule(test, stripe, columns, row), size);
}

static void raidz_parity_with_short_columns_follows_the_rule(struct kunit *test)
{
	assert_follows_rule(test, STRIPE(RAIDZ, 1, 1), 512);
	assert_follows_rule(test, STRIPE(RAIDZ, 4, 2), SZ_4K);
	assert_follows_rule(test, STRIPE(RAIDZ, 11, 3), SZ_4K + 1);
}

static void md_parity_agrees_with_the_kernel_s_raid6_library(struct kunit *test)
{
	struct nvme_csd_memory *columns = new_columns(test);
	void *disks[7];

	for (unsigned int n = 0; n < 7; n++) {
		disks[n] = PTR_ALIGN(noise(test, SZ_16K + 64), 64);
		columns[n] = nvme_csd_linear(n < 5 ? disks[n] : blank(test, SZ_16K), SZ_16K);
	}
	raid6_gen_syndrome(7, SZ_16K, disks);
	ASSERT_OK(test, nvme_csd_generate(STRIPE(RAID6, 5, 2), columns));
	ASSERT_SAME(test, columns[5].address, disks[5], SZ_16K);
	ASSERT_SAME(test, columns[6].address, disks[6], SZ_16K);
}

static void assert_rebuilds(struct kunit *test, struct nvme_csd_stripe stripe,
			    const struct nvme_csd_memory *whole, u64 lost)
{
	struct nvme_csd_memory *columns = new_columns(test);
	unsigned int width = stripe.data + stripe.parity;

	for (unsigned int n = 0; n < width; n++) {
		columns[n] = whole[n];
		if (lost & BIT_ULL(n))
			columns[n].address = blank(test, whole[n].size);
	}
	KUNIT_ASSERT_STREQ_MSG(test, ENDING(nvme_csd_rebuild(stripe, columns, lost)), "ok",
			       "lost %#llx", lost);
	for (unsigned int n = 0; n < width; n++)
		KUNIT_ASSERT_EQ_MSG(test,
				    memcmp(columns[n].address, whole[n].address, whole[n].size), 0,
				    "column %u, lost %#llx", n, lost);
}

static void assert_every_loss_rebuilds(struct kunit *test, struct nvme_csd_stripe stripe)
{
	struct nvme_csd_memory *columns = generated(test, stripe, 515);

	for (u64 lost = 1; lost < BIT(stripe.data + stripe.parity); lost++) {
		if (hweight64(lost) <= stripe.parity)
			assert_rebuilds(test, stripe, columns, lost);
	}
}

static void every_raidz_loss_of_up_to_three_columns_rebuilds(struct kunit *test)
{
	assert_every_loss_rebuilds(test, STRIPE(RAIDZ, 4, 3));
}

static void every_md_loss_of_up_to_two_columns_rebuilds(struct kunit *test)
{
	assert_every_loss_rebuilds(test, STRIPE(RAID6, 3, 2));
}

static void the_widest_stripe_rebuilds_its_first_and_last_columns(struct kunit *test)
{
	struct nvme_csd_stripe stripe = STRIPE(CAUCHY, NVME_CSD_MAX_COLUMNS - 4, 4);

	assert_rebuilds(test, stripe, generated(test, stripe, 512),
			BIT_ULL(0) | BIT_ULL(31) | BIT_ULL(32) | BIT_ULL(63));
}

static void a_column_of_16_mib_has_parity(struct kunit *test)
{
	struct nvme_csd_memory *columns = generated(test, STRIPE(RAIDZ, 2, 1), NVME_CSD_MAX_BYTES);

	/* The other data column is empty. */
	ASSERT_SAME(test, columns[2].address, columns[0].address, NVME_CSD_MAX_BYTES);
}

static void columns_that_contradict_each_other_rebuild_nothing(struct kunit *test)
{
	struct nvme_csd_memory *columns = generated(test, STRIPE(RAIDZ, 3, 2), 512);

	*(u8 *)columns[1].address ^= 1;
	columns[0].address = blank(test, 512);
	ASSERT_ENDS(test, "check", nvme_csd_rebuild(STRIPE(RAIDZ, 3, 2), columns, BIT(0)));
	KUNIT_EXPECT_TRUE(test, is_blank(columns[0].address, 512));
}

static struct kunit_case cases[] = {
	KUNIT_CASE(each_scheme_gives_its_known_bytes),
	KUNIT_CASE(raidz_parity_with_short_columns_follows_the_rule),
	KUNIT_CASE(md_parity_agrees_with_the_kernel_s_raid6_library),
	KUNIT_CASE_SLOW(every_raidz_loss_of_up_to_three_columns_rebuilds),
	KUNIT_CASE(every_md_loss_of_up_to_two_columns_rebuilds),
	KUNIT_CASE(the_widest_stripe_rebuilds_its_first_and_last_columns),
	KUNIT_CASE(a_column_of_16_mib_has_parity),
	KUNIT_CASE(columns_that_contradict_each_other_rebuild_nothing),
	{}
};

DEVICE_SUITE("healthy_parity", cases);
