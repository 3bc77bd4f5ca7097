// SPDX-License-Identifier: GPL-2.0
/* One-call checksums, against known answers and against software. */

#include "support.h"

static void assert_both_give(struct kunit *test, enum nvme_csd_checksum algorithm, const void *data,
			     size_t size, const void *expected)
{
	union nvme_csd_digest digest = raidz_checksum(algorithm, data, size);

	KUNIT_ASSERT_MEMEQ(test, &digest, expected, sizeof(digest));
	memset(&digest, POISON, sizeof(digest));
	ASSERT_OK(test, nvme_csd_checksum(algorithm, nvme_csd_linear(data, size), &digest));
	KUNIT_ASSERT_MEMEQ(test, &digest, expected, sizeof(digest));
}

static void fletcher4_of_the_words_1_2_is_3_4_5_6_in_both_byte_orders(struct kunit *test)
{
	static const u8 sums[32] = { [0] = 3, [8] = 4, [16] = 5, [24] = 6 };

	assert_both_give(test, NVME_CSD_FLETCHER4_LE, "\1\0\0\0\2\0\0\0", 8, sums);
	assert_both_give(test, NVME_CSD_FLETCHER4_BE, "\0\0\0\1\0\0\0\2", 8, sums);
}

static void sha256_of_abc_is_the_standard_s(struct kunit *test)
{
	assert_both_give(test, NVME_CSD_SHA256, "abc", 3,
			 "\xba\x78\x16\xbf\x8f\x01\xcf\xea\x41\x41\x40\xde\x5d\xae\x22\x23"
			 "\xb0\x03\x61\xa3\x96\x17\x7a\x9c\xb4\x10\xff\x61\xf2\x00\x15\xad");
}

static void assert_agreement(struct kunit *test, enum nvme_csd_checksum algorithm, const u8 *data,
			     size_t size)
{
	union nvme_csd_digest expected = raidz_checksum(algorithm, data, size), found;

	ASSERT_OK(test, nvme_csd_checksum(algorithm, nvme_csd_linear(data, size), &found));
	KUNIT_ASSERT_MEMEQ(test, &found, &expected, sizeof(found));
}

/* The larger sizes make Fletcher's sums wrap. */
static void checksums_of_512_bytes_to_16_mib_agree_with_software(struct kunit *test)
{
	u8 *data = noise(test, NVME_CSD_MAX_BYTES);

	for (int algorithm = 0; algorithm <= NVME_CSD_SHA256; algorithm++) {
		assert_agreement(test, algorithm, data, 512);
		assert_agreement(test, algorithm, data + 1, SZ_128K + 4);
	}
	assert_agreement(test, NVME_CSD_SHA256, data, SZ_4K + 1);
	assert_agreement(test, NVME_CSD_SHA256, data, NVME_CSD_MAX_BYTES);
	assert_agreement(test, NVME_CSD_FLETCHER4_LE, data, NVME_CSD_MAX_BYTES);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(fletcher4_of_the_words_1_2_is_3_4_5_6_in_both_byte_orders),
	KUNIT_CASE(sha256_of_abc_is_the_standard_s),
	KUNIT_CASE(checksums_of_512_bytes_to_16_mib_agree_with_software),
	{}
};

DEVICE_SUITE("healthy_checksum", cases);
