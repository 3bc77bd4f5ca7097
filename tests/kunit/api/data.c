// SPDX-License-Identifier: GPL-2.0
/* Test data, and what software makes of it. */

#include <linux/module.h>
#include <linux/slab.h>
#include <linux/unaligned.h>

#include "support.h"

MODULE_DESCRIPTION("Tests of the kernel API of nvme_csd, and of its sample caller");
MODULE_LICENSE("GPL");
MODULE_IMPORT_NS("NVME_CSD");
MODULE_IMPORT_NS("RAIDZ_SAMPLE");

struct guarded {
	struct kunit *test;
	size_t size;
	u8 bytes[];
};

bool is_blank(const void *memory, size_t size)
{
	return !memchr_inv(memory, POISON, size);
}

static void check_and_free(void *context)
{
	struct guarded *memory = context;

	KUNIT_EXPECT_TRUE(memory->test, is_blank(memory->bytes, GUARD_BYTES));
	KUNIT_EXPECT_TRUE(memory->test,
			  is_blank(memory->bytes + GUARD_BYTES + memory->size, GUARD_BYTES));
	kvfree(memory);
}

u8 *blank(struct kunit *test, size_t size)
{
	struct guarded *memory = kvmalloc(sizeof(*memory) + size + 2 * GUARD_BYTES, GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, memory);
	memory->test = test;
	memory->size = size;
	memset(memory->bytes, POISON, size + 2 * GUARD_BYTES);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, check_and_free, memory), 0);
	return memory->bytes + GUARD_BYTES;
}

/* A xorshift generator. The part that compresses is made of 16 different words. */
void fill(u8 *memory, size_t size, size_t noisy, u64 seed)
{
	u64 state = (seed + 1) * 0x9e3779b97f4a7c15;

	for (size_t at = 0; at < size; at += 8) {
		u64 word;

		state ^= state << 13;
		state ^= state >> 7;
		state ^= state << 17;
		word = at < noisy ? state : 0x2061616161616161 + (state >> 60) * 0x01000100010001;
		if (size - at >= 8)
			put_unaligned(word, (u64 *)(memory + at));
		else
			memcpy(memory + at, &word, size - at);
	}
}

/* No two are alike, so that what an earlier test left behind cannot pass for a result. */
static u8 *filled(struct kunit *test, size_t size, size_t noisy)
{
	static u64 seed;
	u8 *memory = blank(test, size);

	fill(memory, size, noisy, seed++);
	return memory;
}

u8 *text(struct kunit *test, size_t size)
{
	return filled(test, size, 0);
}

u8 *noise(struct kunit *test, size_t size)
{
	return filled(test, size, size);
}

struct nvme_csd_memory deflated(struct kunit *test, const void *from, size_t size,
				unsigned int level)
{
	size_t room = size + size / 8 + 64;
	u8 *stream = blank(test, room);

	size = raidz_deflate(blank(test, raidz_zlib_size()), stream, room, from, size, level);
	KUNIT_ASSERT_GT(test, size, 0);
	return nvme_csd_linear(stream, size);
}

void assert_inflates_to(struct kunit *test, const void *stream, size_t stream_size,
			const void *expected, size_t size)
{
	u8 *zlib = blank(test, raidz_zlib_size()), *found = blank(test, size);

	KUNIT_ASSERT_EQ(test, raidz_inflate(zlib, found, size, stream, stream_size), size);
	ASSERT_SAME(test, found, expected, size);
}

/* In GF(2^8) with the polynomial 0x11d, and with no table that the code under test might share. */
static u8 product(u8 a, u8 b)
{
	u8 sum = 0;

	for (; b; b >>= 1) {
		if (b & 1)
			sum ^= a;
		a = a << 1 ^ (a & 0x80 ? 0x1d : 0);
	}
	return sum;
}

static u8 power(u8 base, unsigned int exponent)
{
	u8 result = 1;

	while (exponent--)
		result = product(result, base);
	return result;
}

static u8 weight(struct nvme_csd_stripe stripe, unsigned int row, unsigned int n)
{
	if (stripe.scheme == NVME_CSD_CAUCHY)
		return power((stripe.data + row) ^ n, 254);
	return power(1 << row, stripe.scheme == NVME_CSD_RAIDZ ? stripe.data - 1 - n : n);
}

u8 *parity_by_rule(struct kunit *test, struct nvme_csd_stripe stripe,
		   const struct nvme_csd_memory *columns, unsigned int row)
{
	size_t size = columns[stripe.data + row].size;
	u8 *parity = memset(blank(test, size), 0, size);

	for (unsigned int n = 0; n < stripe.data; n++) {
		const u8 *data = columns[n].address;
		u8 factor = weight(stripe, row, n);

		for (size_t at = 0; at < columns[n].size; at++)
			parity[at] ^= product(data[at], factor);
	}
	return parity;
}
